//! A cloud config that gives a key twice is served, and reported wherever an operator looks.

use crate::support::{Data, assert_has};

const MAC: &str = "52:54:00:00:00:02";
const PROFILE: &str =
    "cloud_id: user\nrackboot: {vendor_data_id: vendor.hbs, network_config_id: net}\n";
const WARNINGS: [&str; 3] = [
    "cloud/user: the key \"runcmd\" is given twice, on lines 2 and 4 of the template (lines 2 and 3 as rendered)",
    "cloud/vendor.hbs: the key \"packages\" is given twice, on lines 2 and 3 as rendered",
    "cloud/net: the key \"mtu\" is given twice, on line 3 of the template (lines 3 and 4 as rendered)",
];

/// Only the second group gets the keys twice.
fn data() -> Data {
    Data::with(&[
        ("machines/node1.yaml", "macs: [\"52:54:00:00:00:01\"]\nlabels: {role: cpu}\n"),
        (
            "machines/node2.yaml",
            "macs: [\"52:54:00:00:00:02\"]\nip: 127.0.0.2\nlabels: {role: gpu}\n",
        ),
        ("groups/cpu.yaml", "profile: os\nselector: {role: cpu}\nmetadata: {gpu: false}\n"),
        ("groups/gpu.yaml", "profile: os\nselector: {role: gpu}\nmetadata: {gpu: true}\n"),
        ("profiles/os.yaml", PROFILE),
        (
            "cloud/user",
            "#cloud-config\nruncmd: [hunter2, {{.rackboot.token}}]\n{{- if .gpu}}\nruncmd: [hunter2]\n{{- end}}\n",
        ),
        ("cloud/vendor.hbs", "#cloud-config\npackages: [a]\n{{#if gpu}}\npackages: [b]\n{{/if}}\n"),
        (
            "cloud/net",
            "ethernets:\n  eth0:\n    mtu: 1500{{if .gpu}}{{\"\\n\"}}    mtu: 9000{{end}}\n",
        ),
    ])
}

#[test]
fn check_explain_and_render_name_the_key_and_both_lines() {
    let data = data();
    let checked = data.cli(&["check"]).ok();
    for warning in WARNINGS {
        assert_has(&checked, &[&format!("warning: group \"gpu\": {warning}")]);
    }
    assert!(!checked.contains("\"cpu\"") && !checked.contains("hunter2"), "{checked}");
    assert_has(&data.cli(&["explain", "node2"]).ok(), &WARNINGS);
    assert!(!data.cli(&["explain", "node1"]).ok().contains("twice"));
    assert_has(&data.cli(&["render", "node2"]).stderr, &WARNINGS[..1]);

    data.write("profiles/os.yaml", "cloud_id: user\n");
    assert_eq!(data.cli(&["check", "--strict"]).code, Some(1));
    data.write("cloud/user", "#cloud-config\nruncmd: [a]\n");
    data.cli(&["check", "--strict"]).ok();
}

#[test]
fn the_config_is_served_and_the_timeline_warns() {
    let server = data().serve(&[]);
    let timeline = || server.cli(&["machine", "timeline", "node2"]).ok();
    assert_eq!(server.get(&format!("/cloud?mac={MAC}")).ok().matches("runcmd:").count(), 2);
    assert_has(&timeline(), &WARNINGS[..1]);
    for file in ["vendor-data", "network-config"] {
        server.get(&format!("/cloud-init/{MAC}/{file}")).ok();
    }
    assert_has(&timeline(), &WARNINGS);
    assert!(!server.log().contains("hunter2"));

    let profile = server.data.path("profiles/os.yaml");
    assert_has(&server.cli(&["try", "os", profile.to_str().unwrap()]).ok(), &WARNINGS);
}

#[test]
fn a_profile_put_warns() {
    let server = data().serve(&[]);
    let file = server.data.scratch("os.yaml");
    std::fs::write(&file, PROFILE).unwrap();
    assert_has(&server.cli(&["profile", "put", file.to_str().unwrap()]).ok(), &WARNINGS);
}

#[test]
fn check_names_the_one_machine_whose_labels_give_the_key_twice() {
    let data = data();
    data.write(
        "machines/node3.yaml",
        "macs: [\"52:54:00:00:00:03\"]\nlabels: {role: cpu, ib: a}\n",
    );
    data.write("profiles/os.yaml", "cloud_id: user\n");
    data.write(
        "cloud/user",
        "#cloud-config\na: 1\n{{if index .rackboot.labels \"ib\"}}a: 2{{end}}\n",
    );
    let checked = data.cli(&["check", "--strict"]);
    assert_eq!(checked.code, Some(1));
    assert_has(&checked.stdout, &["machine \"node3\": cloud/user: the key \"a\"", " 1 warning"]);
}
