//! What boots is what was ordered, whatever is edited afterwards.

use super::{
    rack::{group, profile},
    *,
};
use crate::server::lifecycle::from_elsewhere;

const SCRIPTS: [&str; 3] = ["ipxe", "machine.ipxe", "grub"];

type Edit = (&'static str, fn(&Rack));

/// Puts back what any of the edits changed.
fn undo_edits(rack: &Rack, system: &str) {
    rack.relabel(1, &format!("system={system}"));
    rack.put("groups/rescue", group("rescue", "rescue", ""));
    rack.put("groups/install", group("install", "install", "/dev/sda"));
    rack.put("profiles/rescue", profile("rescue", json!({})));
    rack.put("profiles/install", profile("installer", json!({"install": true})));
}

pub fn rescue_under_edits(engine: Engine) {
    let edits: [Edit; 4] = [
        ("its label", |rack| rack.relabel(1, "system=install")),
        ("its group", |rack| rack.put("groups/rescue", group("rescue", "install", "/dev/sda"))),
        ("its profile", |rack| {
            rack.put("profiles/rescue", profile("installer", json!({"install": true})));
        }),
        ("a closer group", |rack| {
            let mut closer = group("rescue", "install", "/dev/sda");
            closer["selector"]["mac"] = mac(1).into();
            rack.put("groups/closer", closer);
        }),
    ];
    let rack = Plan::machines(1).on(engine).start();
    rack.install(1);
    for ((edited, edit), route) in edits.into_iter().zip(SCRIPTS.iter().cycle()) {
        undo_edits(&rack, "rescue");
        rack.provision(1);
        edit(&rack);
        assert_eq!(rack.served_by(route, 1), Served::Rescue, "{edited}, by {route}");
        let ticket = rack.ticket_by(route, 1);
        assert_eq!(rack.by_mac("generic", 1).ok(), "look around", "{edited}");
        assert_eq!(rack.config(&ticket).ok(), "look around", "{edited}");
        assert_ne!(rack.served_by(route, 1), Served::Installer, "{edited}, at the next boot");
        assert_eq!(rack.machine(1)["lifecycle"], "installed");
    }
}

#[test]
fn no_edit_turns_a_live_system_into_an_install() {
    rescue_under_edits(Engine::Embedded);
}

#[test]
fn no_edit_turns_an_install_into_another() {
    let edits: [Edit; 4] = [
        ("the disk", |rack| rack.put("groups/install", group("install", "install", "/dev/sdb"))),
        ("its label", |rack| rack.relabel(1, "system=rescue")),
        ("its group", |rack| rack.put("groups/install", group("install", "rescue", "/dev/sdb"))),
        ("its profile", |rack| {
            rack.put("profiles/install", profile("rescue", json!({"install": true})));
        }),
    ];
    let rack = Plan::machines(1).start();
    for ((edited, edit), route) in edits.into_iter().zip(SCRIPTS.iter().cycle()) {
        undo_edits(&rack, "install");
        rack.provision(1);
        edit(&rack);
        for outcome in ["failed", "installed"] {
            assert_eq!(rack.served_by(route, 1), Served::Installer, "{edited}, by {route}");
            let ticket = rack.ticket_by(route, 1);
            assert_eq!(rack.config(&ticket).ok(), "wipe /dev/sda", "{edited}");
            assert_eq!(rack.by_mac("generic", 1).ok(), "wipe /dev/sda", "{edited}");
            rack.report(&ticket, outcome);
        }
        let approved = json!({"profile": "install", "disk": "/dev/sda", "tries": 2});
        assert_fields(&rack.operation(1), approved);
    }
}

#[test]
fn the_disk_stays_as_approved_wherever_it_is_read() {
    let rack = Plan::machines(0).start();
    let template = "#cloud-config\n# {{.disk}} {{.rackboot.labels.disk}}\n";
    rack.put_template("cloud/seed.yaml", template);
    let mut installer = profile("installer", json!({"install": true}));
    installer["cloud_id"] = "seed.yaml".into();
    rack.put("profiles/install", installer);
    rack.relabel(1, "system=install -l disk=/dev/sdc");
    rack.provision(1);
    rack.relabel(1, "system=install -l disk=/dev/sdd");
    rack.put("groups/install", group("install", "install", "/dev/sdb"));

    let (ticket, mac) = (rack.ticket(1), mac(1));
    for target in [
        format!("{ticket}/cloud-init/user-data"),
        format!("{ticket}/cloud"),
        format!("/cloud-init/{mac}/user-data"),
        format!("/cloud?mac={mac}"),
    ] {
        assert_has(&rack.server().get(&target).ok(), &["# /dev/sda /dev/sdc"]);
    }
    assert_has(&rack.by_mac("metadata", 1).ok(), &["DISK=/dev/sda"]);
}

#[test]
fn an_order_does_not_spread_to_an_installed_machine_whose_card_is_added_to_the_file() {
    let rack = Plan::machines(2).start();
    rack.install(2);
    rack.run("machine delete node02").ok();
    rack.provision(1);
    rack.relabel(1, &format!("system=install --mac {}", mac(2)));
    assert_eq!(rack.served(2), Served::Disk);
}

#[test]
fn a_template_is_read_when_it_is_served_and_a_change_is_recorded() {
    let rack = Plan::machines(1).start();
    rack.provision(1);
    assert_eq!(rack.operation(1)["templates_changed"], false);
    rack.put_template("generic/installer", "erase {{.disk}}");
    assert_eq!(rack.config(&rack.ticket(1)).ok(), "erase /dev/sda");
    assert_eq!(rack.operation(1)["templates_changed"], true);
}

#[test]
fn a_group_that_the_request_chooses_is_one_of_those_that_were_listed() {
    let rack = Plan::machines(0).start();
    let by_serial = |serial: &str, profile: &str| json!({"profile": profile, "selector": {"serial": serial}, "metadata": {"disk": "/dev/sdc"}});
    rack.put("groups/known", by_serial("A", "install"));
    for number in [1, 2] {
        rack.relabel(number, "system=none");
        rack.provision(number);
    }
    rack.put("groups/later", by_serial("B", "install"));
    assert!(!rack.by_mac("ipxe?serial=B", 2).text().contains("/assets/installer"));

    assert_has(&rack.operation(1)["candidates"].to_string(), &["\"known\""]);
    assert_eq!(rack.config(&rack.ticket_by("ipxe?serial=A", 1)).ok(), "wipe /dev/sdc");
    assert_fields(&rack.operation(1), json!({"group": "known", "install": true}));
}

#[test]
fn an_installers_config_is_not_served_by_mac_without_an_order() {
    let rack = Plan::machines(1).start();
    for route in ["generic", "ignition"] {
        assert_eq!(rack.by_mac(route, 1).status, 403, "{route}");
        assert_eq!(rack.by_mac(&format!("{route}?system=install"), 9).status, 403, "{route}");
    }
    assert_eq!(rack.by_mac("generic?system=rescue", 9).ok(), "look around");
}

#[test]
fn head_begins_no_boot_and_fetches_no_config() {
    let rack = Plan::machines(1).start();
    let head = |target: &str| from_elsewhere(rack.server(), "HEAD", target, &[]).status;
    rack.resume();
    rack.install(1);
    rack.provision(1);
    let before = rack.machine(1);
    for route in SCRIPTS {
        assert_eq!(head(&format!("/{route}?mac={}", mac(1))), 200, "{route}");
        assert_eq!(head(&format!("/{route}?pool=new&mac={}", mac(9))), 200, "{route}");
    }
    assert_eq!(rack.machine(1), before);
    assert_eq!(column(&rack.json("operation list --live"), "machine"), json!(["node01"]));

    let ticket = rack.ticket(1);
    assert_eq!(head(&format!("{ticket}/generic")), 200);
    head(&format!("/generic?mac={}", mac(1)));
    head(&format!("/ipxe?mac={}", mac(1)));
    assert_eq!(rack.ticket(1), ticket, "the boot is neither contested nor past its config");
    rack.run("machine cancel node01").ok();
    assert_eq!(rack.machine(1)["lifecycle"], "installed");
}

mod full {
    use super::*;
    use crate::web::{ADMIN, browser::full::browse};

    #[test]
    fn the_page_orders_only_the_profile_that_its_dialog_named() {
        let rack = Plan { flags: vec![ADMIN], ..Plan::machines(1) }.start();
        rack.relabel(1, "system=rescue");
        if browse(rack.server(), "stale") {
            assert_eq!(column(&rack.json("operation list --live"), "profile"), json!(["install"]));
            assert_eq!(rack.served(1), Served::Installer);
        }
    }
}
