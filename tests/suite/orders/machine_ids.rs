//! Secrets, keys, the BMC's password and history follow the hardware, and not its name.

use std::fs::{self, File};

use super::*;
use crate::{bmc::board::Board, support::run};

/// node01 is installed and has a secret, and its BMC's password is in the state.
fn with_all_that_a_machine_has(engine: Engine) -> (Rack, Node) {
    let mut rack = Plan::default().on(engine).with_hooks(json!({})).start();
    rack.boards.push(Board::start());
    let (bmc, file) = (rack.boards[0].peer.config(json!({})), rack.server().data.scratch("word"));
    fs::write(&file, bmc["password"].as_str().unwrap()).unwrap();
    let add = format!(
        "machine add node01 --mac {} -l system=install --bmc {} --bmc-username admin \
         --bmc-option record_console=false --bmc-password-stdin",
        mac(1),
        bmc["address"].as_str().unwrap()
    );
    run(rack.command(&add).stdin(File::open(file).unwrap())).ok();
    put_secret(rack.server(), "own", "node01's", &["--machine=node01"]);
    let node = rack.install_with_agent(1);
    (rack, node)
}

fn is_declared(rack: &Rack, name: &str) -> bool {
    rack.run(&format!("machine show {name}")).code == Some(0)
}

/// Takes node01's file out of the catalog, and returns its contents.
fn remove_file(rack: &Rack) -> Vec<u8> {
    let path = rack.server().data.path("machines/node01.json");
    let contents = fs::read(&path).unwrap();
    fs::remove_file(path).unwrap();
    until("node01 to go", || !is_declared(rack, "node01"));
    contents
}

fn assert_follows(engine: Engine, rename: impl FnOnce(&Rack)) {
    let (rack, mut node) = with_all_that_a_machine_has(engine);
    let id = rack.machine(1)["id"].take();
    rename(&rack);
    node.reset();
    node.wait_for("run/machine", "db");
    assert_eq!(rack.server().whoami(&node.token()), Ok("db".into()));
    assert_has(&rack.run("secret list --machine db").ok(), &["own"]);
    node.wait_for("run/secrets/own", "node01's");
    assert_has(&rack.run("power status db").ok(), &["on"]);
    assert_has(&rack.timeline("db"), &["asked for a provision", "enrolled key"]);
    assert_fields(&rack.server().machine("db"), json!({"id": id, "lifecycle": "installed"}));
    assert_fields(&rack.json("operation show db"), json!({"machine": "db", "machine_id": id}));

    rack.run(&format!("machine add node01 --mac {} -l system=install", mac(2))).ok();
    assert_eq!(rack.json("secret list --machine node01"), json!([]));
    assert!(!rack.run("machine timeline node01").stdout.contains("enrolled key"));
    rack.run("machine release db --force").ok();
    assert_eq!(rack.json("secret list"), json!([]));
}

pub fn rename_by_command(engine: Engine) {
    assert_follows(engine, |rack| drop(rack.run("machine rename node01 db").ok()));
}

#[test]
fn everything_follows_a_rename_by_command() {
    rename_by_command(Engine::Embedded);
}

#[test]
fn everything_follows_a_rename_of_the_file() {
    assert_follows(Engine::Embedded, |rack| {
        let mut machine: Value = serde_json::from_slice(&remove_file(rack)).unwrap();
        machine.as_object_mut().unwrap().remove("name");
        rack.server().data.write("machines/db.json", machine.to_string());
        until("db to load", || is_declared(rack, "db"));
    });
}

#[test]
fn a_rename_keeps_a_live_order_and_takes_no_name_that_is_in_use() {
    let rack = Plan::machines(2).start();
    rack.provision(1);
    for (names, cause) in
        [("node01 node02", "node02"), ("node09 db", "node09"), ("node01 a/b", "a/b")]
    {
        rack.run(&format!("machine rename {names}")).fails_with(&[cause]);
    }
    assert_eq!(rack.machine(2)["machine"]["macs"], json!([mac(2)]));
    rack.run("machine rename node01 db").ok();
    assert!(!is_declared(&rack, "node01"));
    rack.finish(&rack.ticket(1));
    assert_eq!(rack.json("operation show db")["state"], "succeeded");
}

#[test]
fn a_machine_whose_file_has_gone_gets_nothing_until_it_is_back() {
    let (rack, node) = with_all_that_a_machine_has(Engine::Embedded);
    let file = remove_file(&rack);
    put_secret(rack.server(), "later", "the group's", &["--group=install"]);
    let later = || node.read("run/secrets/later");
    until("a refusal", || node.read("log").contains("the server refuses") || !later().is_empty());
    assert_eq!([later(), node.read("run/secrets/own")], ["", "node01's"]);

    rack.server().data.write("machines/node01.json", file);
    node.wait_for("run/secrets/later", "the group's");
    assert_eq!(node.read("run/secrets/own"), "node01's");
}

/// The file of node01 now names other hardware, in the group that installs by itself.
fn with_other_hardware() -> (Rack, Node, Value) {
    let (rack, node) = with_all_that_a_machine_has(Engine::Embedded);
    rack.resume();
    let old_id = rack.machine(1)["id"].take();
    let mut machine: Value = serde_json::from_slice(&remove_file(&rack)).unwrap();
    (machine["macs"], machine["labels"]) = (json!([mac(2)]), json!({"pool": "new"}));
    rack.server().data.write("machines/node01.json", machine.to_string());
    until("node01 to load", || is_declared(&rack, "node01"));
    (rack, node, old_id)
}

#[test]
fn hardware_that_takes_a_name_inherits_nothing_and_waits_to_be_provisioned() {
    let (rack, mut old, old_id) = with_other_hardware();
    let machine = rack.machine(1);
    assert_fields(&machine, json!({"lifecycle": "discovered", "agent": null}));
    assert_ne!(machine["id"], old_id);
    assert_eq!(rack.json("secret list --machine node01"), json!([]));
    rack.run("power status node01").fails_with(&["password"]);
    assert_eq!(rack.served(2), Served::Disk);
    rack.run("allocation claim ann -l pool=new").fails_with(&["free"]);

    put_secret(rack.server(), "later", "the new one's", &["--machine=node01"]);
    rack.run(&format!("machine add node01 --replace --mac {} -l pool=new", mac(2))).ok();
    rack.provision(1);
    let new = Node::boot(&rack.finish(&rack.ticket(2)));
    new.wait_for("run/secrets/later", "the new one's");
    old.reset();
    old.wait_for("log", "the server refuses");
    assert_eq!([new.read("run/secrets/own"), old.read("run/secrets/later")], ["", ""]);
    assert_eq!(rack.run("allocation claim ann -l pool=new").ok(), "node01\n");
}

#[test]
fn an_approval_gives_new_hardware_the_old_id() {
    let (rack, mut node, old_id) = with_other_hardware();
    node.cut_power();
    assert_ne!(rack.machine(1)["id"], old_id);
    rack.run("machine approve node01 --same-machine").ok();
    assert_fields(&rack.machine(1), json!({"id": old_id, "lifecycle": "installed"}));
    assert_eq!(rack.served(2), Served::Disk);
    rack.run("power status node01").ok();
    node.reset();
    node.wait_for("run/secrets/own", "node01's");
}

#[test]
fn a_deleted_machines_boots_are_shown_under_its_mac() {
    let rack = Plan::machines(1).start();
    rack.install(1);
    rack.run("machine delete node01").ok();
    assert_has(&rack.timeline(&mac(1)), &["asked for a provision", "reported success"]);
}

#[test]
fn two_machines_that_swap_their_names_keep_what_is_theirs() {
    let mut rack = Plan::machines(2).with_hooks(json!({})).start();
    rack.resume();
    // The first is installed and has an owner. The second has never booted.
    rack.install(1);
    assert_eq!(rack.run("allocation claim ann -l system=install").ok(), "node01\n");
    for (secret, owner) in [("first", "--machine=node01"), ("second", "--machine=node02")] {
        put_secret(rack.server(), secret, "a value", &[owner]);
    }
    rack.crash(|rack| {
        let path = |name: &str| rack.server().data.path(&format!("machines/{name}.json"));
        for (old, new) in [("node01", "spare"), ("node02", "node01"), ("spare", "node02")] {
            fs::rename(path(old), path(new)).unwrap();
        }
    });
    for (name, secret) in [("node01", "second"), ("node02", "first")] {
        let secrets = rack.json(&format!("secret list --machine {name}"));
        assert_eq!(column(&secrets, "name"), json!([secret]));
    }
    assert_eq!(rack.run("allocation show ann").ok(), "node02\n");
    assert_eq!(rack.machine(2)["lifecycle"], "installed");
    assert_has(&rack.timeline("node02"), &["reported success"]);
    assert!(!rack.timeline("node01").contains("reported success"));
}

#[test]
fn an_order_is_not_served_to_hardware_that_is_no_longer_the_machine() {
    let edits: [fn(&Rack); 3] = [
        |rack| drop(remove_file(rack)),
        // As when the file had another server's MAC by mistake.
        |rack| {
            let add = format!("machine add node01 --replace --mac {} -l system=install", mac(2));
            rack.run(&add).ok();
        },
        // The same, and the other server is given its own MAC.
        |rack| {
            for (name, number) in [("node01", 2), ("node02", 1)] {
                let add = format!("machine add {name} --replace --mac {}", mac(number));
                rack.run(&format!("{add} -l system=install")).ok();
            }
        },
    ];
    let served = edits.map(|edit| {
        let rack = Plan::machines(1).start();
        rack.install(1);
        rack.provision(1);
        edit(&rack);
        [1, 2].map(|number| rack.by_mac("ipxe", number).text().contains("/assets/installer"))
    });
    assert_eq!(served, [[false; 2]; 3]);
}
