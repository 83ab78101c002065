//! A secret that was stored by name goes only to the hardware that had the name at the upgrade.

use std::fs;

use super::*;

fn file_of(number: u8) -> Value {
    let bmc = json!({"address": "ipmi://127.0.0.1:623", "username": "admin"});
    let bmc = (number % 10 == 6).then_some(bmc);
    json!({"macs": [mac(number)], "labels": {"system": "install"}, "bmc": bmc})
}

fn secrets_of(rack: &Rack, machine: &str) -> Value {
    column(&rack.json(&format!("secret list --machine {machine}")), "name")
}

/// node05 and node06 now name other hardware.
fn assert_orphans_are_kept_apart(mut rack: Rack) {
    rack.crash(|_| {});
    put_secret(rack.server(), "later", "the new one's", &["--machine=node05"]);
    assert_eq!(secrets_of(&rack, "node05"), json!(["later"]));
    rack.provision(5);
    let node = Node::boot(&rack.finish(&rack.ticket(15)));
    node.wait_for("run/secrets/later", "the new one's");
    node.wait_for("run/secrets/shared", "the group's");
    assert_eq!(node.read("run/secrets/own"), "");
    let _board = Board::on_port(623, Quirks::default());
    rack.run("power status node06").fails_with(&["password"]);

    put_secret(rack.server(), "own", "the new one's", &["--machine=node05"]);
    rack.run("secret delete own --machine node05").ok();
    assert_has(&rack.run("secret list").ok(), &["former/node05", "former/node06"]);
    for (machine, secret) in [("former/node05", "own"), ("former/node06", "bmc/password")] {
        assert_eq!(secrets_of(&rack, machine), json!([secret]));
        rack.run(&format!("secret delete {secret} --machine {machine}")).ok();
        assert_eq!(secrets_of(&rack, machine), json!([]));
    }
    assert_eq!(secrets_of(&rack, "node05"), json!(["later"]));
}

fn assert_a_later_name_inherits_nothing(released: &Released) {
    let rack = upgrade(released);
    assert_eq!(secrets_of(&rack, "node05"), json!(["own"]));
    rack.run(&format!("machine add node05 --mac {} -l system=install", mac(15))).ok();
    let bmc = "--bmc ipmi://127.0.0.1:623 --bmc-username admin";
    rack.run(&format!("machine add node06 --mac {} {bmc}", mac(16))).ok();
    assert_orphans_are_kept_apart(rack);
}

#[test]
fn hardware_that_takes_a_free_name_inherits_nothing() {
    in_own_network(|| {
        let released = Released::embedded();
        for name in ["node05", "node06"] {
            fs::remove_file(released.data.path(&format!("machines/{name}.json"))).unwrap();
        }
        assert_a_later_name_inherits_nothing(&released);
    });
}

#[test]
fn hardware_that_takes_a_free_name_on_postgres_inherits_nothing() {
    in_own_network(|| {
        let Some(released) = Released::on_postgres() else { return };
        released.sql("DELETE FROM catalog WHERE key IN ('machines/node05', 'machines/node06')");
        assert_a_later_name_inherits_nothing(&released);
    });
}

#[test]
fn hardware_that_takes_a_name_between_a_restore_and_a_start_inherits_nothing() {
    in_own_network(|| {
        let (released, data) =
            (Released::embedded(), Data::with(&[("assets/installer", "kernel")]));
        data.cli(&["restore", released.backup().to_str().unwrap()]).ok();
        data.write("machines/node05.json", file_of(15).to_string());
        data.write("machines/node06.json", file_of(16).to_string());
        assert_orphans_are_kept_apart(serve(&data, &released.flags()));
    });
}

#[test]
fn a_file_that_did_not_load_gets_its_secrets_once_mended_if_it_names_the_same_hardware() {
    in_own_network(|| {
        let released = Released::embedded();
        released.sql("DELETE FROM last_good");
        for number in [5, 6] {
            let broken = format!("{},", file_of(number));
            released.data.write(&format!("machines/{}.json", name(number)), broken);
        }
        let mut rack = upgrade(&released);
        rack.crash(|_| {});
        let mend = |number: u8, hardware: u8| {
            let file = format!("machines/{}.json", name(number));
            rack.server().data.write(&file, file_of(hardware).to_string());
            let show = format!("machine show {}", name(number));
            until("the file to load", || rack.run(&show).stdout.contains(&mac(hardware)));
        };
        mend(6, 16);
        mend(5, 5);
        until("node05's secret", || secrets_of(&rack, "node05") == json!(["own"]));
        Node::boot(&rack.install(5)).wait_for("run/secrets/own", "node05's");

        let _board = Board::on_port(623, Quirks::default());
        rack.run("power status node06").fails_with(&["password"]);
        mend(6, 6);
        until("node06's password", || rack.run("power status node06").code == Some(0));
    });
}
