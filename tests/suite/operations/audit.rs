//! Who changed what.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{Holder, audit, site};
use crate::{
    bmc::board::Board,
    support::{PATIENCE, assert_has, run, wait_for},
};

#[test]
fn changes_by_every_way_in_are_kept_with_their_results_and_no_secret() {
    let board = Board::start();
    let mut site = site(&board, &[]);
    let admin = Holder::issue(&site, "laptop", "admin");
    let other = Board::start();
    let bmc = other.peer.config(json!({}))["address"].as_str().unwrap().to_owned();
    let file = site.0.data.scratch("value");
    fs::write(&file, "hunter2").unwrap();
    run(admin.command("secret put join --machine node01").stdin(fs::File::open(&file).unwrap()))
        .ok();
    run(admin
        .command(&format!(
            "machine add node9 --mac 52:54:00:00:00:09 --bmc {bmc} --bmc-password-stdin"
        ))
        .stdin(fs::File::open(&file).unwrap()))
    .ok();
    admin.run("machine add node9 --mac 52:54:00:00:00:09").fails_with(&["exists"]);
    admin.run("power on --selector rack=1 --yes").ok();
    for read in ["power status node01", "machine list", "group list"] {
        admin.run(read).ok();
    }
    site.run("template delete generic/token").ok();
    site.0.data.write("groups/edited.json", r#"{"selector": {"a": "b"}}"#);
    wait_for("the edit to be recorded", PATIENCE, || audit(&site, "edited").pop());

    site.0.crash_and_restart();
    let entries = audit(&site, "");
    assert!(entries[0].starts_with("issue certificate | laptop (admin, "), "{entries:?}");
    let want = [
        "put secret | join of machines/node01 | done",
        "put | machines/node9 | done",
        "put | machines/node9 | failed",
        "power on | node01 | accepted",
        "delete | generic/token | done",
        "put | groups/edited | done",
    ];
    assert_eq!(entries[1..], want);
    let table = site.run("audit").ok();
    assert_has(
        &table,
        &[
            "\"laptop\" at 127.0.0.1",
            "local user",
            "the data directory",
            "failed: machine \"node9\" exists",
        ],
    );
    assert!(!table.contains("hunter2"));

    assert_eq!(audit(&site, "machines/node9 --limit 1"), [want[2]]);
    assert_eq!(audit(&site, "--since 1d"), entries);
    assert_eq!(audit(&site, "--since 2999-01-01"), [""; 0]);
    assert_has(&site.run("audit --since soon").stderr, &["write it as 90m"]);
}

#[test]
fn a_certificate_issued_while_the_server_is_down_is_recorded() {
    let mut site = site(&Board::start(), &[]);
    site.0.signal(Signal::SIGTERM);
    site.0.wait();
    Holder::issue(&site, "early", "operator");
    site.0.restart();
    assert_eq!(audit(&site, "early").len(), 1);
    assert_has(&site.run("cert list").ok(), &["early  operator"]);
}

#[test]
fn a_change_that_cannot_be_recorded_is_not_made() {
    let site = site(&Board::start(), &[]);
    let db = rusqlite::Connection::open(site.0.data.path("state/rackboot.db")).unwrap();
    db.busy_timeout(PATIENCE).unwrap();
    db.execute_batch(
        "CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT raise(FAIL, 'no room'); END",
    )
    .unwrap();
    site.run("group delete all").fails_with(&["nothing was changed", "no room"]);
    assert_has(&site.run("group list").ok(), &["all"]);
}
