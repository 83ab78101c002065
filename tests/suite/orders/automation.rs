//! State that may have forgotten which disks hold data installs nothing by itself.

use std::fs;

use super::{rack::profile, *};
use crate::bmc::site::Site;

pub const AUTOMATIC: &str = "ipxe?pool=new";
const FIRST_STAGE: &str = "ipxe?flow=two-stage";
const RESUME: &str = "rackboot automation resume";

/// Machine 8 was installed by `auto_install`, and machine 9 by `--track-installs`.
fn installed_unasked(before: impl FnOnce(&Site)) -> Rack {
    let rack = Plan { flags: vec!["--track-installs"], ..Plan::machines(1) }.start();
    rack.put("profiles/plain", profile("installer", json!({})));
    for (group, profile, selector) in [
        ("first", "plain", json!({"flow": "two-stage"})),
        ("second", "rescue", json!({"flow": "two-stage", "os": "installed"})),
    ] {
        let file =
            json!({"profile": profile, "selector": selector, "metadata": {"disk": "/dev/sda"}});
        rack.put(&format!("groups/{group}"), file);
    }
    rack.resume();
    before(&rack);
    rack.finish(&rack.ticket_by(AUTOMATIC, 8));
    rack.finish(&rack.ticket_by(FIRST_STAGE, 9));
    rack
}

#[track_caller]
fn assert_paused_until_resumed(rack: &Rack) {
    for (route, number) in [(AUTOMATIC, 8), ("grub?pool=new", 8), (FIRST_STAGE, 9)] {
        assert_eq!(rack.served_by(route, number), Served::Disk, "{route}");
        assert_has(&rack.timeline(&mac(number)), &[RESUME]);
    }
    assert_eq!(rack.by_mac("generic?pool=new", 8).status, 403);
    rack.run("allocation claim ann -l system=install").fails_with(&[RESUME]);
    let status = rack.json("automation status");
    assert!(status["paused"] == true && status["reason"] != "", "{status}");

    rack.resume();
    assert_eq!(rack.served_by(AUTOMATIC, 8), Served::Installer);
    assert_eq!(rack.served_by(FIRST_STAGE, 9), Served::Installer);
    assert_eq!(rack.run("allocation claim ann -l system=install").ok(), "node01\n");
}

fn lose_state(rack: &Rack) {
    fs::remove_dir_all(rack.server().data.path("state")).unwrap();
}

#[test]
fn an_empty_state_directory_reinstalls_nothing() {
    let mut rack = installed_unasked(|_| {});
    rack.crash(lose_state);
    assert_paused_until_resumed(&rack);
}

#[test]
fn a_backup_from_before_an_install_does_not_repeat_it() {
    let backup = |site: &Site| site.0.data.scratch("backup").display().to_string();
    let mut rack =
        installed_unasked(|site| drop(site.run(&format!("backup {}", backup(site))).ok()));
    rack.crash(|rack| {
        lose_state(rack);
        let restored = rack.run(&format!("restore {} --force", backup(rack)));
        assert_eq!(restored.code, Some(0), "{restored:?}");
    });
    assert_paused_until_resumed(&rack);
}

pub fn pause_and_resume(engine: Engine) {
    let mut rack = Plan::machines(3).on(engine).start();
    assert_eq!(rack.json("automation status")["paused"], true);
    rack.resume();
    rack.crash(|_| {});
    assert_eq!(rack.json("automation status")["paused"], false);
    let owned = rack.run("allocation claim ann -l system=install").ok();
    let under_way = rack.ticket_by(AUTOMATIC, 8);

    assert_eq!(rack.json("automation pause")["paused"], true);
    rack.crash(|_| {});
    assert_eq!(rack.served_by(AUTOMATIC, 9), Served::Disk);
    rack.run("allocation claim bob -l system=install").fails_with(&[RESUME]);

    // What was begun, ordered or harmless goes on.
    rack.finish(&under_way);
    assert_eq!(rack.run("allocation claim ann -l system=install").ok(), owned);
    assert_eq!(rack.served_by("ipxe?system=rescue", 7), Served::Rescue);
    rack.install(3);
    assert_eq!(column(&rack.json("operation list"), "automatic"), json!([true, false]));
}

#[test]
fn a_pause_and_a_resume_are_kept_and_hold_back_only_what_is_automatic() {
    pause_and_resume(Engine::Embedded);
}
