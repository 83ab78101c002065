//! Under Secure Boot, a machine with nothing to install leaves the network's GRUB for its disk.

mod full {
    use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

    use crate::{
        rack::{Firmware, Hardware, Rack, image},
        support::{Data, RACKBOOT, run, wait_for},
    };

    const PEERS: [&str; 5] = ["ipmi_sim", "mcopy", "mkfs.fat", "qemu-system-x86_64", "sfdisk"];

    /// A disk with shim and GRUB in `EFI/DIR`, written on `date`. Its GRUB prints its name.
    fn disk(rack: &Rack, name: &str, dir: &str, shim: &str, date: &str) -> Option<PathBuf> {
        let script = r#"set -e; PATH=$PATH:/usr/sbin; mkdir -p "$1.d/EFI/$2" "$1.d/grub"
            cp "$5/shimx64.efi" "$1.d/EFI/$2/$3"; cp "$5/grubx64.efi" "$1.d/EFI/$2"
            echo "echo 'rack: disk=$1'" | tee "$1.d/grub/grub.cfg" >"$1.d/EFI/$2/grub.cfg"
            touch -d "$4" "$1.d/EFI/$2"/*
            truncate -s 40M "$1"; printf 'label: gpt\n1M,32M,U\n' | sfdisk --quiet "$1"
            mkfs.fat -F 16 -s 4 --offset 2048 "$1" 32768; mcopy -sm -i "$1@@1M" "$1.d"/* ::"#;
        let mut build = Command::new("sh");
        build.args(["-c", script, "-", name, dir, shim, date]).arg(image("secure-boot"));
        run(build.current_dir(rack.dir())).ok();
        Some(rack.dir().join(name))
    }

    /// Returns the name of the disk that it started.
    fn boot(
        rack: &Rack,
        grub: &str,
        disk: Option<PathBuf>,
        second_disk: Option<PathBuf>,
    ) -> String {
        let data = Data::with(&[
            ("groups/rack.yaml", "selector: {}\nprofile: installer\n"),
            ("profiles/installer.yaml", "boot: {kernel: /assets/x}\nrackboot: {install: true}\n"),
        ]);
        fs::create_dir_all(data.path("assets/loaders")).unwrap();
        for (part, name) in [("secure-boot", "shimx64.efi"), (grub, "grubx64.efi")] {
            symlink(image(part).join(name), data.path("assets/loaders").join(name)).unwrap();
        }
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
        let _server = rack.serve(&data, &[&dhcp[..], &["--loader=grub"]].concat());
        let firmware = Firmware::SecureBoot;
        let guest = rack.guest(
            1,
            &Hardware { firmware, disk, second_disk, server_board: true, ..Hardware::default() },
        );
        for words in [&["chassis", "bootdev", "pxe"][..], &["power", "on"]] {
            let login = ["ipmi", "-H", &guest.bmc, "-U", "admin", "-P", "secret"];
            run(rack.command(RACKBOOT).args(login).args(words)).ok();
        }
        wait_for("a disk to start", crate::rack::PATIENCE, || {
            assert!(!guest.console().contains("Boot Manager"), "the firmware opened its menu");
            guest.console().contains("rack: disk=").then_some(())
        });
        assert!(guest.console().contains("rackboot: booting from the local disk"));
        guest.reported("disk")
    }

    #[test]
    fn debian_12s_grub_starts_a_disk_that_has_only_the_default_loader() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let only = disk(&rack, "only", "BOOT", "BOOTX64.EFI", "2026-01-01");
        assert_eq!(boot(&rack, "secure-boot", only, None), "only");
    }

    #[test]
    fn debian_13s_grub_starts_the_system_that_was_installed_last() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let old = disk(&rack, "old", "ubuntu", "shimx64.efi", "2024-01-01");
        let new = disk(&rack, "new", "debian", "shimx64.efi", "2026-01-01");
        assert_eq!(boot(&rack, "recent", old, new), "new");
    }
}
