//! The one reader of disks: for the agent, the ramdisk, and what an installer sends of its sysfs.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::{device::Extent, signatures::identify};
use crate::model::{Bus, PhysicalDisk, Storage, Volume};

/// sysfs counts these, whatever the disk's own sectors are.
const SECTOR: u64 = 512;
const MOST_PARTITIONS: usize = 128;
/// Where the page of ATA information has the answer to IDENTIFY DEVICE.
const IDENTIFY: usize = 60;

/// Every file under `/sys/block/NAME` that [`describe`] reads.
pub const ATTRIBUTES: [&str; 15] = [
    "size",
    "ro",
    "removable",
    "hidden",
    "wwid",
    "serial",
    "queue/rotational",
    "queue/logical_block_size",
    "device/type",
    "device/model",
    "device/serial",
    "device/wwid",
    "device/transport",
    "device/vpd_pg80",
    "device/vpd_pg89",
];

fn clean(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace(char::is_control, " ");
    text.trim().chars().take(128).collect()
}

fn bus(name: &str, place: &str, transport: Option<&str>) -> Bus {
    match () {
        () if place.contains("/usb") => Bus::Usb,
        () if place.contains("/rport-") => Bus::FibreChannel,
        () if place.contains("/session") => Bus::Network,
        () if transport.is_some_and(|transport| transport != "pcie") => Bus::Network,
        () if name.starts_with("nvme") => Bus::Nvme,
        () if name.starts_with("mmcblk") => Bus::Mmc,
        () if name.starts_with("vd") => Bus::Virtio,
        () if place.contains("/ata") => Bus::Sata,
        () => Bus::Scsi,
    }
}

/// `place` is where `/sys/block/NAME` leads. `None` for what is no disk, or has no medium.
pub fn describe(
    name: &str,
    place: &str,
    read: impl Fn(&str) -> Option<Vec<u8>>,
) -> Option<PhysicalDisk> {
    let text = |file: &str| read(file).map(|bytes| clean(&bytes)).filter(|text| !text.is_empty());
    let is_set = |file| text(file).is_some_and(|flag| flag == "1");
    let size_bytes = text("size")?.parse::<u64>().ok()?.checked_mul(SECTOR)?;
    let is_disc = text("device/type").is_some_and(|kind| kind == "5");
    let is_part_of_card = name.starts_with("mmcblk") && name.contains("boot");
    if size_bytes == 0 || is_disc || is_part_of_card || is_set("hidden") || name.starts_with("fd") {
        return None;
    }
    // SCSI has room for only 16 characters of an ATA drive's model.
    let ata_model = read("device/vpd_pg89").and_then(|page| {
        let words = page.get(IDENTIFY + 54..IDENTIFY + 94)?.chunks(2);
        Some(clean(&Vec::from_iter(words.flat_map(|word| [word[1], word[0]]))))
    });
    let unit_serial = || Some(clean(read("device/vpd_pg80")?.get(4..)?));
    let wwid = text("wwid").or_else(|| text("device/wwid")).unwrap_or_default();
    let bus = bus(name, place, text("device/transport").as_deref());
    Some(PhysicalDisk {
        name: name.into(),
        serial: (text("serial").or_else(|| text("device/serial")).or_else(unit_serial))
            .unwrap_or_default(),
        wwn: match wwid.split_once('.') {
            Some(("naa", digits)) => format!("0x{digits}"),
            // Those are only a vendor's words.
            Some(("t10", _)) => String::new(),
            _ => wwid,
        },
        model: ata_model.or_else(|| text("device/model")).unwrap_or_default(),
        size_bytes,
        sector_bytes: text("queue/logical_block_size").and_then(|n| n.parse().ok()).unwrap_or(512),
        rotational: is_set("queue/rotational"),
        bus,
        // Some kernels call every disk in a hot-swap bay removable.
        removable: is_set("removable") && bus != Bus::Sata,
        read_only: is_set("ro"),
        ..PhysicalDisk::default()
    })
}

/// Makes one disk of those that are reached over several cables.
pub fn merge_paths(all: Vec<PhysicalDisk>) -> Vec<PhysicalDisk> {
    let mut merged = Vec::<PhysicalDisk>::new();
    for disk in all {
        match merged.iter_mut().find(|first| !disk.wwn.is_empty() && first.is_same(&disk)) {
            Some(first) if first.wwn == disk.wwn => {
                first.paths.extend([disk.device()].into_iter().chain(disk.paths))
            }
            _ => merged.push(disk),
        }
    }
    merged
}

pub fn entries(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let all = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut all = Vec::from_iter(all);
    all.sort();
    all
}

/// A file's text with no padding. It is empty if the file cannot be read.
pub fn read(path: impl AsRef<Path>) -> String {
    clean(&fs::read(path).unwrap_or_default())
}

fn is_pci_address(part: &&str) -> bool {
    part.split([':', '.']).count() == 4 && part.contains('.') && !part.starts_with("pci")
}

/// The links that udev would make, since the ramdisk has no udev.
fn links(disk: &PhysicalDisk, place: &Path) -> Vec<String> {
    let PhysicalDisk { serial, wwn, model, bus, .. } = disk;
    let plain = |text: &str| {
        let words = Vec::from_iter(text.split_whitespace()).join("_");
        words.replace(|c: char| !c.is_ascii_alphanumeric() && !"#+-.:=@_".contains(c), "_")
    };
    let (own, namespace) =
        (format!("{}_{}", plain(model), plain(serial)), read(place.join("nsid")));
    let mut by_id = Vec::new();
    match (wwn.strip_prefix("0x"), bus) {
        (Some(digits), _) => by_id.extend([format!("wwn-{wwn}"), format!("scsi-3{digits}")]),
        (None, Bus::Nvme) => by_id.push(format!("nvme-{}", plain(wwn))),
        _ => {}
    }
    match bus {
        _ if serial.is_empty() => {}
        Bus::Nvme => {
            by_id.extend((namespace == "1").then(|| format!("nvme-{own}")));
            by_id.push(format!("nvme-{own}_{namespace}"));
        }
        Bus::Virtio => by_id.push(format!("virtio-{}", plain(serial))),
        _ if place.join("device/vpd_pg89").exists() => by_id.push(format!("ata-{own}")),
        _ => {}
    }

    let parts = Vec::from_iter(place.iter().filter_map(|part| part.to_str()));
    let unit =
        parts.iter().rev().nth(2).and_then(|unit| unit.split_once(':')).unwrap_or_default().1;
    let endings = match bus {
        Bus::Nvme => vec![format!("-nvme-{namespace}")],
        Bus::Virtio => vec![String::new()],
        Bus::Sata => {
            let ports = place.ancestors().flat_map(|dir| entries(dir.join("ata_port")));
            let port = ports.map(|port| read(port.join("port_no"))).next().unwrap_or_default();
            let target = unit.split(':').nth(1).unwrap_or_default();
            let first = (target == "0").then(|| format!("-ata-{port}"));
            [format!("-ata-{port}.{target}")].into_iter().chain(first).collect()
        }
        Bus::Scsi if !parts.iter().any(|part| part.starts_with("end_device-")) => {
            vec![format!("-scsi-0:{unit}")]
        }
        _ => Vec::new(),
    };
    let controller = parts.iter().copied().rfind(is_pci_address);
    let by_path = controller.iter().flat_map(|pci| {
        endings.iter().map(move |ending| format!("/dev/disk/by-path/pci-{pci}{ending}"))
    });
    by_id.iter().map(|name| format!("/dev/disk/by-id/{name}")).chain(by_path).collect()
}

/// This machine's disks. It opens none of them.
pub fn disks() -> Vec<PhysicalDisk> {
    // Loop, RAM and mapped devices have no hardware behind them.
    let real = entries("/sys/block").into_iter().filter(|dir| dir.join("device").exists());
    let all = real.filter_map(|dir| {
        let place = dir.canonicalize().ok()?;
        let read = |file: &str| fs::read(dir.join(file)).ok();
        let disk = describe(dir.file_name()?.to_str()?, place.to_str()?, read)?;
        Some(PhysicalDisk { paths: links(&disk, &place), ..disk })
    });
    merge_paths(all.collect())
}

/// The partitions that the kernel has found, by number.
pub fn partitions(disk: &PhysicalDisk) -> Vec<(u32, Extent)> {
    let all = entries(Path::new("/sys/block").join(&disk.name)).into_iter().filter_map(|dir| {
        let number = |file| read(dir.join(file)).parse::<u64>().ok();
        let start = number("start")?.checked_mul(SECTOR)?;
        let end = start.checked_add(number("size")?.checked_mul(SECTOR)?)?;
        Some((u32::try_from(number("partition")?).ok()?, start..end.min(disk.size_bytes)))
    });
    let mut all = Vec::from_iter(all.filter(|(_, extent)| !extent.is_empty()));
    all.sort_by_key(|(number, _)| *number);
    all
}

/// It only reads, and mounts nothing.
fn contents(disk: &PhysicalDisk) -> Vec<Volume> {
    let file = File::open(disk.device());
    let parts = [(0, 0..disk.size_bytes)].into_iter().chain(partitions(disk));
    let volumes = parts.take(MOST_PARTITIONS).map(|(number, extent)| {
        let size = extent.end - extent.start;
        identify(number, size, |at, length| {
            let mut bytes = vec![0; length.min(size.saturating_sub(at) as usize)];
            let read = file.as_ref().map(|file| file.read_exact_at(&mut bytes, extent.start + at));
            if matches!(read, Ok(Ok(()))) { bytes } else { Vec::new() }
        })
    });
    volumes.filter(|volume| volume.partition != 0 || volume.kind != "empty").collect()
}

/// The disks with what they hold, and the controllers that may hide more.
pub fn storage() -> Storage {
    let with_contents = |disk| PhysicalDisk { contents: contents(&disk), ..disk };
    let is_orphan =
        |dir: &PathBuf| read(dir.join("class")).starts_with("0x01") && !dir.join("driver").exists();
    let name = |dir: PathBuf| {
        let [vendor, device] = ["vendor", "device"].map(|id| read(dir.join(id)).replace("0x", ""));
        format!("{} ({vendor}:{device})", dir.file_name().unwrap_or_default().display())
    };
    let orphans = entries("/sys/bus/pci/devices").into_iter().filter(is_orphan);
    Storage {
        disks: disks().into_iter().map(with_contents).collect(),
        without_driver: orphans.map(name).collect(),
    }
}
