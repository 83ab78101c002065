//! A state that takes no write, on a file system of the test's own.

use std::{fs, io::Write, process::Command};

use nix::{
    sched::{CloneFlags, unshare},
    sys::signal::Signal,
};

use super::clients::{Nic, assert_leases, in_own_network, lease, shell};
use crate::{
    bmc::board::Board,
    server::{MAC, lifecycle::install_data, network_boot, ticket},
    support::{Data, PATIENCE, Server, assert_has, http, run, wait_for},
};

const ARMED: [&str; 2] = ["mac=52:54:00:00:00:02", "mac=52:54:00:00:00:03"];
const ADMIN: &str = "--admin-address=127.0.0.1:0";

/// The state directory, as a small file system that only this thread and its children see.
struct Disk(Data);

impl Disk {
    fn mount(data: Data) -> Self {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let state = data.path("state").display().to_string();
        shell(&format!(
            "mount --make-rprivate / && mkdir {state} && mount -t tmpfs -o size=16m none {state}"
        ));
        Self(data)
    }

    fn fill(&self) {
        let mut filler = fs::File::options()
            .create(true)
            .append(true)
            .open(self.0.path("state/filler"))
            .unwrap();
        while filler.write_all(&[1; 4096]).is_ok() {}
    }

    fn remount(&self, mode: &str) {
        shell(&format!("mount -o remount,{mode} {}", self.0.path("state").display()));
    }

    fn mend(&self) {
        self.remount("rw");
        drop(fs::remove_file(self.0.path("state/filler")));
    }

    /// Takes the log and its index away, as a stop does, so that a start has to make them again.
    fn close_database(&self) {
        let db = rusqlite::Connection::open(self.0.path("state/rackboot.db")).unwrap();
        db.execute_batch("SELECT count(*) FROM machines").unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        run(Command::new("umount").arg("--lazy").arg(self.0.path("state")));
    }
}

fn kill(server: &mut Server) {
    server.signal(Signal::SIGKILL);
    server.wait();
}

/// node1 is installed. node2 and node3 are to be, and node3 has been switched on for it.
fn rack(board: &Board) -> (Disk, Server) {
    let disk = Disk::mount(install_data());
    let bmc = board.peer.config(serde_json::json!({}));
    disk.0.write("machines/node2.yaml", "macs: ['52:54:00:00:00:02']\nlabels: {role: worker}\n");
    disk.0.write(
        "machines/node3.yaml",
        format!("macs: ['52:54:00:00:00:03']\nlabels: {{role: worker}}\nbmc: {bmc}\n"),
    );
    let server = disk.0.serve(&[ADMIN]);
    server.cli(&["machine", "provision", "node1", "node2", "node3", "--yes", "--no-wait"]).ok();
    server.request("POST", &format!("{}/installed", ticket(&server)), &[], "").ok();
    (disk, server)
}

fn metrics(server: &Server) -> String {
    http::request(server.address("the web page"), "GET", "/metrics", &[], "").ok()
}

#[track_caller]
fn assert_shown(server: &Server, cause: &str) {
    assert_eq!(server.get("/readyz").status, 503);
    assert_has(&metrics(server), &["rackboot_state_up 0"]);
    let doctor = server.cli(&["doctor"]);
    assert_eq!(doctor.code, Some(1));
    assert_has(&doctor.stdout, &[cause, "installed ones boot"]);
    assert_has(crate::web::board_of(server)["state_fault"].as_str().unwrap(), &[cause]);
    assert_eq!(network_boot(server, &format!("mac={MAC}")), None);
}

fn until_ready(server: &Server) {
    wait_for("the server to recover", PATIENCE, || {
        (server.get("/readyz").status == 200).then_some(())
    });
}

#[track_caller]
fn assert_cancelled(server: &Server) {
    assert_eq!(ARMED.map(|query| network_boot(server, query)), [None, None]);
    assert_eq!(
        server
            .cli(&["operation", "list", "--json"])
            .ok()
            .matches(r#""state": "cancelled""#)
            .count(),
        2
    );
}

#[test]
fn on_a_full_disk_a_cancel_and_a_power_off_hold_through_a_restart_and_the_recovery() {
    in_own_network(|| {
        let board = Board::start();
        let (disk, mut server) = rack(&board);
        disk.fill();
        // The log's last page may have had room for one write.
        wait_for("writes to fail", PATIENCE, || {
            server
                .cli(&["automation", "pause"])
                .stderr
                .contains("nothing was changed")
                .then_some(())
        });
        assert_shown(&server, "the disk is full");
        assert_has(&server.cli(&["machine", "cancel", "node2"]).ok(), &["is cancelled"]);
        server.cli(&["power", "off", "node3"]).ok();
        assert!(!board.state().on);
        assert_cancelled(&server);

        kill(&mut server);
        fs::remove_file(disk.0.path("state/filler")).unwrap();
        disk.close_database();
        disk.fill();
        server.restart();
        server.logged("cannot write to the state");
        assert_shown(&server, "the disk is full");
        assert_cancelled(&server);

        disk.mend();
        until_ready(&server);
        assert_has(&metrics(&server), &["rackboot_state_up 1"]);
        server.crash_and_restart();
        assert_cancelled(&server);
        server.cli(&["machine", "provision", "node2"]).ok();
        assert!(network_boot(&server, ARMED[0]).is_some());
    });
}

#[test]
fn a_server_starts_on_a_read_only_disk_and_takes_it_up_once_it_is_mended() {
    for test in [|| start_read_only(false), || start_read_only(true)] {
        in_own_network(test);
    }
}

fn start_read_only(has_log: bool) {
    let board = Board::start();
    let (disk, mut server) = rack(&board);
    kill(&mut server);
    if !has_log {
        disk.close_database();
    }
    disk.remount("ro");
    server.restart();
    assert_shown(&server, "the disk is read-only");
    assert_eq!(server.get(&format!("/ipxe?{}", ARMED[0])).status, 503);
    server.cli(&["backup", disk.0.scratch("backup").to_str().unwrap()]).ok();
    let cancel = server.cli(&["machine", "cancel", "node2"]);
    assert_has(&cancel.stderr, &["memory only"]);
    cancel.ok();
    assert_has(&server.cli(&["power", "off", "node3"]).ok(), &["powered off", "memory only"]);
    assert_cancelled(&server);
    server.crash_and_restart();
    assert_cancelled(&server);
    server.cli(&["power", "off", "node3"]).ok();

    disk.mend();
    until_ready(&server);
    assert_has(&server.cli(&["audit"]).ok(), &["power off"]);
    server.crash_and_restart();
    assert_cancelled(&server);
}

#[test]
fn machines_keep_their_addresses_and_no_new_one_is_promised() {
    in_own_network(|| {
        let nic = Nic::plug_into("rack", "10.77.0.1/24");
        let reserved = ("machines/a.yaml", "macs: ['02:00:00:00:00:01']\nip: 10.77.0.50\n");
        let disk = Disk::mount(Data::with(&[reserved]));
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
        let mut server = disk.0.serve(&[&dhcp[..], &["--address=10.77.0.1:8080"]].concat());
        let [declared, running, new] = [1, 2, 3].map(|last| [2, 0, 0, 0, 0, last]);
        let held = lease(&nic, running);
        kill(&mut server);
        disk.remount("ro");
        server.restart();

        assert_eq!(lease(&nic, declared).to_string(), "10.77.0.50");
        assert_eq!(lease(&nic, running), held);
        let offer = wait_for("an offer", PATIENCE, || nic.discover(new, None));
        // A second request must not pass for a renewal.
        assert!((0..5).all(|_| nic.request(new, &offer).is_none()));
        server.logged("no lease is granted");

        disk.mend();
        until_ready(&server);
        server.crash_and_restart();
        assert_leases(&server, &[(held, running), ([10, 77, 0, 50].into(), declared)].into());
    });
}

#[test]
fn a_lease_that_may_have_been_renewed_unsaved_is_not_given_to_another() {
    in_own_network(|| {
        let (nic, data) = (Nic::plug_into("rack", "10.77.0.1/24"), Data::with(&[]));
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.100"];
        let mut server = data.serve(&[&dhcp[..], &["--address=10.77.0.1:8080"]].concat());
        let running = [2, 0, 0, 0, 0, 2];
        let held = lease(&nic, running);
        kill(&mut server);
        // As if the last write had been long ago, while the lease still ran.
        let db = rusqlite::Connection::open(data.path("state/rackboot.db")).unwrap();
        db.execute_batch(
            "UPDATE leases SET expires = 2000; \
             INSERT OR REPLACE INTO settings VALUES ('last_written', x'00000000000003e8')",
        )
        .unwrap();
        drop(db);
        server.restart();
        assert_leases(&server, &[(held, running)].into());
    });
}
