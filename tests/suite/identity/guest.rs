//! A guest with a disk and real systemd, from its install to its release; and one with only a TPM.

use std::{os::unix::fs::symlink, process::Command};

use serde_json::{Value, json};

use crate::support::{Data, run};

pub const DISK_PEERS: [&str; 6] =
    ["cpio", "ipmi_sim", "mcopy", "qemu-system-x86_64", "sfdisk", "syslinux"];

/// A catalog whose group `all` installs the system of `tests/rack/disk`, with the agent.
pub fn disk_system(hooks: Value) -> Data {
    let image =
        run(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rack/disk"))).ok();
    let args = "rdinit=/installer install=${boot_url} console=ttyS0 quiet cryptomgr.notests mitigations=off no_timer_check norandmaps";
    let profile = json!({
        "boot": {"kernel": "/assets/disk/vmlinuz", "initrd": ["/assets/disk/initrd.img"], "args": args.split(' ').collect::<Vec<_>>()},
        "rackboot": {"install": true, "agent": true, "hooks": hooks},
    });
    let data = Data::with(&[
        ("groups/all.yaml", "profile: os\nselector: {}\n"),
        ("profiles/os.json", &profile.to_string()),
        ("assets/index.html", ""),
    ]);
    symlink(image.trim_end(), data.path("assets/disk")).unwrap();
    data
}

mod full {
    use std::{
        fs::{self, File},
        process::Command,
        time::Duration,
    };

    use serde_json::json;

    use super::{DISK_PEERS, disk_system};
    use crate::{
        identity::{put_secret, swtpm::Swtpm, timeline},
        rack::{Hardware, Rack, System},
        support::{Data, RACKBOOT, assert_has, run, wait_for},
    };

    /// Counts boots on the disk, and shows each one's token.
    const START: &str = "echo >>/var/boots; sync
echo \"rack: token$(wc -l </var/boots)=$(cat /run/rackboot/tokens/default)\" >/dev/console";
    const STOP: &str =
        "echo rack: stopping >/dev/console; sleep 20; curl -fsS http://10.77.0.1:8080/healthz";

    #[test]
    fn it_installs_once_and_keeps_its_identity() {
        let Some(rack) = Rack::new(&DISK_PEERS) else { return };
        let hook = |run| json!([{"run": run, "timeout_seconds": 300}]);
        let data = disk_system(json!({"start": hook(START), "stop": hook(STOP)}));
        let disk = rack.dir().join("disk.img");
        File::create(&disk).unwrap().set_len(1 << 30).unwrap();
        let guest = rack.guest(
            1,
            &Hardware { disk: Some(disk), qemu: vec!["-m", "512"], ..Hardware::default() },
        );
        guest.declare(&data, "ip: 10.77.0.11");
        let server = rack.serve(
            &data,
            &["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"],
        );
        let whoami = |token: &str| {
            let bearer = format!("Authorization: Bearer {token}");
            let curl = ["-sS", "--noproxy", "*", "-H", &bearer, "http://10.77.0.1:8080/v1/whoami"];
            run(rack.command("curl").args(curl)).json()
        };
        let host_keys = || {
            wait_for("its host key", Duration::from_secs(600), || {
                Some(server.cli(&["machine", "known-hosts", "node1"]).stdout)
                    .filter(|it| !it.is_empty())
            })
        };
        let stop_hooks =
            || timeline(&server).matches("stop hook 1 exited with status 0: ok").count();
        put_secret(&server, "key", "its-first-value", &["--group=all", "--restart=app.service"]);

        let printed =
            server.cli(&["machine", "provision", "node1", "--until=ready", "--timeout=900"]).ok();
        assert_has(
            &printed,
            &["the installer reported success", "local disk: installed", "enrolled key"],
        );
        let (first, keys) = (guest.reported("token1"), host_keys());
        assert_eq!(whoami(&first)["machine"], "node1");
        assert_has(&keys, &["node1,10.77.0.11", " ssh-ed25519 "]);
        let disk = &server.machine("node1")["agent"]["facts"]["disks"][0];
        assert!(disk["name"] == "vda" && disk["bytes"] == 1 << 30, "{disk}");
        guest.wait_for_console("app has its-first-value");
        put_secret(&server, "key", "its-second-value", &["--group=all"]);
        guest.wait_for_console("app has its-second-value");

        assert_has(
            &server.cli(&["power", "soft", "node1"]).ok(),
            &["shut down; its stop hooks ran"],
        );
        assert_eq!(stop_hooks(), 1);
        assert_has(&guest.console(), &["reboot: Power down"]);

        // Its BMC still says to boot from the network.
        server.cli(&["power", "on", "node1"]).ok();
        let second = guest.reported("token2");
        assert!(!guest.console().contains("rack: installing"));
        assert_eq!(timeline(&server).matches("local disk: installed").count(), 2);
        assert_eq!(whoami(&first)["error"], "superseded");
        assert_eq!(whoami(&second)["machine"], "node1");
        guest.wait_for_console("app has its-second-value");

        // A shutdown that the machine begins by itself keeps the network up for its hooks too.
        put_secret(
            &server,
            "trigger",
            "1",
            &["--machine=node1", "--restart=systemd-poweroff.service"],
        );
        guest.wait_for_console("reboot: Power down");
        assert_eq!(stop_hooks(), 2);
        assert_eq!(host_keys(), keys);
        for credential in [&first, &second, "its-first-value", "its-second-value"] {
            assert!(!(server.log() + &timeline(&server)).contains(credential));
        }
    }

    #[test]
    fn a_diskless_guest_reboots_into_its_secrets_with_its_own_tpm_alone() {
        let peers = ["cpio", "ipmi_sim", "mke2fs", "qemu-system-x86_64", "swtpm"];
        let Some(rack) = Rack::new(&peers) else { return };
        let start = "echo rack: booted $(cat /proc/sys/kernel/random/boot_id) \
                     with $(cat /run/rackboot/secrets/key) >/dev/console";
        let data = Data::with(&[("groups/all.yaml", "profile: os\nselector: {}\n")]);
        let mut boot =
            System::busybox(&["rdinit=/attesting", "boot_url=${boot_url}"]).publish(&data, "os");
        boot["initrd"].as_array_mut().unwrap().push("/assets/attesting.img".into());
        let options = json!({"agent": true, "hooks": {"start": [{"run": start}]}});
        data.write("profiles/os.json", json!({"boot": boot, "rackboot": options}).to_string());
        let pack = r#"echo attesting | cpio -o -H newc -D "$1/tests/rack" >assets/attesting.img &&
            mkdir ../image && cp "$2" ../image && mke2fs -t ext4 -d ../image ../disk.img 400M"#;
        let words = ["-c", pack, "sh", env!("CARGO_MANIFEST_DIR"), RACKBOOT];
        run(Command::new("sh").args(words).current_dir(data.path(""))).ok();
        fs::remove_dir_all(data.scratch("image")).unwrap();

        let (socket, [mut own, mut other]) = (data.scratch("tpm"), [(); 2].map(|()| Swtpm::new()));
        let channel = format!("socket,id=tpm,path={}", socket.display()).leak();
        let qemu = vec![
            "-chardev",
            channel,
            "-tpmdev",
            "emulator,id=tpm,chardev=tpm",
            "-device",
            "tpm-tis,tpmdev=tpm",
        ];
        let disk = Some(data.scratch("disk.img"));
        let guest = rack.guest(1, &Hardware { disk, qemu, ..Hardware::default() });
        guest.declare(&data, "ip: 10.77.0.11");
        let server = rack.serve(
            &data,
            &["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"],
        );
        put_secret(&server, "key", "its-secret", &["--group=all"]);
        own.start_for_qemu(&socket);
        server.cli(&["machine", "provision", "node1", "--until=ready", "--timeout=600"]).ok();
        for number in 0..3 {
            let line = wait_for("its start hook", Duration::from_secs(600), || {
                let console = guest.console();
                Some(console.split("rack: booted ").nth(number + 1)?.split_once('\n')?.0.to_owned())
            });
            let (kernel_boot, secret) = line.split_once(" with").unwrap();
            assert_eq!(secret, " its-secret");
            if number < 2 {
                put_secret(&server, "restart", kernel_boot, &["--machine=node1"]);
            }
        }
        assert_eq!(timeline(&server).matches("its TPM approves it").count(), 2);

        server.cli(&["power", "off", "node1"]).ok();
        own.stop();
        other.start_for_qemu(&socket);
        server.cli(&["power", "on", "node1"]).ok();
        guest.wait_for_console("has another TPM");
        assert!(
            !guest.console().contains("rack: booted") && !guest.console().contains("checked in")
        );
        assert_eq!(server.machine("node1")["agent"]["status"], "offline (TPM proof failed)");
    }
}
