//! A live system and its installer often share a kernel, so a config alone can write a disk.

use std::fs;

use super::{rack::profile, *};

const UNMARKED: &str = "flatcar-install -d /dev/sda";

/// Its group's profile is an installer that does not say so.
fn with_unmarked_installer() -> Rack {
    let rack = Plan::machines(1).start();
    rack.put_template("generic/installer", UNMARKED);
    rack.put("profiles/install", profile("installer", json!({})));
    assert_eq!(rack.by_mac("generic", 1).ok(), UNMARKED);
    rack
}

#[test]
fn a_rescue_kernel_that_is_called_off_gets_no_other_config() {
    let rack = with_unmarked_installer();
    rack.run("machine boot node01 --profile rescue").ok();
    assert_eq!(rack.served(1), Served::Rescue);
    rack.run("machine cancel node01").ok();
    assert_eq!(rack.by_mac("generic", 1).status, 403);
}

#[test]
fn a_lock_stops_the_script_and_the_configs_of_a_boot_that_has_begun() {
    let rack = with_unmarked_installer();
    rack.provision(1);
    let ticket = rack.ticket(1);
    let other = with_unmarked_installer();
    let unordered = other.ticket(1);
    for (rack, ticket) in [(rack, ticket), (other, unordered)] {
        rack.run("machine lock node01").ok();
        assert_ne!(rack.config(&ticket).status, 200);
        assert_eq!(rack.by_mac("generic", 1).status, 403);
        assert_eq!(rack.served(1), Served::Disk);
    }
}

#[test]
fn a_locked_machine_does_not_get_its_installers_config() {
    let rack = Plan::machines(1).start();
    rack.install(1);
    assert_eq!(rack.by_mac("generic", 1).status, 200);
    rack.run("machine lock node01").ok();
    assert_eq!(rack.by_mac("generic", 1).status, 403);
}

#[test]
fn an_edit_of_its_template_does_not_make_a_rescue_install() {
    let rack = Plan::machines(1).start();
    rack.run("machine boot node01 --profile rescue").ok();
    let ticket = rack.ticket(1);
    rack.put_template("generic/rescue", UNMARKED);
    assert_eq!([rack.config(&ticket).status, rack.by_mac("generic", 1).status], [403; 2]);
}

#[test]
fn an_installer_from_a_disc_gets_nothing_after_a_cancel() {
    let rack = Plan::machines(1).start();
    rack.install(1);
    rack.provision(1);
    rack.run("machine cancel node01").ok();
    assert_eq!(rack.by_mac("generic", 1).status, 403);
    assert_eq!(rack.served(1), Served::Disk);
    assert_eq!(rack.by_mac("generic", 1).status, 200, "the disk's own system may ask");
}

#[test]
fn a_cancel_after_a_discs_config_leaves_the_machine_failed() {
    let rack = Plan::machines(1).start();
    rack.install(1);
    rack.provision(1);
    rack.by_mac("generic", 1).ok();
    rack.run("machine cancel node01").ok();
    assert_eq!(rack.machine(1)["lifecycle"], "failed");
    assert_has(&rack.timeline("node01"), &["check its disk"]);
}

#[test]
fn a_rescue_that_is_called_off_does_not_become_an_automatic_install() {
    let rack = Plan::machines(2).start();
    rack.resume();
    for number in [1, 2] {
        rack.relabel(number, "pool=new");
    }
    rack.run("machine boot node01 --profile rescue").ok();
    rack.run("machine cancel node01").ok();
    assert_eq!([rack.served(1), rack.served(2)], [Served::Disk, Served::Installer]);
}

#[test]
fn a_ticket_ends_with_its_machine() {
    for system in ["install", "rescue"] {
        let rack = Plan::machines(2).start();
        let tickets = [1, 2].map(|number| {
            rack.relabel(number, &format!("system={system}"));
            rack.provision(number);
            let ticket = rack.ticket(number);
            rack.config(&ticket).ok();
            ticket
        });
        rack.run("machine delete node01").ok();
        assert_eq!(rack.config(&tickets[0]).status, 404, "{system}");
        fs::remove_file(rack.server().data.path("machines/node02.json")).unwrap();
        until("its ticket to be refused", || rack.config(&tickets[1]).status == 403);
    }
}
