//! Waiting for "ready".

use std::thread;

use serde_json::json;

use super::*;
use crate::{
    bmc::board::Board,
    identity::{self, Node},
    support::assert_has,
};

#[test]
fn after_a_power_cycle_only_the_new_boot_counts_as_ready() {
    let hook = "until [ -e go ]; do sleep 0.05; done; cat boot_id >>started";
    let hooks = json!({"start": [{"run": hook, "timeout_seconds": 600}]});
    let server = identity::data(json!({"install": true, "hooks": hooks})).serve(&[]);
    let not_yet = |why| {
        cli(&server, "machine wait node1 --timeout 1").fails_with(&["not ready after 1 s", why])
    };
    not_yet("no agent has checked in");
    cli(&server, "machine provision node1").ok();
    not_yet("its provision is under way");
    let mut node =
        Node::boot(&server.get(&format!("{}/ignition", crate::server::ticket(&server))).ok());
    node.write("go", "");
    assert_eq!(cli(&server, "machine wait node1 --timeout 120").ok(), "node1: ready\n");
    assert_eq!(cli(&server, "machine list --state ready -c name --no-heading").ok(), "node1\n");

    let board = Board::start();
    board.state().on = true;
    let (peer, password) = (&board.peer, server.data.scratch("password"));
    fs::write(&password, peer.password).unwrap();
    let login = format!("--bmc-username {} --bmc-password-file {}", peer.user, password.display());
    cli(&server, &format!("machine set node1 --bmc 127.0.0.1:{} {login}", peer.port)).ok();
    // The server is not told, and still has it as ready.
    node.cut_power();
    let (data, started) = (server.data.clone(), node.path("started"));
    let cycle = thread::spawn(move || {
        let words = ["power", "cycle", "node1", "--until=ready", "--timeout=120", "--json"];
        (data.cli(&words).json(), fs::read_to_string(started).unwrap())
    });
    board.wait("the cycle", |state| state.on && state.power_log.len() > 1);
    not_yet("its agent is");
    node.reset();
    let (results, started) = cycle.join().unwrap();
    assert_has(&started, &[&node.read("boot_id")]);
    assert_eq!([&results[0]["detail"], &results[0]["power"]], ["power cycled, and ready", "on"]);
}

#[test]
fn a_wait_that_cannot_succeed_ends_at_once() {
    let server = rack().serve(&[]);
    cli(&server, "machine wait n2")
        .fails_with(&["n2 cannot become ready", "profile \"os\" has none"]);
    cli(&server, "power on n2 --until ready").fails_with(&["has no BMC"]);
    cli(&server, "power off n2 --until ready").fails_with(&["only with on or cycle"]);
}
