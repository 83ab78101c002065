use crate::{
    server::{MAC, data},
    support::assert_has,
};

#[test]
fn it_says_why_each_near_miss_lost_and_changes_nothing() {
    let data = data();
    let groups = [
        ("all", "{}"),
        ("typo", "{role: Worker, mac: \"52:54:00:00:00:01\"}"),
        ("key", "{roles: worker}"),
        ("later", "{role: worker, os: installed}"),
        ("workers2", "{role: worker}"),
        ("far", "{role: db, rack: \"9\"}"),
        ("another", "{mac: \"0c:c4:7a:00:00:09\"}"),
    ];
    for (name, selector) in groups {
        data.write(
            &format!("groups/{name}.yaml"),
            format!("profile: live\nselector: {selector}\n"),
        );
    }
    data.write("profiles/live.yaml", "boot: {kernel: /assets/gone}\nrackboot: {install: true}\n");
    let server = data.serve(&[]);
    let said = server.cli(&["explain", MAC]).ok();
    assert_has(
        &said,
        &[
            "group:     workers\n",
            "action:    local disk\n",
            "not group \"typo\": it wants role=Worker, and the machine has role=worker",
            "not group \"key\": it wants roles=worker, and the machine has role=worker",
            "not group \"later\": it wants os=installed, and the machine has no os",
            "not group \"all\": it matches too, but selects on fewer labels than \"workers\" (0 against 1)",
            "not group \"workers2\": it has the same selector",
            "assets/gone is missing",
        ],
    );
    assert!(!said.contains("\"far\"") && !said.contains("\"another\""), "{said}");
    assert_eq!(server.machine("node1")["lifecycle"], "");
    assert_eq!(server.cli(&["machine", "timeline", "node1"]).ok(), "");
}

#[test]
fn a_group_that_selects_on_a_placeholder_holds_its_machines_back() {
    let (data, uuid) = (data(), "03000200-0400-0500-0006-000700080009");
    data.write("groups/all.yaml", "profile: live\nselector: {}\n");
    data.write("groups/one.yaml", format!("profile: live\nselector: {{uuid: {uuid}}}\n"));
    data.write("groups/own.yaml", "profile: live\nselector: {mac: \"52:54:00:00:00:08\", a: b}\n");
    assert_has(&data.cli(&["check"]).stdout, &["error: group \"one\" selects on uuid="]);
    let server = data.serve(&[]);
    assert_eq!(server.get(&format!("/ipxe?mac=52:54:00:00:00:07&uuid={uuid}")).status, 503);
    server.get(&format!("/ipxe?mac=52:54:00:00:00:08&a=b&uuid={uuid}")).ok();
}

#[test]
fn a_label_that_hides_the_second_stage_never_gives_a_disk_the_installer() {
    let data = data();
    data.write(
        "machines/node1.yaml",
        format!("macs: [\"{MAC}\"]\nlabels: {{role: worker, os: Flatcar}}\n"),
    );
    data.cli(&["check"]).ok();
    data.write("groups/second.yaml", "profile: live\nselector: {role: worker, os: installed}\n");
    assert_has(&data.cli(&["check"]).stdout, &["error: machine \"node1\"", "rename that label"]);
    assert_eq!(data.serve(&[]).get(&format!("/generic?mac={MAC}&os=installed")).status, 503);
}
