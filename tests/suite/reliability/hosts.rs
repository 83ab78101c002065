//! What the server's own host can do to it.

use std::{fs, io::Write, net::TcpStream, path::PathBuf, process::Command};

use serde_json::json;

use crate::{
    bmc::board::{Board, Quirks},
    server::{MAC, lifecycle::install_data, network_boot, ticket},
    support::{Data, PATIENCE, Process, Server, assert_has, have, run, skip, wait_for},
};

fn install(server: &Server) {
    server.cli(&["machine", "provision", "node1"]).ok();
    server.request("POST", &format!("{}/installed", ticket(server)), &[], "").ok();
}

fn with_plain_group(data: &Data) {
    data.write("groups/plain.yaml", "profile: plain\nselector: {kind: plain}\n");
    data.write("profiles/plain.yaml", "boot: {kernel: plain}\n");
}

const PLAIN: &str = "/ipxe?kind=plain&mac=52:54:00:00:07:01";

#[test]
fn on_a_full_disk_writes_fail_clearly_and_what_needs_none_boots() {
    if run(Command::new("unshare").args(["--mount", "true"])).code != Some(0) {
        skip("this user cannot make a mount namespace");
        return;
    }
    let data = install_data();
    with_plain_group(&data);
    data.write("machines/node2.yaml", "macs: [\"52:54:00:00:00:02\"]\nlabels: {role: worker}\n");
    let small = "cp -r \"$0\" \"$0.seed\" && mount -t tmpfs -o size=8m none \"$0\" && cp -r \"$0.seed\"/. \"$0\" && exec \"$@\"";
    let root = data.scratch("data");
    let server =
        data.serve_in(&["unshare", "--mount", "sh", "-c", small, root.to_str().unwrap()], &[]);
    let inside = PathBuf::from(format!("/proc/{}/root{}", server.pid(), root.display()));
    let cli = |args: &[&str]| run(data.command(args).env("RACKBOOT_DATA_PATH", &inside));
    cli(&["machine", "provision", "node1", "node2", "--yes"]).ok();
    server.request("POST", &format!("{}/installed", ticket(&server)), &[], "").ok();

    let mut filler = fs::File::create(inside.join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    let group = data.scratch("plain.yaml");
    fs::write(&group, "profile: live\nselector: {kind: plain}\n").unwrap();
    cli(&["group", "put", group.to_str().unwrap()]).fails_with(&["disk"]);
    assert_has(&server.get(PLAIN).ok(), &["kernel plain"]);
    assert_eq!(network_boot(&server, &format!("mac={MAC}")), None);
    let armed = "/ipxe?mac=52:54:00:00:00:02";
    assert_eq!(server.get(armed).status, 503, "an install that cannot be recorded does not start");
    server.logged("disk is full");

    filler.set_len(0).unwrap();
    assert_has(&server.get(armed).ok(), &["/boot/"]);
    cli(&["group", "put", group.to_str().unwrap()]).ok();
}

#[test]
fn out_of_file_descriptors_it_keeps_its_catalog_and_recovers() {
    if !have(&["prlimit"]) {
        return;
    }
    let data = Data::with(&[
        ("groups/all.yaml", "profile: wipe\nselector: {}\n"),
        ("profiles/wipe.yaml", "boot: {kernel: wipe}\n"),
    ]);
    with_plain_group(&data);
    let server = data.serve_in(&["prlimit", "--nofile=64"], &[]);
    let idle: Vec<_> =
        (0..100).map(|_| TcpStream::connect(server.address("HTTP")).unwrap()).collect();
    server.logged("cannot accept a connection");
    data.write("groups/plain.yaml", "profile: edited\nselector: {kind: plain}\n");
    data.write("profiles/edited.yaml", "boot: {kernel: edited}\n");
    server.logged("cannot read groups/plain.yaml");
    drop(idle);
    wait_for("the edit", PATIENCE, || {
        let script = server.get(PLAIN).text();
        assert!(!script.contains("wipe"));
        script.contains("edited").then_some(())
    });
}

#[test]
fn a_database_that_is_lost_damaged_or_newer_stops_the_start_and_is_left_alone() {
    let data = install_data();
    install(&data.serve(&[]));
    let path = data.path("state/rackboot.db");
    let db = rusqlite::Connection::open(&path).unwrap();
    let page: usize = db
        .query_row("SELECT rootpage FROM sqlite_schema WHERE name = 'machines'", [], |row| {
            row.get::<_, u16>(0)
        })
        .unwrap()
        .into();
    drop(db);
    let sound = fs::read(&path).unwrap();
    let altered = |at: usize, bytes: &[u8]| {
        let mut copy = sound.clone();
        copy[at..at + bytes.len()].copy_from_slice(bytes);
        copy
    };
    let cases = [
        (Vec::new(), "is missing or empty"),
        (altered(0, b"not a database"), "is damaged"),
        (sound[..sound.len() / 2].to_vec(), "is damaged"),
        (altered((page - 1) * 4096, &[0xff; 16]), "is damaged"),
        (altered(60, &[0, 0, 0, 99]), "schema version 99"),
    ];
    for (bytes, cause) in cases {
        fs::write(&path, &bytes).unwrap();
        data.cli(&["serve", "--address=127.0.0.1:0"]).fails_with(&[cause]);
        assert!(fs::read(&path).unwrap() == bytes, "{cause}");
    }
    fs::write(&path, sound).unwrap();
    assert_eq!(data.serve(&[]).machine("node1")["lifecycle"], "installed");
}

#[test]
fn a_provision_that_a_crash_cuts_short_is_cancelled_and_says_so() {
    let (board, data) =
        (Board::with(Quirks { power_lag: usize::MAX, ..Quirks::default() }), install_data());
    fs::remove_file(data.path("machines/node1.yaml")).unwrap();
    let machine =
        json!({"macs": [MAC], "labels": {"role": "worker"}, "bmc": board.peer.config(json!({}))});
    data.write("machines/node1.json", machine.to_string());
    let mut server = data.serve(&[]);
    let mut command = data.command(&["machine", "provision", "node1"]);
    let mut provision = Process(
        command
            .stdout(std::process::Stdio::null())
            .stderr(fs::File::create(data.scratch("said")).unwrap())
            .spawn()
            .unwrap(),
    );
    board.wait("the order to power on", |state| !state.power_log.is_empty());
    server.crash_and_restart();

    assert_eq!(provision.0.wait().unwrap().code(), Some(1));
    assert_has(
        &fs::read_to_string(data.scratch("said")).unwrap(),
        &["the connection to the server failed"],
    );
    assert_has(
        &server.cli(&["machine", "timeline", "node1"]).ok(),
        &["Diagnosis:  the server stopped in the middle"],
    );
    assert_eq!(network_boot(&server, &format!("mac={MAC}")), None);
    assert_eq!(board.state().power_log, ["on"]);
}
