//! A group that still has an example's values starts nothing.

use std::fs;

use serde_json::json;

use crate::{
    bmc::board::Board,
    server::{LIVE, MAC, data, network_boot},
    support::{
        Data, assert_has,
        grpc::{Grpc, RPC, have_grpcio},
    },
};

const UNSET: &str = "{keys: [\" \"], mirror: \"http://Mirror.example.com/debian\"}";
const SET: &str = "{keys: [ssh-ed25519 AAAA], mirror: deb.test, disk: /dev/sda}";
const WORDS: [&str; 6] = [
    "groups/workers.yaml is not ready",
    "disk is missing",
    "keys is empty",
    "mirror still holds \"mirror.example.com\"",
    "set them under `metadata`",
    "`rackboot.placeholders` in profiles/live.yaml",
];

fn example(install: bool) -> Data {
    let data = data();
    let placeholders = "{keys: [], mirror: mirror.example.com, disk: null}";
    let options = format!("{{install: {install}, max_attempts: 2, placeholders: {placeholders}}}");
    data.write("profiles/live.yaml", format!("{LIVE}rackboot: {options}\n"));
    write_group(&data, UNSET, false);
    data
}

fn group(metadata: &str, auto_install: bool) -> String {
    let rest = format!("metadata: {metadata}\nrackboot: {{auto_install: {auto_install}}}\n");
    format!("profile: live\nselector: {{role: worker}}\n{rest}")
}

fn write_group(data: &Data, metadata: &str, auto_install: bool) {
    data.write("groups/workers.yaml", group(metadata, auto_install));
}

/// Unlike a write of the file, it has taken effect when it returns.
fn put_group(data: &Data, metadata: &str, auto_install: bool) {
    let file = data.scratch("workers.yaml");
    fs::write(&file, group(metadata, auto_install)).unwrap();
    data.cli(&["group", "put", file.to_str().unwrap()]).ok();
}

#[test]
fn check_warns_and_explain_doctor_and_render_still_answer() {
    let data = example(true);
    assert_has(&data.cli(&["check"]).ok(), &WORDS);
    assert_eq!(data.cli(&["check", "--strict"]).code, Some(1));
    assert_has(&data.cli(&["explain", "node1"]).stdout, &WORDS);
    assert_has(&data.cli(&["doctor"]).stdout, &WORDS);
    assert_has(&data.cli(&["render", "node1", "user-data"]).ok(), &["#cloud-config"]);
    write_group(&data, SET, false);
    data.cli(&["check", "--strict"]).ok();
}

#[test]
fn a_provision_is_refused_before_the_power_is_cut() {
    for install in [true, false] {
        let (board, data) = (Board::start(), example(install));
        fs::remove_file(data.path("machines/node1.yaml")).unwrap();
        let bmc = board.peer.config(json!({}));
        let machine = json!({"macs": [MAC], "labels": {"role": "worker"}, "bmc": bmc});
        data.write("machines/node1.json", machine.to_string());
        let server = data.serve(&[]);
        server.cli(&["power", "on", "node1"]).ok();

        let refused = server.cli(&["machine", "provision", "node1", "--no-wait"]);
        assert_eq!(refused.code, Some(1));
        assert_has(&(refused.stdout + &refused.stderr), &WORDS);
        let timeline = server.cli(&["machine", "timeline", "node1", "--json"]).ok();
        assert_has(&timeline, &["provision_refused", WORDS[0]]);
        assert!(!timeline.contains("powered_off"), "{timeline}");
        assert_has(&server.cli(&["power", "status", "node1"]).ok(), &["on"]);
        // What writes to no disk is still served to whoever asks.
        assert_eq!(network_boot(&server, &format!("mac={MAC}")).is_some(), !install);

        put_group(&data, SET, false);
        server.cli(&["machine", "provision", "node1", "--no-wait"]).ok();
    }
}

#[test]
fn an_install_that_starts_by_itself_waits_and_spends_no_try() {
    let (data, query) = (example(true), format!("mac={MAC}"));
    write_group(&data, UNSET, true);
    let server = data.serve(&[]).automatic();
    let stays_on_its_disk = |lifecycle: &str| {
        (0..4).for_each(|_| assert_eq!(network_boot(&server, &query), None));
        assert_eq!(server.machine("node1")["lifecycle"], lifecycle);
    };
    stays_on_its_disk("discovered");
    assert_has(&server.cli(&["machine", "timeline", "node1"]).ok(), &WORDS);

    put_group(&data, SET, true);
    let ticket = network_boot(&server, &query).unwrap();
    server.get(&format!("{ticket}/generic")).ok();
    put_group(&data, UNSET, true);
    stays_on_its_disk("installing");
    put_group(&data, SET, true);
    assert!(network_boot(&server, &query).is_some());
    assert_has(&server.cli(&["machine", "timeline", "node1"]).ok(), &["try 2 of 2"]);
}

#[test]
fn a_placeholder_that_returns_after_the_provision_stops_the_install() {
    let data = example(true);
    write_group(&data, SET, false);
    let server = data.serve(&[]);
    server.cli(&["machine", "provision", "node1"]).ok();
    put_group(&data, UNSET, false);
    assert_eq!(server.get(&format!("/ipxe?mac={MAC}")).status, 500);
    let timeline = server.cli(&["machine", "timeline", "node1"]).ok();
    assert_has(&timeline, &[&WORDS[..1], &WORDS[2..]].concat());
    assert!(!timeline.contains(WORDS[1]), "the order fixed the disk:\n{timeline}");
    assert_eq!(server.machine("node1")["lifecycle"], "discovered");
}

#[test]
fn a_put_by_either_api_keeps_them() {
    if !have_grpcio() {
        return;
    }
    let data = example(true);
    let file = data.scratch("live.yaml");
    fs::rename(data.path("profiles/live.yaml"), &file).unwrap();
    let server = data.serve(&[RPC]);
    server.cli(&["profile", "put", file.to_str().unwrap()]).ok();
    assert_has(&server.cli(&["check"]).ok(), &WORDS);

    let profile = json!({"id": "live", "boot": {"kernel": "/assets/kernel"}});
    Grpc::to(&server).ok("Profiles/ProfilePut", json!({"profile": profile}));
    assert_has(&server.cli(&["check"]).ok(), &[&WORDS[..4], &["profiles/live.json"]].concat());
}
