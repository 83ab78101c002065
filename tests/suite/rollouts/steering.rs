//! Pausing, resuming and aborting, by an operator or for safety's sake.

use nix::sys::signal::Signal;

use super::*;
use crate::{
    operations::{Holder, audit},
    support::grpc::RPC,
};

#[test]
fn it_outlives_its_client_and_stops_between_machines_when_told_to() {
    let rack = installed(4);
    let mut command = rack.open("rollout start node[01-04] --until install --yes");
    command.expect("node01");
    command.signal(Signal::SIGINT);
    assert_eq!(command.exit(), Some(1));
    command.expect("The rollout goes on");

    assert_has(&rack.run("rollout pause").ok(), &["is paused", "machine cancel node01"]);
    rack.take_turn(1);
    rack.until_turns("done pending pending pending");
    rack.run("rollout status --follow").fails_with(&["paused it", "rollout resume"]);

    rack.run("rollout resume --no-wait").ok();
    rack.until_awaited(2);
    rack.run("automation pause").ok();
    rack.take_turn(2);
    rack.resume();
    rack.until_turns("done done pending pending");
    rack.until_rollout("paused", &["paused automation"]);

    rack.run("rollout resume --no-wait").ok();
    rack.until_awaited(3);
    assert_has(&rack.run("rollout abort").ok(), &["is aborted", "node03 goes on"]);
    rack.take_turn(3);
    rack.until_turns("done done done skipped");
    for command in ["pause", "resume"] {
        rack.run(&format!("rollout {command}")).fails_with(&["has ended"]);
    }
    assert_has(&rack.run("rollout status").ok(), &["3 of 4 done", "it was not touched"]);
    assert_eq!((rack.orders(4), rack.json("rollout list --live")), (1, json!([])));
}

#[test]
fn with_several_rollouts_a_command_must_name_one() {
    let rack = Plan::machines(2).start();
    let ids = [1, 2].map(|number| rack.roll(&format!("{} --until install", name(number))));
    rack.run("rollout abort").fails_with(&["several rollouts", "rollout list --live"]);
    rack.run("rollout abort 0123").fails_with(&["no rollout has the id \"0123\""]);
    rack.run(&format!("rollout abort {}", ids[1])).ok();
    assert_fields(&rack.rollout(), json!({"id": ids[0], "state": "running"}));
}

#[test]
fn it_takes_an_operator_and_pauses_when_their_certificate_is_revoked() {
    let rack = Plan { flags: vec![RPC], ..Plan::machines(2) }.start();
    let [reader, operator] = ["read-only", "operator"].map(|it| Holder::issue(&rack, it, it));
    let start = "rollout start node[01-02] --until install";
    reader.run(&format!("{start} --dry-run")).ok();
    reader.run(&format!("{start} --yes")).fails_with(&["needs the operator role"]);
    operator.run(&format!("{start} --yes --no-wait")).ok();
    assert!(audit(&rack, "").contains(&"start rollout | node[01-02] | done".into()));

    rack.until_awaited(1);
    rack.run("cert revoke operator").ok();
    rack.take_turn(1);
    rack.until_rollout("paused", &["\"operator\"", "is revoked"]);
    assert_eq!(rack.orders(2), 0);
    rack.run("rollout resume --no-wait").ok();
    rack.until_turns("done running");
}

#[test]
fn a_restore_aborts_it_and_forgets_no_key() {
    let mut rack = installed(3);
    rack.put_template("generic/installer", "erase {{.disk}}");
    let backup = rack.server().data.scratch("backup.tar.gz").display().to_string();
    let first = rack.roll("node[01-02] --until install");
    rack.until_awaited(1);
    rack.run(&format!("backup {backup}")).ok();
    rack.take_turn(1);
    rack.until_awaited(2);
    let later = rack.roll("node03 --until install --key later");
    rack.take_turn(3);
    rack.run(&format!("rollout status {later} --follow")).ok();

    rack.crash(|rack| drop(rack.run(&format!("restore {backup} --force")).ok()));
    let restored = rack.json(&format!("rollout status {first}"));
    assert_eq!(restored["state"], "aborted");
    assert_has(restored["reason"].as_str().unwrap(), &["restored"]);
    assert_eq!(rack.roll("node03 --until install --key later"), later);
    assert!((1..=3).all(|number| rack.served(number) == Served::Disk));
    let changed = [1, 2, 3].map(|number| rack.machine(number)["changed"].take());
    assert_eq!(changed, [json!([]), json!(["templates"]), json!([])]);
}
