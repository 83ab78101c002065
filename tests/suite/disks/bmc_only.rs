//! A machine that is known only by its BMC learns its MACs at its first inspection.

use std::{fs, os::unix::fs::PermissionsExt};

use super::*;
use crate::orders::rack::Engine;

const OWN_BMC: &str = "3c:ec:ef:00:00:01";

/// node01 has no MAC. Any undeclared host that says `pool=new` would be installed unasked.
fn rack_on(engine: Engine) -> Rack {
    let rack = with_ramdisk(Plan::boards(1).on(engine));
    rack.boards[0].state().lan_options.insert(5, vec![0x3c, 0xec, 0xef, 0, 0, 1]);
    rack.run("machine delete node01 --forget").ok();
    let (peer, sheet) = (&rack.boards[0].peer, rack.server().data.scratch("sheet.csv"));
    let row =
        format!("new,,ipmi://127.0.0.1:{},{},{},install", peer.port, peer.user, peer.password);
    fs::write(&sheet, format!("name,mac,bmc,user,password,system\n{row}\n")).unwrap();
    rack.run(&format!("machine import {}", sheet.display())).ok();
    rack.run("machine rename new node01").ok();
    rack.resume();
    rack
}

fn inspect(rack: &Rack) {
    rack.run("machine inspect node01 --no-wait --stagger 0").ok();
}

/// Boots the host with this number from the network, and returns what it is told at the end.
fn boot(rack: &Rack, number: u8, bmc: Value) -> Value {
    let script = rack.by_mac("ipxe?pool=new", number).ok();
    let ramdisk = Ramdisk::of_script(rack.server().address("HTTP"), &script).unwrap();
    assert_eq!(ramdisk.say(json!("started"))["begin"]["inspects"], true);
    let nics = json!([
        {"mac": mac(number + 100)}, {"mac": mac(number)},
        {"mac": "be:3a:f2:b6:05:9f", "driver": "rndis_host"},
    ]);
    ramdisk.say(json!({"inspected": {"cpus": 8, "nics": nics, "bmc": bmc}}))
}

fn its_first_inspection_finds_it_among_other_hosts(engine: Engine) {
    let mut rack = rack_on(engine);
    rack.assert_refused("machine provision node01", &["rackboot machine inspect node01"]);
    rack.assert_refused("allocation claim me --selector system=install", &["no MAC"]);
    assert!(rack.boards[0].state().power_log.is_empty());
    inspect(&rack);
    rack.crash(|_| {});

    // The address alone is no proof, and a host that has been looked at boots as it would have.
    let claim = json!({"address": "127.0.0.1", "mac": "3c:ec:ef:00:00:07"});
    assert_eq!([boot(&rack, 7, claim), boot(&rack, 8, Value::Null)], ["stop", "stop"]);
    assert_eq!(rack.served_by("ipxe?system=rescue", 7), Served::Rescue);
    assert_eq!(rack.operation(1)["state"], "live");

    assert_eq!(boot(&rack, 1, json!({"mac": OWN_BMC})), "power_off");
    assert_eq!(rack.operation(1)["state"], "succeeded");
    let machine = rack.machine(1);
    assert_eq!(machine["machine"]["macs"], json!([mac(1), mac(101)]));
    assert_has(&rack.run("power status --selector hardware.cpus=8").ok(), &["node01"]);
    assert_eq!(rack.served_by("ipxe?system=rescue", 9), Served::Rescue);
    rack.install(1);
    assert_eq!(rack.machine(1)["lifecycle"], "installed");
}

#[test]
fn its_first_inspection_finds_it_among_other_hosts_in_embedded_state() {
    its_first_inspection_finds_it_among_other_hosts(Engine::Embedded);
}

mod full {
    #[test]
    fn its_first_inspection_finds_it_among_other_hosts_on_postgres() {
        super::its_first_inspection_finds_it_among_other_hosts(super::Engine::Postgres);
    }
}

#[test]
fn whoever_waits_hears_of_its_macs_and_no_later_put_drops_them() {
    let rack = rack_on(Engine::Embedded);
    std::thread::scope(|scope| {
        let order = scope.spawn(|| rack.run("machine inspect node01 --wait --timeout 60"));
        rack.boards[0].wait("a network boot", |state| !state.boots.is_empty());
        boot(&rack, 1, json!({"mac": OWN_BMC}));
        assert_has(&order.join().unwrap().ok(), &[&mac(1), "inspected"]);
    });
    rack.run("power off node01").ok();
    rack.assert_refused("machine add node01 --replace --bmc 192.0.2.1", &["has MACs"]);
}

#[test]
fn its_file_keeps_its_comments_or_is_left_to_the_operator() {
    let rack = rack_on(Engine::Embedded);
    let (data, bmc) = (&rack.server().data, rack.boards[0].peer.config(json!({})));
    rack.run("machine delete node01 --forget").ok();
    let text = format!("# Top of rack 7\nmacs: []\nbmc: {bmc} # from the label");
    data.write("machines/node01.yaml", &text);
    let file = data.path("machines/node01.yaml");
    crate::identity::until("it to load", || rack.run("machine show node01").code == Some(0));

    fs::set_permissions(&file, PermissionsExt::from_mode(0o444)).unwrap();
    inspect(&rack);
    boot(&rack, 1, json!({"mac": OWN_BMC}));
    rack.assert_failed(1, &["machines/node01.yaml is read-only", &mac(1), &mac(101)]);

    fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    inspect(&rack);
    boot(&rack, 1, json!({"mac": OWN_BMC}));
    let expected = text.replace("macs: []", &format!("macs: {:?}", [mac(1), mac(101)])) + "\n";
    assert_eq!(fs::read_to_string(file).unwrap(), expected);
}
