//! An image's partition table, GPT or MBR: reading it, and fitting it to a larger disk.

use std::io::Cursor;

use anyhow::{Context, bail, ensure};
use gptman::{GPTHeader, GPTPartitionEntry};

use super::device::{Device, Extent};
use crate::{host, model::SEED_LABEL};

/// How much of an image's start holds its table.
pub const HEAD_BYTES: usize = 1 << 20;
const MBR_ENTRIES: usize = 446;
const PROTECTIVE: u8 = 0xee;
const MBR_ESP: u8 = 0xef;
const MBR_FAT12: u8 = 0x01;
const ENTRY_BYTES: u64 = 128;
const ESP: [u8; 16] = *b"\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b";
const BASIC_DATA: [u8; 16] = *b"\xa2\xa0\xd0\xeb\xe5\xb9\x33\x44\x87\xc0\x68\xb6\xb7\x26\x99\xc7";

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub number: u32,
    pub extent: Extent,
    pub is_esp: bool,
    /// What UEFI knows it by: its GUID, or the four bytes of its disk's MBR signature.
    pub signature: Vec<u8>,
}

pub struct Table {
    pub sector: u64,
    mbr: [u8; 512],
    gpt: Option<(GPTHeader, Vec<GPTPartitionEntry>)>,
}

/// The type, first sector and length of each primary entry.
fn mbr_entries(mbr: &[u8; 512]) -> impl Iterator<Item = (u8, u64, u64)> {
    mbr[MBR_ENTRIES..510].chunks(16).map(|entry| {
        let number = |at: usize| u32::from_le_bytes(std::array::from_fn(|n| entry[at + n])).into();
        (entry[4], number(8), number(12))
    })
}

fn read_gpt(head: &[u8], sector: u64) -> anyhow::Result<(GPTHeader, Vec<GPTPartitionEntry>)> {
    let mut reader = Cursor::new(head);
    reader.set_position(sector);
    let header = GPTHeader::read_from(&mut reader)?;
    // The crate takes these on trust.
    let (first, count) = (header.partition_entry_lba, header.number_of_partition_entries);
    ensure!(
        u64::from(header.size_of_partition_entry) == ENTRY_BYTES
            && header.primary_lba == 1
            && (1..=1024).contains(&count)
            && (2..=HEAD_BYTES as u64 / sector).contains(&first)
            && first + (u64::from(count) * ENTRY_BYTES).div_ceil(sector) <= header.first_usable_lba,
        "its header is not sound"
    );
    let entries = header.read_partitions(&mut reader, sector)?;
    let is_sound = |entry: &GPTPartitionEntry| {
        let GPTPartitionEntry { starting_lba: start, ending_lba: end, .. } = *entry;
        entry.is_unused() || (header.first_usable_lba <= start && start <= end && end < 1 << 48)
    };
    ensure!(entries.iter().all(is_sound), "a partition lies outside it");
    Ok((header, entries))
}

impl Table {
    /// The errors are words that follow "the image".
    pub fn read(head: &[u8]) -> anyhow::Result<Self> {
        let mbr = head.first_chunk::<512>().copied().filter(|mbr| mbr.ends_with(b"\x55\xaa"));
        let mbr = mbr.context("has no partition table; give the image of a whole disk")?;
        let has_header =
            |at: &u64| head.get(*at as usize..).is_some_and(|h| h.starts_with(b"EFI PART"));
        let is_gpt = mbr_entries(&mbr).any(|(kind, ..)| kind == PROTECTIVE);
        let table = match (is_gpt, [512, 4096].into_iter().find(has_header)) {
            (false, _) => Self { sector: 512, mbr, gpt: None },
            (true, None) => bail!("has lost its GPT; make it again"),
            (true, Some(sector)) => {
                let gpt = read_gpt(head, sector).context("has a damaged GPT; make it again")?;
                Self { sector, mbr, gpt: Some(gpt) }
            }
        };
        ensure!(!table.partitions().is_empty(), "has no partition; give the image of a whole disk");
        Ok(table)
    }

    pub fn has_boot_code(&self) -> bool {
        self.mbr[..440].iter().any(|byte| *byte != 0)
    }

    pub fn partitions(&self) -> Vec<Partition> {
        let Some((_, entries)) = &self.gpt else {
            let used = (1..).zip(mbr_entries(&self.mbr));
            let used = used.filter(|(_, (kind, start, length))| *kind != 0 && start * length != 0);
            return Vec::from_iter(used.map(|(number, (kind, start, length))| Partition {
                number,
                extent: start * 512..(start + length) * 512,
                is_esp: kind == MBR_ESP,
                signature: self.mbr[440..444].into(),
            }));
        };
        let used = (1..).zip(entries).filter(|(_, entry)| entry.is_used());
        Vec::from_iter(used.map(|(number, entry)| Partition {
            number,
            extent: entry.starting_lba * self.sector..(entry.ending_lba + 1) * self.sector,
            is_esp: entry.partition_type_guid == ESP,
            signature: entry.unique_partition_guid.into(),
        }))
    }

    /// The last, since a system may mean to add partitions of its own after those that it has.
    pub fn free_entry(&self) -> Option<usize> {
        match &self.gpt {
            Some((_, entries)) => entries.iter().take(64).rposition(GPTPartitionEntry::is_unused),
            None => Vec::from_iter(mbr_entries(&self.mbr)).iter().rposition(|entry| entry.0 == 0),
        }
    }

    /// The first byte that no partition may have.
    fn usable_end(&self, disk_bytes: u64) -> u64 {
        match &self.gpt {
            Some((_, entries)) => {
                let backup = 1 + (entries.len() as u64 * ENTRY_BYTES).div_ceil(self.sector);
                (disk_bytes / self.sector).saturating_sub(backup) * self.sector
            }
            None => disk_bytes.min(u64::from(u32::MAX) * 512),
        }
    }

    /// Adds a partition at the disk's end, so that the root can still grow.
    pub fn add_seed(&mut self, disk_bytes: u64, length: u64) -> anyhow::Result<Extent> {
        let end = self.usable_end(disk_bytes) >> 20 << 20;
        let taken = self.partitions().iter().map(|partition| partition.extent.end).max();
        let start = end.checked_sub(length).filter(|start| Some(*start) >= taken);
        let (start, place) =
            start.zip(self.free_entry()).context("there is no room for the seed")?;
        match &mut self.gpt {
            Some((_, entries)) => {
                entries[place] = GPTPartitionEntry {
                    partition_type_guid: BASIC_DATA,
                    unique_partition_guid: host::random_bytes(),
                    starting_lba: start / self.sector,
                    ending_lba: end / self.sector - 1,
                    attribute_bits: 0,
                    partition_name: SEED_LABEL.into(),
                }
            }
            None => {
                let [first, count] =
                    [start, length].map(|bytes| ((bytes / 512) as u32).to_le_bytes());
                // The cylinders say "too far to count".
                let entry = [[0, 0xfe, 0xff, 0xff], [MBR_FAT12, 0xfe, 0xff, 0xff], first, count];
                self.mbr[MBR_ENTRIES + 16 * place..][..16].copy_from_slice(&entry.concat());
            }
        }
        Ok(start..end)
    }

    /// Moves a GPT's backup to the disk's end. Returns the first sector, without which nothing takes
    /// the disk for a partitioned one.
    pub fn write_all_but_mbr(&self, device: &Device) -> anyhow::Result<[u8; 512]> {
        let (sector, mut mbr) = (self.sector, self.mbr);
        let Some((header, entries)) = &self.gpt else { return Ok(mbr) };
        let (end, last) = (self.usable_end(device.size), (device.size / sector).saturating_sub(1));
        let used = self.partitions().iter().map(|partition| partition.extent.end).max();
        ensure!(used <= Some(end), "there is no room for the backup of its GPT");
        let old_backup = header.backup_lba.saturating_mul(sector);
        let is_free = !self.partitions().iter().any(|own| own.extent.contains(&old_backup));
        if is_free && header.backup_lba >= header.first_usable_lba && old_backup < end {
            device.zero(old_backup..old_backup + sector)?;
        }
        let primary =
            GPTHeader { backup_lba: last, last_usable_lba: end / sector - 1, ..header.clone() };
        let backup = GPTHeader {
            primary_lba: last,
            backup_lba: 1,
            partition_entry_lba: end / sector,
            ..primary.clone()
        };
        device.zero(end..(last + 1) * sector)?;
        for mut header in [backup, primary] {
            header.write_into(&mut &device.file, sector, entries)?;
        }
        // A hybrid MBR, such as Flatcar's, is left as it is.
        let used = Vec::from_iter(mbr_entries(&mbr).enumerate().filter(|(_, entry)| entry.0 != 0));
        if let [(place, _)] = used[..] {
            let length = u32::try_from(last).unwrap_or(u32::MAX).to_le_bytes();
            mbr[MBR_ENTRIES + 16 * place + 12..][..4].copy_from_slice(&length);
        }
        Ok(mbr)
    }
}
