//! What a revocation leaves on the machine.

use serde_json::json;

use super::*;
use crate::support::assert_has;

fn installed() -> (Server, Node) {
    let server = data(json!({"install": true, "agents": ["coder"]})).serve(&[]);
    put_secret(&server, "key", "a value", &["--group=workers"]);
    let node = Node::provisioned(&server);
    assert_eq!(held(&node), 3);
    (server, node)
}

fn held(node: &Node) -> usize {
    ["run/tokens", "run/secrets"]
        .iter()
        .flat_map(|dir| fs::read_dir(node.path(dir)).unwrap())
        .count()
}

#[test]
fn an_agent_that_is_online_deletes_its_tokens_and_secrets_unless_it_keeps_its_key() {
    let (server, node) = installed();
    let token = node.token();
    assert_has(&server.cli(&["token", "revoke", "node1", "--keep-key"]).ok(), &["secrets stay"]);
    node.token_other_than(&token);
    assert_eq!(node.read("run/secrets/key"), "a value");

    assert_has(&server.cli(&["token", "revoke", "node1"]).ok(), &["its agent has deleted"]);
    assert_eq!(held(&node), 0);
    node.wait_for("log", "its key is not enrolled");
}

#[test]
fn an_agent_that_was_away_deletes_them_when_it_calls() {
    let (mut server, mut node) = installed();
    node.terminate();
    assert_has(
        &server.cli(&["token", "revoke", "node1"]).ok(),
        &["did not answer", "secrets stay"],
    );
    assert_eq!(held(&node), 3);
    server.crash_and_restart();
    node.call_at(server.address("agents"));
    node.start();
    node.wait_for("log", "its key is not enrolled");
    assert_eq!(held(&node), 0);
    assert_eq!(server.cli(&["token", "revoke", "node1", "--json"]).json()["agent_emptied"], true);
}

#[test]
fn a_machine_that_is_released_and_left_running_loses_them_too() {
    let (server, node) = installed();
    server.cli(&["machine", "release", "node1", "--force"]).ok();
    until("them to go", || held(&node) == 0);
}

#[test]
fn so_does_one_that_still_runs_after_a_provision_has_served_its_script() {
    let (server, node) = installed();
    server.cli(&["machine", "provision", "node1", "--force"]).ok();
    ticket(&server);
    server.cli(&["token", "revoke", "node1"]).ok();
    until("them to go", || held(&node) == 0);
}
