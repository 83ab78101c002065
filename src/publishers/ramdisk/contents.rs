//! What the ramdisk takes from the packages. The kernel and its modules keep their signed bytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::Path,
};

use anyhow::{Context, bail, ensure};
use elf::{ElfBytes, abi, endian::AnyEndian};

use crate::{
    assets::Initramfs,
    disks::Compression,
    model::kernel_modules::{DIRECTORY, INDEX, ModuleIndex, ModuleInfo, plain_name},
    publishers::{apt, releases::Arch},
};

/// The starts of the paths under `kernel/` that are taken, with whatever those need.
const WANTED: [&str; 34] = [
    "drivers/ata/",
    "drivers/block/mtip32xx/",
    "drivers/block/virtio_blk.",
    "drivers/block/xen-blkfront.",
    "drivers/char/ipmi/ipmi_devintf.",
    "drivers/char/ipmi/ipmi_si.",
    "drivers/char/ipmi/ipmi_ssif.",
    "drivers/char/tpm/",
    "drivers/message/fusion/mptsas.",
    "drivers/message/fusion/mptspi.",
    "drivers/mmc/",
    "drivers/net/ethernet/",
    "drivers/net/hyperv/",
    "drivers/net/mdio/",
    "drivers/net/phy/",
    "drivers/net/usb/",
    "drivers/net/virtio_net.",
    "drivers/net/vmxnet3/",
    "drivers/net/xen-netfront.",
    "drivers/nvme/host/nvme.",
    "drivers/pci/controller/",
    "drivers/scsi/",
    "drivers/usb/host/",
    "drivers/usb/storage/uas.",
    "drivers/usb/storage/usb-storage.",
    "drivers/virtio/virtio_mmio.",
    "drivers/virtio/virtio_pci.",
    "fs/btrfs/",
    "fs/efivarfs/",
    "fs/ext4/",
    // These are asked for by an alias, when a driver or a filesystem starts.
    "crypto/blake2b",
    "crypto/crc",
    "crypto/xxhash",
    "arch/x86/crypto/crc",
];
const LARGEST_FILE: u64 = 256 << 20;

pub struct Built {
    pub version: String,
    pub kernel: Vec<u8>,
    pub drivers: Vec<u8>,
    pub shim: Option<Vec<u8>>,
}

#[derive(Default)]
struct Unpacked {
    /// By version.
    kernels: BTreeMap<String, Vec<u8>>,
    /// By name: the path under `kernel/`, and the file.
    modules: BTreeMap<String, (String, Vec<u8>)>,
    /// By the path under `firmware/`: the file, or what it links to.
    firmware: BTreeMap<String, Result<Vec<u8>, String>>,
    shim: Option<Vec<u8>>,
}

impl Unpacked {
    fn take(&mut self, mut file: tar::Entry<'_, impl Read>) -> anyhow::Result<()> {
        let path = file
            .path()?
            .to_string_lossy()
            .trim_start_matches("./")
            .trim_start_matches("usr/")
            .to_owned();
        let link = file.link_name()?.map(|target| target.to_string_lossy().into_owned());
        let (is_file, name) =
            (file.header().entry_type().is_file(), path.rsplit('/').next().unwrap_or_default());
        let mut contents = || {
            let mut bytes = Vec::new();
            (&mut file).take(LARGEST_FILE).read_to_end(&mut bytes).map(|_| bytes)
        };
        let in_modules = path.strip_prefix("lib/modules/").and_then(|rest| rest.split_once('/'));
        match (path.strip_prefix("lib/firmware/"), link, in_modules) {
            (Some(path), Some(target), _) => _ = self.firmware.insert(path.into(), Err(target)),
            _ if !is_file => {}
            (Some(path), ..) => _ = self.firmware.insert(path.into(), Ok(contents()?)),
            (.., Some((version, "vmlinuz"))) => {
                _ = self.kernels.insert(version.into(), contents()?)
            }
            (.., Some((_, rest))) if let Some((module, _)) = name.split_once(".ko") => {
                let place = rest.trim_start_matches("kernel/").into();
                self.modules.insert(plain_name(module), (place, contents()?));
            }
            _ if let Some(version) = path.strip_prefix("boot/vmlinuz-") => {
                self.kernels.insert(version.into(), contents()?);
            }
            _ if path.starts_with("lib/shim/shim") && name.ends_with(".efi.signed") => {
                self.shim = Some(contents()?)
            }
            _ => {}
        }
        Ok(())
    }

    /// Follows links, since a driver often names one.
    fn firmware(&self, name: &str) -> Option<&[u8]> {
        let mut path = name.to_owned();
        for _ in 0..8 {
            let target = match self.firmware.get(&path)? {
                Ok(bytes) => return Some(bytes),
                Err(target) => target,
            };
            let mut parts = Vec::from_iter(path.split('/'));
            parts.pop();
            for part in target.split('/').filter(|part| *part != ".") {
                if part == ".." { _ = parts.pop() } else { parts.push(part) }
            }
            path = parts.join("/");
        }
        None
    }
}

fn describe(packed: &[u8], arch: Arch) -> anyhow::Result<ModuleInfo> {
    let mut bytes = Vec::new();
    Compression::open(packed)?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
    let elf = ElfBytes::<AnyEndian>::minimal_parse(&bytes)?;
    let machine = if arch == Arch::Arm64 { abi::EM_AARCH64 } else { abi::EM_X86_64 };
    ensure!(elf.ehdr.e_machine == machine, "it is not for {}; check --arch", arch.name());
    let section = elf.section_header_by_name(".modinfo")?.context("it says nothing of itself")?;
    Ok(ModuleInfo::parse(elf.section_data(&section)?.0))
}

pub fn build(debs: &[impl AsRef<Path>], arch: Arch) -> anyhow::Result<Built> {
    let mut unpacked = Unpacked::default();
    for deb in debs.iter().map(AsRef::as_ref) {
        apt::each_file(deb, |file| unpacked.take(file)).with_context(|| {
            format!("cannot read the package {}; fetch it again", deb.display())
        })?;
    }
    let (version, kernel) = match (unpacked.kernels.pop_first(), unpacked.kernels.keys().next()) {
        (Some(only), None) => only,
        (Some((one, _)), Some(two)) => {
            bail!("the packages hold the kernels {one} and {two}; leave only one")
        }
        (None, _) => bail!(
            "no package holds a kernel; add the one that linux-image-{} depends on",
            arch.name()
        ),
    };
    if version.contains("-cloud-") {
        crate::terminal::note(
            "note: a cloud kernel has no driver for SATA, IPMI or most network cards",
        );
    }

    let is_wanted = |place: &str| WANTED.iter().any(|start| place.starts_with(start));
    let wanted = unpacked.modules.iter().filter(|(_, (place, _))| is_wanted(place));
    let mut pending = Vec::from_iter(wanted.map(|(name, _)| name.clone()));
    ensure!(!pending.is_empty(), "no package holds the modules of {version}; add that one");
    let (mut initramfs, mut taken, mut firmware) =
        (Initramfs::default(), BTreeMap::new(), BTreeSet::new());
    while let Some(name) = pending.pop() {
        // What is not there is built in, or is an alias.
        let Some((place, file)) = unpacked.modules.remove(&name) else { continue };
        let info =
            describe(&file, arch).with_context(|| format!("cannot use the module {place}"))?;
        pending.extend(info.needs.iter().map(|need| plain_name(need)));
        firmware.extend(info.firmware.iter().cloned());
        // Each stays compressed by itself, so that a boot unpacks only those that it loads.
        let is_plain = Compression::of(&file) == Compression::None;
        let file = if is_plain { zstd::bulk::compress(&file, 9)? } else { file };
        initramfs.file(&format!("{DIRECTORY}/{name}.ko"), &file)?;
        taken.insert(format!("{name}.ko"), ModuleInfo { name, ..info });
    }
    initramfs.file(INDEX, ModuleIndex::write(&taken).as_bytes())?;
    for name in &firmware {
        if let Some(bytes) = unpacked.firmware(name) {
            initramfs.file(&format!("/lib/firmware/{name}"), bytes)?;
        }
    }
    Ok(Built { version, kernel, drivers: initramfs.finish(9)?, shim: unpacked.shim })
}
