//! What is found out before the power is touched, and `--dry-run`.

use super::*;

#[test]
fn the_power_is_not_cut_for_a_boot_that_would_be_refused() {
    for label in ["serial", "uuid"] {
        let value = "6f3b1c52-0d1e-4a57-9c11-3c5d2a9e7b01";
        let rack = Plan { without_bmc: 1, ..Plan::boards(1) }.start();
        let selector = json!({"system": "install", label: value});
        rack.put("groups/chassis", json!({"profile": "rescue", "selector": selector}));
        let route = format!("ipxe?{label}={value}");
        assert_eq!(rack.served_by(&route, 1), Served::Rescue);
        assert_eq!(rack.by_mac(&route, 2).status, 500);

        rack.boards[0].state().on = true;
        rack.run("machine provision node01 --no-wait").fails_with(&[label, "shares with node02"]);
        assert_eq!(rack.boards[0].state().power_log, [""; 0]);
    }
}

#[test]
fn a_dry_run_says_what_would_happen_and_changes_nothing() {
    let hooks = json!({"drain": noted_hook("drain"), "stop": noted_hook("stop"), "delete": noted_hook("delete")});
    let rack = Plan::boards(1).with_hooks(hooks).start();
    let node = rack.install_with_agent(1);
    let before = rack.json("operation list");
    let wipe = json!({"kind": "provision", "group": "install", "profile": "install", "install": true, "disk": "/dev/sda"});
    for (command, expected) in [
        ("machine provision node01", wipe),
        (
            "machine boot node01 --profile rescue",
            json!({"kind": "boot", "profile": "rescue", "install": false}),
        ),
        ("machine release node01", json!({"kind": "release", "install": false})),
        ("power soft node01", json!({"kind": "stop", "install": false})),
    ] {
        let planned = rack.json(&format!("{command} --dry-run"));
        assert_fields(&planned[0], json!({"machine": "node01", "ok": true, "installed": true}));
        assert_fields(&planned[0], expected);
    }
    assert_has(&rack.run("machine provision node01 --dry-run").ok(), &["node01", "/dev/sda"]);
    assert_eq!(rack.json("operation list"), before);
    assert_eq!((node.read("ran"), rack.boards[0].state().power_log.len()), (String::new(), 0));
    assert_eq!(rack.server().whoami(&node.token()), Ok("node01".into()));
    assert_eq!(rack.served(1), Served::Disk);
}

#[test]
fn a_dry_run_of_several_needs_no_consent_and_names_each_refusal() {
    let rack = Plan::machines(3).start();
    rack.provision(1);
    let live = rack.operation(1);
    rack.run("machine lock node02").ok();
    rack.put("groups/rescue", rack::group("rescue", "rescue", ""));
    rack.relabel(3, "system=rescue");
    std::fs::remove_file(rack.server().data.path("assets/rescue")).unwrap();
    let ran = rack.run("machine provision node[01-03] --dry-run --json");
    let planned: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((ran.code, column(&planned, "ok")), (Some(1), json!([true, false, false])));
    assert_has(&planned[1]["detail"].to_string(), &["locked"]);
    assert_has(&planned[2]["detail"].to_string(), &["rescue"]);
    assert_eq!(rack.json("operation list"), json!([live]));
}

#[test]
fn a_power_action_that_has_no_dry_run_refuses_the_flag() {
    let rack = Plan::boards(1).start();
    for (action, is_on) in [("off", true), ("cycle", true), ("on", false)] {
        rack.boards[0].state().on = is_on;
        let ran = rack.run(&format!("power {action} node01 --dry-run"));
        assert_eq!(rack.boards[0].state().power_log, [""; 0], "{action}");
        ran.fails_with(&["--dry-run"]);
    }
}
