//! What a disk or a partition holds, by the marks that its format leaves.

use std::ops::Range;

use crate::model::Volume;

/// Every signature but VMFS's lies within this much of the start.
pub const HEAD_BYTES: usize = 72 << 10;
const RAID_MAGIC: &[u8] = b"\xfc\x4e\x2b\xa9";
const NONE: Range<usize> = 0..0;

/// A kind, the place and bytes of its magic, and the places of its label and UUID.
type Signature = (&'static str, usize, &'static [u8], Range<usize>, Range<usize>);

/// A member of an array comes first, since a mirror also looks like the filesystem inside it.
const SIGNATURES: [Signature; 20] = [
    ("raid", 0, RAID_MAGIC, NONE, NONE),
    ("raid", 0x1000, RAID_MAGIC, NONE, NONE),
    ("lvm", 0x218, b"LVM2 001", NONE, NONE),
    ("luks", 0, b"LUKS\xba\xbe", NONE, NONE),
    ("bcache", 0x1018, b"\xc6\x85\x73\xf6\x4e\x1a\x45\xca", NONE, NONE),
    ("ceph", 0, b"bluestore block device", NONE, NONE),
    ("zfs", 0x4014, b"\0\0\0\x07version", NONE, NONE),
    ("xfs", 0, b"XFSB", 0x6c..0x78, 0x20..0x30),
    ("ext4", 0x438, b"\x53\xef", 0x478..0x488, 0x468..0x478),
    ("btrfs", 0x1_0040, b"_BHRfS_M", 0x1_012b..0x1_022b, 0x1_0020..0x1_0030),
    ("gfs2", 0x1_0000, b"\x01\x16\x19\x70", NONE, NONE),
    ("ocfs2", 0x2000, b"OCFSV2", NONE, NONE),
    ("swap", 0xff6, b"SWAPSPACE2", 0x41c..0x42c, 0x40c..0x41c),
    ("ntfs", 3, b"NTFS    ", NONE, NONE),
    ("exfat", 3, b"EXFAT   ", NONE, NONE),
    ("bitlocker", 3, b"-FVE-FS-", NONE, NONE),
    ("vfat", 0x52, b"FAT32   ", 0x47..0x52, NONE),
    ("vfat", 0x36, b"FAT1", 0x2b..0x36, NONE),
    ("iso9660", 0x8001, b"CD001", 0x8028..0x8048, NONE),
    ("squashfs", 0, b"hsqs", NONE, NONE),
];

/// `read` gives the bytes at an offset, or as many of them as it can.
pub fn identify(partition: u32, size_bytes: u64, read: impl Fn(u64, usize) -> Vec<u8>) -> Volume {
    let head = read(0, HEAD_BYTES);
    let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
    let volume =
        |kind: &str| Volume { partition, kind: kind.into(), size_bytes, ..Volume::default() };
    if partition == 0 && (has(512, b"EFI PART") || has(4096, b"EFI PART")) {
        return volume("gpt");
    }
    // Versions 1.0 and 0.90 of md keep their superblock near the end.
    let tails = [(8 << 10, 4 << 10), (64 << 10, 64 << 10)].into_iter();
    let mut tails =
        tails.filter_map(|(back, unit)| Some(size_bytes.checked_sub(back)? / unit * unit));
    if tails.any(|at| read(at, RAID_MAGIC.len()) == RAID_MAGIC) {
        return volume("raid");
    }
    let Some((kind, .., label, uuid)) = SIGNATURES.into_iter().find(|own| has(own.1, own.2)) else {
        return volume(match () {
            () if read(1 << 20, 4) == b"\x0d\xd0\x01\xc0" => "vmfs",
            () if has(510, b"\x55\xaa") => "dos",
            () if !head.is_empty() && head == vec![0; head.len()] => "empty",
            () => "unknown",
        });
    };
    let label = head.get(label).and_then(|label| label.split(|byte| *byte == 0).next());
    let label = String::from_utf8_lossy(label.unwrap_or_default());
    let label = label.trim().trim_start_matches("NO NAME").into();
    let uuid = match head.get(uuid) {
        Some(bytes) if bytes.iter().any(|byte| *byte != 0) => {
            let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part]));
            parts.join("-")
        }
        _ => String::new(),
    };
    Volume { label, uuid, ..volume(kind) }
}
