//! Writing an image so that half of one can never boot: the disk's first sector comes last.

use std::{
    io::{self, BufReader, Read},
    sync::mpsc,
    thread,
};

use anyhow::{Context, anyhow, ensure};
use ring::digest;

use super::{
    compression::stream_decoder,
    device::{ALIGNMENT, Device, ZEROS},
    layout::fill,
    seed,
    table::{HEAD_BYTES, Partition, Table},
};
use crate::model::SEED_BYTES;

const PIECE: usize = 2 << 20;
/// The least run of zeros that is not written as data.
const RUN: usize = 256 << 10;

/// Hashes what is read through it.
pub struct Hashing<R>(R, digest::Context);

impl<R> Hashing<R> {
    pub fn new(source: R) -> Self {
        Self(source, digest::Context::new(&digest::SHA256))
    }

    pub fn finish(self) -> String {
        hex::encode(self.1.finish())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| self.1.update(&buffer[..*read]))
    }
}

/// Memory that a disk can take with no copy.
struct Buffer(Vec<u8>);

impl Buffer {
    fn bytes(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().align_offset(ALIGNMENT);
        &mut self.0[start..start + PIECE]
    }
}

/// Takes pieces in order. Zeros are never skipped, since old data would show through.
fn drain(
    device: &Device,
    pieces: mpsc::Receiver<(Buffer, usize)>,
    spare: mpsc::Sender<Buffer>,
    mut at: u64,
) -> io::Result<()> {
    let mut zeros_from = at;
    for (mut buffer, length) in pieces {
        let bytes = &buffer.bytes()[..length];
        let runs = Vec::from_iter(bytes.chunks(RUN).map(|run| *run == ZEROS[..run.len()]));
        let mut rest = bytes;
        for alike in runs.chunk_by(|one, two| one == two) {
            let (part, after) = rest.split_at(rest.len().min(alike.len() * RUN));
            if !alike[0] {
                (zeros_from < at).then(|| device.zero(zeros_from..at)).transpose()?;
                device.write(at, part)?;
                zeros_from = at + part.len() as u64;
            }
            (at, rest) = (at + part.len() as u64, after);
        }
        drop(spare.send(buffer));
    }
    (zeros_from < at).then(|| device.zero(zeros_from..at)).transpose().map(drop)
}

/// An image that is on the disk and has been verified, but that nothing can boot yet.
pub struct WrittenImage<'a> {
    device: &'a Device,
    table: Table,
}

/// `stream` is raw under zstd. `progress` is told how many bytes are done, and may end the write.
pub fn write_image<'a>(
    device: &'a Device,
    stream: impl Read,
    sha256: &str,
    mut progress: impl FnMut(u64) -> anyhow::Result<()>,
) -> anyhow::Result<WrittenImage<'a>> {
    let mut raw = stream_decoder(BufReader::with_capacity(256 << 10, Hashing::new(stream)))?;
    let mut next = |buffer: &mut [u8]| fill(&mut raw, buffer).context("the download is broken");
    let mut head = vec![0; HEAD_BYTES];
    let length = next(&mut head)?;
    head.truncate(length);
    let ((full, pieces), (emptied, spare)) = (mpsc::channel(), mpsc::channel());
    (0..3).for_each(|_| drop(emptied.send(Buffer(vec![0; PIECE + ALIGNMENT]))));
    let mut done = length as u64;
    thread::scope(|scope| {
        let writer = scope.spawn(move || drain(device, pieces, emptied, length as u64));
        let read = move || {
            for mut buffer in spare {
                let length = next(buffer.bytes())?;
                if length == 0 || full.send((buffer, length)).is_err() {
                    break;
                }
                done += length as u64;
                progress(done)?;
            }
            anyhow::Ok(())
        };
        let read = { read }();
        writer.join().map_err(|_| anyhow!("the writer stopped"))?.context("cannot write it")?;
        read
    })?;
    let found = raw.finish().into_inner().finish();
    ensure!(found == sha256, "the download is broken: its SHA-256 is {found}, and not {sha256}");
    let table = Table::read(&head).context("the image cannot be used")?;
    head[..512].fill(0);
    device.write(0, &head).context("cannot write it")?;
    Ok(WrittenImage { device, table })
}

impl WrittenImage<'_> {
    pub fn partitions(&self) -> Vec<Partition> {
        self.table.partitions()
    }

    pub fn add_seed(&mut self, files: &[(String, Vec<u8>)]) -> anyhow::Result<()> {
        let volume = seed::volume(files, self.table.sector).context("the seed is over 16 MiB")?;
        let extent = self.table.add_seed(self.device.size, SEED_BYTES)?;
        self.device.write(extent.start, &volume).context("cannot write the seed")
    }

    /// Once this returns, the disk boots.
    pub fn commit(self) -> anyhow::Result<()> {
        let write = || {
            let mbr = self.table.write_all_but_mbr(self.device)?;
            self.device.flush()?;
            self.device.write(0, &mbr)?;
            anyhow::Ok(self.device.flush()?)
        };
        write().context("cannot write its partition table")
    }
}
