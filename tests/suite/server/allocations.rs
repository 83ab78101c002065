//! Allocations, and provisions that can be asked for twice.

use std::{collections::BTreeSet, thread};

use serde_json::json;

use super::{MAC, data, network_boot, ticket, token};
use crate::{
    disks::played,
    support::{PATIENCE, Process, Ran, Server, assert_has, wait_for},
};

const INSTALL: &str = "rackboot: {install: true}\ngeneric_id: token.hbs\nboot: {kernel: /assets/kernel, args: [\"url=${boot_url}\"]}\n";

pub fn cli(server: &Server, words: &str) -> Ran {
    server.cli(&Vec::from_iter(words.split(' ')))
}

pub fn claim(server: &Server, owner: &str) -> Ran {
    cli(server, &format!("allocation claim {owner} -l role=worker"))
}

fn installer() -> Server {
    let data = data();
    data.write("profiles/live.yaml", INSTALL);
    data.serve(&[]).automatic()
}

fn finish(server: &Server, ticket: &str) {
    assert!(server.request("POST", &format!("{ticket}/installed"), &[], "").status < 300);
}

/// Plays the ramdisk of a machine that has no disk.
pub fn erase(server: &Server, name: &str, mac: &str) {
    played::publish(&server.data);
    let order = |words: &str| {
        cli(server, &format!("machine {words} {name} --no-wait")).ok();
        let script = server.get(&format!("/ipxe?mac={mac}")).ok();
        played::Ramdisk::of_script(server.address("HTTP"), &script).unwrap()
    };
    order("inspect").inspect(json!({}));
    order("erase --yes").erase(json!([]));
}

/// Takes its file away, which `machine delete` would refuse while it has an owner.
fn remove(server: &Server, name: &str) {
    std::fs::remove_file(server.data.path(&format!("machines/{name}.yaml"))).unwrap();
    wait_for("the machine to go", PATIENCE, || {
        (cli(server, &format!("machine show {name}")).code != Some(0)).then_some(())
    });
}

#[test]
fn twenty_claims_on_ten_machines_give_ten_owners_who_outlast_a_crash() {
    let data = data();
    for number in 2..=10 {
        let machine =
            json!({"macs": [format!("52:54:00:00:00:{number:02}")], "labels": {"role": "worker"}});
        data.write(&format!("machines/node{number}.json"), machine.to_string());
    }
    let mut server = data.serve(&[]).automatic();
    let claim_all = |server: &Server| {
        thread::scope(|scope| {
            let claims = (0..20).map(|it| scope.spawn(move || claim(server, &format!("user{it}"))));
            Vec::from_iter(Vec::from_iter(claims).into_iter().map(|it| it.join().unwrap()))
        })
    };
    let names = |all: &[Ran]| Vec::from_iter(all.iter().map(|it| it.stdout.clone()));
    let first = claim_all(&server);
    server.crash_and_restart();
    assert_eq!(names(&claim_all(&server)), names(&first));

    let (won, lost): (Vec<_>, Vec<_>) = first.into_iter().partition(|it| it.code == Some(0));
    assert_eq!((won.len(), BTreeSet::from_iter(names(&won)).len()), (10, 10));
    lost.into_iter().for_each(|it| it.fails_with(&["is free (10 allocated)"]));
    assert_eq!(cli(&server, "allocation list").ok().lines().count(), 11);
}

#[test]
fn only_its_owner_provisions_or_releases_a_machine() {
    let server = installer();
    cli(&server, "allocation claim ann -l role=none").fails_with(&["no machine has the labels"]);
    claim(&server, "a\nb").fails_with(&["one line"]);
    assert_eq!(claim(&server, "ann").ok(), "node1\n");
    assert_eq!(cli(&server, "allocation show ann").ok(), "node1\n");
    for command in
        ["provision node1", "release node1", "release node1 --owner=bob", "delete node1 --forget"]
    {
        cli(&server, &format!("machine {command}")).fails_with(&["allocated to \"ann\""]);
    }
    assert_eq!(server.machine("node1")["armed"], false);
    cli(&server, "machine provision node1 --owner=ann").ok();
    cli(&server, "machine release node1 --owner=ann").ok();
    cli(&server, "machine release node1 --owner=ann").fails_with(&["not allocated"]);
    cli(&server, "allocation show ann").fails_with(&["has no machine"]);
}

#[test]
fn a_release_with_a_wipe_is_one_operation_that_outlasts_a_crash() {
    let mut server = installer();
    claim(&server, "ann").ok();
    let release = "machine release node1 --owner=ann --wipe";
    cli(&server, release).fails_with(&["would erase disks", "--yes"]);
    cli(&server, &format!("{release} --yes")).fails_with(&["assets fetch ramdisk"]);
    played::publish(&server.data);
    assert_has(
        &cli(&server, &format!("{release} --dry-run")).ok(),
        &["end its allocation", "erase"],
    );
    assert_eq!(server.machine("node1")["allocation"]["owner"], "ann");

    let mut order = server.data.command(&Vec::from_iter(release.split(' ')));
    let _order = Process(order.arg("--yes").spawn().unwrap());
    wait_for("its arming", PATIENCE, || (server.machine("node1")["armed"] == true).then_some(()));
    server.crash_and_restart();
    claim(&server, "bob").fails_with(&["busy with an operation"]);
    let script = server.get(&format!("/ipxe?mac={MAC}")).ok();
    let ramdisk = played::Ramdisk::of_script(server.address("HTTP"), &script).unwrap();
    ramdisk.erase(json!([played::disk("sda", "S1", 480)]));
    assert_eq!(claim(&server, "bob").ok(), "node1\n");
    assert_eq!(cli(&server, "operation list").ok().lines().count(), 2);
}

#[test]
fn a_used_machine_is_not_freed_by_a_live_system_or_an_install() {
    let server = installer();
    cli(&server, "machine provision node1").ok();
    finish(&server, &ticket(&server));
    claim(&server, "ann").ok();
    cli(&server, "machine release node1 --owner=ann").ok();
    claim(&server, "bob").fails_with(&["1 used"]);

    let put_profile = |text: &str| {
        let file = server.data.scratch("live.yaml");
        std::fs::write(&file, text).unwrap();
        cli(&server, &format!("profile put {}", file.display())).ok();
    };
    put_profile(super::LIVE);
    cli(&server, "machine provision node1").ok();
    token(&server, &ticket(&server));
    claim(&server, "bob").fails_with(&["1 used"]);

    put_profile(INSTALL);
    cli(&server, "machine provision node1").ok();
    let install = ticket(&server);
    claim(&server, "bob").fails_with(&["1 being provisioned"]);
    finish(&server, &install);
    claim(&server, "bob").fails_with(&["1 used"]);
    erase(&server, "node1", MAC);
    claim(&server, "bob").ok();
}

#[test]
fn a_used_diskless_machine_is_free_once_an_erase_has_found_no_disk() {
    let server = data().serve(&[]).automatic();
    claim(&server, "ann").ok();
    cli(&server, "machine release node1 --owner=ann").ok();
    ticket(&server);
    claim(&server, "bob").fails_with(&["1 used"]);
    cli(&server, "machine provision node1").ok();
    let live = ticket(&server);
    claim(&server, "bob").fails_with(&["1 being provisioned"]);
    token(&server, &live);
    claim(&server, "bob").fails_with(&["1 used"]);
    erase(&server, "node1", MAC);
    claim(&server, "bob").ok();
}

#[test]
fn hardware_that_an_owner_had_is_not_freed_by_a_new_name() {
    let declare = |server: &Server, name: &str, mac: &str, role: &str| {
        cli(server, &format!("machine add {name} --replace --mac={mac} --label role={role}")).ok();
    };
    let other = "52:54:00:00:00:02";

    // Its old name goes to new hardware, which may have its disks. The owner keeps the old hardware.
    let server = installer();
    claim(&server, "ann").ok();
    declare(&server, "node1", other, "worker");
    declare(&server, "node7", MAC, "worker");
    claim(&server, "bob").fails_with(&["1 allocated, 1 used"]);
    assert_has(&cli(&server, "allocation list").ok(), &["node1", "node7"]);
    assert_eq!(cli(&server, "allocation show ann").ok(), "node7\n");
    cli(&server, "machine provision node7").fails_with(&["allocated to \"ann\""]);
    cli(&server, "machine provision node1").ok();
    finish(&server, &network_boot(&server, &format!("mac={other}")).unwrap());
    claim(&server, "bob").fails_with(&["1 allocated, 1 used"]);
    erase(&server, "node1", other);
    assert_eq!(claim(&server, "bob").ok(), "node1\n");

    // It takes the name of a machine that was installed, and is gone.
    let server = installer();
    claim(&server, "ann").ok();
    declare(&server, "node2", other, "worker");
    cli(&server, "machine provision node2").ok();
    finish(&server, &network_boot(&server, &format!("mac={other}")).unwrap());
    cli(&server, "machine delete node2").ok();
    remove(&server, "node1");
    declare(&server, "node2", MAC, "worker");
    claim(&server, "bob").fails_with(&["1 allocated"]);
    assert_eq!(claim(&server, "ann").ok(), "node2\n");
    assert_eq!(server.machine("node2")["lifecycle"], "discovered");
    let file = server.data.scratch("workers.yaml");
    std::fs::write(&file, "profile: live\nselector: {}\nrackboot: {auto_install: true}\n").unwrap();
    cli(&server, &format!("group put {}", file.display())).ok();
    assert_eq!(network_boot(&server, &format!("mac={MAC}")), None);
    server.logged("whose disks it may hold");
}

#[test]
fn two_owners_machines_that_are_redeclared_as_one_do_not_go_to_both() {
    let (server, other) = (data().serve(&[]).automatic(), "52:54:00:00:00:02");
    assert_eq!(claim(&server, "ann").ok(), "node1\n");
    cli(&server, &format!("machine add node2 --mac={other} --label role=worker")).ok();
    assert_eq!(claim(&server, "bob").ok(), "node2\n");
    remove(&server, "node1");
    let both = format!("machine add node2 --replace --mac={other} --mac={MAC} --label role=worker");
    cli(&server, &both).ok();
    claim(&server, "ann").fails_with(&["redeclared as node2, which is another's"]);
    assert_eq!(claim(&server, "bob").ok(), "node2\n");
    assert_ne!(claim(&server, "ann").code, Some(0));
    cli(&server, "machine provision node2 --owner=ann").fails_with(&["allocated to \"bob\""]);
}

#[test]
fn a_card_that_has_moved_is_not_taken_back_by_its_old_machines_boot() {
    let (server, card) = (data().serve(&[]).automatic(), "52:54:00:00:01:01");
    let live = token(&server, &ticket(&server));
    cli(&server, &format!("machine add node1 --replace --mac={MAC}")).ok();
    cli(&server, &format!("machine add node7 --mac={card} --label role=worker")).ok();
    cli(&server, "machine provision node7").ok();
    token(&server, &network_boot(&server, &format!("mac={card}")).unwrap());
    assert!(server.whoami(&live).is_ok());
    assert_eq!(claim(&server, "ann").ok(), "node7\n");
}

#[test]
fn a_provision_with_the_same_key_does_not_install_again() {
    let mut server = installer();
    let provision = "machine provision node1 --key=one --until=install --timeout";
    cli(&server, "machine provision node1 --key=one").ok();
    let install = ticket(&server);
    server.crash_and_restart();
    let waited = cli(&server, &format!("{provision}=1"));
    assert_has(&(waited.stdout + &waited.stderr), &["only waited for", "did not reach"]);
    finish(&server, &install);
    cli(&server, &format!("{provision}=60")).ok();
    assert_eq!(network_boot(&server, &format!("mac={MAC}")), None);

    cli(&server, "machine provision node1 --key=two").ok();
    let second = ticket(&server);
    assert_ne!(second, install);
    cli(&server, "machine provision node1 --key=two").ok();
    assert_eq!(server.machine("node1")["armed"], false);
    assert!(server.request("POST", &format!("{second}/failed"), &[], "no disk").status < 300);
    cli(&server, "machine provision node1 --key=two").ok();
    assert_eq!(server.machine("node1")["armed"], true);
}

#[test]
fn a_new_owner_is_provisioned_though_the_pool_had_the_same_key() {
    let server = installer();
    cli(&server, "machine provision node1 --key=one").ok();
    finish(&server, &ticket(&server));
    claim(&server, "ann").ok();
    cli(&server, "machine provision node1 --key=one --owner=ann").ok();
    assert_eq!(server.machine("node1")["armed"], true);
}

#[test]
fn a_profile_is_tried_against_its_groups_and_not_stored() {
    let server = data().serve(&[]);
    let [profile, template] = ["p.yaml", "t.bu"].map(|it| server.data.scratch(it));
    std::fs::write(&profile, "ignition_id: t.bu").unwrap();
    let attempt = |text: &str| {
        std::fs::write(&template, format!("variant: fcos\nversion: 1.4.0\n{text}")).unwrap();
        let (profile, template) = (profile.display(), template.display());
        let ran = cli(&server, &format!("try live {profile} --template ignition/t.bu={template}"));
        (ran.code, ran.stdout)
    };
    assert_eq!(attempt("# {{.role}}"), (Some(0), String::new()));
    let (code, said) = attempt("storage: {files: [{path: {{.role}} }]}");
    assert!(code == Some(1) && said.contains("ignition/t.bu, line 3"), "{said}");
    let (code, said) = attempt("# {{.later}}");
    assert!(code == Some(0) && said.starts_with("warning"), "{said}");
    assert!(!server.data.path("ignition/t.bu").exists());
}
