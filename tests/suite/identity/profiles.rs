//! What `check` says of profiles for Ignition and cloud-init.

use serde_json::json;

use super::*;
use crate::support::assert_has;

#[test]
fn each_slip_is_named_by_check_and_when_the_profile_is_saved() {
    let seed = "ds=nocloud;s=${boot_url}/cloud-init/";
    let cases: [(&str, &[&str], &str); 9] = [
        ("plain", &["ignition.config.url=${boot_url}/ignition"], "add `ignition.firstboot`"),
        ("plain", &["ds=nocloud;s=${server_url}/cloud?mac=x/"], "slash and no query"),
        ("plain", &["ds=nocloud;s=${boot_url}/cloud-init"], "slash and no query"),
        ("plain", &["ds=nocloud;i=one;s=${boot_url}/cloud-init/"], "instance id"),
        ("plain", &[seed, "autoinstall"], "add `autoinstall:`"),
        ("auto", &[seed], "add the argument `autoinstall`"),
        ("bare", &[seed, "autoinstall"], "make `#cloud-config` the first line"),
        ("auto", &[seed, "autoinstall", "url=http://a/b.iso"], "cloud-config-url=/dev/null"),
        ("secret", &[], "never goes to a request by MAC"),
    ];
    let data = data(json!({}));
    data.write("cloud/plain", "#cloud-config\n");
    data.write("cloud/auto", "#cloud-config\nautoinstall:\n  version: 1\n");
    data.write("cloud/bare", "autoinstall:\n  version: 1\n");
    data.write("cloud/secret", "#cloud-config\na: {{.rackboot.secrets.a}}\n");
    let file = data.scratch("it.json");
    let put = |profile: Value| {
        fs::write(&file, profile.to_string()).unwrap();
        data.cli(&["profile", "put", file.to_str().unwrap()]).ok()
    };
    let profile = |cloud, args| json!({"cloud_id": cloud, "boot": {"kernel": "/assets/kernel", "args": args}});
    for (cloud, args, advice) in cases {
        let said = put(profile(cloud, args));
        assert!(said.lines().count() == 2 && said.contains(advice), "{said}");
        assert_has(&data.cli(&["check"]).stdout, &[advice]);
    }
    let mut sound = profile("auto", &[seed, "autoinstall"]);
    assert_eq!(put(sound.clone()), "stored profiles/it\n");
    sound["rackboot"] = json!({"network_config_id": "plain"});
    assert_has(&put(sound), &["only from 24.3"]);
}

#[test]
fn a_config_that_cannot_hold_the_agent_is_found_before_a_boot() {
    let data = data(json!({}));
    data.write("ignition/old.ign", r#"{"ignition": {"version": "2.2.0"}}"#);
    data.write("profiles/os.json", r#"{"ignition_id": "old.ign", "rackboot": {"agent": true}}"#);
    assert_has(&data.cli(&["check"]).stdout, &["error: ", "cannot take the agent", "spec 3"]);
    let installer = json!({"kernel": "/assets/kernel", "args": ["ignition.firstboot", "ignition.config.url=${boot_url}/ignition"]});
    let profile = json!({"ignition_id": "os.bu", "boot": installer, "rackboot": {"install": true, "agent": true}});
    data.write("profiles/os.json", profile.to_string());
    assert_has(&data.cli(&["check"]).ok(), &["gets no agent", "disk_ignition_id"]);
    assert!(!data.cli(&["render", "node1"]).ok().contains("rackboot"), "an installer never enrols");
    data.write(
        "groups/workers.yaml",
        "profile: os\nselector: {}\nmetadata: {rackboot_agent: maybe}\n",
    );
    assert_has(&data.cli(&["check"]).stdout, &["groups/workers.yaml", "true or false"]);
}

#[test]
fn every_example_serves_its_configs_with_the_agent_where_it_belongs() {
    let data = Data::with(&[]);
    for dir in ["cloud", "generic", "groups", "ignition", "profiles"] {
        std::os::unix::fs::symlink(format!("{}/{dir}", env!("CARGO_MANIFEST_DIR")), data.path(dir))
            .unwrap();
    }
    let cases = [
        ("system=flatcar-live", "ignition"),
        ("system=flatcar-install", "disk-ignition"),
        ("system=fedora-coreos-install", "disk-ignition"),
        ("system=kubernetes,role=controller", "disk-ignition"),
        ("system=kubernetes,role=worker", "disk-ignition"),
        ("system=debian-install", "agent.sh"),
        ("system=ubuntu-install", "vendor-data"),
    ];
    for (labels, part) in cases {
        let mut add = vec!["machine", "add", "node1", "--replace", "--mac", MAC];
        add.extend(labels.split(',').flat_map(|label| ["-l", label]));
        data.cli(&add).ok();
        assert_has(&data.cli(&["render", "node1", part]).ok(), &["rackboot-agent"]);
        assert_eq!(
            data.cli(&["render", "node1"]).ok().contains("rackboot-agent"),
            part == "ignition"
        );
    }
}

#[test]
fn assets_that_an_argument_or_a_config_names_are_missed_before_the_boot() {
    let data = data(json!({}));
    let boot = json!({"kernel": "/assets/kernel", "args": ["root=${server_url}/assets/root.img"]});
    data.write("profiles/os.json", json!({"ignition_id": "os.bu", "boot": boot}).to_string());
    let file = "{path: /a, contents: {source: \"{{.rackboot.url}}/assets/tool\"}}";
    data.write("ignition/os.bu", format!("{BUTANE}storage: {{files: [{file}]}}\n"));
    let server = data.serve(&[]);
    for asset in ["assets/root.img", "assets/tool"] {
        assert_has(&data.cli(&["check"]).ok(), &[&format!("{asset} is missing")]);
        server.cli(&["machine", "provision", "node1"]).fails_with(&[asset]);
        data.write(asset, "here");
    }
    server.cli(&["machine", "provision", "node1"]).ok();
}
