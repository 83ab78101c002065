//! The ramdisk's second archive, which holds the server's own binary so that the two always agree.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io::{self, Read, Seek, Write},
    os::unix::fs::MetadataExt,
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use elf::{ElfStream, endian::AnyEndian};
use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;

use super::{archive::Initramfs, binaries::Binaries};
use crate::{
    model::{ImageArch, ramdisk},
    transport::system_roots,
};

/// Changes when a file does.
type Stamp = (u64, u64, i64);

pub struct Programs {
    binaries: Arc<Binaries>,
    /// In memory, so that a full disk does not keep a machine from being inspected.
    made: Mutex<HashMap<ImageArch, (Stamp, File)>>,
}

impl Programs {
    pub fn new(binaries: Arc<Binaries>) -> Self {
        Self { binaries, made: Mutex::default() }
    }

    /// `None` unless `asset` is the path of one. It blocks.
    pub fn open(&self, asset: &str) -> Option<io::Result<(File, Metadata)>> {
        let (arch, _) = ramdisk::asset(asset).filter(|(_, name)| *name == ramdisk::PROGRAM)?;
        let open = || {
            let binary = self.binaries.find(Some(arch.name())).map_err(io::Error::other)?;
            let (found, mut made) = (binary.metadata()?, self.made.lock());
            let stamp = (found.ino(), found.len(), found.mtime());
            if made.get(&arch).is_none_or(|(known, _)| *known != stamp) {
                let mut file = File::from(memfd_create("program", MFdFlags::MFD_CLOEXEC)?);
                file.write_all(&archive(binary)?)?;
                made.insert(arch, (stamp, file));
            }
            let file = made[&arch].1.try_clone()?;
            file.metadata().map(|found| (file, found))
        };
        Some(open())
    }
}

fn archive(mut binary: File) -> io::Result<Vec<u8>> {
    // What follows the last segment is symbols, which the kernel does not load.
    let elf = ElfStream::<AnyEndian, _>::open_stream(&binary).map_err(io::Error::other)?;
    let end = elf.segments().iter().map(|part| part.p_offset.saturating_add(part.p_filesz)).max();
    let mut program = Vec::new();
    binary.rewind()?;
    binary.take(end.unwrap_or_default()).read_to_end(&mut program)?;

    let mut initramfs = Initramfs::default();
    initramfs.file("init", &program)?;
    // The kernel runs this for a module that a driver or a filesystem wants.
    initramfs.link("sbin/modprobe", "/init")?;
    initramfs.device("dev/console", 5, 1)?;
    initramfs.device("dev/null", 1, 3)?;
    ["proc", "sys", "mnt"].into_iter().try_for_each(|dir| initramfs.directory(dir))?;
    // For a server that speaks HTTPS.
    let roots = system_roots().into_iter().map(|root| {
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            STANDARD.encode(root)
        )
    });
    initramfs.file(ramdisk::CERTIFICATES, String::from_iter(roots).as_bytes())?;
    initramfs.finish(5)
}
