//! `bmc discover`, on boards in a network of their own.

use std::fs;

use serde_json::{Value, json};

use super::{
    board::{Board, DELL, Quirks},
    simulators::Simulator,
    site::{Site, mac},
};
use crate::{
    rack::Rack,
    support::{Data, Ran, Server, assert_has, have, run},
};

/// The board at 127.78.0.NUMBER. Its host has the MAC of the rack's guest of that number.
pub fn deliver(rack: &Rack, number: u8, quirks: Quirks) -> Board {
    let board = rack.within("server", || Board::at(([127, 78, 0, number], 623).into(), quirks));
    let mut state = board.state();
    (state.users[1].name, state.users[1].password) =
        ("ADMIN".into(), format!("UNIQUEPW{number:02}").into());
    state.lan_options.insert(5, vec![0x3c, 0xec, 0xef, 0, 0, number]);
    state.settings.host_mac = Some([0x52, 0x54, 0, 0x77, 0, number]);
    state.settings.describe(&["Supermicro", "", "SYS-1029U", "", &format!("S{number:03}X")]);
    drop(state);
    board
}

pub fn discover(server: &Server, sheet: &str, args: &str) -> Ran {
    let file = server.data.scratch("sheet.csv");
    fs::write(&file, sheet).unwrap();
    run(server.data.command(&["bmc", "discover", "--sheet"]).arg(file).args(args.split(' ')))
}

#[test]
fn boards_are_matched_with_their_rows_tried_once_and_declared() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let vendors = [None, None, None, Some(DELL)];
    let boards = Vec::from_iter((1..).zip(vendors).map(|(number, vendor)| {
        let usual = Quirks::default();
        deliver(&rack, number, Quirks { vendor: vendor.unwrap_or(usual.vendor), ..usual })
    }));
    boards[1].state().on = true;
    // A host that drops what it is sent stands for 1,024 addresses at which nothing answers.
    rack.add_host("sink", &["10.77.0.9/24"]);
    run(rack.command("ip").args(["route", "add", "10.99.0.0/22", "via", "10.77.0.9"])).ok();
    let server = rack.serve(&Data::with(&[]), &[]);
    let sheet = "Serial Number;BMC MAC;BMC Password;Name;Rack;MAC\n\
        ;3CECEF000001;UNIQUEPW01;first;7;\n\
        S002X;;UNIQUEPW02;;7;\n\
        S003X;3CECEF000003;MISPRINTED;;;\n\
        S004X;3CECEF000004;UNIQUEPW04;;;0c:c4:7a:00:00:04\n\
        S005X;3CECEF000005;UNIQUEPW05;;;\n";
    let ran = discover(&server, sheet, "127.78.0.0/29 10.99.0.0-10.99.3.255");
    assert_has(&ran.stdout, &["4 of 1030 addresses answered, 3 new, 1 failed"]);
    assert_has(
        &ran.stdout,
        &[&format!(
            "ipmi://127.78.0.2  Supermicro  SYS-1029U  S002X   on     {}  node-s002x  new",
            mac(2)
        )],
    );
    ran.fails("ipmi://127.78.0.3: wrong password").fails("the sheet's row 4, row 6");
    assert!(boards.iter().all(|board| board.state().offers.len() == 1));
    assert!(boards[3].state().received([0x30, 0x21]).is_empty());
    assert_eq!(server.cli(&["machine", "list", "--json"]).json(), json!([]));

    let states = |args: &str| {
        let found: Value = serde_json::from_str(&discover(&server, sheet, args).stdout).unwrap();
        Vec::from_iter(found["bmcs"].as_array().unwrap().iter().map(|it| it["state"].clone()))
    };
    assert_eq!(
        states("127.78.0.1-127.78.0.4 --adopt --json"),
        ["adopted", "adopted", "failed", "adopted"]
    );
    let first = &server.machine("first")["machine"];
    assert_eq!((&first["macs"], &first["labels"]), (&json!([mac(1)]), &json!({"rack": "7"})));
    assert_eq!(first["bmc"]["options"]["mac"], "3c:ec:ef:00:00:01");
    assert_eq!(server.machine("node-s004x")["machine"]["macs"], json!(["0c:c4:7a:00:00:04"]));
    assert!(
        !fs::read_to_string(server.data.path("machines/first.json")).unwrap().contains("UNIQUEPW")
    );

    // A board whose password has changed is not tried with the sheet's.
    server.cli(&["ipmi", "--machine", "first", "user", "set", "random-password", "2"]).ok();
    assert_eq!(states("127.78.0.1-127.78.0.2 --adopt --json"), ["declared", "declared"]);
    let doctor = server.cli(&["doctor"]).stdout;
    assert_has(
        &doctor,
        &["node-s002x still has its factory password, which is in its delivery sheet"],
    );
    assert!(!doctor.contains("first still"), "{doctor}");
    assert!(
        boards
            .iter()
            .all(|board| board.state().power_log.is_empty() && board.state().logins() == 0)
    );
    assert!(!(server.cli(&["audit"]).ok() + &server.log()).contains("UNIQUEPW"));
}

#[test]
fn openipmi_is_read_with_one_password_for_all() {
    if !have(&["ipmi_sim"]) {
        return;
    }
    let (bmc, site) = (Simulator::openipmi(), Site::start([]));
    let file = site.0.data.scratch("password");
    fs::write(&file, "password\n").unwrap();
    let args = format!("bmc discover 127.0.0.1 --protocol ipmi:{} --username admin", bmc.peer.port);
    let table = run(site.command(&args).arg("--password-file").arg(file)).ok();
    assert_has(&table, &["Example Systems  Compute Node  S123456X  off"]);
    site.run(&args).fails("give --sheet or --password-file");
    site.run("bmc discover 127.0.0.1 --protocol http").refuses("not a protocol");
}
