//! How many machines are down at once.

use super::*;

fn with_agents(count: u8, hooks: Value) -> (Rack, Vec<Node>) {
    let rack = Plan::machines(count).with_hooks(hooks).start();
    let nodes = (1..=count).map(|number| rack.install_with_agent(number)).collect();
    (rack, nodes)
}

#[test]
fn one_machine_goes_first_and_then_as_many_as_may_be_down() {
    let rack = installed(4);
    let mut command = rack.open("rollout start node[01-04] --until install --max-unavailable 2 -y");
    command.expect("[0/4] node01: it has no BMC");
    assert_eq!(rack.turns(), "running pending pending pending");
    assert_eq!(rack.served(2), Served::Disk);
    rack.take_turn(1);
    rack.until_turns("done running running pending");
    rack.take_turn(3);
    rack.until_turns("done running done running");
    [2, 4].into_iter().for_each(|number| drop(rack.take_turn(number)));
    assert_eq!(command.exit(), Some(0));
    assert_has(&command.screen(), &["node01: reached the install stage", "has succeeded"]);
    let listed = rack.run("rollout list").ok();
    assert_has(&listed, &["succeeded", "4/4"]);
    assert_has(rack.operation(4)["ordered_by"].as_str().unwrap(), &["rollout"]);
}

#[test]
fn each_machine_is_drained_and_the_next_waits_until_it_is_ready() {
    let (rack, old) = with_agents(2, json!({"drain": noted_hook("drain")}));
    rack.roll("-l system=install");
    let mut node = Node::installed(&rack.take_turn(1));
    assert_eq!([old[0].read("ran"), old[1].read("ran")], ["drain\n", ""]);
    let options = json!({"install": true, "agent": true, "hooks": {"start": held_hook("start")}});
    rack.put("profiles/install", profile("installer", options));
    node.start();
    node.wait_for("ran", "start");
    until("the wait", || rack.rollout()["machines"][0]["detail"] == "waiting for it to be ready");
    assert_eq!(rack.turns(), "running pending");
    node.write("start", "");
    rack.until_turns("done running");
}

#[test]
fn machines_that_are_already_down_count_and_go_first() {
    let (rack, mut nodes) = with_agents(3, json!({"drain": noted_hook("drain")}));
    nodes[1..].iter_mut().for_each(Node::shut_down);
    let down = ["node02 has shut down", "node03 has shut down", "--max-unavailable"];
    until("the dry run to say so", || {
        let shown = rack.run("rollout start node[01-03] --dry-run").ok();
        down.iter().all(|words| shown.contains(words))
    });
    rack.roll("node[01-03]");
    rack.until_rollout("running", &down);
    assert_eq!(rack.turns(), "pending pending pending");

    nodes[1].reset();
    rack.until_turns("pending pending running");
    let third = Node::boot(&rack.take_turn(3));
    rack.until_turns("running pending done");

    // A machine that is done still counts.
    drop(third);
    rack.run("token revoke node03").ok();
    let _first = Node::boot(&rack.take_turn(1));
    rack.until_rollout("running", &["node03 has lost its agent"]);
    assert_eq!(rack.turns(), "done pending done");
}

#[test]
fn an_installed_machine_with_no_agent_is_down_while_it_is_off() {
    let rack = Plan::boards(2).start();
    (1..=2).for_each(|number| drop(rack.install(number)));
    rack.run("power off node02").ok();
    rack.roll("node[01-02] --until install");
    rack.until_turns("pending running");
    rack.take_turn(2);
    rack.take_turn(1);
    rack.until_rollout("succeeded", &[]);
    assert_eq!(rack.boards[0].state().power_log, ["off", "on"]);
}
