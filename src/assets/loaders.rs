//! Which loader suits which firmware, and where it is found.

use std::{
    fs::{File, Metadata},
    io::Read,
    os::unix::fs::FileExt,
};

use super::directory::Assets;
use crate::model::{Firmware, Loader};

/// What iPXE is told to run. It is short and holds no token, because it goes in a DHCP header.
pub const SCRIPT_PATH: &str = "/start.ipxe";
/// The header's `file` field, less its NUL.
pub const MAX_BOOT_FILE: usize = 127;
const LARGEST_LOADER: u64 = 16 << 20;

/// How the names of PXELINUX's and iPXE's programs for a BIOS end.
const FOR_BIOS: [&str; 4] = [".0", ".pxe", ".kpxe", ".kkpxe"];
const IPXE: &str =
    "run `rackboot assets fetch ipxe`, or install the package ipxe (ipxe-bootimgs on Fedora)";
pub const FROM_IPXE_ORG: &str = "get the signed build of iPXE 2.0 or later from ipxe.org";

/// A loader's name, where distributions put it, and how to get it.
const KNOWN: &[(&str, &[&str], &str)] = &[
    ("undionly.kpxe", &["/usr/lib/ipxe/undionly.kpxe", "/usr/share/ipxe/undionly.kpxe"], IPXE),
    ("ipxe.pxe", &["/usr/lib/ipxe/ipxe.pxe", "/usr/share/ipxe/ipxe.pxe"], IPXE),
    (
        "snponly.efi",
        &["/usr/lib/ipxe/snponly.efi", "/usr/share/ipxe/ipxe-snponly-x86_64.efi"],
        IPXE,
    ),
    (
        "ipxe.efi",
        &[
            "/usr/lib/ipxe/ipxe.efi",
            "/usr/lib/ipxe/ipxe-amd64.efi",
            "/usr/share/ipxe/ipxe-x86_64.efi",
        ],
        IPXE,
    ),
    (
        "ipxe-i386.efi",
        &["/usr/lib/ipxe/ipxe-i386.efi", "/usr/share/ipxe/ipxe-i386.efi"],
        "get it from ipxe.org",
    ),
    (
        "ipxe-arm64.efi",
        &["/usr/lib/ipxe/ipxe-arm64.efi", "/usr/share/ipxe/arm64-efi/snponly.efi"],
        "run `rackboot assets fetch ipxe`, or install the package ipxe of Debian 13 or later",
    ),
    ("ipxe-arm32.efi", &[], "get it from ipxe.org"),
    ("ipxe-riscv32.efi", &["/usr/lib/ipxe/ipxe-riscv32.efi"], "get it from ipxe.org"),
    ("ipxe-riscv64.efi", &["/usr/lib/ipxe/ipxe-riscv64.efi"], "get it from ipxe.org"),
    ("ipxe-loong64.efi", &["/usr/lib/ipxe/ipxe-loong64.efi"], "get it from ipxe.org"),
    ("ipxe-shim.efi", &[], FROM_IPXE_ORG),
    ("ipxe-arm64-shim.efi", &[], FROM_IPXE_ORG),
    (
        "shimx64.efi",
        &["/usr/lib/shim/shimx64.efi.signed.latest", "/usr/lib/shim/shimx64.efi.signed"],
        "install the package shim-signed",
    ),
    (
        "shimaa64.efi",
        &["/usr/lib/shim/shimaa64.efi.signed.latest", "/usr/lib/shim/shimaa64.efi.signed"],
        "get it from the arm64 package shim-signed",
    ),
    (
        "grubx64.efi",
        &["/usr/lib/grub/x86_64-efi-signed/grubnetx64.efi.signed"],
        "install the package grub-efi-amd64-signed",
    ),
    (
        "grubaa64.efi",
        &["/usr/lib/grub/arm64-efi-signed/grubnetaa64.efi.signed"],
        "get grubnetaa64.efi.signed from the package grub-efi-arm64-signed",
    ),
];

/// The file that firmware is given, and the one that a shim goes on to ask for. iPXE's shim gets
/// that name by dropping a final `-shim` from its own.
pub fn loader_name(firmware: Firmware, loader: &Loader) -> (&str, Option<&'static str>) {
    match (firmware, loader) {
        (_, Loader::File(path)) => (path, None),
        (Firmware::Bios, Loader::IpxeNative) => ("ipxe.pxe", None),
        (Firmware::Bios, _) => ("undionly.kpxe", None),
        (Firmware::UefiX86, _) => ("ipxe-i386.efi", None),
        (Firmware::UefiArm32, _) => ("ipxe-arm32.efi", None),
        (Firmware::UefiRiscv32, _) => ("ipxe-riscv32.efi", None),
        (Firmware::UefiRiscv64, _) => ("ipxe-riscv64.efi", None),
        (Firmware::UefiLoong64, _) => ("ipxe-loong64.efi", None),
        (Firmware::UefiX64, Loader::Ipxe) => ("snponly.efi", None),
        (Firmware::UefiX64, Loader::IpxeNative) => ("ipxe.efi", None),
        (Firmware::UefiX64, Loader::IpxeShim) => ("ipxe-shim.efi", Some("ipxe.efi")),
        (Firmware::UefiX64, Loader::Grub) => ("shimx64.efi", Some("grubx64.efi")),
        (Firmware::UefiArm64, Loader::Ipxe | Loader::IpxeNative) => ("ipxe-arm64.efi", None),
        (Firmware::UefiArm64, Loader::IpxeShim) => ("ipxe-arm64-shim.efi", Some("ipxe-arm64.efi")),
        (Firmware::UefiArm64, Loader::Grub) => ("shimaa64.efi", Some("grubaa64.efi")),
    }
}

/// Where HTTP serves a loader.
pub fn loader_path(name: &str) -> String {
    let known = KNOWN.iter().any(|(known, ..)| *known == name);
    format!("/{}/{name}", if known { "loaders" } else { "assets" })
}

/// Refuses a server URL that DHCP would cut short.
pub fn check_boot_url(base_url: &str) -> Result<(), String> {
    let paths = KNOWN.iter().map(|(name, ..)| loader_path(name).len());
    match MAX_BOOT_FILE - paths.max().unwrap_or_default() {
        room if base_url.len() <= room => Ok(()),
        room => Err(format!(
            "DHCP has room for a URL of {room} bytes, and {base_url} is longer; shorten --public-url"
        )),
    }
}

impl Assets {
    /// Opens one of the loaders that we know: the operator's copy, or else one that was fetched, or else
    /// the distribution's.
    pub fn open_loader(&self, name: &str) -> Option<(File, Metadata)> {
        let (_, packaged, _) = KNOWN.iter().find(|(known, ..)| *known == name)?;
        let mut packaged = packaged.iter().filter_map(|path| {
            let file = File::open(path).ok()?;
            file.metadata().ok().map(|found| (file, found))
        });
        let fetched = || self.open(&format!("ipxe/{name}")).ok().filter(|it| it.1.is_file());
        self.own_loader(name).or_else(fetched).or_else(|| packaged.find(|it| it.1.is_file()))
    }

    pub fn own_loader(&self, name: &str) -> Option<(File, Metadata)> {
        let paths = [format!("loaders/{name}"), name.into()];
        paths.iter().filter_map(|path| self.open(path).ok()).find(|it| it.1.is_file())
    }

    /// Whether a file of the operator's plainly cannot run on this firmware. `None` is neither BIOS nor UEFI.
    pub fn is_for_other_firmware(&self, name: &str, firmware: Option<Firmware>) -> bool {
        let Ok((file, _)) = self.open(name) else { return false };
        let read = |at: u32| {
            let mut bytes = [0; 4];
            file.read_exact_at(&mut bytes, at.into()).ok().map(|()| bytes)
        };
        // A UEFI program is a PE file, whose header names its processor.
        let header = read(0).filter(|start| start.starts_with(b"MZ")).and_then(|_| read(0x3c));
        let header = header.map(u32::from_le_bytes).filter(|at| read(*at) == Some(*b"PE\0\0"));
        match header.and_then(|at| read(at.checked_add(4)?)) {
            Some([low, high, ..]) => !firmware
                .map_or(&[][..], Firmware::machine_types)
                .contains(&u16::from_le_bytes([low, high])),
            None => {
                firmware != Some(Firmware::Bios) && FOR_BIOS.iter().any(|end| name.ends_with(end))
            }
        }
    }

    /// Whether it is an iPXE for UEFI that is too old to fetch `autoexec.ipxe`.
    pub fn is_old_ipxe(&self, name: &str) -> bool {
        let mut bytes = Vec::new();
        if let Some((file, _)) = self.open_loader(name).filter(|_| name.ends_with(".efi")) {
            drop(file.take(LARGEST_LOADER).read_to_end(&mut bytes));
        }
        let holds = |text: &[u8]| bytes.windows(text.len()).any(|part| part == text);
        holds(b"Ctrl-B") && !holds(b"autoexec.ipxe")
    }

    /// Why a loader cannot be served, and what to do about it.
    pub fn loader_fault(&self, name: &str) -> Option<String> {
        let assets =
            self.root().map_or("the assets directory".into(), |it| it.display().to_string());
        match KNOWN.iter().find(|(known, ..)| *known == name) {
            Some((.., remedy)) => self.open_loader(name).is_none().then(|| {
                format!("the loader {name} is missing; {remedy}, or put it in {assets}/loaders")
            }),
            None => (!self.open(name).is_ok_and(|(_, found)| found.is_file()))
                .then(|| format!("the loader {name} is missing; put it in {assets}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipxes_shim_is_named_so_that_it_asks_for_the_ipxe_of_its_own_processor() {
        for firmware in [Firmware::UefiX64, Firmware::UefiArm64] {
            let (shim, then) = loader_name(firmware, &Loader::IpxeShim);
            assert_eq!(shim.strip_suffix("-shim.efi").unwrap().to_owned() + ".efi", then.unwrap());
            assert!(loader_path(shim).starts_with("/loaders/"));
        }
    }
}
