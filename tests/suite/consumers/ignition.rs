use std::{fs, os::unix::fs::MetadataExt};

use super::{GROUP, Lab, MAC, MACHINE, kernel_arguments};
use crate::{
    render::Cases,
    support::{Data, assert_has},
};

const PROFILE: &str = "\
ignition_id: os.bu
boot: {kernel: /assets/vmlinuz, args: [\"ignition.config.url=${boot_url}/ignition\"]}
";

/// Debian 12's Ignition reads up to spec 3.3, which is fcos 1.4.0.
const BUTANE: &str = "\
variant: fcos
version: 1.4.0
passwd:
  users:
    - {name: ops, ssh_authorized_keys: [ssh-ed25519 AAAA ops]}
storage:
  files:
    - {path: /etc/token, mode: 0600, contents: {inline: {{quote .rackboot.token}} }}
    - {path: /etc/long, contents: {local: long}}
    - {path: /etc/odd, contents: {inline: \"100% <é> & 'x' + \\\"y\\\"\\n\"}}
  links:
    - {path: /etc/short, target: long}
  trees:
    - {local: tree, path: /opt}
  filesystems:
    - {device: /dev/vdb, format: xfs, path: /var/my-data, with_mount_unit: true}
";

fn data() -> Data {
    Data::with(&[
        MACHINE,
        GROUP,
        ("profiles/os.yaml", PROFILE),
        ("ignition/os.bu", BUTANE),
        ("files/long", &"a line that compresses well\n".repeat(200)),
        ("files/tree/app/settings", "port = 8080\n"),
    ])
}

#[test]
fn each_boot_writes_a_token_that_replaces_the_last() {
    Lab::run(|lab| {
        let server = data().serve(&[]);
        let boot = || {
            let machine = lab.machine();
            machine.ignition(&kernel_arguments(&server, MAC)).ok();
            assert_eq!(machine.path("sysroot/etc/token").metadata().unwrap().mode(), 0o100_600);
            machine.read("sysroot/etc/token")
        };
        let first = boot();
        assert_eq!(server.whoami(&first), Ok("node1".into()));
        let second = boot();
        assert_eq!(server.whoami(&second), Ok("node1".into()));
        assert_eq!(server.whoami(&first), Err("superseded".into()));
    });
}

#[test]
fn butane_and_its_sugar_reach_the_disk() {
    Lab::run(|lab| {
        let (server, machine) = (data().serve(&[]), lab.machine());
        machine.ignition(&kernel_arguments(&server, MAC)).ok();
        let read = |path: &str| machine.read(&format!("sysroot/{path}"));
        assert_eq!(read("etc/short"), fs::read_to_string(server.data.path("files/long")).unwrap());
        assert_eq!(read("etc/odd"), "100% <é> & 'x' + \"y\"\n");
        assert_eq!(read("opt/app/settings"), "port = 8080\n");
        assert_has(&read("etc/systemd/system/var-my\\x2ddata.mount"), &["What=/dev/vdb"]);
        assert_has(&read("etc/passwd"), &["\nops:"]);
        assert_has(&read("home/ops/.ssh/authorized_keys.d/ignition"), &["ssh-ed25519 AAAA ops"]);
    });
}

#[test]
fn ignition_accepts_every_translation_in_a_spec_that_it_knows() {
    Lab::run(|lab| {
        let machine = lab.machine();
        let replies = Cases::serve("butane.jsonl", "ignition", "bu").0.into_iter().map(|it| it.1);
        let known = replies.filter(|reply| {
            reply.status == 200 && reply.json()["ignition"]["version"].as_str() <= Some("3.3.0")
        });
        let count =
            known.zip(0..).map(|(it, n)| machine.write(&format!("tmp/{n}"), &it.text())).count();
        assert!(count > 50, "only {count} configs are old enough");

        let script = "for it in /tmp/*; do ignition-validate $it || { cat $it; exit 1; }; done";
        machine.run(&["sh", "-c", script]).ok();
        machine
            .write("tmp/bad", r#"{"ignition": {"version": "3.3.0"}, "storage": {"files": [{}]}}"#);
        assert_eq!(machine.run(&["sh", "-c", script]).code, Some(1));
    });
}
