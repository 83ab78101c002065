//! The disk inside a qcow2 file, read from its start to its end. No other file is ever opened.

use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{Context, bail, ensure};

use super::layout::LARGEST_IMAGE;

const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZEROS: u64 = 1;
/// Incompatible features. A dirty image has only its reference counts wrong, and we read none.
const DIRTY: u64 = 1;
const CORRUPT: u64 = 2;
const EXTERNAL_DATA: u64 = 4;
const COMPRESSION_TYPE: u64 = 8;
const FLATTEN: &str = "make a plain one with `qemu-img convert -O qcow2 OLD NEW`";

pub struct Qcow2<R> {
    file: R,
    cluster_bits: u32,
    uses_zstd: bool,
    size: u64,
    first_level: u64,
    /// The second-level table that is in use, and its place in the first.
    table: Option<(u64, Vec<u8>)>,
    cluster: Vec<u8>,
    at: u64,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

impl<R: Read + Seek> Qcow2<R> {
    /// The errors are words that follow "the image".
    pub fn open(mut file: R) -> anyhow::Result<Self> {
        let mut header = [0; 112];
        file.read_exact(&mut header)
            .ok()
            .filter(|()| header.starts_with(b"QFI\xfb"))
            .context("is not in the qcow2 format; if it is a raw disk, set its format to raw")?;
        let field = |at: usize, length: usize| number(&header[at..at + length]);
        let features = match field(4, 4) {
            2 => 0,
            3 => field(72, 8),
            version => bail!("is of qcow version {version}; {FLATTEN}"),
        };
        ensure!(field(8, 8) == 0, "refers to another file, its backing file; {FLATTEN}");
        ensure!(features & EXTERNAL_DATA == 0, "refers to another file for its data; {FLATTEN}");
        ensure!(field(32, 4) == 0, "is encrypted; {FLATTEN}");
        ensure!(features & CORRUPT == 0, "is marked as corrupt; fetch it again");
        let compression = if features & COMPRESSION_TYPE == 0 { 0 } else { header[104] };
        ensure!(
            features & !(DIRTY | COMPRESSION_TYPE) == 0 && compression <= 1,
            "uses a feature of qcow2 that rackboot does not know; {FLATTEN}"
        );
        let (cluster_bits, size) = (field(20, 4) as u32, field(24, 8));
        ensure!(size <= LARGEST_IMAGE, "is too large: it is over 2 TiB");
        ensure!(
            (9..=21).contains(&cluster_bits)
                && size.div_ceil(1 << (2 * cluster_bits - 3)) <= field(36, 4)
                && field(40, 8) & !OFFSET == 0,
            "has a damaged header; fetch it again"
        );
        Ok(Self {
            first_level: field(40, 8),
            file,
            cluster_bits,
            uses_zstd: compression == 1,
            size,
            table: None,
            cluster: vec![0; 1 << cluster_bits],
            at: 0,
        })
    }

    /// Its last cluster may be cut short.
    fn read_at(&mut self, at: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length as usize);
        self.file.seek(SeekFrom::Start(at))?;
        match (&mut self.file).take(length).read_to_end(&mut bytes)? {
            0 => Err(io::Error::other("it points past its own end")),
            _ => Ok(bytes),
        }
    }

    fn entry_of(&mut self, cluster: u64) -> io::Result<u64> {
        let (size, per_table) = (1 << self.cluster_bits, 1 << (self.cluster_bits - 3));
        let place = cluster / per_table;
        if self.table.as_ref().is_none_or(|(loaded, _)| *loaded != place) {
            let table = match number(&self.read_at(self.first_level + 8 * place, 8)?) & OFFSET {
                0 => vec![0; size as usize],
                at => self.read_at(at, size)?,
            };
            self.table = Some((place, table));
        }
        let at = (cluster % per_table) as usize * 8;
        let entry = self.table.as_ref().and_then(|(_, table)| table.get(at..at + 8));
        entry.map(number).ok_or_else(|| io::Error::other("one of its tables is cut short"))
    }

    fn load(&mut self, cluster: u64) -> io::Result<()> {
        let entry = self.entry_of(cluster)?;
        if entry & COMPRESSED != 0 {
            let offset_bits = 62 - (self.cluster_bits - 8);
            let at = entry & ((1 << offset_bits) - 1);
            let sectors = (entry & (COMPRESSED - 1)) >> offset_bits;
            let packed = self.read_at(at, (sectors + 1) * 512 - at % 512)?;
            return match self.uses_zstd {
                true => zstd::Decoder::with_buffer(&packed[..])?.read_exact(&mut self.cluster),
                false => {
                    flate2::bufread::DeflateDecoder::new(&packed[..]).read_exact(&mut self.cluster)
                }
            };
        }
        let length = self.cluster.len();
        self.cluster = match entry & OFFSET {
            at if at != 0 && entry & READS_AS_ZEROS == 0 => self.read_at(at, length as u64)?,
            _ => vec![0; length],
        };
        self.cluster.resize(length, 0);
        Ok(())
    }
}

impl<R: Read + Seek> Read for Qcow2<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let within = (self.at % self.cluster.len() as u64) as usize;
        let length =
            buffer.len().min(self.cluster.len() - within).min((self.size - self.at) as usize);
        if within == 0 && length > 0 {
            self.load(self.at >> self.cluster_bits)?;
        }
        buffer[..length].copy_from_slice(&self.cluster[within..within + length]);
        self.at += length as u64;
        Ok(length)
    }
}
