//! A rack's guests.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use serde_json::json;

use super::{
    fixture::{Rack, image},
    vendor_rom,
};
use crate::support::{Data, run, wait_for};

/// About ten times what the slowest boot takes on an idle machine.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// What udev calls the disk of a server board.
pub const FIRST_DISK: &str = "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_disk";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Firmware {
    /// SeaBIOS, with iPXE as the NIC's ROM. The quickest.
    #[default]
    Bios,
    /// SeaBIOS, with a ROM that must be given a loader.
    BiosChainload,
    /// OVMF, with its own PXE stack.
    Uefi,
    UefiHttp,
    UefiIpv6,
    SecureBoot,
    Arm64,
}

/// A kernel, an initrd and their arguments.
#[derive(Clone, Debug)]
pub struct System {
    pub kernel: PathBuf,
    pub initrd: PathBuf,
    pub args: Vec<String>,
}

impl System {
    /// The system of `tests/rack/init`, which fetches its config and reports on the console.
    pub fn busybox(args: &[&str]) -> Self {
        Self::of_image(&image("amd64"), &[&["console=ttyS0"], args].concat())
    }

    pub fn busybox_arm64(args: &[&str]) -> Self {
        Self::of_image(&image("arm64"), &[&["console=ttyAMA0"], args].concat())
    }

    /// Links the kernel and the initrd into `assets/ID`, and returns a profile's `boot`.
    pub fn publish(&self, data: &Data, id: &str) -> serde_json::Value {
        let dir = data.path("assets").join(id);
        fs::create_dir_all(&dir).unwrap();
        symlink(&self.kernel, dir.join("vmlinuz")).unwrap();
        symlink(&self.initrd, dir.join("initrd.img")).unwrap();
        let initrd = format!("/assets/{id}/initrd.img");
        json!({"kernel": format!("/assets/{id}/vmlinuz"), "initrd": [initrd], "args": self.args})
    }

    fn of_image(dir: &Path, args: &[&str]) -> Self {
        // Each of these saves seconds under emulation.
        let quick =
            ["quiet", "cryptomgr.notests", "mitigations=off", "no_timer_check", "norandmaps"];
        let args = quick.iter().chain(args).map(ToString::to_string).collect();
        Self { kernel: dir.join("vmlinuz"), initrd: dir.join("initrd.img"), args }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Hardware {
    pub firmware: Firmware,
    /// A raw image or a `.qcow2`, seen as `/dev/vda`. It boots unless the BMC was told `pxe`.
    pub disk: Option<PathBuf>,
    /// Started at each power-on, in place of any boot device.
    pub direct: Option<System>,
    /// On the far link, behind the router.
    pub far: bool,
    /// A first NIC that has no cable, whose MAC has 01 in place of 00.
    pub spare_nic: bool,
    /// Wired as the examples expect: the disk is `/dev/sda`, and the BMC's console `ttyS1`.
    pub server_board: bool,
    /// The disk is an NVMe drive, whose serial number is NVME and the guest's number.
    pub nvme: bool,
    /// Its system can reach its BMC through `/dev/ipmi0`.
    pub in_band_bmc: bool,
    /// More for QEMU, such as `-m 1024`.
    pub qemu: Vec<&'static str>,
    /// A raw image that is `/dev/sdb` on a server board, and last in the boot order.
    pub second_disk: Option<PathBuf>,
}

pub struct Guest {
    pub name: String,
    pub mac: String,
    /// The address of its BMC on the server's host. The login is admin/secret, with suite 3.
    pub bmc: String,
    home: PathBuf,
}

impl Rack {
    /// Adds the guest `nodeNUMBER`, switched off. It needs `ipmi_sim` and QEMU.
    pub fn guest(&self, number: u8, hardware: &Hardware) -> Guest {
        self.take_turn();
        let name = format!("node{number}");
        let firmware = match hardware.firmware {
            Firmware::Bios => "bios",
            Firmware::BiosChainload => "bios-chainload",
            Firmware::Uefi => "uefi",
            Firmware::UefiHttp => "uefi-http",
            Firmware::UefiIpv6 => "uefi-ipv6",
            Firmware::SecureBoot => "secure-boot",
            Firmware::Arm64 => "arm64",
        };
        let mut add = self.action("guest");
        add.args([&name, &number.to_string(), firmware]).args(&hardware.qemu);
        add.env("DISK", hardware.disk.clone().unwrap_or_default());
        add.env("LINK", if hardware.far { "far" } else { "rack" });
        add.env("SPARE_NIC", if hardware.spare_nic { "1" } else { "" });
        add.env("SERVER_BOARD", if hardware.server_board { "1" } else { "" });
        add.env("NVME", if hardware.nvme { "1" } else { "" });
        add.env("IN_BAND_BMC", if hardware.in_band_bmc { "1" } else { "" });
        if hardware.firmware == Firmware::BiosChainload {
            add.args(vendor_rom::disguise(&self.dir().join(format!("{name}-rom"))));
        }
        if let Some(disk) = &hardware.second_disk {
            add.env("SECOND_DISK", disk);
        }
        if let Some(System { kernel, initrd, args }) = &hardware.direct {
            add.arg("-kernel").arg(kernel).arg("-initrd").arg(initrd);
            add.args(["-append", &args.join(" ")]);
        }
        run(&mut add).ok();
        let mac = format!("52:54:00:77:00:{number:02x}");
        Guest { mac, bmc: format!("127.77.0.{number}"), home: self.dir().join(&name), name }
    }

    /// A guest's BMC is on the server's loopback. This offers it to other hosts, at 10.77.0.1.
    pub fn relay_bmc(&self, guest: &Guest) {
        run(self.action("relay").arg(&guest.bmc)).ok();
    }
}

impl Guest {
    /// Writes its machine file. `more` is YAML to add.
    pub fn declare(&self, data: &Data, more: &str) {
        let Self { name, mac, bmc, .. } = self;
        let bmc = format!("{{address: \"ipmi://{bmc}\", username: admin, password: secret}}");
        data.write(
            &format!("machines/{name}.yaml"),
            format!("macs: [\"{mac}\"]\nbmc: {bmc}\n{more}\n"),
        );
    }

    /// The file in which its UEFI firmware keeps its variables.
    pub fn variables(&self) -> PathBuf {
        self.home.join("vars.fd")
    }

    pub fn wait_for_console(&self, text: &str) {
        let what = format!("{} to show {text:?}", self.name);
        wait_for(&what, PATIENCE, || self.console().contains(text).then_some(()));
    }

    /// What the serial port has shown since the latest power-on.
    pub fn console(&self) -> String {
        let all = fs::read(self.home.join("console")).unwrap();
        String::from_utf8_lossy(&all).rsplit("rack: power=on").next().unwrap().replace('\r', "")
    }

    /// Waits for a whole line `rack: NAME=VALUE` on the console, and returns the value.
    pub fn reported(&self, name: &str) -> String {
        wait_for(&format!("{} to report {name}", self.name), PATIENCE, || {
            let console = self.console();
            let value = console.split_once(&format!("rack: {name}=")).map(|(_, rest)| rest);
            assert!(value.is_some() || !console.contains("rack: finished"), "no {name} reported");
            Some(value?.split_once('\n')?.0.to_owned())
        })
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if thread::panicking() {
            let qemu = fs::read_to_string(self.home.join("qemu.log")).unwrap_or_default();
            let console = self.console().replace('\x1b', "^[");
            eprintln!("--- the console of {}\n{console}\n{qemu}", self.name);
        }
    }
}
