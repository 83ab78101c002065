//! A provision that was reported as failed installs nothing later, and one that goes on says so.

use std::fs;

use super::*;
use crate::bmc::terminal::Terminal;

/// A command that waits for node01's install, once the machine may boot.
fn waiting(rack: &Rack) -> Terminal {
    let command = rack.open("machine provision node01 --yes --until install");
    command.expect("it has no BMC");
    command
}

pub fn timeout_before_the_script(engine: Engine) {
    let rack = Plan { without_bmc: 1, ..Plan::boards(1).on(engine) }.start();
    for (number, flags) in [(1, "--timeout 1"), (2, "--timeout 1 --until install")] {
        rack.install(number);
        rack.boards[0].state().on = false;
        let timed_out = rack.run(&format!("machine provision {} {flags}", name(number)));
        assert_eq!(rack.served(number), Served::Disk);
        timed_out.fails_with(&["cancel"]);
        assert_fields(&rack.machine(number), json!({"lifecycle": "installed", "operation": null}));
        assert_eq!(rack.operation(number)["state"], "cancelled");
    }
}

#[test]
fn a_timeout_before_the_script_cancels_the_provision() {
    timeout_before_the_script(Engine::Embedded);
}

#[test]
fn a_timeout_after_the_script_ends_only_the_wait() {
    let rack = Plan::machines(1).start();
    // The key lets the script come before the command's clock starts.
    rack.run("machine provision node01 --key one").ok();
    let ticket = rack.ticket(1);
    let waited = rack.run("machine provision node01 --key one --until install --timeout 1");
    waited.fails_with(&["goes on", "rackboot machine cancel"]);
    assert_fields(&rack.operation(1), json!({"state": "live", "step": "booting"}));
    rack.finish(&ticket);
    assert_eq!(rack.operation(1)["state"], "succeeded");
}

pub fn failure_that_the_command_reports(engine: Engine) {
    let rack = Plan::machines(1).on(engine).start();
    let faults: [fn(&Rack, &str); 2] = [
        |rack, ticket| {
            rack.config(ticket).ok();
            rack.report(ticket, "failed");
        },
        |rack, _| {
            fs::remove_file(rack.server().data.path("assets/installer")).unwrap();
            assert_eq!(rack.server().get("/assets/installer").status, 404);
        },
    ];
    for fault in faults {
        let mut command = waiting(&rack);
        let ticket = rack.ticket(1);
        fault(&rack, &ticket);
        assert_eq!(command.exit(), Some(1));
        assert_eq!(rack.config(&ticket).status, 404);
        assert_eq!(rack.served(1), Served::Disk);
        assert_fields(&rack.operation(1), json!({"state": "failed", "tries": 1}));
    }
}

#[test]
fn a_failure_that_the_command_reports_is_not_tried_again() {
    failure_that_the_command_reports(Engine::Embedded);
}

#[test]
fn an_installer_that_has_stopped_may_still_finish_and_may_not_start_again() {
    let rack = Plan::machines(1).start();
    for is_answered in [false, true] {
        let mut command = waiting(&rack);
        let ticket = rack.ticket(1);
        rack.config(&ticket).ok();
        rack.report(&ticket, "stopped");
        assert_eq!(command.exit(), Some(1));
        if is_answered {
            rack.finish(&ticket);
        }
        assert_eq!(rack.served(1), Served::Disk);
        assert_eq!(rack.machine(1)["lifecycle"] == "installed", is_answered);
    }
}

#[test]
fn with_nobody_waiting_the_tries_belong_to_one_operation() {
    let rack = Plan::machines(1).start();
    rack.provision(1);
    for tries in 1..=3 {
        let ticket = rack.ticket(1);
        rack.config(&ticket).ok();
        assert_fields(&rack.operation(1), json!({"state": "live", "tries": tries}));
        rack.report(&ticket, "failed");
    }
    assert_eq!(rack.served(1), Served::Disk);
    assert_eq!(column(&rack.json("operation list"), "state"), json!(["failed"]));
}

#[test]
fn a_bmc_that_refuses_leaves_no_order_behind() {
    let rack = Plan::boards(1).start();
    rack.install(1);
    rack.boards[0].state().on = false;
    rack.boards[0].state().quirks.forgets_boot_device = true;
    rack.run("machine provision node01 --no-wait").fails_with(&["node01", "boot device"]);
    assert_eq!(rack.served(1), Served::Disk);
    assert_eq!(rack.operation(1)["state"], "failed");
}

pub fn replacement(engine: Engine) {
    let rack = Plan::machines(1).on(engine).start();
    for has_script in [false, true] {
        let mut first = waiting(&rack);
        let old_ticket = has_script.then(|| rack.ticket(1));
        rack.provision(1);
        // Its own limit is half an hour.
        assert_eq!(first.exit(), Some(1));
        first.expect("replaced");
        old_ticket.iter().for_each(|ticket| assert_eq!(rack.config(ticket).status, 404));
        rack.finish(&rack.ticket(1));
    }
    let states = column(&rack.json("operation list"), "state");
    assert_eq!(states, json!(["replaced", "succeeded", "replaced", "succeeded"]));
}

#[test]
fn a_provision_that_is_replaced_stops_waiting() {
    replacement(Engine::Embedded);
}
