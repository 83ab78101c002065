//! Each way to call an install off, at each point of it.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fetched {
    Nothing,
    Script,
    Config,
}

/// Installs node01, provisions it again, and calls that off with `command`.
fn call_off(rack: &Rack, command: &str, fetched: Fetched) {
    let case = format!("{command}, after {fetched:?}");
    // A machine that is on would rest for a second.
    let switch_off = || rack.boards[0].state().on = false;
    switch_off();
    rack.install(1);
    switch_off();
    rack.provision(1);
    let ticket = (fetched != Fetched::Nothing).then(|| rack.ticket(1));
    if fetched == Fetched::Config {
        rack.config(ticket.as_ref().unwrap()).ok();
    }
    rack.run(command).ok();

    for route in ["ipxe", "grub"] {
        assert_eq!(rack.served_by(route, 1), Served::Disk, "{case}");
    }
    ticket.iter().for_each(|ticket| assert_eq!(rack.config(ticket).status, 404, "{case}"));
    // With no script served, only the installed disk can be asking.
    let by_mac = if fetched == Fetched::Nothing { 200 } else { 403 };
    assert_eq!(rack.by_mac("generic", 1).status, by_mac, "{case}");
    let lifecycle = if fetched == Fetched::Config { "failed" } else { "installed" };
    assert_fields(&rack.machine(1), json!({"lifecycle": lifecycle, "operation": null}));
}

pub fn at_each_point(engine: Engine, command: &str) {
    let rack = Plan::boards(1).on(engine).start();
    for fetched in [Fetched::Script, Fetched::Config, Fetched::Nothing] {
        call_off(&rack, command, fetched);
    }
}

#[test]
fn machine_cancel_ends_an_install_at_each_point() {
    at_each_point(Engine::Embedded, "machine cancel node01");
}

#[test]
fn power_off_ends_an_install_at_each_point() {
    at_each_point(Engine::Embedded, "power off node01");
}

#[test]
fn every_other_way_ends_an_install_that_has_its_script() {
    let rack = Plan::boards(1).start();
    for command in [
        "operation cancel node01",
        "operation cancel --selector system=install",
        "power soft node01",
        "machine release node01",
        "machine lock node01",
    ] {
        call_off(&rack, command, Fetched::Script);
    }
}

#[test]
fn a_change_of_power_that_starts_the_machine_ends_nothing() {
    let rack = Plan::boards(1).start();
    rack.provision(1);
    for command in ["power on node01", "power cycle node01"] {
        rack.boards[0].state().on = false;
        rack.run(command).ok();
    }
    assert_eq!(rack.served(1), Served::Installer);
}

#[test]
fn a_disk_that_no_installer_reached_keeps_its_agent() {
    let rack = Plan::machines(1).with_hooks(json!({})).start();
    let mut node = rack.install_with_agent(1);
    node.cut_power();
    rack.run("machine provision node01 --force").ok();
    assert_eq!(rack.served(1), Served::Installer);
    rack.run("machine cancel node01").ok();
    node.reset();
    assert_eq!(rack.server().whoami(&node.token()), Ok("node01".into()));
}

#[test]
fn the_command_that_waits_is_told() {
    let rack = Plan::machines(1).start();
    let mut command = rack.open("machine provision node01 --until install");
    command.expect("it has no BMC");
    rack.ticket(1);
    rack.run("machine cancel node01").ok();
    assert_eq!(command.exit(), Some(1));
    command.expect("cancelled");
}

#[test]
fn a_machine_whose_install_was_called_off_does_not_install_by_itself() {
    let rack = Plan::machines(0).start();
    rack.resume();
    for (number, is_ordered, has_script) in [(1, true, false), (2, true, true), (3, false, true)] {
        rack.relabel(number, "pool=new");
        if is_ordered {
            rack.provision(number);
        }
        if has_script {
            assert_eq!(rack.served(number), Served::Installer);
        }
        rack.run(&format!("machine cancel {}", name(number))).ok();
        assert_eq!(rack.served(number), Served::Disk, "{}", name(number));
        assert_eq!(rack.by_mac("generic", number).status, 403, "{}", name(number));
    }
    rack.provision(3);
    assert_eq!(rack.served(3), Served::Installer);
}

#[test]
fn a_restore_ends_the_installs_that_its_backup_holds() {
    let mut rack = Plan::machines(2).start();
    (1..=2).for_each(|number| rack.provision(number));
    let (ticket, backup) = (rack.ticket(2), rack.server().data.scratch("backup"));
    rack.run(&format!("backup {}", backup.display())).ok();
    rack.crash(|rack| drop(rack.run(&format!("restore {} --force", backup.display())).ok()));
    assert_eq!(rack.config(&ticket).status, 404);
    assert_eq!([1, 2].map(|number| rack.served(number)), [Served::Disk, Served::Disk]);
    assert_eq!(column(&rack.json("operation list"), "state"), json!(["cancelled", "cancelled"]));
}

#[test]
fn a_machine_that_is_deleted_is_not_installed() {
    let rack = Plan::machines(2).start();
    (1..=2).for_each(|number| drop(rack.install(number)));
    (1..=2).for_each(|number| rack.provision(number));
    rack.ticket(2);
    for number in 1..=2 {
        rack.run(&format!("machine delete {}", name(number))).ok();
        assert_eq!(rack.served(number), Served::Disk, "{}", name(number));
    }
}

#[test]
fn power_off_cancels_the_order_of_a_machine_that_has_no_bmc() {
    let rack = Plan::machines(1).start();
    rack.provision(1);
    rack.run("power off node01").fails_with(&["it has no BMC", "order is cancelled"]);
    assert_eq!(rack.served(1), Served::Disk);
    assert!(!rack.run("power off node01").stderr.contains("cancelled"));
}

#[test]
fn machine_cancel_takes_a_range_or_a_selector() {
    let rack = Plan::machines(3).start();
    (1..=3).for_each(|number| rack.provision(number));
    assert_has(&rack.run("machine cancel node[01-02]").ok(), &["node01: its", "node02: its"]);
    assert_eq!(column(&rack.json("operation list --live"), "machine"), json!(["node03"]));
    for cancelled in [true, false] {
        assert_eq!(rack.json("machine cancel -l system=install"), json!({"cancelled": cancelled}));
    }
    assert_eq!(rack.served(3), Served::Disk);
}
