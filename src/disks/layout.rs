//! What an image holds, found in one pass over it.

use std::io::{self, Read};

use anyhow::{Context, ensure};

use super::{
    signatures::{self, identify},
    table::{HEAD_BYTES, Table},
};
use crate::model::ImageLayout;

/// A few bytes can claim any size, and would keep the server busy with zeros.
pub const LARGEST_IMAGE: u64 = 2 << 40;

/// Reads until the buffer is full or the source has ended.
pub fn fill(source: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match source.read(&mut buffer[filled..])? {
            0 => break,
            read => filled += read,
        }
    }
    Ok(filled)
}

/// Reads a raw image to its end, and gives each piece to `copy`. The errors are words that follow
/// "the image".
pub fn scan(
    mut raw: impl Read,
    mut copy: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<ImageLayout> {
    let mut buffer = vec![0; HEAD_BYTES];
    let mut next = |buffer: &mut [u8]| fill(&mut raw, buffer).context("is damaged");
    let mut length = next(&mut buffer)?;
    ensure!(!buffer.starts_with(b"QFI\xfb"), "is in the qcow2 format; set its format to qcow2");
    let table = Table::read(&buffer[..length])?;
    let mut starts = Vec::from_iter(table.partitions().into_iter().map(|own| (own, Vec::new())));
    let mut size_bytes = 0;
    while length > 0 {
        let piece = &buffer[..length];
        for (partition, start) in &mut starts {
            let wanted = (partition.extent.start + start.len() as u64).checked_sub(size_bytes);
            let rest = wanted.and_then(|at| piece.get(at as usize..)).unwrap_or_default();
            start.extend_from_slice(&rest[..rest.len().min(signatures::HEAD_BYTES - start.len())]);
        }
        copy(piece)?;
        size_bytes += length as u64;
        ensure!(size_bytes <= LARGEST_IMAGE, "is too large: it is over 2 TiB");
        length = next(&mut buffer)?;
    }
    ensure!(
        starts.iter().all(|(partition, _)| partition.extent.end <= size_bytes),
        "is cut short, since its partitions go past its end; fetch it again"
    );
    let volumes = starts.iter().map(|(partition, start)| {
        let size = partition.extent.end - partition.extent.start;
        let start = &start[..start.len().min(size as usize)];
        identify(partition.number, size, |at, _| if at == 0 { start.into() } else { Vec::new() })
    });
    Ok(ImageLayout {
        size_bytes,
        sector_bytes: table.sector as u32,
        has_boot_code: table.has_boot_code(),
        has_esp: starts.iter().any(|(partition, _)| partition.is_esp),
        has_free_entry: table.free_entry().is_some(),
        volumes: volumes.collect(),
    })
}
