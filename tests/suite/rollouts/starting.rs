//! What is shown, asked and refused before any machine is touched.

use super::*;

#[test]
fn a_dry_run_shows_the_order_and_each_disk_and_changes_nothing() {
    let rack = Plan::machines(3).start();
    (1..=2).for_each(|number| drop(rack.install(number)));
    let command = "rollout start node02 node03 node01 --until install";
    let shown = rack.run(&format!("{command} --dry-run")).ok();
    let wipes = "install profile \"install\" on /dev/sda, which wipes the installed system";
    let lines = Vec::from_iter(shown.lines());
    assert_has(lines[0], &["1. node02: would", wipes]);
    assert!(lines[1].starts_with("2. node03") && lines[1].ends_with("on /dev/sda"), "{shown}");
    assert_has(lines[2], &["3. node01: would", wipes]);
    let proposed = rack.json(&format!("{command} --dry-run"));
    assert_fields(&proposed, json!({"id": "", "state": "proposed", "total": 3}));
    assert_eq!(column(&proposed["machines"], "wipes"), json!([true, false, true]));

    rack.run(command).fails_with(&["wipe the installed disks of node02, node01", "--yes"]);
    assert_eq!(rack.json("rollout list"), json!([]));
    assert_eq!([1, 2, 3].map(|number| rack.orders(number)), [1, 1, 0]);
    rack.run("rollout status").fails_with(&["there has been no rollout"]);
}

#[test]
fn what_was_agreed_at_the_question_is_what_starts() {
    let rack = installed(1);
    let ask = || {
        let command = rack.open("rollout start node01 --until install --no-wait");
        command.expect("[y/N]");
        command
    };
    let mut command = ask();
    assert_has(&command.screen(), &["1. node01", "/dev/sda"]);
    rack.put("groups/install", group("install", "install", "/dev/sdb"));
    command.press("y\n");
    assert_eq!(command.exit(), Some(1));
    command.expect("changed since you looked");
    for (answer, code, count) in [("n\n", 1, 0), ("y\n", 0, 1)] {
        let mut command = ask();
        command.press(answer);
        assert_eq!(command.exit(), Some(code));
        assert_eq!(rack.json("rollout list").as_array().unwrap().len(), count);
    }
}

#[test]
fn one_machine_that_would_be_refused_stops_the_whole_start() {
    let rack = installed(6);
    rack.run("machine lock node02").ok();
    rack.provision(3);
    rack.relabel(4, "system=rescue");
    let other = rack.roll("node05 node06 --until install");
    for (args, words) in [
        ("node02 --until install", &["node02", "locked"][..]),
        ("node03 --until install", &["node03", "under way", "operation cancel"]),
        ("node04 --until install", &["node04", "does not install", "--until config"]),
        ("node06 --until install", &["node06", &other, "rollout abort"]),
        ("node07 --until install", &["no machine is named \"node07\""]),
        ("--until install --owner ann", &["not allocated to \"ann\""]),
        ("--until ready", &["has no agent", "--until install"]),
        ("--until dhcp", &["\"dhcp\"", "config, install, agent, ready"]),
    ] {
        for flag in ["--yes", "--dry-run"] {
            rack.run(&format!("rollout start node01 {args} {flag}")).fails_with(words);
        }
    }
    assert_eq!(column(&rack.json("rollout list"), "id"), json!([other]));
    assert_eq!(rack.orders(1), 1);
}

#[test]
fn a_key_gives_the_same_rollout_however_often_it_is_asked_for() {
    let rack = installed(1);
    let args = "node01 --until install --key v2";
    let ids = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| rack.roll(args))).map(|asked| asked.join().unwrap())
    });
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    rack.take_turn(1);
    rack.until_rollout("succeeded", &[]);
    for flag in ["--yes", "--dry-run"] {
        assert_has(&rack.run(&format!("rollout start {args} {flag}")).ok(), &[&ids[0], "that key"]);
    }
    assert_eq!(rack.json("rollout status --key v2")["id"], ids[0]);
    rack.run("rollout status --key v3").fails_with(&["no rollout has the key \"v3\""]);
    // As from a variable that is not set.
    assert_eq!(rack.run("rollout start node01 --until install --yes --key=").code, Some(2));
    assert_eq!(rack.orders(1), 2);
}
