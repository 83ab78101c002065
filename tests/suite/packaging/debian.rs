//! The Debian package, in a guest with real dpkg and systemd.

mod full {
    use std::{
        fs::{self, File},
        path::Path,
        process::Command,
    };

    use serde_json::json;

    use crate::{
        packaging::packaged,
        rack::{Firmware, Hardware, PATIENCE, Rack, System},
        support::{Data, RACKBOOT, Ran, assert_has, have, run, wait_for},
    };

    const PEERS: [&str; 7] =
        ["cpio", "dpkg-deb", "ipmi_sim", "mke2fs", "qemu-system-x86_64", "readelf", "strip"];
    const SETTINGS: &str = "s/^#address:/address:/; s/^#dhcp:.*/dhcp: server/
        s/^#dhcp-interface:.*/dhcp-interface: [eth0]/
        s/^#dhcp-range:.*/dhcp-range: [10.77.0.100-10.77.0.199]/";

    /// Makes `rackboot_1.deb` and `rackboot_2.deb` in `dir`. `RACKBOOT_TEST_BINARY` can name a release's binary.
    fn build_packages(dir: &Path) {
        let binary = std::env::var_os("RACKBOOT_TEST_BINARY").unwrap_or(RACKBOOT.into());
        for revision in ["1", "2"] {
            let mut build = Command::new(packaged("debian/build"));
            // An emulated guest would take minutes to expand them.
            build.arg(&binary).arg(dir).arg(revision).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
            fs::rename(
                run(&mut build).ok().trim_end(),
                dir.join(format!("rackboot_{revision}.deb")),
            )
            .unwrap();
        }
    }

    #[test]
    fn lintian_finds_no_error_and_no_warning() {
        if !have(&["dpkg-deb", "lintian", "readelf", "strip"]) {
            return;
        }
        let (dir, mut build) =
            (tempfile::tempdir().unwrap(), Command::new(packaged("debian/build")));
        build.arg(RACKBOOT).arg(dir.path());
        build.envs([("DPKG_DEB_COMPRESSOR_TYPE", "gzip"), ("DPKG_DEB_COMPRESSOR_LEVEL", "1")]);
        let package = run(&mut build).ok();
        let ran =
            run(Command::new("lintian").args(["--fail-on=error,warning", package.trim_end()]));
        assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    }

    /// Runs a script as root in the guest of `tests/rack/appliance`.
    fn shell(rack: &Rack, script: &str) -> Ran {
        let file = rack.dir().join("script");
        fs::write(
            &file,
            format!("(set -e; cd /root\n{script}\n) </dev/null 2>&1; echo \"status $?\"; exit\n"),
        )
        .unwrap();
        let mut socat = rack.command("socat");
        socat.args(["-t", &PATIENCE.as_secs().to_string(), "-", "TCP:10.77.0.5:7"]);
        let Ran { stdout, stderr, .. } = run(socat.stdin(File::open(file).unwrap()));
        let (printed, status) = stdout.rsplit_once("status ").unwrap_or((&stdout, ""));
        Ran { code: status.trim().parse().ok(), stdout: printed.into(), stderr }
    }

    #[test]
    fn a_guest_installs_it_boots_another_and_keeps_its_data() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let image =
            run(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rack/appliance")))
                .ok();
        let image = Path::new(image.trim_end());
        let data = Data::with(&[
            ("groups/all.yaml", "selector: {}\nprofile: node\n"),
            ("generic/token", "{{.rackboot.token}}"),
        ]);
        let system = System::busybox(&["ignition.config.url=${boot_url}/generic"]);
        let profile = json!({"generic_id": "token", "boot": system.publish(&data, "node")});
        data.write("profiles/node.json", profile.to_string());
        build_packages(&data.scratch(""));
        let delivery = rack.dir().join("delivery.tar");
        run(Command::new("tar")
            .arg("-chf")
            .arg(&delivery)
            .arg("-C")
            .arg(data.scratch(""))
            .arg("."))
        .ok();

        let direct = System {
            kernel: image.join("vmlinuz"),
            initrd: image.join("initrd.img"),
            ..System::busybox(&["rdinit=/start"])
        };
        let disks = [image.join("root.img"), delivery]
            .map(|it| format!("if=virtio,format=raw,snapshot=on,file={}", it.display()));
        let qemu = vec![
            "-m",
            "1024",
            "-drive",
            disks[0].clone().leak(),
            "-drive",
            disks[1].clone().leak(),
        ];
        let appliance =
            rack.guest(1, &Hardware { direct: Some(direct), qemu, ..Hardware::default() });
        let login = ["ipmi", "-H", &appliance.bmc, "-U", "admin", "-P", "secret", "power", "on"];
        run(rack.command(RACKBOOT).args(login)).ok();
        let sh = |script: &str| shell(&rack, script).ok();
        wait_for("the guest's shell", PATIENCE, || shell(&rack, "true").code);

        // Once dpkg returns, the server has said that it is ready.
        let installed = sh("tar -xf /dev/vdb --no-same-owner; dpkg -i ipxe_*.deb rackboot_1.deb
            rackboot machine list; systemctl is-enabled rackboot; dpkg-query -W -f '${Depends}\n' rackboot
            busybox netstat -ltun; cat /proc/$(systemctl show -P MainPID rackboot)/status");
        // CAP_NET_BIND_SERVICE and CAP_NET_RAW.
        let confined = ["CapBnd:\t0000000000002400", "NoNewPrivs:\t1", "Seccomp:\t2"];
        assert_has(&installed, &[&confined[..], &["\nenabled\nipxe", "127.0.0.1:8080"]].concat());
        assert!(!installed.contains("Uid:\t0") && !installed.contains("udp"), "{installed}");
        sh("systemd-analyze security --threshold=20 rackboot");

        let machine =
            rack.guest(2, &Hardware { firmware: Firmware::BiosChainload, ..Hardware::default() });
        rack.relay_bmc(&machine);
        let provisioned = sh(&format!(
            "cp -r data/* /var/lib/rackboot; sed -i '{SETTINGS}' /etc/rackboot/rackboot.yaml; systemctl restart rackboot
            echo secret >/etc/rackboot/password
            rackboot machine add node2 --mac {} --bmc 10.77.0.1 --bmc-username admin --bmc-password-file /etc/rackboot/password
            rackboot machine provision node2 --wait --timeout {}",
            machine.mac, PATIENCE.as_secs()
        ));
        assert_has(&provisioned, &["is to load undionly.kpxe", "leased 10.77.0.100"]);
        assert_has(&machine.reported("whoami"), &[r#""machine":"node2""#]);

        assert_has(&sh("rackboot doctor"), &["undionly.kpxe"]);

        // Its token needs the catalog, the database and the keys.
        let whoami = format!(
            "busybox wget -qO- --header 'Authorization: Bearer {}' http://127.0.0.1:8080/v1/whoami",
            machine.reported("token")
        );
        let pid = "systemctl show -P MainPID rackboot";
        let upgraded = sh(&format!(
            "old=$({pid}); dpkg -i rackboot_2.deb; [ $({pid}) != $old ]; rackboot dhcp status; {whoami}"
        ));
        assert_has(&upgraded, &["-2) over (", "10.77.0.0/24", "node2"]);
        let purged = sh(&format!(
            "dpkg --purge rackboot; [ $({pid}) = 0 ]; [ ! -e /etc/rackboot/rackboot.yaml ]"
        ));
        assert_has(&purged, &["Keeping /var/lib/rackboot"]);
        assert_has(&sh(&format!("dpkg -i rackboot_2.deb >/dev/null; {whoami}")), &["node2"]);
    }
}
