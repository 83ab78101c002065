//! What `rackboot init` writes, and what the server makes of it. No guest is needed.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    server::ticket,
    support::{Data, assert_has, have, run},
};

pub const KEY: &str = "ssh-ed25519 AAAA you@example.com";
const MAC: &str = "52:54:00:00:00:01";
/// Each example, with the directory of its assets.
const EXAMPLES: [(&str, &str); 7] = [
    ("debian-install", "debian"),
    ("fedora-coreos-install", "fedora-coreos"),
    ("fedora-coreos-live", "fedora-coreos"),
    ("flatcar-install", "flatcar"),
    ("flatcar-live", "flatcar"),
    ("kubernetes", "flatcar"),
    ("ubuntu-install", "ubuntu"),
];

/// Runs `rackboot init`, and makes the settings that every example asks for.
pub fn init(data: &Data, example: &str, flags: &[&str]) -> String {
    let printed =
        run(data.command(&["init", "--example", example]).args(flags).arg(data.path(""))).ok();
    for group in fs::read_dir(data.path("groups")).unwrap() {
        let path = group.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        let text =
            text.replace("ssh_authorized_keys: []", &format!("ssh_authorized_keys: [{KEY}]"));
        fs::write(path, text.replace("controller.example.com", "10.77.0.1")).unwrap();
    }
    printed
}

fn declare(data: &Data, system: &str) {
    let labels = json!({"system": system, "role": "worker"});
    data.write("machines/node1.json", json!({"macs": [MAC], "labels": labels}).to_string());
}

fn example(name: &str) -> Data {
    let data = Data::with(&[]);
    init(&data, name, &[]);
    declare(&data, name);
    data
}

/// The text of a file in an Ignition config.
fn file_in(config: &str, path: &str) -> String {
    let config: Value = serde_json::from_str(config).unwrap();
    let mut files = config["storage"]["files"].as_array().unwrap().iter();
    let file = files.find(|file| file["path"] == path).unwrap_or_else(|| panic!("no {path}"));
    let (_, text) = file["contents"]["source"].as_str().unwrap().split_once(',').unwrap();
    percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into()
}

#[test]
fn no_example_takes_what_is_not_an_ssh_key() {
    let slips = ["[~/.ssh/id_ed25519.pub]", "[AAAAC3Nz]", "[ssh-ed25519 AAAA my: laptop]", KEY];
    for (name, _) in EXAMPLES {
        let data = example(name);
        let group = if name == "kubernetes" { "kubernetes-workers" } else { name };
        let path = data.path(&format!("groups/{group}.yaml"));
        let sound = fs::read_to_string(&path).unwrap();
        for slip in slips {
            fs::write(&path, sound.replace(&format!("[{KEY}]"), slip)).unwrap();
            data.cli(&["render", "node1"]).fails_with(&["SSH key", "the text of a .pub file"]);
        }
    }
}

#[test]
fn init_names_each_setting_with_its_file() {
    let data = Data::with(&[]);
    let printed = init(&data, "kubernetes", &[]);
    let settings: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("  Set ")).collect();
    assert_eq!(
        settings,
        [
            "ssh_authorized_keys in groups/kubernetes-controller.yaml.",
            "k3s_command in groups/kubernetes-workers.yaml.",
            "ssh_authorized_keys in groups/kubernetes-workers.yaml.",
        ]
    );
    assert_has(&printed, &["several disks", "assets/k3s/k3s", "join key"]);
}

#[test]
fn no_example_is_provisioned_until_its_settings_are_made() {
    for (name, _) in EXAMPLES {
        let data = Data::with(&[]);
        let printed = run(data.command(&["init", "--example", name]).arg(data.path(""))).ok();
        assert_has(&printed, &["Set ssh_authorized_keys in groups/"]);
        declare(&data, name);
        let refused = data.serve(&[]).cli(&["machine", "provision", "node1"]);
        refused.fails_with(&["ssh_authorized_keys"]);
    }
}

#[test]
fn no_installed_system_reboots_itself_for_an_update() {
    let flatcar = ("/etc/flatcar/update.conf", "REBOOT_STRATEGY=off\n");
    let zincati = ("/etc/zincati/config.d/90-no-updates.toml", "[updates]\nenabled = false\n");
    for (name, (path, text)) in
        [("flatcar-install", flatcar), ("kubernetes", flatcar), ("fedora-coreos-install", zincati)]
    {
        let config = example(name).cli(&["render", "node1", "disk-ignition"]).ok();
        assert_eq!(file_in(&config, path), text);
    }
}

/// The script stops at a disk that does not exist, so it is safe to run here.
#[test]
fn the_name_of_a_disk_stays_text() {
    if !have(&["bash", "curl", "lsblk"]) {
        return;
    }
    let disk = "/dev/none/$(touch${IFS}ran)`touch${IFS}ran`'\";>ran;#%i\\n*";
    for (name, kernel) in [
        (
            "fedora-coreos-install",
            &["fedora-coreos/kernel", "fedora-coreos/initramfs.img", "fedora-coreos/rootfs.img"][..],
        ),
        (
            "flatcar-install",
            &[
                "flatcar/current/flatcar_production_pxe.vmlinuz",
                "flatcar/current/flatcar_production_pxe_image.cpio.gz",
            ],
        ),
    ] {
        let data = example(name);
        kernel.iter().for_each(|asset| data.write(&format!("assets/{asset}"), "here"));
        let group = format!("groups/{name}.yaml");
        let settings = fs::read_to_string(data.path(&group)).unwrap();
        data.write(&group, format!("{settings}rackboot: {}\n", json!({"disk": disk})));
        let server = data.serve(&[]);
        server.cli(&["machine", "provision", "node1"]).ok();
        let script = server.get(&ticket(&server).replace("/ignition", "/generic")).ok();
        let mut bash = Command::new("bash");
        bash.args(["-c", &script]).current_dir(data.scratch("")).env("TMPDIR", data.scratch(""));
        assert_has(&run(bash.env("no_proxy", "*")).ok(), &[&format!("{disk} is not a whole disk")]);
        assert!(!data.scratch("ran").exists());
        assert_has(&server.cli(&["machine", "timeline", "node1"]).ok(), &["is not a whole disk"]);
    }
}

/// A Terraform module must stand alone, so it has copies. The guests' tests hold for them by this one.
#[test]
fn the_terraform_examples_serve_what_the_kubernetes_example_does() {
    let (ours, copies) = (example("kubernetes"), example("kubernetes"));
    let terraform = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/terraform");
    for (part, copy, template) in [
        ("ignition", "flatcar/installer.bu", "ignition/flatcar-installer.bu"),
        ("generic", "flatcar/install.sh", "generic/flatcar-install.sh"),
        ("disk-ignition", "kubernetes/node.bu", "ignition/kubernetes.bu"),
    ] {
        copies.write(template, fs::read(terraform.join(copy)).unwrap());
        let render = |data: &Data| {
            let profile = fs::read_to_string(data.path("profiles/kubernetes.yaml")).unwrap();
            // Each server gives its agents an authority of its own.
            data.write("profiles/kubernetes.yaml", profile.replace("agent: true", "agent: false"));
            data.cli(&["render", "node1", part]).ok()
        };
        assert_eq!(render(&copies), render(&ours), "{copy} is no longer {template}");
    }
}

/// They are templates, so only what is served can be linted.
#[test]
fn the_installers_scripts_pass_shellcheck() {
    if !have(&["shellcheck"]) {
        return;
    }
    for name in ["fedora-coreos-install", "flatcar-install", "ubuntu-install"] {
        let data = example(name);
        let script = data.scratch("script");
        fs::write(&script, data.cli(&["render", "node1", "generic"]).ok()).unwrap();
        // Each uses only some of what they share.
        run(Command::new("shellcheck").arg("--exclude=SC2034,SC2317").arg(script)).ok();
    }
}

mod full {
    use super::*;

    #[test]
    fn each_arm64_example_stands_beside_its_amd64_twin() {
        let data = Data::with(&[]);
        for (name, assets) in EXAMPLES {
            init(&data, name, &[]);
            let printed = init(&data, name, &["--arch=arm64"]);
            assert_has(
                &printed,
                &[&format!("fetch {assets} --arch arm64"), &format!("={name}-arm64")],
            );
        }
        data.cli(&["check"]).ok();
        for (name, assets) in EXAMPLES {
            for (suffix, console, other) in
                [("", "ttyS1", "ttyAMA0"), ("-arm64", "ttyAMA0", "ttyS1")]
            {
                declare(&data, &format!("{name}{suffix}"));
                let mut all =
                    fs::read_to_string(data.path(&format!("profiles/{name}{suffix}.yaml")))
                        .unwrap();
                assert_has(
                    &all,
                    &[&format!("/assets/{assets}{suffix}/"), &format!("console={console},")],
                );
                let profile = all.len();
                for part in ["ignition", "disk-ignition", "generic", "user-data"] {
                    all += &data.cli(&["render", "node1", part]).stdout;
                }
                assert!(all.len() > profile && !all.contains(other), "{all}");
                for path in all.split("assets/").skip(1) {
                    let dir = path.split(['/', ' ']).next().unwrap();
                    assert_eq!(
                        dir.ends_with("-arm64"),
                        !suffix.is_empty(),
                        "{name}{suffix}: {dir}"
                    );
                }
            }
        }
    }
}
