//! An import is whole or nothing, however large it is and whenever its server is killed.

use std::{
    fs,
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::support::{Data, PATIENCE, Process, Server};

const ROWS: usize = 300;

/// Each version gives every machine another label and another password.
fn sheet(data: &Data, rows: usize, version: &str) -> String {
    let row = |number: usize| {
        let (mac, port) = (0x0200_0000_0000 + number, 1000 + number);
        format!("n{number},{mac:012x},ipmi://127.0.0.1:{port},admin,pw{version:.8},{version}\n")
    };
    let (path, rows) = (data.scratch("sheet.csv"), String::from_iter((0..rows).map(row)));
    fs::write(&path, format!("name,mac,bmc,username,password,rack\n{rows}")).unwrap();
    path.display().to_string()
}

/// How many values the server would have to change.
fn differences(server: &Server, version: usize) -> usize {
    let sheet = sheet(&server.data, ROWS, &version.to_string());
    let tried: Value = server.cli(&["machine", "import", &sheet, "--dry-run", "--json"]).json();
    tried["changes"].as_array().unwrap().len()
}

#[test]
fn a_killed_import_changes_every_file_and_password_or_none() {
    let data = Data::with(&[]);
    let (mut server, mut stored) = (data.serve(&[]), 0);
    server.cli(&["machine", "import", &sheet(&data, ROWS, "0")]).ok();
    let moments = [
        ("staged", 0),
        ("staged/.rackboot-edit", 0),
        ("staged/.rackboot-edit", 100),
        ("committed", 0),
    ];
    for (version, (sign, delay)) in (1..).zip(moments.repeat(2)) {
        let mut import =
            data.command(&["machine", "import", &sheet(&data, ROWS, &version.to_string())]);
        let mut import =
            Process(import.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let (sign, began) = (data.path(&format!("machines/.rackboot-{sign}")), Instant::now());
        while !sign.exists() && import.0.try_wait().unwrap().is_none() {
            assert!(began.elapsed() < PATIENCE);
        }
        std::thread::sleep(Duration::from_millis(delay));
        server.crash_and_restart();
        let was_acknowledged = import.0.wait().unwrap().success();
        match [differences(&server, stored), differences(&server, version)] {
            [_, 0] => stored = version,
            [0, _] if !was_acknowledged => {}
            counts => panic!("at {sign:?}, it is {counts:?} values from the old sheet and the new"),
        }
        assert_eq!(fs::read_dir(data.path("machines")).unwrap().count(), ROWS);
    }
    assert_ne!(stored, 0, "no import got as far as its commit");
}

#[test]
fn a_sheet_may_be_larger_than_any_other_request() {
    let server = Data::with(&[]).serve(&[]);
    let sheet = sheet(&server.data, 5000, &"x".repeat(900));
    let tried = server.cli(&["machine", "import", &sheet, "--dry-run", "--json"]).json();
    assert_eq!(tried["added"].as_array().unwrap().len(), 5000);
}
