//! Logging in, naming why that failed, and always logging out.

use std::net::UdpSocket;

use nix::sys::signal::Signal;

use super::{
    Peer, Terminal,
    board::{Board, Quirks},
    simulators::Simulator,
};
use crate::support::have;

#[test]
fn suite_17_is_tried_first_and_then_3() {
    let board = Board::start();
    board.peer.ipmi("power status").ok();
    assert_eq!(board.state().offers[0], 17);
    // The ways to say no: no match, a bad algorithm, a bad role, and silence.
    for suite_refusal in [Some(0x11), Some(0x04), Some(0x09), None] {
        let board = Board::with(Quirks { suites: vec![3], suite_refusal, ..Quirks::default() });
        assert!(board.peer.ipmi("-v power status").stderr.contains("with cipher suite 3"));
    }
    let board = Board::with(Quirks { suites: vec![17], ..Quirks::default() });
    assert!(board.peer.ipmi("-v power status").stderr.contains("with cipher suite 17"));
    board.peer.ipmi("-C 3 power status").refuses("no shared cipher suite (tried 3)");
}

#[test]
fn suite_0_is_used_only_when_asked_for() {
    let board = Board::with(Quirks { suites: vec![0], ..Quirks::default() });
    board.peer.ipmi("power on").refuses("no shared cipher suite (tried 17 and 3)");
    assert!(!board.state().offers.contains(&0));
    board.peer.ipmi("-C 0 power on").ok();
}

#[test]
fn each_failure_names_its_cause_and_frees_its_slot() {
    let board = Board::start();
    let error = board.peer.ipmi("-P hunter2 power on").refuses("wrong password for user \"admin\"");
    assert!(
        error.contains(&format!("127.0.0.1:{}", board.peer.port)) && !error.contains("hunter2")
    );
    board.peer.ipmi("-U nobody power on").refuses("unknown user \"nobody\"");
    board.peer.ipmi("-L OEM power on").refuses("may not have this privilege level");
    board.peer.ipmi("-L USER power on").refuses("Insufficient privilege level");
    board.peer.ipmi("-I lan power on").refuses("use the lanplus interface");
    board.peer.ipmi("-k needless power on").refuses("BMC key (Kg) is wrong");
    board.peer.ipmi("-P twenty-one-bytes-long power on").refuses("longer than the 20 bytes");
    board.peer.ipmi("-I lan -P seventeen-bytes!! power on").refuses("longer than the 16 bytes");
    board.wait("every login to close", |it| it.logins() == 0);
    assert!(!board.state().on);
}

#[test]
fn a_wrong_password_is_tried_once() {
    let board = Board::start();
    // With no repeat of a slow packet, each offer is one attempt.
    board.peer.ipmi("-N 60 -P wrong power on").refuses("wrong password");
    assert_eq!(board.state().offers, [17]);
}

#[test]
fn a_bmc_that_is_not_there_gives_no_answer() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let peer = Peer::at(silent.local_addr().unwrap().port());
    peer.ipmi("-N 0.05 power off").refuses("no answer; check the address");
    // Now the kernel refuses every other sender, and no other test can take the port.
    silent.connect(silent.local_addr().unwrap()).unwrap();
    peer.ipmi("power off").refuses("no answer (Connection refused");
}

#[test]
fn the_key_may_hold_zeros_and_is_told_from_the_password() {
    let board = Board::with(Quirks { kg: vec![0, 1, 0, 2], slots: 9, ..Quirks::default() });
    board.peer.ipmi("-y 00010002 power status").ok();
    board.peer.ipmi("-y 0x00010003 power status").refuses("password is right but the BMC key");
    board.peer.ipmi("power status").refuses("password is right but the BMC key");
    board.peer.ipmi("-y 00010002 -P wrong power status").refuses("wrong password");
    board.peer.ipmi("-y 0001000 power status").refuses("two digits a byte");
    board.state().quirks.kg = b"text".into();
    board.peer.ipmi("-k text power status").ok();
}

#[test]
fn a_full_bmc_is_waited_for() {
    let board = Board::with(Quirks { slots: 0, ..Quirks::default() });
    let mut waiting = Terminal::open(board.peer.ipmi_command("power on"));
    board.wait("a second try", |it| it.refused_logins > 1);
    board.peer.ipmi("--busy-wait 0 power on").refuses("no free login slot");
    board.state().quirks.slots = 1;
    assert_eq!(waiting.exit(), Some(0));
}

#[test]
fn a_bmc_that_is_busy_or_starting_is_waited_for_at_login() {
    let busy_at_login = [[0xd2, 0xc3].into(), [0xc0, 0xd2].into()];
    let board = Board::with(Quirks { busy_at_login, ..Quirks::default() });
    board.peer.ipmi("power on").ok();
    board.state().quirks.busy_at_login[1] = [0xc0; 9].into();
    board.peer.ipmi("--busy-wait 0 power off").refuses("Node busy");
    board.wait("every login to close", |it| it.logins() == 0);
}

#[test]
fn a_signal_closes_the_login() {
    for (signal, status) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143), (Signal::SIGHUP, 129)] {
        // During a command, and during the last step of the login.
        for mute in [[0, 0x01], [6, 0x3b]] {
            let board = Board::with(Quirks { mute: Some(mute), ..Quirks::default() });
            let mut running = Terminal::open(board.peer.ipmi_command("-N 100 power status"));
            board.wait("the command", |it| !it.received(mute).is_empty());
            assert_eq!(board.state().logins(), 1);
            running.signal(signal);
            assert_eq!(running.exit(), Some(status));
            assert_eq!(board.state().logins(), 0);
        }
    }
}

#[test]
fn broken_packets_are_named_or_worked_around() {
    let board = Board::with(Quirks { bad_checksums: true, ..Quirks::default() });
    board.peer.ipmi("-R 2 power status").refuses("wrong checksums");
    board.peer.ipmi("--ignore-checksums power status").ok();
    Board::with(Quirks { x8: true, ..Quirks::default() }).peer.ipmi("power on").ok();
}

mod full {
    use super::*;

    #[test]
    fn openipmi_gets_the_same_verdicts() {
        if !have(&["ipmi_sim"]) {
            return;
        }
        let bmc = Simulator::openipmi();
        for flags in ["", "-C 1", "-C 2", "-I lan", "-I lan -A PASSWORD"] {
            bmc.peer.ipmi(&format!("{flags} chassis bootdev pxe")).ok();
        }
        bmc.peer.ipmi("-P wrong power on").refuses("wrong password");
        bmc.peer.ipmi("-R 2 -U nobody power on").refuses("unknown user");
        bmc.peer.ipmi("-R 2 -I lan -P wrong power on").refuses("wrong password");
        bmc.peer.ipmi("-R 2 -I lan -U nobody power on").refuses("unknown user");
        // It has 63 slots, so any leak would lock the next login out.
        for flags in ["-I lanplus", "-I lan"].repeat(64) {
            bmc.peer.ipmi(&format!("{flags} --busy-wait 0 power status")).ok();
        }
    }
}
