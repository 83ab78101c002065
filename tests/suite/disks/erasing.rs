//! Which disks an erase takes, who may stop it, and when a used machine is free again.

use super::*;

#[test]
fn it_takes_every_fixed_disk_and_records_the_method_of_each() {
    let rack = rack_of(1);
    rack.install(1);
    rack.assert_refused("machine erase node01", &["--dry-run", "--yes"]);
    assert_has(&rack.run("machine erase node01 --dry-run").ok(), &["every fixed disk"]);
    assert_eq!(rack.served(1), Served::Disk);

    assert_eq!(rack.order("erase", 1, "--yes").erase(three_disks()), ["N1", "S1"]);
    let operation = rack.operation(1);
    assert_eq!(operation["state"], "succeeded");
    assert_eq!(operation["erased"][1]["disk"]["serial"], "S1");
    assert_eq!(operation["erased"][1]["method"], "metadata");
    assert_has(&rack.run("operation show node01").ok(), &["serial=N1) by metadata"]);
    assert_eq!(rack.machine(1)["lifecycle"], "discovered");
    assert_eq!(rack.served(1), Served::Disk);
}

#[test]
fn a_disk_that_is_named_is_the_only_one_and_the_system_on_another_stays() {
    let rack = rack_of(1);
    rack.install(1);
    assert_eq!(rack.order("erase", 1, "--yes --disk serial=U1").erase(three_disks()), ["U1"]);
    assert_eq!(rack.machine(1)["lifecycle"], "installed");

    assert_eq!(rack.order("erase", 1, "--yes --disk min_size=1GB").find(three_disks()), "stop");
    rack.assert_failed(1, &["2 disks match", "serial=N1", "serial=S1", "No disk was written"]);
}

#[test]
fn a_released_machine_is_used_until_all_its_fixed_disks_are_erased() {
    let rack = rack_of(1);
    let claim = "allocation claim next --selector system=install";
    rack.resume();
    rack.install(1);
    rack.run("allocation claim first --selector system=install").ok();
    rack.run("machine release node01 --owner first").ok();
    let assert_used = || rack.assert_refused(claim, &["1 used and not erased since"]);
    assert_used();
    rack.install(1);
    assert_used();
    rack.order("erase", 1, "--yes --disk serial=N1").erase(three_disks());
    assert_used();

    let ramdisk = rack.order("erase", 1, "--yes");
    let told = ramdisk.begin(three_disks());
    ramdisk.say(json!({"erased": {"disk": told["erase"]["disks"][0], "method": "metadata"}}));
    assert_eq!(ramdisk.post(&json!({"done": []})).status, 400);
    ramdisk.say(json!({"failed": "cannot erase sda: it does not keep what is written"}));
    rack.assert_failed(1, &["The erase of sda (8 TB, serial=S1) is not complete"]);
    assert_used();

    rack.order("erase", 1, "--yes").erase(three_disks());
    assert_has(&rack.run(claim).ok(), &["node01"]);
    rack.assert_refused("machine erase node01 --yes", &["allocated"]);
}

#[test]
fn it_stops_if_it_may_not_see_every_disk_or_one_may_be_shared() {
    let rack = rack_of(1);
    let shared = with(disk("sdc", "S2", 900), json!({"contents": [{"kind": "vmfs"}]}));
    let one = json!([three_disks()[0]]);
    rack.inspect(1, three_disks());
    for (storage, words) in [
        (json!({"disks": one}), "serial=S1) of its last inspection is missing"),
        (
            json!({"disks": [one[0], with(three_disks()[1].clone(), json!({"read_only": true}))]}),
            "serial=S1, read-only) takes no writes",
        ),
        (json!({"disks": three_disks(), "without_driver": ["0000:3b:00.0"]}), "has no driver"),
        (json!({"disks": [three_disks()[0], three_disks()[1], shared]}), "holds vmfs"),
    ] {
        assert_eq!(rack.order("erase", 1, "--yes").find_in(storage), "stop");
        rack.assert_failed(1, &[words, "No disk was written"]);
    }
}

#[test]
fn it_is_not_whole_without_the_disk_that_was_installed_on_or_with_no_disk_at_all() {
    let rack = rack_of(1);
    let erase = |disks: Value| rack.order("erase", 1, "--yes").find(disks);
    assert_eq!(erase(json!([])), "stop");
    rack.assert_failed(1, &["no fixed disk was found"]);

    rack.inspect(1, three_disks());
    rack.put_template("generic/installer", "wipe {{.rackboot.disk}}");
    rack.run(&format!(
        "machine add node01 --replace --mac {} -l system=install --disk serial=U1",
        mac(1)
    ))
    .ok();
    rack.install(1);
    assert_eq!(erase(three_disks()), "stop");
    rack.assert_failed(1, &["serial=U1", "installed on is not a fixed one", "--disk"]);
    let without = json!([three_disks()[0], three_disks()[1]]);
    assert_eq!(erase(without.clone()), "stop");
    rack.assert_failed(1, &["serial=U1", "installed on is missing"]);
    rack.inspect(1, without.clone());
    assert_eq!(rack.order("erase", 1, "--yes").erase(without), ["N1", "S1"]);
}

#[test]
fn a_lock_or_a_cancel_keeps_the_ramdisk_from_its_first_write() {
    let rack = rack_of(1);
    for command in ["machine cancel node01", "machine lock node01"] {
        let ramdisk = rack.order("erase", 1, "--yes");
        assert!(ramdisk.find(three_disks())["erase"].is_object());
        rack.run(command).ok();
        assert_eq!(ramdisk.say(json!("ready")), "stop", "{command}");
        assert_eq!(rack.served(1), Served::Disk);
    }
    for command in ["machine erase node01 --yes", "machine inspect node01"] {
        rack.assert_refused(command, &["locked"]);
    }
}

#[test]
fn only_force_interrupts_a_drives_firmware_even_after_a_restart_of_the_server() {
    let mut rack = with_ramdisk(Plan::boards(1));
    for forced in ["machine cancel node01 --force", "power off node01 --force"] {
        rack.boards[0].state().on = false;
        let told = rack.order("erase", 1, "--yes --secure").begin(three_disks());
        assert_eq!(told["erase"]["secure"], true);
        rack.crash(|_| {});
        rack.boards[0].state().power_log.clear();
        for command in [
            "power off node01",
            "power cycle node01",
            "power soft node01",
            "machine cancel node01",
            "machine lock node01",
            "machine provision node01 --yes",
            "machine release node01",
        ] {
            rack.assert_refused(command, &["firmware is erasing", "--force"]);
        }
        assert!(rack.boards[0].state().power_log.is_empty());
        rack.run(forced).ok();
        let operation = rack.operation(1);
        assert_eq!(operation["state"], "cancelled");
        assert_has(operation["reason"].as_str().unwrap(), &["is not complete"]);
    }
}

#[test]
fn a_machine_that_restarts_in_mid_erase_fails_it_and_is_not_erased_again_unasked() {
    let rack = rack_of(1);
    rack.order("erase", 1, "--yes").begin(three_disks());
    assert_eq!(rack.served(1), Served::Disk);
    rack.assert_failed(1, &["it restarted", "serial=N1", "is not complete"]);
}
