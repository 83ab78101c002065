use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    process::Command,
};

use crate::{
    server::{MAC, lifecycle::install_data, network_boot, ticket, token},
    support::{Data, assert_has, run},
};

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
    restored.ok();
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
    let (server, query) = (data.serve(&[]), "a=b&mac=52:54:00:00:00:09");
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
    assert_has(&restored.stderr, &["group \"new\" has auto_install"]);
    let said = restored.ok();
    let aside = said.split(' ').find(|word| word.starts_with("before-restore-")).unwrap();
    assert!(
        !data.path("groups/later.yaml").exists()
            && data.path(&format!("{aside}/groups/later.yaml")).exists()
    );
    assert!(data.path(&format!("state/{aside}/rackboot.db")).exists());
    assert_eq!(network_boot(&data.serve(&[]), query), None, "it was installed after the backup");
}
