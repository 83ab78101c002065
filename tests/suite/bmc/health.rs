//! `machine health`, and what a BMC's log adds to a diagnosis.

use serde_json::{Value, json};

use super::{
    board::Board,
    simulators::{Simulator, sensor_records},
    site::Site,
};
use crate::support::{assert_has, have};

/// Who raised it, its revision, and its sensor's type and number; then the event.
const UNCORRECTABLE: [u8; 9] = [0x20, 0, 4, 0x0c, 0, 0x6f, 0xa1, 0x2b, 0x01];
const FAN_STOPPED: [u8; 9] = [0x20, 0, 4, 0x04, 9, 0x01, 0x02, 0xff, 0xff];
const FAN_RUNS: [u8; 9] = [0x20, 0, 4, 0x04, 9, 0x81, 0x02, 0xff, 0xff];
const BOOTED: [u8; 9] = [0x41, 0, 4, 0x1f, 0, 0x6f, 0x01, 0xff, 0xff];

#[test]
fn failed_parts_are_named_on_openipmi() {
    if !have(&["ipmi_sim"]) {
        return;
    }
    let bmc = Simulator::openipmi();
    let ran = Site::start([bmc.peer.config(json!({}))]).run("machine health node01");
    assert_eq!(ran.code, Some(1));
    assert_has(
        &ran.stdout,
        &[
            "node01  critical",
            "0 of 1 work",
            "node01: critical: CPU2 Temp: 97 degrees C, above its critical limit",
            "node01: critical: FAN1: 400 RPM, below its critical limit",
            "node01: critical: PS1 Status: Power Supply AC lost",
            "DIMM ECC: Uncorrectable ECC",
        ],
    );
    assert!(!ran.stdout.contains("CPU1 Temp"), "{}", ran.stdout);
}

#[test]
fn only_new_events_count_and_only_a_critical_or_unread_machine_fails() {
    let boards = [Board::start(), Board::start(), Board::start()];
    let mut configs = boards.each_ref().map(|board| board.peer.config(json!({})));
    configs[2]["password"] = "wrong".into();
    let site = Site::start(configs);
    boards[0].state().settings.records = sensor_records();
    boards[0].state().settings.log(&UNCORRECTABLE);
    // Two days on, by a clock that is years behind ours.
    boards[0].peer.ipmi("sel time set 02/19/24^07:19:28").ok();
    for event in [FAN_STOPPED, FAN_RUNS, BOOTED] {
        boards[0].state().settings.log(&event);
    }
    let rack = site.run("machine health --selector rack=1 --json").json();
    let facts =
        |it: &Value| json!([it["health"], it["sensors"], it["events"].as_array().unwrap().len()]);
    assert_eq!([facts(&rack[0]), facts(&rack[1])], [json!(["warning", 3, 3]), json!(["ok", 0, 0])]);

    // With a gap in its ids, the log is read from its start.
    for gap in [false, true] {
        if gap {
            boards[0].peer.ipmi("sel delete 2").ok();
        }
        let ran = site.run("machine health node01 --hours 72");
        assert_eq!(ran.code, Some(1));
        assert_has(
            &ran.stdout,
            &["node01: critical: logged at", "Memory: Uncorrectable ECC (@DIMMB2(CPU2))"],
        );
    }
    let ran = site.run("machine health node02 node03");
    assert_eq!(ran.code, Some(1));
    assert_has(&ran.stdout, &["node02  ok", "node03: unknown: ", "wrong password"]);
    assert!(boards.iter().all(|board| board.state().logins() == 0));
}

#[test]
fn a_stalled_boot_cites_the_bmcs_recent_events() {
    let board = Board::start();
    let site = Site::of_boards(std::slice::from_ref(&board));
    board.state().settings.log(&FAN_STOPPED);
    board.peer.ipmi("sel time set 02/17/24^12:00:00").ok();
    board.state().settings.log(&UNCORRECTABLE);
    board.state().settings.log(&BOOTED);
    site.run("machine provision node01 --no-wait").ok();
    let cited = r#"Its BMC recently logged "Memory: Uncorrectable ECC (@DIMMB2(CPU2))""#;
    // A BMC that is slow is not waited for, and its answer is there the next time.
    super::until("the diagnosis", || site.timeline("node01").contains(cited));
    let timeline = site.timeline("node01");
    assert!(!timeline.contains("Fan") && !timeline.contains("boot completed"), "{timeline}");
}
