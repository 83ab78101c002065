//! One BMC cannot belong to two machines.

use std::{fs, thread};

use serde_json::json;

use super::*;
use crate::{
    bmc::{
        board::Board,
        site::{Site, mac},
    },
    support::assert_has,
};

#[test]
fn two_files_with_one_bmc_are_both_reported_and_neither_is_driven() {
    let boards = [Board::start(), Board::start()];
    let site = Site::of_boards(&boards);
    let (server, file) = (&site.0, site.0.data.path("machines/node02.json"));
    let sound = fs::read(&file).unwrap();
    let slip = json!({"macs": [mac(2)], "bmc": boards[0].peer.config(json!({}))});
    fs::write(&file, slip.to_string()).unwrap();
    let faults = ["node01", "node02"].map(|name| format!("machine \"{name}\" has the BMC"));
    faults.iter().for_each(|fault| assert_has(&server.logged(fault), &["ERROR"]));
    assert_reported(&server.data, &[&faults[0], &faults[1]]);
    for name in ["node01", "node02"] {
        for command in ["power on", "power status", "bootdev pxe", "machine provision", "console"] {
            site.run(&format!("{command} {name}")).fails_with(&["declares too"]);
        }
    }
    assert!(boards[0].state().offers.is_empty());

    fs::write(&file, sound).unwrap();
    until("the cure", || site.run("check").code == Some(0));
    site.run("power on node01").ok();
    assert_eq!(boards.each_ref().map(|board| board.state().on), [true, false]);
}

fn add(data: &Data, number: u8, address: &str) -> crate::support::Ran {
    let (name, mac) = (format!("n{number}"), mac(number));
    data.cli(&[
        "machine",
        "add",
        &name,
        "--replace",
        "--mac",
        &mac,
        "--bmc",
        address,
        "--bmc-username=a",
    ])
}

#[test]
fn a_machine_is_not_added_or_imported_with_the_bmc_of_another() {
    let data = data();
    add(&data, 1, "ipmi://localhost").ok();
    add(&data, 1, "redfish://localhost").ok();
    add(&data, 2, "ipmi://localhost:6230").ok();
    for address in ["ipmi://LOCALHOST:623", "redfish+http://localhost."] {
        for number in [2, 3] {
            add(&data, number, address).fails_with(&["machine \"n1\" declares too"]);
        }
        let sheet = data.scratch("sheet.csv");
        fs::write(&sheet, format!("name,mac,bmc\nn3,{},{address}\n", mac(3))).unwrap();
        data.cli(&["machine", "import", sheet.to_str().unwrap()]).fails_with(&["\"n1\""]);
    }
    assert!(!data.path("machines/n3.json").exists());
    data.cli(&["check"]).ok();
}

#[test]
fn of_several_machines_that_are_added_at_once_one_gets_the_bmc() {
    let server = data().serve(&[]);
    let data = &server.data;
    let added = thread::scope(|scope| {
        let adding = [1, 2, 3, 4, 5, 6]
            .map(|number| scope.spawn(move || add(data, number, "ipmi://localhost")));
        adding.map(|thread| thread.join().unwrap().code == Some(0))
    });
    assert_eq!(added.iter().filter(|is_added| **is_added).count(), 1);
}
