//! What a backup holds, and what a restore keeps of the state that it replaces.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use super::clients::{Nic, assert_leases, in_own_network, lease};
use crate::{
    bmc::board::Board,
    identity::{self, Node, put_secret},
    server::{MAC, allocations::cli, data, lifecycle::install_data, ticket, token},
    support::{Data, RACKBOOT, ReservedPort, Server, assert_has, grpc::RPC, run},
};

fn backup(data: &Data, flags: &[&str]) -> String {
    let file = data.scratch("backup.tar.gz").display().to_string();
    data.cli(&[&["backup", &file], flags].concat()).ok();
    file
}

/// Every byte of every file in it.
fn contents(file: &str) -> Vec<u8> {
    Command::new("tar").args(["-xzOf", file]).output().unwrap().stdout
}

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[test]
fn a_backup_holds_the_servers_catalog_wherever_it_is_typed() {
    let (data, other) = (data(), Data::with(&[("groups/stale.yaml", "selector: {a: b}\n")]));
    let (state, file) = (data.scratch("apart"), data.scratch("backup.tar.gz"));
    let server = data.serve(&["--state-path", state.to_str().unwrap()]);
    let typed_elsewhere = || {
        let mut command = Command::new(RACKBOOT);
        run(command
            .current_dir(other.path(""))
            .arg("backup")
            .arg(&file)
            .arg("--state-path")
            .arg(&state))
    };
    let assert_whole = || {
        assert_has(&typed_elsewhere().ok(), &["whoever reads it has every secret"]);
        let listed = run(Command::new("tar").arg("-tf").arg(&file)).ok();
        assert!(
            listed.contains("catalog/groups/workers.yaml") && !listed.contains("stale"),
            "{listed}"
        );
    };
    assert_whole();

    // The first release does not say where its catalog is.
    let served = fs::read(state.join("served.json")).unwrap();
    fs::remove_file(state.join("served.json")).unwrap();
    typed_elsewhere().fails_with(&["the running server has", "--data-path"]);
    fs::write(state.join("served.json"), served).unwrap();
    drop(server);
    assert_whole();

    let mut restore = Command::new(RACKBOOT);
    restore.current_dir(other.path("")).args(["restore", "--force"]).arg(&file);
    run(restore.arg("--state-path").arg(&state)).fails_with(&["pass --data-path"]);
}

#[test]
fn a_bmc_password_that_was_changed_after_the_backup_is_kept() {
    let (data, board) = (Data::with(&[]), Board::start());
    let (server, sheet) = (data.serve(&[]), data.scratch("sheet.csv"));
    let (port, user, password) = (board.peer.port, board.peer.user, board.peer.password);
    let row = format!("node1,{MAC},ipmi://127.0.0.1:{port},{user},{password}");
    fs::write(&sheet, format!("name,mac,bmc,user,password\n{row}\n")).unwrap();
    cli(&server, &format!("machine import {}", sheet.display())).ok();
    let file = backup(&data, &[]);
    cli(&server, "ipmi --machine node1 user set random-password 2").ok();
    drop(server);
    data.cli(&["secret", "rotate-key"]).ok();

    data.cli(&["restore", &file, "--force"]).ok();
    cli(&data.serve(&[]), "power status node1").ok();
}

#[test]
fn a_backup_without_the_secret_key_opens_nothing_and_is_whole_with_it() {
    let data = data();
    let machine = "macs: ['02:00:00:00:00:02']\nbmc: {address: 'ipmi://127.0.0.1:1', username: a, password: in-a-file}\n";
    data.write("machines/node2.yaml", machine);
    data.write("machines/broken.yaml", "bmc: {password: in-a-broken-file");
    let commented = "macs: ['02:00:00:00:00:03'] # ADMIN, in-a-note\n# password: in-a-comment\n";
    data.write("machines/node3.yaml", commented);
    let server = data.serve(&[RPC]);
    let live = token(&server, &ticket(&server));
    let file = backup(&data, &["--no-secret-key"]);
    let bytes = contents(&file);
    for text in ["PRIVATE KEY", "in-a-file", "in-a-broken-file", "in-a-note", "in-a-comment"] {
        assert!(holds(&bytes, b"role: worker") && !holds(&bytes, text.as_bytes()), "{text}");
    }

    let thief = Data::with(&[]);
    let restored = thief.cli(&["restore", &file]);
    assert_has(&restored.stderr, &["without their BMC passwords", "will not start"]);
    restored.ok();
    let kept = fs::read_to_string(thief.path("machines/node3.yaml")).unwrap();
    assert_has(&kept, &["02:00:00:00:00:03"]);
    thief.cli(&["serve", "--address=127.0.0.1:0"]).fails_with(&["secret.key is missing"]);
    thief.write("state/secret.key", "a key that was made up");
    run(thief.command(&["cert", "issue", "a", "--out"]).arg(thief.scratch("client")))
        .fails_with(&["does not open"]);
    assert_eq!(thief.serve(&["--discard-secrets"]).whoami(&live), Err("invalid".into()));

    let (owner, key) =
        (Data::with(&[]), format!("--secret-key-file={}", data.path("state/secret.key").display()));
    owner.cli(&["restore", &file, &key]).ok();
    assert_eq!(fs::read_to_string(owner.path("machines/node2.yaml")).unwrap(), machine);
    assert_eq!(fs::read_to_string(owner.path("machines/node3.yaml")).unwrap(), commented);
    assert_eq!(owner.serve(&[&key]).whoami(&live), Ok("node1".into()));
}

#[test]
fn the_first_releases_keys_are_sealed_in_a_backup_and_by_the_first_start() {
    let data = Data::with(&[]);
    let old = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/state/v1/backup.tar.gz");
    let unpack = ["--transform=s,^catalog/,,", "--no-same-owner", "-xzf"];
    run(Command::new("tar").args(unpack).arg(old).current_dir(data.path(""))).ok();
    let db = rusqlite::Connection::open(data.path("state/rackboot.db")).unwrap();
    let mut keys: Vec<Vec<u8>> =
        ["SELECT seed FROM signing_keys", "SELECT value FROM private_keys"]
            .map(|sql| db.query_row(sql, [], |row| row.get(0)).unwrap())
            .into();
    keys.push(b"PRIVATE KEY".into());
    drop(db);
    let found = |flags: &[&str]| {
        let bytes = contents(&backup(&data, flags));
        keys.iter().filter(|key| holds(&bytes, key)).count()
    };
    assert_eq!([found(&[]), found(&["--no-secret-key"])], [3, 0]);
    drop(data.serve(&[]));
    assert_eq!(found(&[]), 0);

    let copies =
        ["rackboot.db", "authority.pem"].map(|name| data.path(&format!("state/{name}.schema-1")));
    run(Command::new("touch").args(["-c", "-d", "8 days ago"]).arg(&copies[0])).ok();
    assert!(copies.iter().all(|copy| copy.exists()));
    let _server = data.serve(&[]);
    identity::until("the clear copies to go", || !copies.iter().any(|copy| copy.exists()));
}

#[test]
fn what_was_revoked_after_the_backup_stays_revoked() {
    let (data, port) = (identity::data(json!({})), ReservedPort::new());
    let agents = format!("--agent-address=127.0.0.2:{}", port.port);
    let server = data.serve(&[RPC, &agents]);
    let (node, client) = (Node::provisioned(&server), data.scratch("client"));
    let revoked = node.token_other_than("");
    run(data.command(&["cert", "issue", "laptop", "--out"]).arg(&client)).ok();
    let file = backup(&data, &[]);
    let mut copy = node.copy_of_disk();
    drop(node);
    cli(&server, "cert revoke laptop").ok();
    cli(&server, "token revoke node1").ok();
    drop(server);

    let restored = data.cli(&["restore", &file, "--force"]);
    assert!(!restored.stderr.contains("revoke"), "{restored:?}");
    restored.ok();
    let server = data.serve(&[RPC, &agents]);
    assert_eq!(server.whoami(&revoked), Err("revoked".into()));
    let endpoint = format!("--endpoint={}", server.address("gRPC"));
    run(data.command(&["machine", "list", &endpoint]).current_dir(client))
        .fails_with(&["is revoked"]);
    put_secret(&server, "later", "made after the restore", &["--group=workers"]);
    copy.start();
    copy.wait_for("log", "revoked");
    assert_eq!(copy.read("run/secrets/later"), "");
}

#[test]
fn an_agent_and_a_key_from_after_the_backup_go_on() {
    let (data, port) = (identity::data(json!({})), ReservedPort::new());
    let agents = format!("--agent-address=127.0.0.2:{}", port.port);
    let server = data.serve(&[&agents]);
    let file = backup(&data, &[]);
    cli(&server, "token rotate-key").ok();
    let node = Node::provisioned(&server);
    let live = node.token_other_than("");
    drop(server);
    data.cli(&["secret", "rotate-key"]).ok();
    let key = fs::read(data.path("state/secret.key")).unwrap();

    data.cli(&["restore", &file, "--force"]).ok();
    assert_eq!(fs::read(data.path("state/secret.key")).unwrap(), key);
    let server = data.serve(&[&agents]);
    assert_eq!(server.whoami(&live), Ok("node1".into()));
    put_secret(&server, "later", "after the restore", &["--group=workers"]);
    node.wait_for("run/secrets/later", "after the restore");
}

#[test]
fn a_later_lease_is_not_given_to_a_second_client() {
    in_own_network(|| {
        let (nic, data) = (Nic::plug_into("rack", "10.77.0.1/24"), data());
        let flags = [
            "--dhcp=server",
            "--dhcp-interface=rack",
            "--dhcp-range=10.77.0.100-10.77.0.199",
            "--address=10.77.0.1:8080",
        ];
        let (server, [first, second]) =
            (data.serve(&flags), [1, 2].map(|last| [2, 0, 0, 0, 0, last]));
        let file = backup(&data, &[]);
        let held = lease(&nic, first);
        drop(server);
        data.cli(&["restore", &file, "--force"]).ok();
        let server = data.serve(&flags);
        assert_ne!(lease(&nic, second), held);
        assert_leases(&server, &[(held, first)].into());
    });
}

/// Backs up, installs and locks node1, and overwrites a table's page or else the whole database.
fn restored_over_damage(table: Option<&str>) -> (Server, String) {
    let data = install_data();
    let server = data.serve(&[]);
    let file = backup(&data, &[]);
    cli(&server, "machine provision node1").ok();
    server.request("POST", &format!("{}/installed", ticket(&server)), &[], "").ok();
    cli(&server, "machine lock node1").ok();
    drop(server);
    let path = data.path("state/rackboot.db");
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
    let db = rusqlite::Connection::open(&path).unwrap();
    let page: u16 = db.query_row(sql, [table], |row| row.get(0)).unwrap_or(1);
    drop(db);
    let mut bytes = fs::read(&path).unwrap();
    bytes[usize::from(page - 1) * 4096..][..4096].fill(0xff);
    fs::write(&path, bytes).unwrap();
    let restored = data.cli(&["restore", &file, "--force"]);
    assert_eq!(restored.code, Some(0), "{restored:?}");
    (data.serve(&[]), restored.stderr)
}

#[test]
fn a_damaged_state_gives_what_it_can_and_the_rest_is_named_with_its_command() {
    let (server, said) = restored_over_damage(Some("certificates"));
    let node = server.machine("node1");
    assert_eq!((&node["lifecycle"], &node["locked"]), (&json!("installed"), &json!(true)));
    assert!(
        said.contains("rackboot cert revoke") && !said.contains("rackboot token revoke"),
        "{said}"
    );

    let (server, said) = restored_over_damage(None);
    let commands = [
        "automation resume",
        "machine lock",
        "allocation list",
        "token revoke",
        "cert revoke",
        "lease list",
    ];
    assert_has(&said, &commands);
    assert_eq!(cli(&server, "automation status --json").json()["paused"], true);
    assert_eq!(crate::server::network_boot(&server, &format!("mac={MAC}")), None);
}
