//! Under Secure Boot, a machine with nothing to install leaves the network's GRUB for its disk.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use crate::{
    rack::{Firmware, Hardware, Rack, image},
    support::{Data, RACKBOOT, run, wait_for},
};

const PEERS: [&str; 5] = ["ipmi_sim", "mcopy", "mkfs.fat", "qemu-system-x86_64", "sfdisk"];

/// A disk with shim and GRUB in `EFI/DIR`. Its GRUB prints its name.
fn disk(rack: &Rack, name: &str, dir: &str, shim: &str) -> Option<PathBuf> {
    let script = r#"set -e; PATH=$PATH:/usr/sbin; mkdir -p "$1.d/EFI/$2" "$1.d/grub"
        cp "$4/shimx64.efi" "$1.d/EFI/$2/$3"; cp "$4/grubx64.efi" "$1.d/EFI/$2"
        echo "echo 'rack: disk=$1'" | tee "$1.d/grub/grub.cfg" >"$1.d/EFI/$2/grub.cfg"
        truncate -s 40M "$1"; printf 'label: gpt\n1M,32M,U\n' | sfdisk --quiet "$1"
        mkfs.fat -F 16 -s 4 --offset 2048 "$1" 32768; mcopy -sm -i "$1@@1M" "$1.d"/* ::"#;
    let mut build = Command::new("sh");
    build.args(["-c", script, "-", name, dir, shim]).arg(image("secure-boot"));
    run(build.current_dir(rack.dir())).ok();
    Some(rack.dir().join(name))
}

/// Returns the name of the disk that it started, and how often it restarted first.
fn boot(
    rack: &Rack,
    grub: &str,
    disk: Option<PathBuf>,
    second_disk: Option<PathBuf>,
) -> (String, usize) {
    let data = Data::with(&[
        ("groups/rack.yaml", "selector: {}\nprofile: installer\n"),
        ("profiles/installer.yaml", "boot: {kernel: /assets/x}\nrackboot: {install: true}\n"),
    ]);
    fs::create_dir_all(data.path("assets/loaders")).unwrap();
    for (part, name) in [("secure-boot", "shimx64.efi"), (grub, "grubx64.efi")] {
        symlink(image(part).join(name), data.path("assets/loaders").join(name)).unwrap();
    }
    let dhcp = ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
    let _server = rack.serve(&data, &[&dhcp[..], &["--loader=grub"]].concat());
    let firmware = Firmware::SecureBoot;
    // It would wait a minute for this on its way to the disk.
    let qemu = vec!["-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n"];
    let guest = rack.guest(
        1,
        &Hardware { firmware, disk, second_disk, qemu, server_board: true, ..Hardware::default() },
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
    (guest.reported("disk"), guest.console().matches("rackboot: restarting").count())
}

mod full {
    use super::*;

    #[test]
    fn debian_12s_grub_starts_the_only_system() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let only = disk(&rack, "only", "debian", "shimx64.efi");
        assert_eq!(boot(&rack, "secure-boot", only, None), ("only".into(), 0));
    }
}

/// The firmware waits out its HTTP boot first.
mod systems {
    use super::*;

    #[test]
    fn debian_13s_grub_leaves_a_choice_of_disks_to_the_firmware() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let first = disk(&rack, "first", "BOOT", "BOOTX64.EFI");
        let second = disk(&rack, "second", "debian", "shimx64.efi");
        assert_eq!(boot(&rack, "recent", first, second), ("first".into(), 1));
    }
}
