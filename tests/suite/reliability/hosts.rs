//! What the server's own host can do to it.

use std::{fs, io::Write, net::TcpStream, path::PathBuf, process::Command, thread};

use serde_json::json;

use crate::{
    bmc::board::{Board, Quirks},
    server::{MAC, lifecycle::install_data, network_boot, ticket},
    support::{Data, PATIENCE, Process, Ran, Server, assert_has, have, run, skip, wait_for},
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

const ARMED: &str = "/ipxe?mac=52:54:00:00:00:02";

/// A server whose data is on a file system of its own, with one machine installed and one armed.
struct OnOwnDisk {
    server: Server,
    /// Its data directory, as seen from outside its mount namespace.
    root: PathBuf,
}

impl OnOwnDisk {
    /// `mount` is a shell command that mounts an empty file system on `$0`.
    fn start(mount: &str) -> Option<Self> {
        let data = install_data();
        let root = data.scratch("data");
        let unshare = ["unshare", "--mount", "sh", "-c"];
        let tried = run(Command::new(unshare[0]).args(&unshare[1..]).arg(mount).arg(&root));
        if tried.code != Some(0) {
            skip(&format!("this user cannot mount a disk: {}", tried.stderr));
            return None;
        }
        with_plain_group(&data);
        data.write(
            "machines/node2.yaml",
            "macs: [\"52:54:00:00:00:02\"]\nlabels: {role: worker}\n",
        );
        let script =
            format!(r#"cp -r "$0" "$0.seed" && {mount} && cp -r "$0.seed"/. "$0" && exec "$@""#);
        let server =
            data.serve_in(&[&unshare[..], &[&script, root.to_str().unwrap()]].concat(), &[]);
        let root = PathBuf::from(format!("/proc/{}/root{}", server.pid(), root.display()));
        let disk = Self { server, root };
        disk.cli(&["machine", "provision", "node1", "node2", "--yes"]).ok();
        disk.server.request("POST", &format!("{}/installed", ticket(&disk.server)), &[], "").ok();
        Some(disk)
    }

    fn cli(&self, args: &[&str]) -> Ran {
        run(self.server.data.command(args).env("RACKBOOT_DATA_PATH", &self.root))
    }

    fn put(&self) -> Ran {
        let group = self.server.data.scratch("plain.yaml");
        fs::write(&group, "profile: live\nselector: {kind: plain}\n").unwrap();
        self.cli(&["group", "put", group.to_str().unwrap()])
    }

    fn assert_boots_only_what_needs_no_write(&self) {
        assert_has(&self.server.get(PLAIN).ok(), &["kernel plain"]);
        assert_eq!(network_boot(&self.server, &format!("mac={MAC}")), None);
        let status = self.server.get(ARMED).status;
        assert_eq!(status, 503, "an install that cannot be recorded does not start");
    }
}

#[test]
fn on_a_full_disk_writes_fail_clearly_and_what_needs_none_boots() {
    let Some(disk) = OnOwnDisk::start(r#"mount -t tmpfs -o size=8m none "$0""#) else { return };
    let mut filler = fs::File::create(disk.root.join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    disk.put().fails_with(&["disk"]);
    disk.assert_boots_only_what_needs_no_write();
    disk.server.logged("disk is full");

    filler.set_len(0).unwrap();
    assert_has(&disk.server.get(ARMED).ok(), &["/boot/"]);
    disk.put().ok();
}

#[test]
fn on_a_disk_that_turns_read_only_writes_fail_clearly_and_what_needs_none_boots() {
    let ext4 = r#"mkfs.ext4 -qF "$0.img" 32M && mount -o loop "$0.img" "$0""#;
    let Some(disk) = OnOwnDisk::start(ext4) else { return };
    // After a sync, SQLite's mapped pages must ask the file system before they change again.
    let abort = r#"sync --file-system "$0" && mount -o remount,abort "$0""#;
    let mut command = Command::new("nsenter");
    command.args(["--mount", &format!("--target={}", disk.server.pid()), "sh", "-c", abort]);
    run(command.arg(disk.server.data.scratch("data"))).ok();
    if fs::read(disk.root.join("groups/plain.yaml")).is_err() {
        skip("this kernel stops reads of an aborted ext4 too");
        return;
    }
    disk.put().fails_with(&["nothing was changed", "check the disk"]);
    disk.assert_boots_only_what_needs_no_write();
    disk.cli(&["machine", "provision", "node1"]).fails_with(&["check the disk"]);
    disk.assert_boots_only_what_needs_no_write();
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
    fs::remove_file(&path).unwrap();
    data.write("state/rackboot.db-wal", "its last writes");
    data.cli(&["serve", "--address=127.0.0.1:0"]).fails_with(&["is missing or empty"]);
    assert!(!path.exists());
    fs::remove_file(data.path("state/rackboot.db-wal")).expect("the log is left too");

    fs::write(&path, sound).unwrap();
    assert_eq!(data.serve(&[]).machine("node1")["lifecycle"], "installed");
}

fn data_with(board: &Board) -> Data {
    let data = install_data();
    fs::remove_file(data.path("machines/node1.yaml")).unwrap();
    let machine =
        json!({"macs": [MAC], "labels": {"role": "worker"}, "bmc": board.peer.config(json!({}))});
    data.write("machines/node1.json", machine.to_string());
    data
}

#[test]
fn a_keyed_provision_asked_for_again_during_the_self_test_leaves_the_power_alone() {
    let board = Board::start();
    let mut server = data_with(&board).serve(&[]);
    let provision = |server: &Server, more: &[&str]| {
        server.cli(&[&["machine", "provision", "node1", "--key=one"], more].concat())
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| provision(&server, &["--no-wait"]));
        }
    });
    server.crash_and_restart();
    provision(&server, &["--no-wait"]).ok();
    provision(&server, &["--timeout=1"]).fails_with(&["switch it off and ask again"]);
    assert_eq!(board.state().power_log, ["on"]);

    board.state().on = false;
    provision(&server, &["--no-wait"]).ok();
    assert_eq!(board.state().power_log, ["on", "on"]);

    // One that was refused its script is not in its self-test.
    let (group, query) = (server.data.path("groups/workers.yaml"), format!("/ipxe?mac={MAC}"));
    let moved = server.data.scratch("workers.yaml");
    fs::copy(group, &moved).unwrap();
    server.cli(&["group", "delete", "workers"]).ok();
    assert_ne!(server.get(&query).status, 200);
    server.cli(&["group", "put", moved.to_str().unwrap()]).ok();
    provision(&server, &["--no-wait"]).ok();
    assert_eq!(board.state().power_log, ["on", "on", "off", "on"]);
    ticket(&server);
}

#[test]
fn a_provision_that_a_crash_cuts_short_goes_on_and_says_so() {
    let board = Board::with(Quirks { power_lag: usize::MAX, ..Quirks::default() });
    let data = data_with(&board);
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
        &["the connection to the server failed", "goes on", "rackboot machine cancel node1"],
    );
    server.logged("interrupted at the step powering_on, and goes on from there");
    board.catch_up();
    wait_for("the provision to go on", PATIENCE, || {
        (server.machine("node1")["operation"]["step"] == "awaiting_boot").then_some(())
    });
    assert!(network_boot(&server, &format!("mac={MAC}")).is_some());
    assert_eq!(board.state().power_log, ["on"]);
}
