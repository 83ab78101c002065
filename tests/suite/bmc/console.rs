//! `rackboot console`, and the recording of a provision.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{
    Terminal,
    board::{Board, Quirks},
    site::Site,
    until,
};
use crate::support::assert_has;

const CONNECTED: &str = "connected; ~. leaves";

fn site_of(board: &Board, options: Value) -> Site {
    Site::start([board.peer.config(options)])
}

fn join(site: &Site, flags: &str) -> Terminal {
    let terminal = site.open(format!("console node01 {flags}").trim_end());
    terminal.expect(CONNECTED);
    terminal
}

#[test]
fn viewers_share_one_stream_until_the_last_leaves() {
    let board = Board::start();
    let site = site_of(&board, json!({}));
    let mut viewers = [join(&site, ""), join(&site, ""), join(&site, "--json")];
    board.print("login: ");
    viewers.iter().for_each(|viewer| viewer.expect("login: "));
    viewers[2].expect(r#"{"text":"login: "}"#);
    assert_eq!(board.state().logins(), 1);
    site.run("power status node01").ok();

    viewers[0].press("one\x03\r~B~.");
    assert_eq!(viewers[0].exit(), Some(0));
    viewers[2].signal(Signal::SIGTERM);
    viewers[2].exit();
    viewers[1].press("two\r~.");
    assert_eq!(viewers[1].exit(), Some(0));
    assert_eq!(board.state().typed, b"one\x03\rtwo\r");
    assert_eq!(board.state().breaks, 1);
    board.wait("the console to be freed", |it| it.logins() == 0);
    assert_has(&site.timeline("node01"), &["asked to open its console"]);
}

#[test]
fn it_reconnects_after_a_power_change() {
    let board = Board::with(Quirks { shared_nic: true, ..Quirks::default() });
    let site = site_of(&board, json!({"timeout_ms": 150, "tries": 5}));
    let mut viewer = join(&site, "");
    site.run("power on node01").ok();
    board.print("first boot");
    viewer.expect("reconnecting after a power change");
    viewer.expect("first boot");
    viewer.press("typed");
    board.wait("the typing", |it| it.typed == b"typed");
}

#[test]
fn it_waits_for_what_may_pass_and_fails_on_what_will_not() {
    let board = Board::with(Quirks { console_refusal: Some(0x81), ..Quirks::default() });
    let locked = Board::start();
    let wrong = locked.peer.config(json!({"password": "wrong"}));
    let mut site = Site::start([board.peer.config(json!({})), wrong, Value::Null]);
    site.run("console node02").refuses("wrong password");
    site.run("console node03").refuses("node03 has no console");
    site.run("console node01 --log").refuses("has no console log");

    let mut viewer = site.open("console node01");
    viewer.expect("Serial-over-LAN is disabled");
    board.state().quirks.console_refusal = None;
    viewer.expect(CONNECTED);
    site.0.signal(Signal::SIGTERM);
    viewer.expect("the server is stopping");
    assert_eq!((viewer.exit(), site.0.wait().code()), (Some(1), Some(0)));
    board.wait("the login to close", |it| it.logins() == 0);
}

#[test]
fn another_login_is_ended_only_by_force() {
    let board = Board::start();
    let site = site_of(&board, json!({}));
    let other = Terminal::open(board.peer.ipmi_command("sol activate"));
    other.expect("operational");
    site.run("console node01").refuses("take it over with --force");
    site.run("machine provision node01 --no-wait").ok();
    until("a warning", || site.timeline("node01").contains("its console is not recorded"));
    let viewer = join(&site, "--force");
    board.print("taken");
    viewer.expect("taken");
}

#[test]
fn recording_can_be_turned_off() {
    let board = Board::start();
    let site = site_of(&board, json!({"record_console": false}));
    site.run("machine provision node01 --no-wait").ok();
    site.run("power status node01").ok();
    assert!(!board.state().has_console());
    site.run("console node01 --log").refuses("has no console log");
}

mod full {
    use super::*;

    /// The server checks an idle console only every 15 seconds.
    #[test]
    fn it_reconnects_after_a_silent_drop() {
        let board = Board::start();
        let site = site_of(&board, json!({"timeout_ms": 150, "tries": 5}));
        let mut viewer = join(&site, "");
        board.print("first boot");
        viewer.expect("first boot");

        board.state().forget_logins();
        board.print("still here");
        viewer.expect("the link dropped");
        viewer.expect("still here");
        viewer.press("typed");
        board.wait("the typing", |state| state.typed == b"typed");
    }

    #[test]
    fn a_provision_is_recorded_within_a_bound() {
        let board = Board::start();
        let mut site = site_of(&board, json!({}));
        let log_with = |site: &Site, text: &str| {
            until(text, || site.run("console node01 --log").stdout.contains(text));
            site.run("console node01 --log").ok()
        };
        site.run("machine provision node01 --no-wait").ok();
        board.print("\x1b[2J\x1b[1;1HPOST\x07 done\r\n");
        log_with(&site, "\nPOST done\n");

        let lines: String = (0..100_000).map(|number| format!("{number}\n")).collect();
        board.print(&format!("{lines}the end"));
        let log = log_with(&site, "the end");
        assert!(
            (250_000..=512 * 1024).contains(&log.len()) && !log.contains("POST"),
            "{}",
            log.len()
        );
        let file = site.0.data.path("state/consoles/node01.log");
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);

        site.run("power off node01").ok();
        board.wait("the recording to end", |it| it.logins() == 0);
        site.0.crash_and_restart();
        log_with(&site, "the end");
        site.run("machine provision node01 --no-wait").ok();
        board.print("a new boot");
        assert!(!log_with(&site, "a new boot").contains("the end"));
    }
}
