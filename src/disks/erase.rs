//! Erasing a disk's metadata, and proving that an erase has happened.

use anyhow::{Context, ensure};

use super::device::{ALIGNMENT, Device, Extent, ZEROS};
use crate::host;

/// LUKS2 keeps its keys within this much of the start, and no format keeps more at either end.
const END_BYTES: u64 = 16 << 20;
/// Where btrfs and Ceph keep copies of their superblocks.
const COPIES: [u64; 6] = [64 << 20, 1 << 30, 10 << 30, 100 << 30, 256 << 30, 1000 << 30];
const MARKERS: u64 = 64;

fn places(Extent { start, end }: Extent) -> impl Iterator<Item = Extent> {
    let copies = COPIES.map(|at| start + at..start + at + ALIGNMENT as u64);
    let ends = [end.saturating_sub(END_BYTES).max(start)..end, start..end.min(start + END_BYTES)];
    copies.into_iter().filter(move |copy| copy.end <= end).chain(ends)
}

fn zero_and_check(device: &Device, places: &[Extent]) -> anyhow::Result<()> {
    let zeroed = places.iter().try_for_each(|place| device.zero(place.clone()));
    zeroed.and_then(|()| device.flush()).context("cannot write it")?;
    for place in places {
        for at in place.clone().step_by(ZEROS.len()) {
            let length = ZEROS.len().min((place.end - at) as usize);
            let bytes = device.read(at, length).context("cannot read it back")?;
            ensure!(bytes == ZEROS[..length], "it still holds data near byte {at}; replace it");
        }
    }
    Ok(())
}

/// Zeroes both ends of each partition and of the disk, and reads them back. A filesystem that kept its
/// superblock would return with the next table that is like the last.
pub fn erase_metadata(device: &Device, partitions: &[Extent]) -> anyhow::Result<()> {
    // The table goes last, so that a second try still finds the partitions.
    let (mut all, table) = (Vec::new(), (1 << 20).min(device.size));
    for extent in partitions.iter().cloned().chain(std::iter::once(0..device.size)) {
        all.extend(places(extent).map(|place| place.start.max(table)..place.end));
    }
    all.retain(|place| !place.is_empty());
    zero_and_check(device, &all)?;
    zero_and_check(device, std::slice::from_ref(&(0..table)))?;
    device.reread_partitions().context("the kernel still uses its partitions")
}

/// Random blocks all over a disk, which an erase by its firmware must take away.
pub struct Markers {
    block: Vec<u8>,
    places: Vec<u64>,
}

impl Markers {
    pub fn write(device: &Device) -> anyhow::Result<Self> {
        let mut block = vec![0; ALIGNMENT];
        host::fill_random(&mut block);
        let last = (device.size / ALIGNMENT as u64).checked_sub(1).context("it is too small")?;
        let places = Vec::from_iter((0..=MARKERS).map(|n| last * n / MARKERS * ALIGNMENT as u64));
        let written = places.iter().try_for_each(|at| device.write(*at, &block));
        written.and_then(|()| device.flush()).context("cannot write it")?;
        let markers = Self { block, places };
        ensure!(markers.count(device)? == markers.places.len(), "it does not keep what is written");
        Ok(markers)
    }

    fn count(&self, device: &Device) -> anyhow::Result<usize> {
        let is_there = |at: &u64| Ok(usize::from(device.read(*at, ALIGNMENT)? == self.block));
        self.places.iter().map(is_there).sum::<std::io::Result<_>>().context("cannot read it back")
    }

    pub fn check_gone(&self, device: &Device) -> anyhow::Result<()> {
        device.flush().context("cannot read it back")?;
        let (left, all) = (self.count(device)?, self.places.len());
        ensure!(
            left == 0,
            "its firmware said that it erased it, but {left} of {all} markers are still there; destroy or replace it"
        );
        Ok(())
    }
}
