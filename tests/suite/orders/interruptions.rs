//! An order goes on when its client or its server is killed.

use nix::sys::signal::Signal;

use super::*;
use crate::bmc::{board::Quirks, terminal::Terminal};

const CHASSIS_CONTROL: [u8; 2] = [0, 0x02];
const NETWORK_ONCE: [u8; 5] = [0xa0, 4, 0, 0, 0];

/// node01 is held at its power on until `catch_up`, and node02 is queued behind it.
fn one_held_and_one_queued() -> (Rack, Terminal) {
    let boards = vec![Quirks { power_lag: usize::MAX, ..Quirks::default() }, Quirks::default()];
    let rack = Plan { boards, ..Plan::default() }.start();
    let command = rack.open("machine provision node[01-02] --yes --parallel 1 --stagger 0");
    rack.boards[0].wait("the power on", |board| !board.power_log.is_empty());
    assert_eq!(column(&rack.json("operation list"), "step"), json!(["powering_on", "queued"]));
    (rack, command)
}

#[track_caller]
fn assert_started_once(rack: &Rack, number: u8) {
    assert_eq!(rack.settled_at(number, "awaiting_boot")["state"], "live");
    assert_eq!(rack.boards[usize::from(number) - 1].state().boots, [NETWORK_ONCE]);
    assert_eq!(rack.served(number), Served::Installer);
}

#[test]
fn an_order_goes_on_when_its_client_is_killed() {
    let (rack, mut command) = one_held_and_one_queued();
    command.signal(Signal::SIGKILL);
    command.exit();
    rack.boards[0].catch_up();
    (1..=2).for_each(|number| assert_started_once(&rack, number));
}

#[test]
fn an_interrupt_cancels_only_what_is_queued() {
    let (rack, mut command) = one_held_and_one_queued();
    command.signal(Signal::SIGINT);
    assert_ne!(command.exit(), Some(0));
    command.expect("rackboot machine cancel");
    rack.boards[0].catch_up();
    assert_started_once(&rack, 1);
    assert_eq!(rack.operation(2)["state"], "cancelled");
    assert_eq!(rack.served(2), Served::Disk);
    assert_eq!(rack.boards[1].state().power_log, [""; 0]);
}

#[test]
fn a_queue_goes_on_after_a_crash() {
    let (mut rack, mut command) = one_held_and_one_queued();
    rack.crash(|rack| rack.boards[0].catch_up());
    assert_eq!(command.exit(), Some(1));
    command.expect("rackboot machine cancel");
    (1..=2).for_each(|number| assert_started_once(&rack, number));
}

pub fn crash_at_each_power_step(engine: Engine) {
    // The step, whether the machine is on after the crash, and what is then done to its power.
    let cases: [(&str, bool, Option<&[&str]>); 4] = [
        ("powering_off", false, Some(&["on"])),
        ("powering_off", true, None),
        ("powering_on", false, Some(&["on"])),
        ("powering_on", true, Some(&[])),
    ];
    // Each runs its first power command and never answers, so the server stays at that step.
    let boards = vec![Quirks { mute: Some(CHASSIS_CONTROL), ..Quirks::default() }; cases.len()];
    let plan = Plan { boards, ..Plan::default() }.with_bmc(json!({"timeout_ms": 60_000}));
    let mut rack = plan.on(engine).start();
    for (board, (step, ..)) in rack.boards.iter().zip(cases) {
        board.state().on = step == "powering_off";
    }
    let _command = rack.open("machine provision -l system=install --yes --stagger 0");
    for (number, (board, (step, ..))) in (1..).zip(rack.boards.iter().zip(cases)) {
        board.wait("its command", |board| !board.power_log.is_empty());
        assert_eq!(rack.operation(number)["step"], step);
    }
    rack.crash(|rack| {
        for (board, (_, is_on, _)) in rack.boards.iter().zip(cases) {
            let mut board = board.state();
            (board.on, board.quirks.mute, board.power_log) = (is_on, None, Vec::new());
        }
    });
    for (number, (board, case @ (.., power))) in (1..).zip(rack.boards.iter().zip(cases)) {
        let state = rack.settled_at(number, "awaiting_boot")["state"].take();
        assert_eq!(board.state().power_log, power.unwrap_or_default(), "{case:?}");
        if power.is_some() {
            assert_eq!(board.state().boots.last(), Some(&NETWORK_ONCE), "{case:?}");
            assert_eq!((state, rack.served(number)), ("live".into(), Served::Installer));
        } else {
            assert_eq!((state, rack.served(number)), ("failed".into(), Served::Disk));
        }
    }
}

#[test]
fn after_a_crash_the_power_is_read_and_never_cut_twice() {
    crash_at_each_power_step(Engine::Embedded);
}

#[test]
fn a_crash_during_a_boot_keeps_its_order_and_leaves_the_power_alone() {
    let mut rack = Plan::boards(1).start();
    rack.provision(1);
    rack.put("groups/install", rack::group("install", "rescue", "/dev/sdb"));
    rack.crash(|_| {});
    let ticket = rack.ticket(1);
    rack.crash(|_| {});
    assert_eq!(rack.config(&ticket).ok(), "wipe /dev/sda");
    rack.report(&ticket, "installed");
    rack.crash(|_| {});
    assert_fields(&rack.operation(1), json!({"state": "succeeded", "tries": 1}));
    assert_eq!(rack.boards[0].state().power_log, ["on"]);
}

#[test]
fn a_release_goes_on_after_a_crash_in_each_of_its_hooks() {
    let phases = [("drain", "draining"), ("delete", "deleting"), ("stop", "stopping")];
    let hooks = Value::from_iter(phases.map(|(phase, _)| (phase, held_hook(phase))));
    let mut rack = Plan::boards(1).with_hooks(hooks).start();
    let mut node = rack.install_with_agent(1);
    let _command = rack.open("machine release node01");
    for (phase, step) in phases {
        node.wait_for("ran", phase);
        assert_eq!(rack.operation(1)["step"], step);
        rack.crash(|_| {});
        node.write(phase, "");
    }
    rack.go_down(&mut node);
    assert_fields(&rack.ended(1), json!({"kind": "release", "state": "succeeded"}));
    assert_eq!(node.read("ran"), "drain\ndelete\nstop\n");
    assert_eq!(rack.server().whoami(&node.token()), Err("revoked".into()));
}

#[test]
fn a_cancel_between_the_off_and_the_on_leaves_the_machine_off() {
    let boards = vec![Quirks { power_lag: usize::MAX, ..Quirks::default() }];
    let rack = Plan { boards, ..Plan::default() }.start();
    rack.boards[0].state().on = true;
    let mut command = rack.open("machine provision node01");
    rack.boards[0].wait("the cut", |board| !board.power_log.is_empty());
    rack.run("machine cancel node01").ok();
    rack.boards[0].catch_up();
    assert_eq!(command.exit(), Some(1));
    assert_eq!(rack.boards[0].state().power_log, ["off"]);
    assert_eq!(rack.served(1), Served::Disk);
}

#[test]
fn a_provision_is_still_refused_by_a_drain_that_fails_during_a_crash() {
    let mut drain = held_hook("drain");
    drain[0]["run"] = format!("{}; exit 1", drain[0]["run"].as_str().unwrap()).into();
    let mut rack = Plan::boards(1).with_hooks(json!({"drain": drain})).start();
    let node = rack.install_with_agent(1);
    let _command = rack.open("machine provision node01 --yes");
    node.wait_for("ran", "drain");
    rack.crash(|_| node.write("drain", ""));
    assert_eq!(rack.settled_at(1, "awaiting_boot")["state"], "failed");
    assert_eq!(rack.boards[0].state().power_log, [""; 0]);
}

#[test]
fn a_server_that_stops_tells_the_waiting_command_that_the_order_stands() {
    let rack = Plan::machines(1).start();
    let mut command = rack.open("machine provision node01 --until install");
    command.expect("it has no BMC");
    rack.server().signal(Signal::SIGTERM);
    assert_eq!(command.exit(), Some(1));
    command.expect("an install too; `rackboot machine cancel node01` then ends it");
}
