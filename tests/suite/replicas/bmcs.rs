//! One BMC, and two replicas that want it.

use std::{process::Stdio, thread};

use serde_json::json;

use super::*;
use crate::{
    bmc::{
        board::{Board, Quirks},
        site::Site,
    },
    support::{Process, assert_has},
};

fn sites(board: &Board, options: serde_json::Value) -> Option<(Postgres, [Site; 2])> {
    let (db, replicas) = two_replicas(Site::data([board.peer.config(options)]), &[])?;
    Some((db, replicas.map(Site)))
}

fn start(site: &Site, args: &str) -> Process {
    Process(site.command(args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

#[test]
fn replicas_take_turns_at_a_bmc() {
    let board = Board::with(Quirks { slots: 1, ..Quirks::default() });
    let Some((_db, sites)) = sites(&board, json!({})) else { return };
    board.state().on = true;
    thread::scope(|scope| {
        for site in sites.iter().cycle().take(4) {
            scope.spawn(|| site.run("power cycle node01").ok());
        }
    });
    let board = board.state();
    assert_eq!((&board.power_log, board.refused_logins), (&["off", "on"].repeat(4), 0));
}

#[test]
fn a_provision_is_followed_while_its_machine_boots_from_the_other_replica() {
    let board = Board::start();
    let Some((_db, [a, b])) = sites(&board, json!({})) else { return };
    let mut provision = start(&a, "machine provision node01 --wait");
    until("the power", || b.timeline("node01").contains("powered on"));
    // The config's event is on the spot, and overtakes the script's.
    a.0.get(&b.boot(1)).ok();
    assert!(provision.0.wait().unwrap().success());

    until("both to record its console", || {
        board.print("login: ");
        [&a, &b].iter().all(|it| it.run("console node01 --log").stdout.contains("login: "))
    });
}

#[test]
fn viewers_at_both_share_one_console() {
    let board = Board::start();
    let Some((_db, sites)) = sites(&board, json!({})) else { return };
    let mut viewers = sites.each_ref().map(|site| {
        let viewer = site.open("console node01");
        viewer.expect("connected; ~. leaves");
        viewer
    });
    board.print("login: ");
    viewers.iter().for_each(|viewer| viewer.expect("login: "));
    viewers[1].press("root\r");
    board.wait("the typing", |it| it.typed == b"root\r");
    assert_eq!(board.state().logins(), 1);

    sites[0].0.signal(Signal::SIGKILL);
    // A real BMC drops the logins of a dead server after a minute.
    board.state().forget_logins();
    board.print("still here");
    viewers[1].expect("still here");
}

/// Its provision stands still, between the off and the on, until the lag is taken away.
fn stalled_provision() -> Option<(Board, Postgres, [Site; 2], Process)> {
    let board = Board::with(Quirks { power_lag: usize::MAX, ..Quirks::default() });
    let (db, sites) =
        sites(&board, json!({"power_timeout_seconds": 600, "record_console": false}))?;
    board.state().on = true;
    let provision = start(&sites[0], "machine provision node01 --no-wait");
    board.wait("the off", |it| !it.power_log.is_empty());
    Some((board, db, sites, provision))
}

#[test]
fn only_a_dead_replicas_provision_is_taken_up() {
    let Some((board, _db, [mut a, mut b], _provision)) = stalled_provision() else { return };
    b.0.crash_and_restart();
    assert!(!b.timeline("node01").contains("interrupted"));
    a.0.signal(Signal::SIGKILL);
    a.0.wait();
    board.catch_up();
    until("the other to take it up", || {
        b.timeline("node01").contains("interrupted at the step powering_off")
    });
    until("the power", || b.0.machine("node01")["operation"]["step"] == "awaiting_boot");
    assert_eq!(board.state().power_log, ["off", "on"]);
}

#[test]
fn a_replica_that_lost_its_turn_sends_no_more_changes() {
    let Some((board, mut db, [a, _b], mut provision)) = stalled_provision() else { return };
    db.crash();
    // It gives up though the machine is still on, since it could miss another replica's restart.
    assert_eq!(provision.0.wait().unwrap().code(), Some(1));
    board.catch_up();
    db.start();
    a.0.logged("the database is back");
    assert_has(&a.timeline("node01"), &["lost the database, and so its turn"]);
    // Whichever replica takes it up goes on from the step that was stored.
    until("the provision to go on", || a.0.machine("node01")["armed"] == true);
    board.wait("the start", |board| board.power_log.contains(&"on"));
    assert_eq!(board.state().power_log, ["off", "on"]);
}
