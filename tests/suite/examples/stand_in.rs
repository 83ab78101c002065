//! An example, as `rackboot init` writes it, for a guest that runs `tests/rack/stand-in`.
//!
//! The network has no router and no DNS.

use std::{
    fs::File,
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use super::configs::init;
use crate::{
    rack::{FIRST_DISK, Firmware, Guest, Hardware, PATIENCE, Rack},
    support::{Data, Ran, Server, run, wait_for},
};

const PEERS: [&str; 7] =
    ["cpio", "depmod", "ipmi_sim", "mcopy", "mkfs.fat", "qemu-system-x86_64", "sfdisk"];
const DHCP: [&str; 3] =
    ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];

/// Puts the stand-in where `assets fetch` would put each system.
fn publish(data: &Data, image: &Path) {
    let flatcar = "flatcar/1.0.0/flatcar_production";
    data.write("assets/flatcar/1.0.0/version.txt", "FLATCAR_VERSION=1.0.0\n");
    data.write(&format!("assets/{flatcar}_image.bin.bz2.sig"), "good");
    symlink("1.0.0", data.path("assets/flatcar/current")).unwrap();
    for unread in ["fedora-coreos/rootfs.img", "ubuntu/live-server.iso", "ubuntu/shim.efi"] {
        data.write(&format!("assets/{unread}"), "unread");
    }
    data.write("assets/k3s/k3s", include_str!("../../rack/stand-ins/k3s"));
    for (file, asset) in [
        ("vmlinuz", "fedora-coreos/kernel"),
        ("initrd.img", "fedora-coreos/initramfs.img"),
        ("vmlinuz", &format!("{flatcar}_pxe.vmlinuz")),
        ("initrd.img", &format!("{flatcar}_pxe_image.cpio.gz")),
        ("flatcar.img", &format!("{flatcar}_image.bin.bz2")),
        ("vmlinuz", "ubuntu/vmlinuz"),
        ("initrd.img", "ubuntu/initrd"),
    ] {
        symlink(image.join(file), data.path("assets").join(asset)).unwrap();
    }
}

/// What `/dev/sda` is like. There is a `/dev/sdb` too.
#[derive(Clone, Copy, PartialEq)]
pub enum Disk {
    Blank,
    /// As `tests/rack/stand-ins/use-disks` leaves it.
    Used,
    TooSmall,
    /// Blank, and no selector names it.
    Unselected,
}

pub struct Site {
    pub guest: Guest,
    pub server: Server,
    pub rack: Rack,
}

impl Site {
    /// The guest is `node1`, with these labels. `None` means that the test was skipped.
    pub fn new(example: &str, labels: &str, firmware: Firmware, disk: Disk) -> Option<Self> {
        let rack = Rack::for_sockets(&PEERS)?;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rack/stand-in");
        let image = PathBuf::from(run(&mut Command::new(script)).ok().trim_end());
        let data = Data::with(&[]);
        init(&data, example, &[]);
        publish(&data, &image);

        let [first, second] = ["sda", "sdb"].map(|name| rack.dir().join(name));
        let size = if disk == Disk::TooSmall { 100 << 20 } else { 1 << 30 };
        File::create(&first).unwrap().set_len(size).unwrap();
        File::create(&second).unwrap().set_len(200 << 20).unwrap();
        // A reboot ends in power off, so that `start_from_disk` can end the BMC's override as boards do.
        let qemu = format!(
            "-m 1024 -no-reboot -smbios type=1,product={} \
             -drive if=virtio,format=raw,readonly=on,file={} \
             -drive if=none,id=second,format=raw,cache=unsafe,file={} \
             -device scsi-hd,drive=second,scsi-id=1",
            if disk == Disk::Used { "used" } else { "new" },
            image.join("system.img").display(),
            second.display(),
        );
        let qemu = qemu.leak().split(' ').collect();
        let hardware = Hardware {
            firmware,
            disk: Some(first),
            server_board: true,
            qemu,
            ..Hardware::default()
        };
        let guest = rack.guest(1, &hardware);
        let selector = if disk == Disk::Unselected { "null" } else { FIRST_DISK };
        guest.declare(
            &data,
            &format!("ip: 10.77.0.11\ndisk: {selector}\nlabels: {{system: {example}, {labels}}}"),
        );
        Some(Self { server: rack.serve(&data, &DHCP), guest, rack })
    }

    pub fn provision(&self, until: &str) -> Ran {
        self.server.cli(&[
            "machine",
            "provision",
            "node1",
            "--yes",
            "--timeout=600",
            "--until",
            until,
        ])
    }

    /// Waits for the installer to reboot, and then for the installed system to be ready.
    pub fn start_from_disk(&self) {
        wait_for("the installer to reboot", PATIENCE, || {
            self.guest.console().contains("reboot: Restarting system").then_some(())
        });
        for words in
            [["power", "off", "node1"], ["bootdev", "disk", "node1"], ["power", "on", "node1"]]
        {
            self.server.cli(&words).ok();
        }
        wait_for("the machine to be ready", PATIENCE, || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            (self.server.machine("node1")["agent"]["ready"] == true).then_some(())
        });
    }

    /// What a script prints as root in the guest, errors included.
    pub fn shell(&self, script: &str) -> String {
        self.rack.within("server", || {
            let connect = || TcpStream::connect("10.77.0.11:7").ok();
            let mut stream = wait_for("the guest's shell", PATIENCE, connect);
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            writeln!(stream, "{{ {script}\n}} </dev/null 2>&1").unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            let mut printed = String::new();
            stream.read_to_string(&mut printed).unwrap();
            printed
        })
    }

    pub fn timeline(&self) -> String {
        self.server.cli(&["machine", "timeline", "node1"]).ok()
    }
}
