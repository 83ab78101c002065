//! An installer that was started from a disc asks for its config by MAC, with no script.

use super::*;
use crate::support::http::{connect_from, exchange};

const SEED: &str = "#cloud-config\nautoinstall:\n  version: 1\n";

/// Its installer's kernel is told where its generic config is, which holds a token.
fn with_answers(options: Value) -> Rack {
    let rack = Plan::machines(1).start();
    rack.put_template("generic/installer", "{{.rackboot.token}}");
    rack.put_template("cloud/seed", SEED);
    let mut profile = rack::profile("installer", options);
    profile["boot"]["args"] = json!(["url=${boot_url}", "answers=${boot_url}/generic"]);
    profile["cloud_id"] = "seed".into();
    rack.put("profiles/install", profile);
    rack
}

fn report(rack: &Rack, token: &str) -> u16 {
    let bearer = format!("Bearer {token}");
    rack.server().request("POST", "/v1/installed", &[("Authorization", &bearer)], "").status
}

fn seed(rack: &Rack, file: &str) -> String {
    rack.server().get(&format!("/cloud-init/{}/{file}", mac(1))).ok()
}

#[test]
fn its_report_ends_the_order_so_that_no_network_boot_installs_again() {
    let rack = with_answers(json!({"install": true}));
    for _blank_and_then_installed in 0..2 {
        rack.provision(1);
        assert_eq!(report(&rack, &rack.by_mac("generic", 1).ok()), 200);
        assert_fields(&rack.operation(1), json!({"state": "succeeded", "tries": 1}));
        assert_eq!(
            (&rack.machine(1)["lifecycle"], rack.served(1)),
            (&json!("installed"), Served::Disk)
        );
    }
}

#[test]
fn so_does_the_agent_on_its_disk_which_replaces_the_old_key() {
    let rack = with_answers(json!({"install": true, "agent": true}));
    rack.put_template(
        "ignition/os.bu",
        "variant: fcos\nversion: 1.4.0\nstorage: {files: [{path: /partman}]}",
    );
    let old = rack.install_with_agent(1);
    let old_key = rack.machine(1)["agent"]["key"].clone();
    drop(old);
    rack.run("machine provision node01 --no-wait --force").ok();
    let _node = Node::boot(&rack.by_mac("ignition", 1).ok());
    assert_eq!(rack.ended(1)["state"], "succeeded");
    assert_ne!(rack.machine(1)["agent"]["key"], old_key);
    assert_eq!(rack.served(1), Served::Disk);
}

#[test]
fn its_report_counts_for_nothing_after_a_cancel_or_a_script() {
    let rack = with_answers(json!({"install": true}));
    for (command, lifecycle) in [(Some("machine cancel node01"), "failed"), (None, "installing")] {
        rack.provision(1);
        let token = rack.by_mac("generic", 1).ok();
        match command {
            Some(command) => drop(rack.run(command).ok()),
            None => assert_eq!(rack.served(1), Served::Installer),
        }
        assert_ne!(report(&rack, &token), 200);
        assert_eq!(rack.machine(1)["lifecycle"], lifecycle);
    }
}

#[test]
fn with_no_order_it_gets_nothing_to_install_an_installed_machine_by() {
    let rack = with_answers(json!({"install": true}));
    rack.provision(1);
    let ticket = rack.ticket(1);
    let by_ticket = |file| rack.server().get(&format!("{ticket}/cloud-init/{file}")).ok();
    let instance = by_ticket("meta-data");
    assert_eq!(by_ticket("user-data"), SEED);
    rack.finish(&ticket);
    for _unlocked_and_then_locked in 0..2 {
        assert_eq!(rack.by_mac("generic", 1).status, 403);
        assert_eq!(seed(&rack, "meta-data"), instance);
        assert_eq!(seed(&rack, "user-data"), "#cloud-config\n{}\n");
        rack.run("machine lock node01").ok();
    }
    assert_has(&rack.timeline("node01"), &["cloud/seed is its installer's"]);

    rack.put_template("cloud/seed", "#cloud-config\nbootcmd: [date]\n");
    assert_has(&seed(&rack, "user-data"), &["bootcmd"]);
}

#[test]
fn a_lock_empties_the_seed_of_an_installer_that_is_not_marked() {
    let rack = with_answers(json!({}));
    let mut profile = rack::profile("installer", json!({}));
    (profile["boot"]["args"], profile["cloud_id"]) = (json!(["autoinstall"]), "seed".into());
    rack.put("profiles/install", profile);
    assert_eq!(seed(&rack, "user-data"), SEED);
    rack.run("machine lock node01").ok();
    assert_eq!(seed(&rack, "user-data"), "#cloud-config\n{}\n");
}

#[test]
fn a_request_that_names_no_machine_gets_an_installers_config_only_where_that_install_began() {
    let rack = with_answers(json!({"install": true}));
    rack.put_template("generic/installer", "wipe");
    let status = |host: u8| {
        let stream = connect_from([127, 0, 0, host].into(), rack.server().address("HTTP"));
        exchange(stream, "GET", "/generic?system=install", &[], "").status
    };
    rack.install(1);
    assert_eq!(status(1), 403);
    rack.provision(1);
    assert_eq!(rack.served(1), Served::Installer);
    assert_eq!([status(1), status(2)], [200, 403]);
    rack.run("machine cancel node01").ok();
    assert_eq!((status(1), &rack.machine(1)["lifecycle"]), (403, &json!("failed")));
}
