//! `rackboot ipmi sol`.

use std::{
    io::{BufReader, Read},
    net::TcpListener,
};

use nix::sys::signal::Signal;

use super::{
    Peer, Terminal,
    board::{Board, Quirks},
    lossy::{PERSISTENT, Relay, roomy_board},
    simulators::Simulator,
};
use crate::support::{PATIENCE, have};

fn activate(peer: Peer, args: &str) -> Terminal {
    let terminal = Terminal::open(peer.ipmi_command(&format!("sol activate {args}")));
    terminal.expect("[SOL Session operational.  Use ~? for help]");
    terminal
}

/// Text in which a lost, repeated or misplaced piece shows.
fn counting(to: usize) -> String {
    (0..to).map(|number| format!("{number} ")).collect()
}

#[test]
fn keys_pass_through_until_the_escape() {
    // The X8 also reports a wrong port and packet size.
    for x8 in [false, true] {
        let board = Board::with(Quirks { x8, ..Quirks::default() });
        let mut terminal = activate(board.peer, "");
        board.print("login: ");
        terminal.expect("login: ");
        terminal.press(&format!("{}\x03~.\r~B~~\r~.", counting(200)));
        assert_eq!(terminal.exit(), Some(0));
        let state = board.state();
        assert_eq!(String::from_utf8_lossy(&state.typed), format!("{}\x03~.\r~\r", counting(200)));
        assert_eq!((state.breaks, state.logins(), state.has_console()), (1, 0, false));
    }
}

#[test]
fn a_signal_frees_the_console() {
    let board = Board::start();
    let mut terminal = activate(board.peer, "");
    terminal.signal(Signal::SIGTERM);
    assert_eq!(terminal.exit(), Some(143));
    assert_eq!(board.state().logins(), 0);
}

#[test]
fn a_console_is_taken_over_only_on_request() {
    let board = Board::start();
    let _first = activate(board.peer, "");
    board.peer.ipmi("sol activate").refuses("in use by another login");
    let second = activate(board.peer, "force");
    board.print("for the second");
    second.expect("for the second");
    board.peer.ipmi("sol deactivate").ok();
    assert!(!board.state().has_console());
}

#[test]
fn each_refusal_has_its_own_message() {
    for (code, words) in [
        (0x81, "is disabled"),
        (0x82, "its limit"),
        (0x83, "cannot be encrypted"),
        (0x84, "must be encrypted"),
    ] {
        let board = Board::with(Quirks { console_refusal: Some(code), ..Quirks::default() });
        board.peer.ipmi("sol activate").refuses(words);
        assert_eq!(board.state().logins(), 0);
    }
}

#[test]
fn no_character_is_lost_or_doubled_on_a_lossy_network() {
    let board = roomy_board();
    let relay = Relay::lossy(board.peer, 4);
    let mut terminal = activate(relay.peer, PERSISTENT);
    let text = counting(1500);
    board.print(&format!("<{text}>"));
    terminal.press(&text[..3000]);
    terminal.expect(">");
    assert!(terminal.screen().ends_with(&format!("\n<{text}>")));
    board.wait("the typing", |it| it.typed.len() >= 3000);
    assert_eq!(board.state().typed, text.as_bytes()[..3000]);
}

#[test]
fn the_first_key_is_not_taken_for_a_repeat_of_the_last_logins() {
    if !have(&["ipmi_sim"]) {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let bmc = Simulator::openipmi_with_serial(Some(listener.local_addr().unwrap().port()));
    let serial = listener.accept().unwrap().0;
    serial.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut typed = BufReader::new(serial).bytes().map(Result::unwrap);
    for _ in 0..3 {
        let mut terminal = activate(bmc.peer, "");
        terminal.press("\r");
        assert!(typed.any(|key| key == b'\r'));
        terminal.press("~.");
        assert_eq!(terminal.exit(), Some(0));
    }
}

mod full {
    use super::*;

    #[test]
    fn the_escape_works_when_the_host_takes_no_keys() {
        let board = Board::with(Quirks { takes_no_keys: true, ..Quirks::default() });
        let mut terminal = activate(board.peer, "");
        terminal.press(&format!("{}~.", "\r~B".repeat(50)));
        assert_eq!(terminal.exit(), Some(0));
        assert_eq!(board.state().logins(), 0);
    }
}
