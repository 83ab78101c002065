//! Replacing an installed agent's binary. An older build is this one with some bytes appended.

use std::{io::Write, path::Path};

use super::{lasting::joined, *};
use crate::support::{RACKBOOT, ReservedPort, assert_has};

const UPGRADE: [&str; 3] = ["machine", "upgrade-agent", "--all"];

pub fn install_other_build(node: &mut Node, mark: &str) {
    node.program = node.path("rackboot");
    let _ = fs::remove_file(&node.program);
    fs::copy(RACKBOOT, &node.program).unwrap();
    fs::File::options()
        .append(true)
        .open(&node.program)
        .unwrap()
        .write_all(mark.as_bytes())
        .unwrap();
}

fn binary(server: &Server, name: &str) -> String {
    server.machine(name)["agent"]["binary"].as_str().unwrap().into()
}

fn runs_installed(node: &Node) -> bool {
    fs::read_link(format!("/proc/{}/exe", node.pid())).unwrap()
        == node.program.canonicalize().unwrap()
}

fn files_in(dir: impl AsRef<Path>) -> Vec<String> {
    let names =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name != "upgrade.json").collect()
}

fn old_agent(start: &str) -> (Server, Node) {
    let hooks = json!({
        "start": [{"run": format!("echo start >>hooks-run; {start}")}],
        "stop": [{"run": "echo stop >>hooks-run"}],
    });
    let (server, mut node) = joined(hooks, &[]);
    install_other_build(&mut node, "old");
    node.start();
    until("the start hook", || timeline(&server).contains("start hook 1 exited"));
    (server, node)
}

#[test]
fn an_upgrade_runs_no_hook_and_lasts_until_the_installed_binary_is_replaced() {
    let daemon = "(for _ in $(seq 1200); do test -e go && break; sleep 0.1; done; echo && echo alive >daemon) &";
    let (server, mut node) = old_agent(daemon);
    let (old, token) = (binary(&server, "node1"), node.token());
    assert_has(&server.cli(&["machine", "list"]).ok(), &[&format!("+{old:.8}")]);

    assert_has(&server.cli(&UPGRADE).ok(), &["node1: its agent now runs"]);
    let new = binary(&server, "node1");
    assert!(new != old && !runs_installed(&node));
    assert!(fs::read(format!("/proc/{}/exe", node.pid())).unwrap() == fs::read(RACKBOOT).unwrap());
    assert_has(&server.cli(&["machine", "list"]).ok(), &["ready", &format!("+{new:.8}")]);
    assert_has(&server.cli(&UPGRADE).ok(), &["up to date"]);
    assert_eq!(
        (node.read("hooks-run"), server.whoami(&token)),
        ("start\n".into(), Ok("node1".into()))
    );
    node.write("go", "");
    node.wait_for("daemon", "alive");

    node.reset();
    node.wait_for("hooks-run", "start\nstart\n");
    assert!(!runs_installed(&node));
    node.terminate();
    install_other_build(&mut node, "newer");
    node.start();
    until("the installed binary to run", || binary(&server, "node1") != new);
    assert!(runs_installed(&node));
}

mod full {
    use super::*;

    #[test]
    fn a_start_hook_that_failed_is_not_run_again() {
        let (server, node) = old_agent("false");
        server.cli(&UPGRADE).ok();
        server.cli(&["power", "soft", "node1"]).ok();
        assert_eq!(node.read("hooks-run"), "start\nstop\n");
    }

    #[test]
    fn a_binary_that_is_damaged_or_cannot_check_in_is_not_taken_and_stops_the_waves() {
        let (server, node) = old_agent("true");
        server.cli(&["machine", "add", "node2", "--mac=52:54:00:00:00:02"]).ok();
        let mut second = Node::new();
        second.join(&server.cli(&["machine", "join-token", "node2"]).ok()).ok();
        second.program = node.program.clone();
        second.start();
        second.token();
        let refused = |cause: &str| {
            let ran = server.cli(&UPGRADE);
            assert_has(
                &ran.stdout,
                &[cause, "keeps the old binary", "not tried, since node1 failed"],
            );
            assert!(ran.code == Some(1) && runs_installed(&node) && runs_installed(&second));
            assert_eq!(files_in(node.path("upgrades")), [""; 0]);
        };

        let (config, nobody) = (node.read("agent.json"), ReservedPort::new());
        node.call_at(([127, 0, 0, 2], nobody.port).into());
        refused("the new binary did not check in");
        node.write("agent.json", config);
        let copies = server.data.path("state/agents");
        let copy = copies.join(&files_in(&copies)[0]);
        fs::write(&copy, "damaged").unwrap();
        refused("does not have the hash");

        fs::remove_file(copy).unwrap();
        server.cli(&UPGRADE).ok();
        assert_eq!(binary(&server, "node1"), binary(&server, "node2"));
        assert_eq!(node.read("hooks-run"), "start\n");
    }

    /// The last thing that an agent does before it becomes the new binary is to ask systemd.
    fn upgrade_that_cannot_check_in(
        node: &Node,
        server: &Server,
        nobody: &ReservedPort,
    ) -> std::thread::JoinHandle<crate::support::Ran> {
        node.write("good.json", node.read("agent.json"));
        node.call_at(([127, 0, 0, 2], nobody.port).into());
        fs::rename(node.path("agent.json"), node.path("bad.json")).unwrap();
        node.write("agent.json", node.read("good.json"));
        node.write("bin/systemctl", "#!/bin/sh\nmv bad.json agent.json\necho running\n");
        let data = server.data.clone();
        let upgrade = std::thread::spawn(move || data.cli(&UPGRADE));
        node.wait_for("log", "cannot connect to 127.0.0.2");
        assert!(!runs_installed(node));
        node.write("agent.json", node.read("good.json"));
        upgrade
    }

    #[test]
    fn the_old_binary_comes_back_if_the_new_one_dies_or_stays_silent() {
        for dies in [true, false] {
            let (server, mut node) = old_agent("true");
            let old = binary(&server, "node1");
            let nobody = ReservedPort::new();
            let upgrade = upgrade_that_cannot_check_in(&node, &server, &nobody);
            if dies {
                node.terminate();
                node.start();
            }
            upgrade.join().unwrap().fails_with(&["was started, and did not check in"]);
            assert!(runs_installed(&node));
            assert_eq!((binary(&server, "node1"), node.read("hooks-run")), (old, "start\n".into()));
        }
    }
}
