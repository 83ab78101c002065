use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    process::Command,
};

use crate::{
    server::{
        MAC,
        allocations::{claim, cli},
        lifecycle::install_data,
        network_boot, ticket, token,
    },
    support::{Data, PATIENCE, Server, assert_has, run, wait_for},
};

const SPARE: &str = "52:54:00:00:00:02";

#[test]
fn a_backup_of_a_running_server_brings_back_its_catalog_keys_and_tokens() {
    let data = install_data();
    data.write("machines/node2.yaml", "macs: [\"52:54:00:00:00:02\"]\nlabels: {role: worker}\n");
    data.write("cloud/user.yaml", "#cloud-config\na: {{.rackboot.secrets.key}}\n");
    data.write("files/tree/a", "a file");
    symlink("a", data.path("files/tree/link")).unwrap();
    let server = data.serve(&[]);
    let (secret, file) = (data.path("files/tree/a"), data.scratch("backup.tar.gz"));
    let (secret, file) = (secret.to_str().unwrap(), file.to_str().unwrap());
    server.cli(&["secret", "put", "key", "--group=workers", "-f", secret]).ok();
    server.cli(&["machine", "provision", "node1", "node2", "--yes"]).ok();
    let installer = ticket(&server);
    let live = token(&server, &installer);
    server.request("POST", &format!("{installer}/installed"), &[], "").ok();
    run(data.command(&["cert", "issue", "a", "--out"]).arg(data.scratch("client"))).ok();
    server.cli(&["backup", file]).ok();
    assert_eq!(fs::metadata(file).unwrap().mode(), 0o100_600);
    assert_has(
        &run(Command::new("tar").args(["-tf", file])).ok(),
        &["catalog/groups/workers.yaml\n"],
    );
    server.cli(&["restore", file, "--force"]).fails_with(&["another server"]);

    let elsewhere = Data::with(&[("assets/kernel", "kernel")]);
    let restored = elsewhere.cli(&["restore", file]);
    assert_has(&restored.stderr, &["called off: node2"]);
    assert_has(&restored.ok(), &["restored the catalog to /", "and the state to /"]);
    assert_eq!(elsewhere.path("state/rackboot.db").metadata().unwrap().mode(), 0o100_600);
    assert_eq!(fs::read_link(elsewhere.path("files/tree/link")).unwrap().to_str(), Some("a"));
    assert_eq!(
        fs::read(elsewhere.path("state/authority.pem")).unwrap(),
        fs::read(data.path("state/authority.pem")).unwrap()
    );
    let server = elsewhere.serve(&[]);
    assert_eq!(server.whoami(&live), Ok("node1".into()));
    assert_has(&server.get(&format!("{installer}/cloud-init/user-data")).ok(), &["a: a file"]);
    for mac in [MAC, "52:54:00:00:00:02"] {
        assert_eq!(
            network_boot(&server, &format!("mac={mac}")),
            None,
            "{mac} may hold data by now"
        );
    }
}

#[test]
fn a_restore_loses_nothing_that_was_there() {
    let data = install_data();
    data.write(
        "groups/new.yaml",
        "profile: live\nselector: {a: b}\nrackboot: {auto_install: true}\n",
    );
    drop(data.serve(&[]));
    let (file, bad) = (data.scratch("backup"), data.scratch("bad"));
    let (file, bad) = (file.to_str().unwrap(), bad.to_str().unwrap());
    data.cli(&["backup", file]).ok();
    data.cli(&["backup", file]).ok();
    data.cli(&["backup", data.path("state/secret.key").to_str().unwrap()])
        .fails_with(&["another directory"]);
    data.cli(&["backup", data.path("assets/kernel").to_str().unwrap()])
        .fails_with(&["not a backup"]);
    data.write("groups/later.yaml", "selector: {c: d}\n");
    let (server, query) = (data.serve(&[]).automatic(), "a=b&mac=52:54:00:00:00:09");
    server
        .request("POST", &format!("{}/installed", network_boot(&server, query).unwrap()), &[], "")
        .ok();
    drop(server);

    let whole = fs::read(file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    for bytes in [&whole[..whole.len() / 2], &whole[..whole.len() - 4], &flipped, b"", b"text"] {
        fs::write(bad, bytes).unwrap();
        data.cli(&["restore", bad, "--force"]).fails_with(&["nothing was restored"]);
    }
    data.cli(&["restore", file]).fails_with(&["exists", "--force"]);
    assert!(data.path("groups/later.yaml").exists());

    let restored = data.cli(&["restore", file, "--force"]);
    assert_has(&restored.stderr, &["automation is paused", "auto_install (\"new\")"]);
    let said = restored.ok();
    let aside = said.split(' ').find(|word| word.starts_with("before-restore-")).unwrap();
    assert!(
        !data.path("groups/later.yaml").exists()
            && data.path(&format!("{aside}/groups/later.yaml")).exists()
    );
    assert!(data.path(&format!("state/{aside}/rackboot.db")).exists());
    let server = data.serve(&[]).automatic();
    assert_eq!(network_boot(&server, query), None, "it was installed after the backup");
}

#[test]
fn a_restore_frees_no_machine_that_the_replaced_state_knew_an_owner_of() {
    let data = install_data();
    for number in 2..=4 {
        let machine = format!("macs: [\"52:54:00:00:00:0{number}\"]\nlabels: {{role: worker}}\n");
        data.write(&format!("machines/node{number}.yaml"), machine);
    }
    let claim = |owner| data.cli(&["allocation", "claim", owner, "-l", "role=worker"]);
    let (server, file) = (data.serve(&[]).automatic(), data.scratch("backup"));
    let file = file.to_str().unwrap();
    assert_eq!([claim("ann").ok(), claim("bob").ok()], ["node1\n", "node2\n"]);
    data.cli(&["backup", file]).ok();
    for (machine, owner, next) in [("node1", "ann", "node3\n"), ("node3", "ann", "node4\n")] {
        data.cli(&["machine", "release", machine, "--owner", owner]).ok();
        assert_eq!(claim(owner).ok(), next);
    }
    drop(server);

    let warning = "allocated after the backup will be free again";
    assert_has(&Data::with(&[]).cli(&["restore", file]).stderr, &[warning]);
    let restored = data.cli(&["restore", file, "--force"]);
    assert!(!restored.stderr.contains(warning));
    restored.ok();
    let _server = data.serve(&[]).automatic();
    assert_eq!([claim("ann").ok(), claim("bob").ok()], ["node4\n", "node2\n"]);
    claim("cy").fails_with(&["2 allocated, 2 used"]);
}

/// Gives ann node1 beside a spare, backs that up, makes a change, and restores by force.
fn restored_after(change: impl FnOnce(&Server)) -> Server {
    let data = install_data();
    data.write("machines/node2.yaml", format!("macs: [\"{SPARE}\"]\nlabels: {{role: worker}}\n"));
    let (server, file) = (data.serve(&[]).automatic(), data.scratch("backup"));
    assert_eq!(claim(&server, "ann").ok(), "node1\n");
    server.cli(&["backup", file.to_str().unwrap()]).ok();
    change(&server);
    drop(server);
    data.cli(&["restore", file.to_str().unwrap(), "--force"]).ok();
    data.serve(&[]).automatic()
}

#[test]
fn a_restore_follows_an_owners_hardware_through_new_names_and_releases() {
    let install = |server: &Server, name, mac| {
        cli(server, &format!("machine add {name} --replace --mac={mac} --label role=worker")).ok();
        cli(server, &format!("machine provision {name} --owner=ann")).ok();
        let ticket = network_boot(server, &format!("mac={mac}")).unwrap();
        server.request("POST", &format!("{ticket}/installed"), &[], "").ok();
    };

    let renamed = restored_after(|server| {
        fs::remove_file(server.data.path("machines/node1.yaml")).unwrap();
        wait_for("node1 to go", PATIENCE, || {
            (cli(server, "machine show node1").code != Some(0)).then_some(())
        });
        install(server, "node2", MAC);
    });
    cli(&renamed, "machine provision node1").fails_with(&["allocated to \"ann\""]);
    assert_eq!(claim(&renamed, "bob").ok(), "node2\n");

    let on_the_spare = restored_after(|server| {
        cli(server, "machine delete node2").ok();
        cli(server, &format!("machine add node1 --replace --mac={SPARE}")).ok();
        cli(server, "machine approve node1 --same-machine").ok();
        install(server, "node1", SPARE);
    });
    claim(&on_the_spare, "bob").fails_with(&["1 allocated, 1 used"]);
    assert_eq!(on_the_spare.machine("node2")["lifecycle"], "installed");

    let released =
        restored_after(|server| drop(cli(server, "machine release node1 --owner=ann").ok()));
    assert_eq!(claim(&released, "ann").ok(), "node2\n");
    claim(&released, "bob").fails_with(&["1 allocated, 1 used"]);
}
