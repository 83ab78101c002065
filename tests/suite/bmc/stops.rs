//! Boots that wait at their console.

use serde_json::json;

use super::{
    board::Board,
    site::{Site, mac},
    until,
};
use crate::support::assert_has;

/// As a curses program draws it: out of order, with the frame in a second character set.
const QUESTION: &str = "\x1b[2J\x1b[12;5H\x1b(0mqqqqqqqqqqqqqqqqqqqqqqqqj\x1b(B\
    \x1b[10;5H\x1b(0lqqu\x1b(B [!!] Pick a disk \x1b(0tqqk\x1b(B\
    \x1b[11;5H\x1b(0x\x1b(B Wipe it, eyJa.b.c? <No>\x1b(0x\x1b(B";

fn diagnosis(site: &Site) -> serde_json::Value {
    let printed = site.run("machine timeline node01 --json").ok();
    serde_json::from_str::<serde_json::Value>(printed.lines().last().unwrap()).unwrap()["diagnosis"]
        .take()
}

mod full {
    use super::*;

    #[test]
    fn an_installers_question_ends_the_wait_and_an_answer_lets_the_install_go_on() {
        let board = Board::start();
        let data = Site::data([board.peer.config(json!({}))]);
        let boot = json!({"kernel": "/assets/vmlinuz", "args": ["config=${boot_url}/generic"]});
        let profile = json!({"boot": boot, "generic_id": "token", "rackboot": {"install": true}});
        data.write("profiles/live.json", profile.to_string());
        let site = Site(data.serve(&[]));
        let mut provision = site.open("machine provision node01 --until install");
        board.wait("the recording", |board| board.has_console());
        let config = site.boot(1);
        site.0.get(&config).ok();

        board.print(QUESTION);
        assert_eq!(provision.exit(), Some(1));
        let words = "its console shows: [!!] Pick a disk Wipe it, <hidden>? <No>";
        let drawn = ["┌──┤ [!!] Pick a disk ├──┐", "│ Wipe it, <hidden>? <No>│"];
        assert_has(&provision.screen(), &[words, drawn[0], drawn[1], "rackboot console node01"]);
        assert_has(&site.run("machine show node01").ok(), &["try 1 failed", words]);
        assert_has(&site.run("machine list").ok(), &["installing (stopped)"]);
        assert_eq!(diagnosis(&site)["code"], "install_failed");
        assert_eq!(diagnosis(&site)["console"][0].as_str().unwrap().trim(), drawn[0]);

        board.print("\x1b[2JInstalling the base system");
        until("the stop to pass", || diagnosis(&site)["code"] == "install_silent");
        assert_eq!(site.0.machine("node01")["stopped"], false);
        site.0.request("POST", &config.replace("generic", "installed"), &[], "").ok();
        assert_eq!(site.0.machine("node01")["lifecycle"], "installed");
    }

    #[test]
    fn a_panic_ends_the_wait_for_a_boot_that_installs_nothing() {
        let board = Board::start();
        let site = Site::start([board.peer.config(json!({}))]);
        let mut provision = site.open("machine provision node01 --wait");
        board.wait("the recording", |board| board.has_console());
        site.0.get(&format!("/ipxe?mac={}", mac(1))).ok();
        board.print("VFS: Cannot open root device\r\nKernel panic - not syncing: VFS\r\n");
        assert_eq!(provision.exit(), Some(1));
        assert_has(&provision.screen(), &["shows: VFS: Cannot open root device Kernel panic"]);
        assert_eq!(diagnosis(&site)["code"], "boot_stopped");
    }
}
