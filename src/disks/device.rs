//! A disk that is open for writing. In tests and the benchmark it is a file.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, OFlag, fallocate},
};

use super::ioctl;

/// Bytes of a disk.
pub type Extent = Range<u64>;

/// What a write that passes by the page cache must be a multiple of, in memory and on the disk.
pub const ALIGNMENT: usize = 4096;
pub static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

pub struct Device {
    pub(super) file: File,
    /// For bulk writes, which then cost no copy.
    direct: Option<File>,
    is_block: bool,
    pub size: u64,
}

impl Device {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let mut file = File::options().read(true).write(true).open(&path)?;
        let direct = File::options().write(true).custom_flags(OFlag::O_DIRECT.bits()).open(&path);
        let is_block = file.metadata()?.file_type().is_block_device();
        Ok(Self { size: file.seek(SeekFrom::End(0))?, file, direct: direct.ok(), is_block })
    }

    fn check(&self, at: u64, length: u64) -> io::Result<()> {
        match at.checked_add(length).is_some_and(|end| end <= self.size) {
            true => Ok(()),
            false => Err(io::Error::other("that is past the end of the disk")),
        }
    }

    pub fn read(&self, at: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, at).map(|()| bytes)
    }

    pub fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.check(at, bytes.len() as u64)?;
        let places = [at as usize, bytes.as_ptr() as usize, bytes.len()];
        let is_aligned = places.iter().all(|place| place.is_multiple_of(ALIGNMENT));
        self.direct.as_ref().filter(|_| is_aligned).unwrap_or(&self.file).write_all_at(bytes, at)
    }

    /// Unlike a discard, this promises what is read afterwards.
    pub fn zero(&self, extent: Extent) -> io::Result<()> {
        let length = extent.end.saturating_sub(extent.start);
        self.check(extent.start, length)?;
        let flags = FallocateFlags::FALLOC_FL_ZERO_RANGE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        match fallocate(&self.file, flags, extent.start.cast_signed(), length.cast_signed()) {
            // It takes only whole sectors, and not every filesystem has it.
            Err(Errno::EOPNOTSUPP | Errno::EINVAL) => {
                extent.clone().step_by(ZEROS.len()).try_for_each(|at| {
                    self.write(at, &ZEROS[..ZEROS.len().min((extent.end - at) as usize)])
                })
            }
            outcome => Ok(outcome?),
        }
    }

    /// Puts all that was written on the medium, from which the next read then comes.
    pub fn flush(&self) -> io::Result<()> {
        self.file.sync_all()?;
        if self.is_block { ioctl::drop_cache(&self.file) } else { Ok(()) }
    }

    pub fn reread_partitions(&self) -> io::Result<()> {
        if self.is_block { ioctl::reread_partitions(&self.file) } else { Ok(()) }
    }

    pub fn add_partition(&self, number: u32, extent: &Extent) -> io::Result<()> {
        ioctl::add_partition(&self.file, number, extent)
    }

    /// A part of the disk as a file that cannot be written.
    pub fn view(&self, extent: Extent) -> impl Read + Write + Seek {
        View { device: self, extent, at: 0 }
    }
}

struct View<'a> {
    device: &'a Device,
    extent: Extent,
    at: u64,
}

impl Read for View<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let at = self.extent.start.saturating_add(self.at);
        let length = self.extent.end.saturating_sub(at).min(buffer.len() as u64) as usize;
        let read = self.device.file.read_at(&mut buffer[..length], at)?;
        self.at += read as u64;
        Ok(read)
    }
}

impl Write for View<'_> {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for View<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::Current(by) => self.at.checked_add_signed(by),
            SeekFrom::End(by) => (self.extent.end - self.extent.start).checked_add_signed(by),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}
