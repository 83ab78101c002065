//! The command line of `rackboot ipmi`: its name, flags, abbreviations and JSON.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use serde_json::json;

use super::{
    Terminal,
    board::{Board, Quirks},
    simulators::Simulator,
};
use crate::support::{RACKBOOT, have, run};

#[test]
fn it_answers_to_the_name_ipmitool_with_each_source_of_a_password() {
    let (board, dir) = (Board::start(), tempfile::tempdir().unwrap());
    symlink(RACKBOOT, dir.path().join("ipmitool")).unwrap();
    fs::write(dir.path().join("secret"), "\u{feff}password\r\n").unwrap();
    let ipmitool = |args: &str| {
        let mut command = Command::new(dir.path().join("ipmitool"));
        let line = format!("-H127.0.0.1 -p {} -Uadmin {args}", board.peer.port);
        command.current_dir(&dir).args(line.split(' ')).env_clear();
        command
    };
    for args in
        ["-Ppassword power status", "-f secret chas pow stat", "power status -E", "-cE pow st"]
    {
        let output = run(ipmitool(args).env("IPMI_PASSWORD", "password")).ok();
        assert_eq!(output, "Chassis Power is off\n");
    }
    run(&mut ipmitool("-E power on")).refuses("IPMI_PASSWORD, which is not set");
    run(&mut ipmitool("-f missing power on")).refuses("cannot read the password file missing");

    let mut terminal = Terminal::open(ipmitool("-a power on"));
    terminal.expect("Password: ");
    terminal.press("password\n");
    terminal.expect("Up/On");
    assert_eq!(terminal.exit(), Some(0));
    assert!(!terminal.screen().contains("password"));
}

#[test]
fn a_password_or_key_does_not_stay_in_the_process_list() {
    let board = Board::with(Quirks { kg: b"key".into(), ..Quirks::default() });
    let terminal = Terminal::open(board.peer.ipmi_command("sol -ckkey activate -y 6b6579"));
    terminal.expect("operational");
    let shown = terminal.arguments();
    assert!(shown.ends_with(" -U admin -P XXXXXXXX sol -ckXXX activate -y XXXXXX "), "{shown}");
}

#[test]
fn what_is_not_understood_is_refused_before_any_login() {
    let board = Board::start();
    for (args, words) in [
        ("pef list", "\"pef\" is not supported"),
        ("mc watchdog set action=reset", "needs timeout=SECONDS"),
        ("mc watchdog set timeout=9 action=explode", "\"explode\" is not supported"),
        ("dcmi power set_limit limit 70000", "not a number that fits"),
        ("sensor thresh FAN1 lcr NaN", "is not a number"),
        ("sel delete 1 two", "not a number that fits"),
        ("power o", "is ambiguous"),
        ("power off now", "too many words"),
        ("power", "needs one of: status"),
        ("-T 0x2c power off", "name their target with -t"),
        ("-b 16 -t 0x2c power off", "-b needs a channel"),
        ("-I serial-terminal power off", "is not supported"),
        ("-I open power off", "this machine's own BMC"),
        ("-o intelplus power off", "-o is supported only as"),
        ("--ignore-checksums=false power off", "takes no value"),
        ("-C 8 power off", "cipher suite 8 is not supported"),
        ("-p 70000 power off", "not a number that fits -p"),
        ("chassis bootdev pxe options=uefi", "\"uefi\" is not supported"),
        ("lan set 1 ipaddr 192.0.2", "not an IPv4 address"),
        ("user set name 3 seventeen-bytes!!", "at most 16 bytes"),
    ] {
        board.peer.ipmi(args).refuses(words);
    }
    assert!(board.state().offers.is_empty());
}

#[test]
fn with_no_host_it_opens_the_local_device() {
    assert!(!Path::new("/dev/ipmi250").exists());
    let ran = run(Command::new(RACKBOOT).args(["ipmi", "-d", "250", "power", "status"]));
    assert!(ran.refuses("/dev/ipmi250").contains("name a remote BMC with -H"));
}

#[test]
fn json_has_typed_values() {
    if !have(&["ipmi_sim"]) {
        return;
    }
    let bmc = Simulator::openipmi();
    for (args, pointer, expected) in [
        ("power status", "/power", json!("off")),
        ("chassis status", "/power_overload", json!(false)),
        ("mc info", "/manufacturer_id", json!(0x1291)),
        ("user list 1", "/1/name", json!("admin")),
        ("sdr", "/1/status", json!("ucr")),
        ("sensor", "/3/value", json!(12.142)),
        ("sensor", "/0/thresholds/upper_critical", json!(95.0)),
        ("sdr get PS1^Status", "/0/states/1", json!("Power Supply AC lost")),
        ("sel elist", "/1/asserted", json!(false)),
        ("sel info", "/entries", json!(12)),
        ("fru", "/1/product_serial", json!("P7510001")),
        ("raw 6 1", "/data/0", json!(0x20)),
    ] {
        assert_eq!(
            bmc.peer.ipmi(&format!("--json {args}")).json().pointer(pointer),
            Some(&expected),
            "{args}"
        );
    }
}
