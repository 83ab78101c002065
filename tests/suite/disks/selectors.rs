//! Which disk an installer is given.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::*;
use crate::orders::rack::group;

/// What the disk script sends of these SATA disks, each with its serial number and gigabytes.
fn listing(disks: &[(&str, &str, u64)]) -> String {
    let lines = disks.iter().map(|(name, serial, gigabytes)| {
        let [serial, size] = [serial.to_string(), (gigabytes * 1_000_000_000 / 512).to_string()]
            .map(|it| STANDARD.encode(it));
        format!("disk {name} /sys/devices/ata1/{name}\nfile size {size}\nfile serial {serial}\n")
    });
    lines.collect()
}

const TWO: [(&str, &str, u64); 2] = [("sda", "S1", 8000), ("sdb", "S2", 480)];

/// Its installer asks for its disk while it boots, and its group names none.
fn asking_rack() -> Rack {
    let rack = rack_of(1);
    rack.put_template("generic/installer", "{{.rackboot.disk_script}}");
    rack.put("groups/install", json!({"profile": "install", "selector": {"system": "install"}}));
    rack
}

fn offer(rack: &Rack, disks: &[(&str, &str, u64)]) -> String {
    rack.run("machine provision node01 --no-wait --force").ok();
    let ticket = rack.ticket(1);
    assert_has(&rack.config(&ticket).ok(), &["/sys/block"]);
    rack.server().request("POST", &format!("{ticket}/disk"), &[], &listing(disks)).ok()
}

#[test]
fn with_several_disks_and_no_selector_an_installer_is_stopped_and_they_are_listed() {
    let rack = asking_rack();
    assert_eq!(offer(&rack, &TWO[1..]), "disk /dev/sdb\n");
    rack.run("machine cancel node01").ok();
    rack.install(1);
    let words =
        ["2 fixed disks and no disk selector", "sda (8 TB, serial=S1), sdb (480 GB, serial=S2)"];
    assert_has(&offer(&rack, &TWO), &words);
    rack.assert_failed(1, &words);
    assert_eq!(rack.machine(1)["lifecycle"], "installed");
    assert_eq!(rack.served(1), Served::Disk);
}

#[test]
fn a_machine_outranks_its_group_and_that_its_profile() {
    let rack = asking_rack();
    let options = json!({"install": true, "disk": {"pick": "smallest"}});
    rack.put("profiles/install", crate::orders::rack::profile("installer", options));
    assert_eq!(offer(&rack, &TWO), "disk /dev/sdb\n");
    rack.put("groups/install", group("install", "install", "/dev/sda"));
    assert_eq!(offer(&rack, &TWO), "disk /dev/sda\n");
    let selecting = json!({"rackboot": {"disk": {"max_size": "1TB"}}});
    rack.put("groups/install", with(group("install", "install", "/dev/sda"), selecting));
    assert_eq!(offer(&rack, &TWO), "disk /dev/sdb\n");
    rack.relabel(1, "system=install --disk serial=S1");
    assert_eq!(offer(&rack, &TWO), "disk /dev/sda\n");
    assert_has(rack.operation(1)["disk"].as_str().unwrap(), &["serial=S1"]);
}

#[test]
fn a_second_try_gets_the_disk_of_the_first_whatever_it_is_called_by_then() {
    let rack = asking_rack();
    rack.relabel(1, "system=install --disk pick=smallest");
    assert_eq!(offer(&rack, &TWO), "disk /dev/sdb\n");
    let again = |disks: &[(&str, &str, u64)]| {
        rack.server()
            .request("POST", &format!("{}/disk", rack.ticket(1)), &[], &listing(disks))
            .ok()
    };
    assert_eq!(again(&[("sda", "S2", 480), ("sdb", "S1", 8000)]), "disk /dev/sda\n");
    assert_has(&again(&TWO[..1]), &["the order was for the disk", "serial=S2"]);
}

#[test]
fn a_sheets_disk_column_reaches_a_template_that_reads_the_groups_disk() {
    let rack = rack_of(1);
    let sheet = rack.server().data.scratch("rack.csv");
    let import = |cell: &str| {
        fs::write(&sheet, format!("Name;MAC;Disk\nnode01;{};{cell}\n", mac(1))).unwrap();
        rack.run(&format!("machine import {}", sheet.display()))
    };
    let wiped = || {
        rack.run("machine provision node01 --no-wait --force").ok();
        rack.config(&rack.ticket(1)).ok()
    };
    assert_eq!(wiped(), "wipe /dev/sda");
    import("/dev/sdb").ok();
    assert_eq!(wiped(), "wipe /dev/sdb");
    assert_has(&rack.run("machine export").ok(), &[",disk,", ",/dev/sdb,"]);
    import("sdb").fails_with(&["not one disk's path", "label:disk"]);

    import("Serial=n1").ok();
    rack.run("machine cancel node01").ok();
    rack.assert_refused("machine provision node01", &["run `rackboot machine inspect` first"]);
    rack.inspect(1, three_disks());
    assert_has(&rack.run("machine provision node01 --dry-run").ok(), &["(480 GB, serial=N1)"]);
    assert_eq!(wiped(), "wipe /dev/disk/by-id/nvme-N1");
}

#[test]
fn a_choice_that_would_be_passed_over_in_silence_is_refused() {
    let rack = rack_of(1);
    let provision = "machine provision node01";
    rack.relabel(1, "system=install -l disk=/dev/sdb");
    rack.assert_refused(provision, &["the label disk=/dev/sdb", "does not read"]);

    rack.relabel(1, "system=install");
    let by_mac = with(group("", "install", "/dev/sdb"), json!({"selector": {"mac": mac(1)}}));
    rack.put("groups/second", by_mac);
    rack.assert_refused(provision, &["as closely", "put `disk` in the machine's file"]);

    rack.relabel(1, "system=install --disk /dev/sdb");
    rack.put_template("generic/installer", "wipe /dev/sda");
    rack.assert_refused(provision, &["its disk is to be /dev/sdb", "does not read that"]);
    assert_eq!(rack.served(1), Served::Disk);
}

#[test]
fn a_path_that_only_an_installer_knows_works_after_an_inspection_too() {
    let (rack, path) = (asking_rack(), "/dev/disk/by-path/pci-0000:3b:00.0-sas-phy0-lun-0");
    rack.put("groups/install", group("install", "install", path));
    rack.inspect(1, three_disks());
    assert_eq!(offer(&rack, &TWO), format!("disk {path}\n"));
}
