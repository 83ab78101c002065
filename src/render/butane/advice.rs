//! Warnings about Butane that is valid, but seldom what was meant.

use crate::render::{error::Warnings, ignition::Spec, tree::Node};

/// The partitions of a Fedora CoreOS image, by label.
const IMAGE_PARTITIONS: [(&str, i64); 5] =
    [("BIOS-BOOT", 1), ("PowerPC-PReP-boot", 1), ("EFI-SYSTEM", 2), ("boot", 3), ("root", 4)];
const BOOT_DISK: &str = "/dev/disk/by-id/coreos-boot-disk";

/// Finds `mode: 644`, which is decimal.
pub fn modes(config: &Node, warnings: &mut Warnings) {
    for node in ["storage.files", "storage.directories"].iter().flat_map(|it| config.at(it).items())
    {
        let mode = node.get("mode");
        if let Some(written) = mode.number()
            && let Ok(meant) = i64::from_str_radix(&written.to_string(), 8)
            && is_usual(meant)
            && !is_usual(written)
        {
            warnings.add(mode.problem("the mode is read as decimal; for octal, start it with 0"));
        }
    }
}

/// The owner may read, nobody writes or runs unread, and nobody may do more than those before.
fn is_usual(mode: i64) -> bool {
    let [owner, group, others] = [6, 3, 0].map(|shift| (mode >> shift) & 7);
    (0..0o10000).contains(&mode)
        && owner >= 4
        && [group, others].iter().all(|bits| *bits == 0 || *bits >= 4)
        && group & !owner == 0
        && others & !group == 0
        && (mode & 0o1000 == 0 || others == 7)
}

pub fn partitions(config: &Node, spec: Spec, warnings: &mut Warnings) {
    for disk in config.at("storage.disks").items() {
        let keeps_table = !disk.get("wipe_table").is_set();
        let partitions = disk.get("partitions").items();
        let floating = partitions.iter().filter(|it| !it.get("start_mib").is_set()).count();
        for partition in partitions.iter().filter(|it| it.has("label")) {
            let (label, number) = (partition.get("label"), partition.get("number").number());
            let mut warn = |doubtful: bool, message: &str| {
                if doubtful {
                    warnings.add(label.problem(message));
                }
            };
            let usual = IMAGE_PARTITIONS.iter().find(|(name, _)| *name == label.text());
            warn(
                keeps_table && usual.is_some_and(|(_, usual)| number != Some(*usual)),
                "the partition {} does not have its number in the image, so a second one is made; set number",
            );
            warn(
                spec >= Spec(3, 5)
                    && keeps_table
                    && number.is_none()
                    && disk.get("device").text() != BOOT_DISK,
                "the partition {} is not found again by its label; give it a number, or wipe the table",
            );
            if label.text() == "root" {
                let size = partition.get("size_mib").number().unwrap_or(0);
                let others_float = floating > usize::from(!partition.get("start_mib").is_set());
                warn(
                    size == 0 && others_float,
                    "the partition {} has no room to grow; give it a size_mib, or the next one a start_mib",
                );
                warn(size != 0 && size < 8192, "the partition {} is under 8192 MiB; enlarge it");
            }
        }
    }
}
