//! Writing an initramfs: a cpio archive under zstd.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use cpio::newc::Builder;

const DIRECTORY: u32 = 0o040_755;
const CHARACTER_DEVICE: u32 = 0o020_600;
const LINK: u32 = 0o120_777;
const FILE: u32 = 0o100_755;

pub struct Initramfs {
    archive: Vec<u8>,
    directories: HashSet<String>,
}

impl Default for Initramfs {
    fn default() -> Self {
        Self { archive: Vec::new(), directories: HashSet::from([String::new()]) }
    }
}

impl Initramfs {
    /// The kernel makes no directory by itself.
    fn add(
        &mut self,
        path: &str,
        entry: impl Fn(Builder) -> Builder,
        bytes: &[u8],
    ) -> io::Result<()> {
        let path = path.trim_start_matches('/');
        let parent = path.rsplit_once('/').unwrap_or_default().0;
        if self.directories.insert(parent.into()) {
            self.directory(parent)?;
        }
        let length = bytes.len().try_into().map_err(io::Error::other)?;
        let mut writer = entry(Builder::new(path)).write(&mut self.archive, length);
        writer.write_all(bytes)?;
        writer.finish().map(drop)
    }

    pub fn directory(&mut self, path: &str) -> io::Result<()> {
        const ENTRY: fn(Builder) -> Builder = |entry| entry.mode(DIRECTORY);
        self.add(path, ENTRY, &[])
    }

    pub fn file(&mut self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.add(path, |entry| entry.mode(FILE), bytes)
    }

    pub fn link(&mut self, path: &str, target: &str) -> io::Result<()> {
        self.add(path, |entry| entry.mode(LINK), target.as_bytes())
    }

    pub fn device(&mut self, path: &str, major: u32, minor: u32) -> io::Result<()> {
        self.add(
            path,
            |entry| entry.mode(CHARACTER_DEVICE).rdev_major(major).rdev_minor(minor),
            &[],
        )
    }

    /// Padded, since the kernel looks for the next archive only at a multiple of four bytes.
    pub fn finish(self, level: i32) -> io::Result<Vec<u8>> {
        let mut packed = zstd::bulk::compress(&cpio::newc::trailer(self.archive)?, level)?;
        packed.resize(packed.len().next_multiple_of(4), 0);
        Ok(packed)
    }
}
