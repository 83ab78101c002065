//! `machine list` and `show`, selecting machines, and exit statuses.

use serde_json::{Value, json};

use super::*;
use crate::{
    bmc::{board::Board, site::Site},
    support::assert_has,
};

#[test]
fn a_list_is_filtered_by_name_label_group_and_state() {
    let server = rack().serve(&[]);
    server.get("/machine.ipxe?mac=02:00:00:00:00:03").ok();
    cli(&server, "machine lock n2").ok();
    for (filter, names) in [
        ("n*", "n1 n2"),
        ("n[2-2] 0200.0000.0003", "c1 n2"),
        ("nobody*", ""),
        ("-l rack=7,role=worker", "n1 n2"),
        ("-l rack!=7", "c1"),
        ("--group workers", "n1 n2"),
        ("--state never-seen", "n1 n2"),
        ("--state discovered,locked", "c1 n2"),
        ("--state discovered --state locked", ""),
    ] {
        let listed = cli(&server, &format!("machine list --no-heading -c name {filter}")).ok();
        assert_eq!(Vec::from_iter(listed.lines()).join(" "), names, "{filter}");
    }
    cli(&server, "machine list --state redy").fails_with(&["\"redy\"", "ready, online"]);
    assert_eq!(
        cli(&server, "machine list n? -c name,address,label:rack,serial").ok(),
        "NAME  ADDRESS      RACK  SERIAL\nn1    192.0.2.11   7     S001X\nn2    2001:db8::2  7     -\n"
    );
    let chosen = cli(&server, "machine list c1 -c name,group --json").json();
    assert_eq!(chosen, json!([{"name": "c1", "group": "controllers"}]));
    assert_has(&cli(&server, "machine list -c nmae").stderr, &["use name, state"]);
}

#[test]
fn power_is_listed_and_read_for_all() {
    let board = Board::start();
    board.state().on = true;
    let site = Site(Site::data([board.peer.config(json!({}))]).serve(&[]));
    site.run("machine add bare --mac 02:00:00:00:09:09").ok();
    assert_eq!(site.run("machine list -c name,power --no-heading").ok(), "bare    -\nnode01  on\n");
    assert_has(&site.run("power status --all").stdout, &["node01  on", "bare    unknown"]);
}

#[test]
fn a_command_selects_by_group_pattern_or_exception_and_a_slip_selects_nothing() {
    let server = rack().serve(&[]);
    let locked = |words: &str| {
        let results = cli(&server, &format!("machine lock --json {words}")).json();
        Value::from_iter(results.as_array().unwrap().iter().map(|it| it["machine"].clone()))
    };
    cli(&server, "machine lock -l role!=contorl").fails_with(&["would spare none"]);
    cli(&server, "machine lock x*").fails_with(&["no machine has a name like \"x*\""]);
    assert_eq!(cli(&server, "machine list --state locked --no-heading").ok(), "");
    assert_eq!(locked("-l role!=worker"), json!(["c1"]));
    assert_eq!(locked("--group workers"), json!(["n1", "n2"]));
    assert_eq!(locked("-l rack=8 -l rackboot.group!=workers"), json!(["c1"]));
    assert_eq!(locked("?1 n1"), json!(["c1", "n1"]));
}

#[test]
fn several_machines_are_deleted_only_with_consent() {
    let server = rack().serve(&[]);
    cli(&server, "machine delete n*").fails_with(&["delete 2 machines (n1, n2)", "--yes"]);
    assert_eq!(cli(&server, "machine delete n* --forget --yes").ok(), "deleted n1\ndeleted n2\n");
    assert_eq!(cli(&server, "machine list -c name --no-heading").ok(), "c1\n");
}

#[test]
fn a_machine_is_shown_by_any_address_or_serial_number() {
    let server = rack().serve(&[]);
    for word in [
        "192.0.2.11",
        "s001x",
        "127.0.0.1",
        "127.0.0.1:1",
        "ipmi://127.0.0.1:1",
        "02-00-00-00-02-01",
    ] {
        assert_eq!(server.machine(word)["machine"]["name"], "n1", "{word}");
    }
    assert_eq!(server.machine("2001:DB8:0::2")["machine"]["name"], "n2");
    cli(&server, "machine label n2 c1 sn=TWIN").ok();
    cli(&server, "machine show twin").fails_with(&["twin fits c1, n2"]);
}

#[test]
fn an_unknown_machine_and_an_unreachable_server_have_statuses_of_their_own() {
    let data = rack();
    let error = |words: &str| {
        let plain = data.cli(&Vec::from_iter(words.split(' ')));
        let ran = data.cli(&Vec::from_iter(words.split(' ').chain(["--json"])));
        let error = serde_json::from_str::<Value>(&ran.stderr).unwrap()["error"].take();
        assert_has(&plain.stderr, &[error["message"].as_str().unwrap().lines().next().unwrap()]);
        assert_eq!((ran.code, &*ran.stdout, &error["status"]), (plain.code, "", &json!(ran.code)));
        (ran.code.unwrap(), error["code"].as_str().unwrap().to_owned())
    };
    assert_eq!(error("machine show n1"), (4, "unreachable".into()));
    let _server = data.serve(&[]);
    for words in [
        "machine show n9",
        "machine show 02:00:00:00:00:99",
        "power on n9",
        "power status 02:00:00:00:00:99",
        "machine wait 02:00:00:00:00:99",
        "machine timeline 02:00:00:00:00:99",
        "machine list 02:00:00:00:00:99",
        "machine list n[1-3]",
        "machine inventory --format ansible nobody",
        "machine inventory --format prometheus --group wrokers",
        "power on -l a=b",
        "machine label n9 a=b",
    ] {
        assert_eq!(error(words), (3, "unknown_machine".into()), "{words}");
    }
    assert_eq!(error("group show absent"), (1, "failed".into()));
    for words in [
        "machine show n1 --bogus",
        "machine set n1",
        "machine label n1",
        "machine set n1 --metadata net.dns=192.0.2.1",
        "power off n1 --until ready",
    ] {
        assert_eq!(error(words), (2, "usage".into()), "{words}");
    }
    assert_has(&data.cli(&["machine", "lock", "020000000099"]).ok(), &["though no machine"]);
}
