//! `rackboot ipmi --machine`, and the stored password that follows a change.

use std::{fs, thread};

use serde_json::json;

use super::{
    board::{Board, Quirks},
    simulators::Simulator,
    site::{Site, mac},
};
use crate::{
    operations::{Holder, audit},
    support::{assert_has, grpc::RPC, have, run},
};

const SET_PASSWORD: [u8; 2] = [6, 0x47];

/// node01, whose password only the server's state has.
fn stored(board: &Board) -> Site {
    let site = Site(Site::data([]).serve(&[RPC]));
    let (port, file) = (board.peer.port, site.0.data.scratch("password"));
    fs::write(&file, board.peer.password).unwrap();
    let add = format!(
        "machine add node01 --mac {} --bmc ipmi://127.0.0.1:{port} --bmc-username admin --bmc-password-stdin --bmc-option timeout_ms=400",
        mac(1)
    );
    run(site.command(&add).stdin(fs::File::open(file).unwrap())).ok();
    site
}

fn password(board: &Board) -> String {
    String::from_utf8(board.state().users[1].password.clone()).unwrap()
}

#[test]
fn the_output_is_that_of_a_direct_login() {
    if !have(&["ipmi_sim"]) {
        return;
    }
    let bmc = Simulator::openipmi_with_satellite();
    let site = Site::start([bmc.peer.config(json!({}))]);
    for args in
        ["sensor", "fru", "-c sdr", "user list 1", "-t 0x30 mc info", "raw 6 1", "raw 6 0xfe"]
    {
        let (direct, relayed) =
            (bmc.peer.ipmi(args), site.run(&format!("ipmi --machine node01 {args}")));
        assert_eq!((direct.code, direct.stdout), (relayed.code, relayed.stdout), "{args}");
    }
    site.run("ipmi --machine node01 power on").ok();
    assert_eq!(bmc.peer.ipmi("power status").ok(), "Chassis Power is on\n");
    site.run("ipmi --machine node02 power on").refuses("no machine is named");
    site.run("ipmi --machine node01 -P secret power on").refuses("drop -P");
    site.run("ipmi --endpoint localhost:1 power on").refuses("give --machine");
}

#[test]
fn each_request_needs_its_role_and_changes_are_audited_without_their_secrets() {
    let board = Board::start();
    let site = stored(&board);
    let [viewer, operator] = ["read-only", "operator"].map(|role| Holder::issue(&site, role, role));
    viewer.run("ipmi --machine node01 power status").refuses("operator");
    operator.run("ipmi --machine node01 power on").ok();
    board.state().settings.log(&[0x20, 0, 4, 0x0c, 0, 0x6f, 0xa0, 0x2b, 0x01]);
    assert_has(&operator.run("ipmi --machine node01 sel list").ok(), &["DIMMB2(CPU2)"]);
    for args in
        ["user set password 3 hunter2", "raw 6 0x47 3 1", "mc reset cold", "raw 0x30 0x45 1 1"]
    {
        operator.run(&format!("ipmi --machine node01 {args}")).refuses("admin");
    }
    assert!(board.state().received(SET_PASSWORD).is_empty());
    site.run("ipmi --machine node01 user set password 3 hunter2").ok();
    assert_eq!(board.state().users[2].password, b"hunter2");

    let log = audit(&site, "");
    assert_has(
        &log.join("\n"),
        &[
            "ipmi | node01 | denied",
            "ipmi power on | node01 | done",
            "ipmi user set password 3 | node01 | denied",
            "ipmi raw 0x30 0x45 | node01 | denied",
            "ipmi user set password 3 | node01 | done",
        ],
    );
    assert!(!(site.run("audit --json").ok() + &site.0.log()).contains("hunter2"));
    assert_eq!(board.state().logins(), 0);
}

#[test]
fn an_open_shell_holds_up_no_other_command_and_its_power_off_cancels_a_provision() {
    let board = Board::start();
    let site = stored(&board);
    let mut shell = site.open("ipmi --machine node01 shell");
    shell.expect("ipmitool> ");
    shell.press("power status\n");
    shell.expect("Chassis Power is off");
    site.run("machine provision node01 --no-wait").ok();
    shell.press("power off\n");
    shell.expect("Down/Off");
    assert_eq!(site.0.machine("node01")["armed"], false);
    board.wait("the idle login to be closed", |state| state.logins() == 0);
    shell.press("mc info\n");
    shell.expect("Manufacturer ID");
}

#[test]
fn sol_activate_joins_the_servers_console() {
    let board = Board::start();
    let site = stored(&board);
    let mut viewer = site.open("ipmi --machine node01 -e % sol activate");
    viewer.expect("connected");
    board.print("login: ");
    viewer.expect("login: ");
    viewer.press("root\r%.");
    assert_eq!(viewer.exit(), Some(0));
    assert_eq!(board.state().typed, b"root\r");
}

#[test]
fn the_stored_password_follows_a_change_and_no_other_command_meets_the_old_one() {
    let board = Board::start();
    let site = stored(&board);
    assert_has(&site.run("doctor").stdout, &["node01 still has its factory password"]);
    let poller = site.0.data.clone();
    let polls = thread::spawn(move || {
        (0..15).for_each(|_| drop(poller.cli(&["power", "status", "node01"]).ok()))
    });
    for new in ["first", "a-second-of-20-bytes", "third"] {
        site.run(&format!("ipmi --machine node01 user set password 2 {new}")).ok();
        assert_eq!(password(&board), new);
    }
    let random = site.run("ipmi --machine node01 user set random-password 2").ok();
    assert_eq!(password(&board), random.trim());
    polls.join().unwrap();
    let doctor = site.run("doctor").stdout;
    assert!(doctor.contains("logged in to 1 of 1") && !doctor.contains("factory"), "{doctor}");
    assert_eq!(board.state().wrong_passwords, 0);
}

#[test]
fn a_lost_reply_a_refusal_or_a_crash_leaves_a_login() {
    let board = Board::start();
    let mut site = stored(&board);
    let set = |new: &str| format!("ipmi --machine node01 user set password 2 {new}");

    board.state().quirks.refusals.push((&SET_PASSWORD, 0xcc));
    site.run(&set("refused")).refuses("Invalid data field");
    site.0.crash_and_restart();
    site.run("power status node01").ok();
    assert_eq!((&*password(&board), board.state().wrong_passwords), ("password", 0));

    // The BMC takes it, and never says so.
    board.state().quirks.mute = Some(SET_PASSWORD);
    site.run(&set("unanswered"));
    site.run("power status node01").ok();
    assert_eq!((&*password(&board), board.state().wrong_passwords), ("unanswered", 0));

    let _changing = site.open(&set("crashed"));
    board.wait("the new password", |state| state.users[1].password == b"crashed");
    site.0.crash_and_restart();
    for _ in 0..2 {
        site.run("power status node01").ok();
    }
    assert!(board.state().wrong_passwords <= 1, "the old one is tried once at most");
}

#[test]
fn a_change_that_would_lock_the_server_out_is_refused_or_undone() {
    let board = Board::with(Quirks { cuts_passwords: true, ..Quirks::default() });
    let site = stored(&board);
    site.run("ipmi --machine node01 user set password 2 twenty-bytes-exactly")
        .refuses("the old one stays");
    site.run("ipmi --machine node01 user disable 2").refuses("locked out");
    site.run("ipmi --machine node01 user set name 2 other").refuses("locked out");
    site.run("power status node01").ok();

    let site = Site::of_boards(std::slice::from_ref(&board));
    site.run("ipmi --machine node01 user set password 2 new").refuses("from a file");
    assert_eq!(password(&board), "password");
}
