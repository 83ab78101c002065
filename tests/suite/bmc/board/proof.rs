//! The board is worth testing against only if clients that we did not write agree with it.

use super::{Board, Quirks};
use crate::{
    bmc::{Terminal, program},
    support::{Ran, have, run},
};

fn freeipmi(board: &Board, tool: &str, args: &str) -> Ran {
    let peer = board.peer;
    let login =
        format!("-D LAN_2_0 -h 127.0.0.1:{} -u {} -p {}", peer.port, peer.user, peer.password);
    run(program(tool).args(login.split(' ')).args(args.split(' ')))
}

#[test]
fn ipmitool_and_freeipmi_log_in_with_both_suites() {
    if !have(&["ipmitool", "ipmi-chassis"]) {
        return;
    }
    for suite in [3, 17] {
        let board =
            Board::with(Quirks { suites: vec![suite], kg: b"a key".into(), ..Quirks::default() });
        board.peer.ipmitool(&format!("-C {suite} -k a^key power on")).ok();
        let status = freeipmi(
            &board,
            "ipmi-chassis",
            &format!("-I {suite} -k 0x61206b6579 --get-chassis-status"),
        );
        assert!(
            status
                .ok()
                .lines()
                .any(|line| line.starts_with("System Power") && line.ends_with(": on"))
        );
        assert_eq!(board.state().logins(), 0);

        assert!(!board.peer.ipmitool(&format!("-C {suite} power status")).worked());
        board
            .peer
            .ipmitool(&format!("-v -C {suite} -k a^key -P wrong power status"))
            .fails("RAKP 2 HMAC is invalid");
        assert!(!board.peer.ipmitool(&format!("-C {} -k a^key power status", 20 - suite)).worked());
    }
}

#[test]
fn boot_flags_from_one_client_are_read_by_the_other() {
    if !have(&["ipmitool", "ipmi-chassis"]) {
        return;
    }
    let board = Board::start();
    board.peer.ipmitool("chassis bootdev pxe options=efiboot").ok();
    let flags = freeipmi(&board, "ipmi-chassis", "-I 17 --get-boot-flags").ok();
    for words in ["Extensible firmware Interface", "Force PXE"] {
        assert!(flags.contains(words), "{flags}");
    }
}

#[test]
fn its_broken_packets_need_freeipmis_own_workarounds() {
    if !have(&["ipmi-chassis"]) {
        return;
    }
    for (quirks, workaround) in [
        (Quirks { bad_checksums: true, ..Quirks::default() }, "nochecksumcheck"),
        (Quirks { x8: true, ..Quirks::default() }, "opensesspriv"),
    ] {
        let board = Board::with(quirks);
        freeipmi(&board, "ipmi-chassis", &format!("-W {workaround} --get-chassis-status")).ok();
        assert!(
            !freeipmi(&board, "ipmi-chassis", "--session-timeout=1500 --get-chassis-status")
                .worked()
        );
    }
}

#[test]
fn ipmitool_meets_supermicros_refusals() {
    if !have(&["ipmitool"]) {
        return;
    }
    let board = Board::start();
    board.peer.ipmitool("power cycle").fails("not supported in present state");
    board.peer.ipmitool("power reset").ok();
    assert!(!board.state().on);
    board
        .peer
        .ipmitool("channel setaccess 1 3 ipmi=on privilege=4")
        .fails("Unable to Set User Access");
    board.state().quirks.slots = 0;
    board.peer.ipmitool("power status").fails("insufficient resources for session");
}

#[test]
fn ipmitool_uses_its_console() {
    if !have(&["ipmitool"]) {
        return;
    }
    let board = Board::start();
    let mut terminal = Terminal::open(board.peer.ipmitool_command("sol activate"));
    terminal.expect("SOL Session operational");
    board.print("login: ");
    terminal.expect("login: ");
    terminal.press("root\r");
    board.wait("the typing", |it| it.typed == b"root\r");
}
