//! Machines that fail, refuse, or are wanted by someone else.

use super::*;

#[test]
fn a_drain_that_refuses_pauses_it_and_a_retry_asks_again() {
    let drain = json!([{"run": "echo drain >>ran; [ -e may-go ]"}]);
    let rack = Plan::boards(2).with_hooks(json!({"drain": drain})).start();
    let nodes = [1, 2].map(|number| rack.install_with_agent(number));
    let ran = rack.run("rollout start node[01-02] --yes");
    ran.fails_with(&["is paused", "node01 failed", "a drain hook failed", "resume --retry"]);
    assert_has(&ran.stdout, &["node01 FAILED"]);
    assert_eq!(rack.turns(), "failed pending");
    assert!(rack.boards.iter().all(|board| board.state().power_log.is_empty()));
    assert_eq!(rack.served(1), Served::Disk);

    nodes[0].write("may-go", "");
    rack.run("rollout resume --retry --no-wait").ok();
    let _new = Node::boot(&rack.take_turn(1));
    rack.until_rollout("paused", &["node02 failed"]);
    assert_eq!(nodes.each_ref().map(|node| node.read("ran")), ["drain\ndrain\n", "drain\n"]);
    rack.run("rollout resume").fails_with(&["has failed", "1 of 2 machines failed"]);

    rack.roll("node02 --force");
    rack.until_awaited(2);
    assert_eq!(nodes[1].read("ran"), "drain\n");
}

#[test]
fn it_pauses_once_its_failures_are_spent_and_a_failed_machine_counts_as_down() {
    let rack = installed(4);
    rack.roll("node[01-04] --until install --max-failures 1 --max-unavailable 2");
    let fail = |number| {
        rack.until_awaited(number);
        let ticket = rack.ticket(number);
        rack.config(&ticket).ok();
        rack.report(&ticket, "failed");
    };
    fail(1);
    rack.until_turns("failed running pending pending");
    assert_eq!(rack.served(1), Served::Disk, "no further try comes unwatched");
    fail(2);
    rack.until_rollout("paused", &["node02 failed", "as it went"]);
    rack.run("rollout resume --no-wait").ok();
    rack.until_rollout("running", &["node01 has failed to install", "resume --retry"]);
    assert_eq!(rack.turns(), "failed failed pending pending");

    rack.run("rollout resume --retry --no-wait").ok();
    (1..=4).for_each(|number| drop(rack.take_turn(number)));
    rack.until_rollout("succeeded", &[]);
}

#[test]
fn a_machine_that_does_not_boot_in_time_or_is_cancelled_gets_no_installer() {
    let rack = installed(2);
    let ran = rack.run("rollout start node01 --until install --timeout 1 --yes");
    ran.fails_with(&["did not reach the install stage in 1 s"]);
    rack.run("rollout abort").ok();

    rack.roll("node02 --until install");
    rack.until_awaited(2);
    rack.run("rollout pause").ok();
    rack.run("machine cancel node02").ok();
    rack.until_rollout("paused", &["paused it", "node02 failed", "was cancelled"]);
    assert_eq!([1, 2].map(|number| rack.served(number)), [Served::Disk, Served::Disk]);
}

#[test]
fn a_machine_that_is_mended_after_it_failed_is_not_wiped_again() {
    let rack = Plan::machines(1).with_hooks(json!({"start": [{"run": "[ -e mended ]"}]})).start();
    rack.roll("node01");
    let mut node = Node::boot(&rack.take_turn(1));
    rack.until_rollout("paused", &["node01 failed", "start hook"]);
    node.write("mended", "");
    node.reset();
    until("the agent to be ready", || rack.machine(1)["agent"]["ready"] == true);
    assert_has(&rack.run("rollout resume --retry").ok(), &["has succeeded"]);
    assert_eq!(rack.orders(1), 1);
}

#[test]
fn a_machine_that_someone_has_other_plans_for_is_left_alone() {
    let rack = installed(7);
    rack.resume();
    rack.roll("node[01-07] --until install --max-failures 9 --max-unavailable 9");
    rack.until_awaited(1);
    rack.run("machine lock node02").ok();
    rack.run("machine boot node03 --profile rescue --no-wait").ok();
    rack.run("machine delete node04").ok();
    rack.run("machine add node05 --replace --mac 52:54:00:77:01:05 -l system=install").ok();
    rack.run("machine rename node06 renamed").ok();
    rack.relabel(7, "system=install -l pool=a");
    rack.run("allocation claim ann -l pool=a").ok();
    rack.take_turn(1);
    rack.until_turns("done failed pending failed failed running failed");
    until("the renamed machine", || rack.server().machine("renamed")["armed"] == true);
    rack.finish(&rack.ticket(6));

    // The rescue is neither replaced while it is live, nor wiped afterwards.
    rack.until_rollout("running", &["node03 is busy with the boot"]);
    rack.config(&rack.ticket(3)).ok();
    rack.until_rollout("failed", &["5 of 7"]);
    let machines = rack.rollout()["machines"].take();
    assert_eq!(machines[5]["machine"], "renamed");
    let causes = ["locked", "since ordered its boot", "declared", "declared", "reached", "\"ann\""];
    for (machine, cause) in machines.as_array().unwrap()[1..].iter().zip(causes) {
        assert_has(machine["detail"].as_str().unwrap(), &[cause]);
    }
    assert_eq!([2, 3, 5, 7].map(|number| rack.orders(number)), [1, 2, 0, 1]);
}

mod full {
    use super::*;

    /// It takes the server 40 seconds to count an agent as gone.
    #[test]
    fn a_machine_that_cannot_be_drained_is_wiped_only_once_it_is_off() {
        let rack = Plan::boards(1).with_hooks(json!({"drain": noted_hook("drain")})).start();
        drop(rack.install_with_agent(1));
        rack.run("rollout start node01 --yes")
            .fails_with(&["cannot be drained", "power off node01"]);
        assert_eq!(rack.boards[0].state().power_log, [""; 0]);
        rack.run("power off node01").ok();
        rack.run("rollout resume --retry --no-wait").ok();
        rack.until_awaited(1);
        assert_eq!(rack.served(1), Served::Installer);
    }
}
