//! Stopping and releasing, with a BMC.

use std::{process::Stdio, thread};

use serde_json::json;

use super::*;
use crate::{
    bmc::board::Board,
    support::{Process, assert_has},
};

fn site(hooks: Value) -> (Board, Server, Node) {
    let (board, data) = (Board::start(), data(json!({"install": true, "hooks": hooks})));
    let bmc = board.peer.config(json!({"record_console": false, "timeout_ms": 300}));
    fs::remove_file(data.path("machines/node1.yaml")).unwrap();
    data.write(
        "machines/node1.json",
        json!({"macs": [MAC], "labels": {"role": "worker"}, "bmc": bmc}).to_string(),
    );
    let server = data.serve(&[]);
    put_secret(&server, "key", "the first value", &["--machine=node1", "--restart=a.service"]);
    let mut provision = server.data.command(&["machine", "provision", "node1", "--until=ready"]);
    let mut provision = Process(provision.stdout(Stdio::null()).spawn().unwrap());
    board.wait("the power", |state| state.on);
    let node = Node::boot(&server.get(&format!("{}/ignition", ticket(&server))).ok());
    assert!(provision.0.wait().unwrap().success());
    node.wait_for("calls", "a.service");
    node.write("calls", "");
    board.state().power_log.clear();
    (board, server, node)
}

/// Plays the operating system, once the agent has asked it to power off.
fn obey_poweroff(board: &Board, node: &mut Node) {
    node.wait_for("calls", "poweroff");
    node.shut_down();
    board.state().on = false;
}

#[test]
fn a_soft_off_waits_for_the_stop_hooks_and_restarts_nothing_meanwhile() {
    let run = "echo begun >>stops; until [ -e go ]; do sleep 0.05; done; cat run/secrets/key >seen";
    let (board, server, mut node) = site(json!({"stop": [{"run": run, "timeout_seconds": 600}]}));
    let data = server.data.clone();
    let stop = thread::spawn(move || data.cli(&["power", "soft", "node1"]).ok());
    node.wait_for("stops", "begun");
    put_secret(&server, "key", "the stop build's", &["--machine=node1"]);
    // A new token shows that the agent has heard of the secret too.
    let token = node.token();
    server.cli(&["token", "rotate-key"]).ok();
    node.token_other_than(&token);
    assert_eq!(node.read("calls"), "");
    node.write("go", "");
    obey_poweroff(&board, &mut node);

    assert_has(&stop.join().unwrap(), &["shut down; its stop hooks ran"]);
    assert_eq!([node.read("stops"), node.read("seen")], ["begun\n", "the first value"]);
    assert_eq!(node.read("calls"), "--no-block poweroff\n");
    assert_eq!(board.state().power_log, [""; 0]);

    node.reset();
    until_ready(&server);
    node.wait_for("run/secrets/key", "the stop build's");
    assert_eq!(node.read("calls").matches("poweroff").count(), 1, "the order was for one boot");
}

#[test]
fn a_soft_off_outlasts_the_login_that_a_shared_nic_loses() {
    let (board, server, node) = site(json!({}));
    board.state().commands.clear();
    let data = server.data.clone();
    let stop = thread::spawn(move || data.cli(&["power", "soft", "node1"]).ok());
    node.wait_for("calls", "poweroff");
    board.wait("polling", |it| it.received([0, 0x01]).len() > 2);
    board.state().forget_logins();
    board.state().on = false;
    assert_has(&stop.join().unwrap(), &["shut down"]);
}

#[test]
fn a_soft_off_lets_another_command_by_and_does_not_undo_it() {
    let (board, server, node) = site(json!({}));
    board.state().commands.clear();
    let data = server.data.clone();
    let stop = thread::spawn(move || data.cli(&["power", "soft", "node1", "--timeout=100"]));
    node.wait_for("calls", "poweroff");
    board.wait("polling", |it| it.received([0, 0x01]).len() > 2);
    server.cli(&["power", "cycle", "node1"]).ok();
    stop.join().unwrap().fails_with(&["another command restarted it"]);
    assert_eq!(board.state().power_log, ["off", "on"]);
}

#[test]
fn a_soft_off_goes_on_waiting_once_the_agent_has_left() {
    let (board, server, mut node) = site(json!({}));
    let data = server.data.clone();
    let stop = thread::spawn(move || data.cli(&["power", "soft", "node1"]).ok());
    node.wait_for("calls", "poweroff");
    node.shut_down();
    assert_has(&server.cli(&["machine", "timeline", "node1"]).ok(), &["is shutting down"]);
    board.state().commands.clear();
    board.wait("polling", |it| it.received([0, 0x01]).len() > 2);
    board.state().on = false;
    assert_has(&stop.join().unwrap(), &["shut down"]);
}

#[test]
fn a_release_whose_stop_fails_says_so_once() {
    let (board, server, node) = site(json!({}));
    board.state().commands.clear();
    let data = server.data.clone();
    let release = thread::spawn(move || data.cli(&["machine", "release", "node1", "--json"]));
    node.wait_for("calls", "poweroff");
    board.wait("polling", |it| it.received([0, 0x01]).len() > 3);
    server.cli(&["power", "cycle", "node1"]).ok();
    let result = release.join().unwrap().stdout;
    assert_has(&result, &["\"cannot release node1: another command restarted it"]);
    let timeline = server.cli(&["machine", "timeline", "node1"]).ok();
    let events = timeline.split("Diagnosis:").next().unwrap();
    assert_eq!(events.matches("another command restarted it").count(), 1, "{timeline}");
}

#[test]
fn the_power_is_forced_only_after_the_hooks_and_the_grace_period() {
    let (board, server, node) = site(json!({"stop": [{"run": "sleep 3; echo ended >stops"}]}));
    assert_has(
        &server.cli(&["power", "soft", "node1", "--timeout=1", "--json"]).ok(),
        &["forced off after 1 s", "\"unclean\": true"],
    );
    assert_eq!(node.read("stops"), "ended\n");
    assert_eq!(board.state().power_log, ["off"]);
}

#[test]
fn a_release_runs_the_delete_hooks_first_and_can_power_on_for_them() {
    let hooks = json!({"delete": [{"run": "test -e allowed && cat run/secrets/key >>order"}], "stop": [{"run": "echo , stop >>order"}]});
    let (board, server, mut node) = site(hooks);
    server.cli(&["machine", "delete", "node1"]).fails_with(&["machine release node1"]);
    server
        .cli(&["machine", "release", "node1"])
        .fails_with(&["a delete hook failed", "--skip-hooks"]);
    assert_eq!(server.whoami(&node.token()), Ok("node1".into()));
    node.write("allowed", "");
    server.cli(&["power", "off", "node1"]).ok();
    node.terminate();
    server.cli(&["machine", "release", "node1"]).fails_with(&["it is off", "--power-on"]);

    let data = server.data.clone();
    let release =
        thread::spawn(move || data.cli(&["machine", "release", "node1", "--power-on"]).ok());
    board.wait("the power", |state| state.on);
    node.reset();
    obey_poweroff(&board, &mut node);
    assert_has(&release.join().unwrap(), &["delete hook 1 exited with status 0"]);
    assert_eq!(node.read("order"), "the first value, stop\n");
    assert_eq!(server.whoami(&node.token()), Err("revoked".into()));
    assert_eq!(server.cli(&["secret", "list", "--json"]).json(), json!([]));
    let status = server.machine("node1");
    assert!(status["lifecycle"] == "installed" && status["agent"].is_null(), "{status}");
}
