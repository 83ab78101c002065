//! An image's qcow2 container, its partition table and its filesystems' marks; and an installer's disks.

use std::io::{Cursor, Read, Write};

use gptman::{GPT, GPTHeader, GPTPartitionEntry};

use super::{Device, Qcow2, listing, scan, table::Table};
use crate::fuzz::Target;

pub const TARGET: Target = Target { name: "images", run, seeds };

/// A qcow2 of a few bytes may hold terabytes of zeros.
const MOST_BYTES: u64 = 256 << 10;
const SEED_SECTORS: u64 = 7;

/// Makes a GPT's checksums right, since no fuzzer would.
fn with_checksums(input: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    let sum = |part: &[u8]| {
        let mut sum = flate2::Crc::new();
        sum.update(part);
        sum.sum().to_le_bytes()
    };
    if let Some(&count) = bytes.get(592).filter(|_| bytes.len() >= 1024) {
        let entries = bytes[1024..].iter().copied().take(usize::from(count) * 128);
        let entries = sum(&Vec::from_iter(entries));
        bytes[600..604].copy_from_slice(&entries);
        bytes[528..532].fill(0);
        let header = sum(&bytes[512..604]);
        bytes[528..532].copy_from_slice(&header);
    }
    bytes
}

fn run(input: &[u8]) -> bool {
    if input.starts_with(b"disk ") {
        let found = listing::parse(&String::from_utf8_lossy(input)).disks;
        assert!(found.iter().all(|disk| !disk.to_string().contains(char::is_control)));
        return !found.is_empty();
    }
    let mut raw = Vec::new();
    match Qcow2::open(Cursor::new(input)) {
        Ok(disk) => drop(disk.take(MOST_BYTES).read_to_end(&mut raw)),
        Err(_) => raw = with_checksums(input),
    }
    let Ok(layout) = scan(&raw[..], |_| Ok(())) else { return false };
    assert_eq!(layout.size_bytes, raw.len() as u64);
    let mut table = Table::read(&raw).unwrap();
    let before = table.partitions();
    assert!(before.iter().all(|own| !own.extent.is_empty() && own.extent.end <= layout.size_bytes));
    match table.add_seed(64 << 20, 1 << 20) {
        Ok(seed) => {
            assert!(before.iter().all(|own| own.extent.end <= seed.start) && seed.end <= 64 << 20);
            assert!(before.iter().all(|own| table.partitions().contains(own)));
        }
        Err(_) => assert!(!layout.has_free_entry),
    }
    let disk = tempfile::NamedTempFile::new().unwrap();
    disk.as_file().set_len(64 << 20).unwrap();
    drop(table.write_all_but_mbr(&Device::open(disk.path()).unwrap()));
    assert_eq!(disk.as_file().metadata().unwrap().len(), 64 << 20);
    true
}

fn small_gpt() -> Vec<u8> {
    let mut disk = Cursor::new(vec![0; 1 << 20]);
    let header = GPTHeader::new_from(&mut disk, 512, [1; 16]).unwrap();
    let mut header = GPTHeader { number_of_partition_entries: 4, first_usable_lba: 3, ..header };
    let mut entries = vec![GPTPartitionEntry::empty(); 4];
    (entries[0].partition_type_guid, entries[0].starting_lba) = ([7; 16], 3);
    entries[0].ending_lba = SEED_SECTORS - 1;
    header.write_into(&mut disk, 512, &entries).unwrap();
    GPT::write_protective_mbr_into(&mut disk, 512).unwrap();
    let mut bytes = disk.into_inner();
    bytes[3 * 512 + 0x438..][..2].copy_from_slice(b"\x53\xef");
    bytes[..SEED_SECTORS as usize * 512].into()
}

fn small_mbr() -> Vec<u8> {
    let mut bytes = vec![0; 1536];
    bytes[446..462].copy_from_slice(b"\x80\0\0\0\x83\0\0\0\x01\0\0\0\x02\0\0\0");
    bytes[510..516].copy_from_slice(b"\x55\xaaXFSB");
    bytes
}

/// Of the MBR disk, with one plain cluster, one compressed and one that is absent.
fn small_qcow2() -> Vec<u8> {
    let (raw, mut bytes) = (small_mbr(), vec![0; 1536]);
    bytes[..8].copy_from_slice(b"QFI\xfb\0\0\0\x03");
    let fields = [(16, 9), (24, 1536), (32, 1), (40, 512), (512, 1024), (1024, 1536)];
    for (at, value) in fields.into_iter().chain([(1032, 1u64 << 62 | 2048)]) {
        bytes[at..at + 8].copy_from_slice(&value.to_be_bytes());
    }
    bytes.extend(&raw[..512]);
    let mut packed = flate2::write::DeflateEncoder::new(bytes, flate2::Compression::fast());
    packed.write_all(&raw[512..1024]).unwrap();
    packed.finish().unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let listing = "disk sda /sys/devices/ata1/block/sda\nfile size MjA0OAo=\n\
                   file device/vpd_pg80 AIAAAlMx\nlink /dev/disk/by-id/ata-S1 /dev/sda\n";
    vec![small_gpt(), small_mbr(), small_qcow2(), listing.into()]
}
