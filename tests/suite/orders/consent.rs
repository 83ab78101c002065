//! Who is asked before a disk is wiped.

use super::*;

#[test]
fn a_terminal_is_asked_before_one_installed_machine_is_wiped() {
    let rack = Plan::boards(1).start();
    rack.install(1);
    for (answer, status, served) in
        [("\n", 1, Served::Disk), ("no\n", 1, Served::Disk), ("y\n", 0, Served::Installer)]
    {
        let mut terminal = rack.open("machine provision node01 --no-wait");
        let (is_asked, was_cut) = (
            || terminal.screen().contains("Go on? [y/N]"),
            || !rack.boards[0].state().power_log.is_empty(),
        );
        until("a question", || is_asked() || was_cut());
        assert!(!was_cut());
        assert_has(&terminal.screen(), &["node01", "install", "/dev/sda"]);
        terminal.press(answer);
        assert_eq!((terminal.exit(), rack.served(1)), (Some(status), served), "{answer:?}");
    }
}

#[test]
fn the_question_about_several_names_those_that_are_installed() {
    let rack = Plan::machines(3).start();
    rack.install(2);
    let mut terminal = rack.open("machine provision -l system=install");
    terminal.expect("Go on? [y/N]");
    assert_has(&terminal.screen(), &["node02", "installed", "/dev/sda"]);
    terminal.press("y\n");
    assert_eq!(terminal.exit(), Some(0));
    assert_eq!(terminal.screen().matches("Go on?").count(), 1);
}

#[test]
fn a_yes_does_not_cover_what_was_edited_while_the_question_stood() {
    let rack = Plan::machines(1).start();
    rack.install(1);
    let mut terminal = rack.open("machine provision node01");
    terminal.expect("Go on? [y/N]");
    rack.put("groups/install", rack::group("install", "install", "/dev/sdb"));
    terminal.press("y\n");
    terminal.exit();
    assert_ne!(rack.machine(1)["operation"]["disk"], "/dev/sdb");
}

#[test]
fn nothing_is_asked_of_a_script_or_where_no_installed_disk_is_at_stake() {
    let rack = Plan::machines(2).start();
    rack.install(1);
    rack.run("machine provision node01").ok();
    for (label, arguments) in [
        ("system=install", "node01 --yes"),
        ("system=install", "node01 --json"),
        ("system=install", "node02"),
        ("system=rescue", "node01"),
    ] {
        rack.relabel(1, label);
        // A question would never be answered.
        assert_eq!(rack.open(&format!("machine provision {arguments}")).exit(), Some(0));
    }
}

#[test]
fn a_profile_whose_arguments_plainly_install_counts_as_an_installer() {
    let rack = Plan::machines(1).start();
    rack.install(1);
    rack.put("profiles/unmarked", rack::profile("installer", json!({})));
    rack.put("groups/unmarked", rack::group("unmarked", "unmarked", "/dev/sda"));
    rack.relabel(1, "system=unmarked");
    for argument in [
        "coreos.inst.install_dev=/dev/sda",
        "quiet ks=http://192.0.2.1/ks",
        "preseed/file=/a",
        "inst.auto=http://192.0.2.1/a",
    ] {
        let mut unmarked = rack::profile("installer", json!({}));
        unmarked["boot"]["args"] = json!([argument, "url=${boot_url}"]);
        rack.put("profiles/unmarked", unmarked);
        assert_has(&rack.run("machine provision node01 --dry-run").ok(), &["wipes the installed"]);
        let mut terminal = rack.open("machine provision node01");
        terminal.expect("wipe the disk of node01");
        terminal.press("n\n");
        assert_eq!(terminal.exit(), Some(1));
        rack.run("machine lock node01").ok();
        rack.run("machine provision node01").fails_with(&["locked"]);
        rack.run("machine unlock node01").ok();
    }
}
