//! The real Ignition and cloud-init, given a config that the agent was added to.

use std::{io::Write, os::unix::fs::MetadataExt};

use serde_json::json;

use super::*;
use crate::consumers::{Lab, kernel_arguments};

const UNIT: &str = "etc/systemd/system/rackboot-agent.service";
const SEED: &str = "ds=nocloud-net;s=${boot_url}/cloud-init/";

fn profile(data: &Data, argument: &str, mut profile: Value) {
    profile["boot"] = json!({"kernel": "/assets/kernel", "args": [argument]});
    profile["rackboot"]["agent"] = true.into();
    data.write("profiles/os.json", profile.to_string());
}

/// Runs the agent on the file that a consumer wrote.
fn assert_enrols(server: &Server, config: &std::path::Path) {
    assert_eq!(config.metadata().unwrap().mode(), 0o100_600);
    let mut node = Node::new();
    node.write("agent.json", fs::read(config).unwrap());
    node.start();
    assert_eq!(server.whoami(&node.token()), Ok("node1".into()));
    node.shut_down();
}

fn ignition_data() -> Data {
    let data = data(json!({}));
    data.write(
        "ignition/os.bu",
        format!("{BUTANE}storage:\n  files: [{{path: /etc/own, contents: {{inline: mine}}}}]\n"),
    );
    profile(&data, "ignition.config.url=${boot_url}/ignition", json!({"ignition_id": "os.bu"}));
    data
}

#[test]
fn ignition_writes_the_agent_beside_the_users_files() {
    Lab::run(|lab| {
        let (server, machine) = (ignition_data().serve(&[]), lab.machine());
        machine.ignition(&kernel_arguments(&server, MAC)).ok();
        assert_eq!(machine.read("sysroot/etc/own"), "mine");
        assert!(machine.read(&format!("sysroot/{UNIT}")).contains("start-agent"));
        assert!(
            machine
                .read("sysroot/etc/systemd/system-preset/20-ignition.preset")
                .contains("enable rackboot-agent")
        );
        assert_enrols(&server, &machine.path("sysroot/etc/rackboot/agent.json"));
    });
}

#[test]
fn cloud_init_takes_multipart_user_data() {
    let user = "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n\
                --b\nContent-Type: text/cloud-config\n\nbootcmd: [\"echo {{.rackboot.token}} >/run/token\"]\n\
                --b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho ran >/etc/script\n--b--\n";
    Lab::run(|lab| {
        let data = data(json!({}));
        data.write("cloud/user", user);
        profile(&data, SEED, json!({"cloud_id": "user"}));
        let (server, machine) = (data.serve(&[]), lab.machine());
        machine.cloud_init(&kernel_arguments(&server, MAC));
        assert_eq!(server.whoami(&machine.read("run/token")), Ok("node1".into()));
        assert_eq!(machine.read("etc/script"), "ran\n");
    });
}

/// The installed system may never run cloud-init again, so it gets a unit.
#[test]
fn in_ubuntus_installer_the_agent_goes_to_the_disk_and_does_not_run() {
    Lab::run(|lab| {
        let data = data(json!({}));
        data.write("cloud/user", "#cloud-config\nautoinstall: {version: 1}\n");
        profile(&data, SEED, json!({"cloud_id": "user", "rackboot": {"install": true}}));
        let (server, machine) = (data.serve(&[]), lab.machine());
        server.cli(&["machine", "provision", "node1"]).ok();
        machine.cloud_init(&kernel_arguments(&server, MAC));
        assert!(!machine.path(UNIT).exists() && !machine.path("etc/rackboot").exists());

        machine
            .run(&[
                "env",
                "TARGET_MOUNT_POINT=/sysroot",
                "/etc/subiquity/postinst.d/50-rackboot-agent",
            ])
            .ok();
        assert!(machine.path(&format!("sysroot/{UNIT}")).exists());
        // The disk may go on to fetch the agent by MAC, which brings no enrolment token.
        machine.write("by-mac", &server.get(&format!("/agent.sh?mac={MAC}")).ok());
        machine.run(&["sh", "/by-mac", "/sysroot"]).ok();
        assert_enrols(&server, &machine.path("sysroot/etc/rackboot/agent.json"));
        assert_eq!(server.machine("node1")["lifecycle"], "installed");
    });
}

mod full {
    use super::*;

    /// Ignition gives up on its first config after two minutes, but not on one that replaces it.
    #[test]
    fn ignition_waits_for_an_approval_in_a_second_config() {
        Lab::run(|lab| {
            let (server, machine) =
                (ignition_data().serve(&["--trust=armed", "--log-level=debug"]), lab.machine());
            let arguments = kernel_arguments(&server, MAC);
            std::thread::scope(|scope| {
                let ignition = scope.spawn(|| machine.ignition(&arguments));
                server.logged("/approved/ignition 503");
                server.cli(&["machine", "approve", "node1"]).ok();
                ignition.join().unwrap().ok();
            });
            assert_eq!(machine.read("sysroot/etc/own"), "mine");
        });
    }

    #[test]
    fn cloud_init_runs_the_agents_hook_beside_any_kind_of_vendor_data() {
        let script = "#!/bin/sh\necho thé vendor >/etc/vendor\n";
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(script.as_bytes()).unwrap();
        let mime = "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\n\
                Content-Type: text/x-shellscript\n\n#!/bin/sh\necho the vendor >/etc/vendor\n--b--";
        let config = "#cloud-config\nwrite_files: [{path: /etc/vendor, content: thé vendor}]\n";
        Lab::run(|lab| {
            for vendor in [config.into(), mime.into(), gzip.finish().unwrap()] {
                let data = data(json!({}));
                data.write("cloud/user", "#cloud-config\nbootcmd: [echo mine >/etc/own]\n");
                data.write("cloud/vendor", vendor);
                profile(
                    &data,
                    SEED,
                    json!({"cloud_id": "user", "rackboot": {"vendor_data_id": "vendor"}}),
                );
                let (server, machine) = (data.serve(&[]), lab.machine());
                machine.cloud_init(&kernel_arguments(&server, MAC));
                assert_eq!(machine.read("etc/own"), "mine\n");
                assert!(machine.read("etc/vendor").contains(" vendor"));
                assert!(
                    machine
                        .path("etc/systemd/system/multi-user.target.wants/rackboot-agent.service")
                        .exists()
                );
                assert_enrols(&server, &machine.path("etc/rackboot/agent.json"));
            }
        });
    }
}
