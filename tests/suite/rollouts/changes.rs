//! Edits of the catalog: since a machine was installed, and during a rollout.

use super::*;

fn with_metadata(version: u8) -> Value {
    let mut group = group("install", "install", "/dev/sda");
    group["metadata"]["version"] = version.into();
    group
}

#[test]
fn a_machine_shows_what_has_changed_since_it_was_installed() {
    let rack = Plan::machines(1).start();
    let embeds = "variant: fcos\nversion: 1.4.0\nstorage: {trees: [{local: tree}]}\n";
    let originals = [
        ("files/tree/motd", "hello"),
        ("generic/part", "quickly"),
        ("generic/installer", "wipe {{.disk}} {{include \"part\" .}}"),
        ("ignition/os.bu", embeds),
    ];
    originals.iter().for_each(|(name, text)| rack.put_template(name, text));
    assert_eq!(rack.machine(1)["installed_from"], Value::Null);
    rack.install(1);
    assert_fields(
        &rack.machine(1)["installed_from"],
        json!({"group": "install", "profile": "install"}),
    );
    assert_eq!(rack.run("machine list node01 -c installed-from --no-heading").ok(), "install\n");
    let changed = || rack.machine(1)["changed"].take();

    // None of these would change the install.
    rack.put_template("files/other", "unused");
    rack.put_template("generic/rescue", "look again");
    rack.relabel(1, "system=install -l rack=7");
    let options = json!({"install": true, "hooks": {"drain": noted_hook("drain")}});
    rack.put("profiles/install", profile("installer", options));
    assert_eq!(changed(), json!([]));

    for (name, text) in originals {
        rack.put_template(name, &format!("{text}\n# edited\n"));
        assert_eq!(changed(), json!(["templates"]), "{name}");
        rack.put_template(name, text);
        assert_eq!(changed(), json!([]), "{name}");
    }
    rack.put("groups/install", with_metadata(2));
    rack.put("profiles/install", profile("installer", json!({"install": true, "agent": true})));
    assert_has(&rack.run("machine list").ok(), &["installed (changed: profile, metadata)"]);

    // An install that wrote nothing leaves the record of the one before.
    rack.provision(1);
    rack.ticket(1);
    rack.run("machine cancel node01").ok();
    assert_eq!(changed(), json!(["profile", "metadata"]));
    rack.install(1);
    assert_eq!(changed(), json!([]));
    rack.relabel(1, "system=install --disk /dev/sdb");
    assert_eq!(changed(), json!(["metadata"]));
}

#[test]
fn the_second_stage_and_a_group_that_only_a_boot_chooses_count_too() {
    let rack = Plan::machines(1).start();
    let mut own = group("install", "install", "/dev/sda");
    own["selector"]["serial"] = "S1".into();
    own["metadata"]["own"] = true.into();
    rack.put("groups/own", own);
    rack.put("profiles/disk", json!({"generic_id": "rescue"}));
    let selector = json!({"system": "install", "serial": "S1", "os": "installed"});
    rack.put("groups/disk", json!({"profile": "disk", "selector": selector}));
    rack.provision(1);
    rack.finish(&rack.ticket_by("ipxe?serial=S1", 1));
    rack.put("groups/install", with_metadata(2));
    assert_eq!(rack.machine(1)["changed"], json!([]));
    rack.put_template("generic/rescue", "another system");
    assert_eq!(rack.machine(1)["changed"], json!(["templates"]));
}

#[test]
fn a_rollout_selects_the_machines_that_have_changed() {
    let rack = Plan::machines(4).start();
    (1..=2).for_each(|number| drop(rack.install(number)));
    rack.put("groups/install", with_metadata(2));
    rack.install(3);
    let selected = |args: &str| {
        let proposed = rack.json(&format!("rollout start {args} --until install --dry-run"));
        column(&proposed["machines"], "machine")
    };
    assert_eq!(selected("--changed"), json!(["node01", "node02"]));
    assert_eq!(selected("node[02-04] --changed"), json!(["node02"]));
    rack.roll("--changed -l system=install --until install");
    (1..=2).for_each(|number| drop(rack.take_turn(number)));
    rack.until_rollout("succeeded", &[]);
    assert_has(&rack.run("rollout start --changed").ok(), &["no machine needed it"]);
}

#[test]
fn an_edit_pauses_it_and_only_templates_and_metadata_can_be_resumed_with() {
    let rack = installed(3);
    rack.roll("node[01-03] --until install");
    rack.until_awaited(1);
    rack.put_template("generic/installer", "erase {{.disk}}");
    rack.until_rollout("paused", &["the templates of node02 changed", "rollout resume"]);
    rack.take_turn(1);
    rack.until_turns("done pending pending");
    assert_eq!(rack.machine(1)["changed"], json!([]), "it was served the new ones");

    rack.run("rollout resume --no-wait").ok();
    rack.until_awaited(2);
    rack.put("groups/install", with_metadata(2));
    rack.until_rollout("paused", &["the metadata of node03 changed"]);
    for (profile, disk) in [("install", "/dev/sdb"), ("rescue", "/dev/sda")] {
        rack.put("groups/install", group("install", profile, disk));
        rack.run("rollout resume").fails_with(&["profile or the disk of node03", "rollout abort"]);
    }
    rack.put("groups/install", with_metadata(2));
    rack.run("rollout resume --no-wait").ok();
    rack.take_turn(2);

    // With no machine left to wait, the change shows as it is served.
    rack.until_awaited(3);
    rack.put_template("generic/installer", "clear {{.disk}}");
    let ticket = rack.ticket(3);
    assert_eq!(rack.config(&ticket).ok(), "clear /dev/sda");
    rack.until_rollout("paused", &["the templates of node03 changed"]);
    rack.finish(&ticket);
    rack.run("rollout resume").ok();
}

#[test]
fn a_fault_of_the_catalog_pauses_it_before_the_next_machine_is_touched() {
    let rack = installed(2);
    rack.roll("node[01-02] --until install");
    rack.until_awaited(1);
    let ticket = rack.ticket(1);
    std::fs::remove_file(rack.server().data.path("assets/installer")).unwrap();
    rack.finish(&ticket);
    rack.until_rollout("paused", &["cannot provision node02", "installer"]);
    assert_eq!(rack.orders(2), 1);
    rack.server().data.write("assets/installer", "kernel");
    rack.run("rollout resume --no-wait").ok();
    rack.until_turns("done running");
}
