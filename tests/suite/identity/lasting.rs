//! An agent whose surroundings fail or change.

use std::process::Command;

use super::*;
use crate::support::{RACKBOOT, ReservedPort, assert_has, run, skip};

/// A server whose node1 has these hooks, and an agent on its disk that has not started.
pub fn joined(hooks: Value, flags: &[&str]) -> (Server, Node) {
    let (server, node) = (data(json!({"hooks": hooks})).serve(flags), Node::new());
    node.join(&server.cli(&["machine", "join-token", "node1"]).ok()).ok();
    (server, node)
}

fn stop_hook() -> Value {
    json!({"stop": [{"run": "echo stop >>hooks-run"}]})
}

#[test]
fn stop_hooks_run_after_a_reboot_with_no_server() {
    let (server, mut node) = joined(stop_hook(), &[]);
    node.start();
    until_ready(&server);
    node.cut_power();
    drop(server);
    node.write("log", "");
    node.reset();
    node.wait_for("log", "cannot connect");
    node.shut_down();
    assert_eq!(node.read("hooks-run"), "stop\n");
}

#[test]
fn a_failed_stop_hook_shows_in_the_exit_status() {
    let (server, mut node) = joined(json!({"stop": [{"run": "test -e mended"}]}), &[]);
    for order in [["power", "soft"], ["machine", "release"]] {
        node.reset();
        until_ready(&server);
        let ran = server.cli(&[order[0], order[1], "node1"]);
        ran.fails_with(&["carried out", "a stop hook failed on node1"]);
        node.shut_down();
    }
}

#[test]
fn with_a_full_tmpfs_it_says_so_and_obeys_orders() {
    if run(Command::new("unshare").args(["-rm", "true"])).code != Some(0) {
        skip("this user cannot make a mount namespace");
        return;
    }
    let (server, mut node) = joined(stop_hook(), &[]);
    let mut command = Command::new("unshare");
    let mount = r#"mount -t tmpfs -o size=64k,nr_inodes=32 none run && exec "$@""#;
    command.args(["-rm", "sh", "-c", mount, "sh", RACKBOOT]);
    node.start_as(node.as_default_agent(command));
    until_ready(&server);
    let dir = format!("/proc/{}/cwd/run", node.pid());
    assert!(fs::write(format!("{dir}/filler"), [0; 1 << 17]).is_err());
    assert!((0..64).any(|number| fs::write(format!("{dir}/{number}"), "").is_err()));

    server.cli(&["token", "rotate-key"]).ok();
    let listed = || server.cli(&["machine", "list"]).ok();
    until("the list to show it", || listed().contains("online (cannot write its files)"));
    assert_has(&server.cli(&["machine", "show", "node1"]).ok(), &["no storage space"]);
    assert_has(&server.cli(&["power", "soft", "node1"]).ok(), &["its stop hooks ran"]);
    node.shut_down();
    assert_eq!(node.read("hooks-run"), "stop\n");
}

#[test]
fn no_token_or_secret_is_written_to_a_disk_unasked() {
    let (server, mut node) = joined(stop_hook(), &[]);
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::remove_dir_all(node.path("run")).unwrap();
    std::os::unix::fs::symlink(disk.path(), node.path("run")).unwrap();
    put_secret(&server, "join-key", "hunter2", &["--machine", "node1"]);
    node.start_as(node.as_default_agent(Command::new(RACKBOOT)));
    let shown = || server.cli(&["machine", "show", "node1"]).ok();
    until("the refusal", || shown().contains("pass it --secrets-on-disk"));
    assert_eq!([node.read("run/secrets/join-key"), node.read("run/tokens/default")], ["", ""]);

    node.terminate();
    node.start();
    node.wait_for("run/secrets/join-key", "hunter2");
    until("the problem to clear", || !shown().contains("--secrets-on-disk"));
}

#[test]
fn agents_follow_the_server_to_an_address_that_it_announced() {
    let reserved = ReservedPort::new();
    let [old, new] = [2, 3].map(|host| format!("127.0.0.{host}:{}", reserved.port));
    let (server, mut node) = joined(json!({}), &[&format!("--agent-address={old}")]);
    node.start();
    until_ready(&server);
    node.terminate();
    server.cli(&["machine", "move-agents", &new]).fails_with(&["node1", "do not know"]);
    node.start();
    until("the agent to know", || server.cli(&["machine", "move-agents", &new]).code == Some(0));

    let data = server.data.clone();
    drop(server);
    node.reset();
    for address in [new, old] {
        let token = node.read("run/tokens/default");
        let server = data.serve(&[&format!("--agent-address={address}")]);
        server.cli(&["token", "rotate-key"]).ok();
        node.token_other_than(&token);
        until_ready(&server);
    }
}
