//! What an inspection records, and what it leaves alone.

use super::*;
use crate::{identity::until, orders::rack::Engine};

fn hardware(gibibytes: u64, port: &str, disks: Value) -> Value {
    let nic =
        json!({"mac": mac(1), "link": true, "speed_mbps": 25000, "switch": "tor1", "port": port});
    json!({
        "cpus": 64, "memory_bytes": gibibytes << 30, "firmware": {"mode": "uefi", "version": "2.1"},
        "storage": {"disks": disks}, "nics": [nic], "bmc": {"address": "192.0.2.111"}, "tpm": "2.0",
    })
}

#[test]
fn it_is_shown_and_a_later_one_says_what_changed() {
    let rack = rack_of(1);
    assert_eq!(rack.machine(1)["hardware"], Value::Null);
    rack.order("inspect", 1, "").inspect(hardware(256, "swp7", three_disks()));
    let shown = &rack.machine(1)["hardware"];
    assert_fields(shown, json!({"cpus": 64, "memory_bytes": 256u64 << 30, "changes": []}));
    assert_fields(&shown["disks"][1], json!({"serial": "S1", "rotational": true, "fixed": true}));
    assert_fields(
        &shown["nics"][0],
        json!({"switch": "tor1", "port": "swp7", "speed_mbps": 25000}),
    );
    let printed = rack.run("machine show node01").ok();
    assert_has(
        &printed,
        &["256 GiB", "serial=S1 holds xfs data", "to tor1 port swp7", "192.0.2.111"],
    );

    let swapped = json!([disk("nvme0n1", "N2", 480), three_disks()[1], three_disks()[2]]);
    rack.order("inspect", 1, "").inspect(hardware(224, "swp\u{1b}[2J8", swapped));
    let changes =
        ["disk N1 is gone", "disk N2 is new", "was (256 GiB), and is (224 GiB)", "swp[2J8"];
    assert_has(&rack.run("machine show node01").ok(), &changes);
    assert_has(&rack.timeline("node01"), &["4 parts have changed"]);
}

fn groups_and_allocations_select_on_it(engine: Engine) {
    let mut rack = with_ramdisk(Plan::machines(2).on(engine));
    let selector = json!({"system": "install", "hardware.memory-gib": "512"});
    rack.put("groups/large", json!({"profile": "rescue", "selector": selector}));
    rack.order("inspect", 1, "").inspect(hardware(256, "swp1", three_disks()));
    rack.order("inspect", 2, "").inspect(hardware(512, "swp2", three_disks()));
    for _ in ["before a restart", "after it"] {
        assert_eq!([rack.served(1), rack.served(2)], [Served::Disk, Served::Rescue]);
        rack.crash(|_| {});
    }
    let locked = rack.run("machine lock --selector hardware.memory-gib=256").ok();
    assert!(locked.contains("node01") && !locked.contains("node02"), "{locked}");
    rack.resume();
    let claimed = rack.run("allocation claim me --selector hardware.nvme-disks=1").ok();
    assert_has(&claimed, &["node02"]);
}

#[test]
fn groups_and_allocations_select_on_it_through_a_restart() {
    groups_and_allocations_select_on_it(Engine::Embedded);
}

#[test]
fn a_request_cannot_claim_hardware_that_the_machine_lacks() {
    let rack = rack_of(1);
    let selector = json!({"system": "install", "hardware.cpus": "128"});
    rack.put("groups/large", json!({"profile": "rescue", "selector": selector}));
    rack.order("inspect", 1, "").inspect(hardware(256, "swp1", three_disks()));
    assert_eq!(rack.served_by("ipxe?hardware.cpus=128", 1), Served::Disk);
}

#[test]
fn an_installed_machine_stays_installed_and_enrolled() {
    let rack = with_ramdisk(Plan::machines(1).with_hooks(json!({})));
    let mut node = rack.install_with_agent(1);
    node.cut_power();
    let ramdisk = rack.order("inspect", 1, "--force");
    // Nothing lets an inspection write.
    assert_eq!(ramdisk.post(&json!("ready")).status, 400);
    assert_eq!(ramdisk.get("image").status, 404);
    ramdisk.inspect(hardware(256, "swp1", three_disks()));
    assert_eq!(rack.served(1), Served::Disk);
    assert_eq!(rack.machine(1)["lifecycle"], "installed");
    node.reset();
    until("its agent to be ready", || rack.machine(1)["agent"]["ready"] == true);
    assert_eq!(rack.server().whoami(&node.token()), Ok("node01".into()));
}

#[test]
fn without_the_ramdisk_the_order_says_how_to_fetch_it() {
    let rack = Plan::boards(1).start();
    for command in ["machine inspect node01", "machine erase node01 --yes"] {
        rack.assert_refused(command, &["run `rackboot assets fetch ramdisk`"]);
    }
    assert!(rack.boards[0].state().power_log.is_empty());
}

#[test]
fn a_report_that_is_malformed_or_has_no_ticket_changes_nothing() {
    let rack = rack_of(1);
    let mut ramdisk = rack.order("inspect", 1, "");
    for report in [json!(7), json!({"inspected": {"cpus": -1}}), json!({"done": []})] {
        assert_eq!(ramdisk.post(&report).status, 400, "{report}");
    }
    assert_eq!(ramdisk.get("ramdisk").status, 405);
    ramdisk.ticket.push('A');
    assert_eq!(ramdisk.post(&json!({"inspected": {}})).status, 404);
    assert_fields(&rack.operation(1), json!({"state": "live", "progress": ""}));
}

mod full {
    use super::*;
    use crate::support::Postgres;

    #[test]
    fn groups_and_allocations_select_on_it_in_postgresql() {
        if Postgres::new().is_some() {
            groups_and_allocations_select_on_it(Engine::Postgres);
        }
    }
}
