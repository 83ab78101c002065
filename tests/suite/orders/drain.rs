//! A running machine is stopped politely, unless `--force` says otherwise.

use super::*;

fn hooks(drain: Value) -> Value {
    json!({"drain": drain, "delete": noted_hook("delete"), "stop": noted_hook("stop")})
}

pub fn before_the_power_is_cut(engine: Engine) {
    let rack = Plan::boards(1).on(engine).with_hooks(hooks(held_hook("drain"))).start();
    let mut node = rack.install_with_agent(1);
    assert_eq!(rack.machine(1)["agent"]["version"], env!("CARGO_PKG_VERSION"));
    let mut command = rack.open("machine provision node01 --yes --no-wait");
    node.wait_for("ran", "drain");
    assert_eq!(rack.operation(1)["step"], "draining");
    assert_eq!(rack.boards[0].state().power_log, [""; 0]);
    assert_eq!(rack.served(1), Served::Disk, "the running system cannot spend the order");

    node.write("drain", "");
    rack.go_down(&mut node);
    assert_eq!((command.exit(), node.read("ran")), (Some(0), "drain\nstop\n".into()));
    assert_eq!(rack.served(1), Served::Installer);
}

#[test]
fn a_provision_runs_the_drain_and_stop_hooks_before_the_power_is_cut() {
    before_the_power_is_cut(Engine::Embedded);
}

#[test]
fn a_provision_runs_the_stop_hooks_of_a_machine_that_has_no_drain_hook() {
    let rack = Plan::boards(1).with_hooks(json!({"stop": noted_hook("stop")})).start();
    let mut node = rack.install_with_agent(1);
    let _command = rack.open("machine provision node01 --yes --no-wait");
    rack.go_down(&mut node);
    assert_eq!(node.read("ran"), "stop\n");
}

#[test]
fn a_drain_that_fails_refuses_the_order_and_force_runs_no_hook() {
    let refusing = json!([{"run": "echo drain >>ran; exit 1"}]);
    let rack = Plan::boards(1).with_hooks(hooks(refusing)).start();
    let node = rack.install_with_agent(1);
    for command in
        ["provision node01 --no-wait", "boot node01 --profile rescue --no-wait", "release node01"]
    {
        node.write("ran", "");
        rack.run(&format!("machine {command}")).fails_with(&["drain", "--force"]);
        assert_eq!([node.read("ran"), node.read("calls")], ["drain\n", ""], "{command}");
        assert_eq!(rack.operation(1)["state"], "failed");
    }
    assert_eq!(rack.boards[0].state().power_log, [""; 0]);
    assert_eq!(rack.served(1), Served::Disk);
    assert_eq!(rack.server().whoami(&node.token()), Ok("node01".into()));

    node.write("ran", "");
    rack.run("machine provision node01 --force --no-wait").ok();
    assert_eq!(rack.boards[0].state().power_log, ["off", "on"]);
    assert_eq!(node.read("ran"), "");
}

#[test]
fn only_an_order_that_takes_the_machine_away_drains_it() {
    let rack = Plan::boards(1).with_hooks(hooks(noted_hook("drain"))).start();
    let mut node = rack.install_with_agent(1);
    for (command, ran) in [
        ("power off node01", ""),
        ("power soft node01", "stop\n"),
        ("power soft node01 --force", ""),
        ("machine release node01", "drain\ndelete\nstop\n"),
    ] {
        until("the agent to be ready", || rack.machine(1)["agent"]["ready"] == true);
        let mut terminal = rack.open(command);
        rack.go_down(&mut node);
        assert_eq!((terminal.exit(), node.read("ran")), (Some(0), ran.into()), "{command}");

        ["ran", "calls"].iter().for_each(|file| node.write(file, ""));
        rack.boards[0].state().on = true;
        rack.boards[0].state().power_log.clear();
        node.reset();
    }
}

#[test]
fn a_machine_with_no_bmc_is_drained_and_left_on() {
    let rack = Plan::machines(1).with_hooks(hooks(noted_hook("drain"))).start();
    let node = rack.install_with_agent(1);
    rack.provision(1);
    assert_eq!([node.read("ran"), node.read("calls")], ["drain\n", ""]);
    assert_eq!(rack.served(1), Served::Installer);
}

#[test]
fn a_cancel_during_the_drain_leaves_the_machine_running() {
    let rack = Plan::boards(1).with_hooks(hooks(held_hook("drain"))).start();
    let node = rack.install_with_agent(1);
    let mut command = rack.open("machine provision node01 --yes");
    node.wait_for("ran", "drain");
    rack.run("machine cancel node01").ok();
    node.write("drain", "");
    assert_eq!(command.exit(), Some(1));
    until("the hook's result", || rack.timeline("node01").contains("exited with status 0"));
    // A new token shows that the agent has had its next assignment.
    let token = node.token();
    rack.run("token rotate-key").ok();
    node.token_other_than(&token);
    assert_eq!([node.read("ran"), node.read("calls")], ["drain\n", ""]);
    assert_eq!(rack.boards[0].state().power_log, [""; 0]);
}

#[test]
fn force_does_without_a_bmc_that_does_not_answer() {
    let quick = json!({"timeout_ms": 100, "tries": 2});
    let mut rack = Plan::boards(2).with_bmc(quick).start();
    rack.boards.clear();
    rack.resume();
    assert_eq!(rack.run("allocation claim ann -l system=install").ok(), "node01\n");
    put_secret(rack.server(), "key", "ann's", &["--machine=node01"]);
    rack.run("machine release node01 --owner ann").fails_with(&["no answer", "--force"]);
    assert_eq!(rack.run("allocation show ann").ok(), "node01\n");

    rack.run("machine release node01 --owner ann --force").ok();
    assert_eq!(rack.json("secret list"), json!([]));
    rack.run("machine delete node01 --forget").ok();

    rack.run("machine provision node02 --force --no-wait").ok();
    assert_eq!(rack.served(2), Served::Installer);
}

#[test]
fn a_release_that_is_cancelled_in_its_drain_takes_nothing() {
    let rack = Plan::boards(1).with_hooks(hooks(held_hook("drain"))).start();
    put_secret(rack.server(), "own", "kept", &["--machine=node01"]);
    let node = rack.install_with_agent(1);
    let mut command = rack.open("machine release node01");
    node.wait_for("ran", "drain");
    rack.run("operation cancel node01").ok();
    node.write("drain", "");
    assert_eq!(command.exit(), Some(1));
    assert_eq!(column(&rack.json("secret list"), "name"), json!(["own"]));
    assert_eq!(rack.server().whoami(&node.token()), Ok("node01".into()));
}
