//! Two agents that run with one key.

use serde_json::json;

use super::{wire::Wire, *};
use crate::support::assert_has;

/// node1 is installed, and its address is 127.0.0.1 if it `is_placed`.
fn installed(is_placed: bool) -> (Server, Node) {
    let hooks =
        json!({"drain": [{"run": "echo drain >>ran"}], "stop": [{"run": "echo stop >>ran"}]});
    let data = data(json!({"install": true, "hooks": hooks}));
    if !is_placed {
        data.write("machines/node1.yaml", format!("macs: [\"{MAC}\"]\nlabels: {{role: worker}}\n"));
    }
    let server = data.serve(&[]);
    put_secret(&server, "key", "first", &["--group=workers"]);
    let node = Node::provisioned(&server);
    (server, node)
}

/// Has its agent call from 127.0.0.HOST.
fn move_to(node: &Node, server: &Server, host: u8) -> Wire {
    let wire = Wire::new([127, 0, 0, host].into(), server.address("agents"));
    node.call_at(wire.address);
    wire
}

fn clone_at(node: &Node, server: &Server, host: u8) -> Node {
    let mut clone = node.copy_of_disk();
    move_to(&clone, server, host);
    clone.start();
    clone
}

fn status(server: &Server) -> Value {
    server.machine("node1")["agent"]["status"].clone()
}

fn boots(server: &Server) -> usize {
    timeline(server).matches("began boot").count()
}

#[test]
fn its_address_shows_which_is_the_machine() {
    let (server, node) = installed(true);
    let (token, clone) = (node.token(), clone_at(&node, &server, 9));
    clone.wait_for("log", "the agent at 127.0.0.9 is a clone");
    assert_eq!(status(&server), "ready (a clone is refused)");
    put_secret(&server, "key", "second", &["--group=workers"]);
    node.wait_for("run/secrets/key", "second");
    assert_eq!((server.whoami(&token), boots(&server)), (Ok("node1".into()), 0));

    assert_has(&server.cli(&["power", "soft", "node1"]).ok(), &["its stop hooks ran"]);
    node.wait_for("calls", "poweroff");
    for file in ["ran", "calls", "run/secrets/key", "run/tokens/default"] {
        assert_eq!(clone.read(file), "", "{file}");
    }
}

#[test]
fn the_machine_takes_its_key_back_from_a_clone_that_started_first() {
    let (server, mut node) = installed(true);
    node.shut_down();
    let clone = clone_at(&node, &server, 9);
    let stolen = clone.token();
    node.reset();
    assert_eq!(server.whoami(&node.token()), Ok("node1".into()));
    assert_eq!(server.whoami(&stolen), Err("superseded".into()));
    clone.wait_for("log", "the agent at 127.0.0.9 is a clone");
    put_secret(&server, "key", "second", &["--group=workers"]);
    node.wait_for("run/secrets/key", "second");
    assert_eq!(clone.read("run/secrets/key"), "first");

    // Its farewell is not the machine's.
    let mut clone = clone;
    clone.shut_down();
    until("the machine to be ready", || status(&server) == "ready (a clone is refused)");
}

#[test]
fn with_nothing_to_tell_them_apart_neither_gets_anything_until_one_is_named() {
    let (server, node) = installed(false);
    let (token, clone) = (node.token(), clone_at(&node, &server, 9));
    for agent in [&node, &clone] {
        agent.wait_for("log", "agents at 127.0.0.1 and 127.0.0.9 run with one key");
    }
    assert_has(&server.cli(&["machine", "list"]).ok(), &["(cloned)"]);
    put_secret(&server, "key", "second", &["--group=workers"]);
    for order in ["power soft node1", "machine provision node1", "machine release node1"] {
        server.cli(&Vec::from_iter(order.split(' '))).fails_with(&["one is a clone", "join-token"]);
    }
    server.cli(&["machine", "approve", "node1"]).fails_with(&["--id"]);
    assert_eq!([node.read("run/secrets/key"), clone.read("run/secrets/key")], ["first", ""]);
    assert_eq!([node.read("ran"), clone.read("ran")], ["", ""]);
    assert_eq!((server.whoami(&token), boots(&server)), (Ok("node1".into()), 0));

    let key = server.machine("node1")["agent"]["key"].as_str().unwrap().to_owned();
    server.cli(&["machine", "approve", "node1", "--id", &key[..12]]).ok();
    node.wait_for("run/secrets/key", "second");
    clone.wait_for("log", "the agent at 127.0.0.9 is a clone");
    assert_eq!(clone.read("run/secrets/key"), "");
}

#[test]
fn a_new_key_ends_it_even_if_both_have_one_kernel_boot_id() {
    let (server, mut node) = installed(false);
    let mut clone = node.copy_of_disk();
    clone.write("boot_id", node.read("boot_id"));
    clone.start();
    node.wait_for("log", "one is a clone");
    node.join(&server.cli(&["machine", "join-token", "node1"]).ok()).ok();
    node.terminate();
    node.start();
    clone.wait_for("log", "its key is not enrolled");
    until("a clean status", || status(&server) == "ready");
}

#[test]
fn a_reset_a_restart_or_a_new_address_is_no_clone() {
    let (server, mut node) = installed(true);
    node.terminate();
    let wire = move_to(&node, &server, 9);
    node.start();
    put_secret(&server, "key", "second", &["--group=workers"]);
    node.wait_for("run/secrets/key", "second");
    assert_eq!(boots(&server), 0);

    // The server still holds the call of the boot before, and wakes it at each change.
    wire.go_silent();
    node.cut_power();
    move_to(&node, &server, 10);
    node.reset();
    let token = node.token();
    put_secret(&server, "key", "third", &["--group=workers"]);
    node.wait_for("run/secrets/key", "third");
    until_ready(&server);
    assert_eq!((server.whoami(&token), boots(&server)), (Ok("node1".into()), 1));
    assert_eq!(status(&server), "ready");
    assert!(!(timeline(&server) + &node.read("log")).contains("clone"));
}

mod full {
    use super::*;

    #[test]
    fn it_outlasts_a_restart_of_the_server_and_clears_once_the_clone_has_gone() {
        let (mut server, node) = installed(false);
        let clone = clone_at(&node, &server, 9);
        node.wait_for("log", "one is a clone");
        server.crash_and_restart();
        let mut agents = [node, clone];
        put_secret(&server, "key", "second", &["--group=workers"]);
        for (agent, host) in agents.iter_mut().zip([8, 9]) {
            agent.terminate();
            agent.write("log", "");
            move_to(agent, &server, host);
            agent.start();
            agent.wait_for("log", "one is a clone");
            assert_ne!(agent.read("run/secrets/key"), "second");
        }

        agents[1].cut_power();
        agents[0].wait_for("run/secrets/key", "second");
        until("a clean status", || status(&server) == "ready");
    }
}
