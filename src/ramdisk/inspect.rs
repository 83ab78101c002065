//! Finding out what a machine is made of. Nothing here writes.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    path::Path,
};

use smbioslib::{MemorySize, MemorySizeExtended, MemorySpeed, SMBiosData, SMBiosMemoryDevice};

use super::{
    links::{Card, cards},
    lldp::Neighbour,
    uefi,
};
use crate::{
    bmc::ipmi::Ipmi,
    disks::sysfs::{self, read},
    model::{BmcInfo, FirmwareInfo, Hardware, MemoryModule, Nic, Processor},
};

/// All but the network cards, whose switches take longest to speak.
pub fn machine() -> Hardware {
    let dmi = |name: &str| read(Path::new("/sys/class/dmi/id").join(name));
    let (processors, memory_modules) = (processors(), memory_modules());
    let in_modules = memory_modules.iter().map(|module| module.size_bytes).sum();
    Hardware {
        vendor: dmi("sys_vendor"),
        model: dmi("product_name"),
        serial: dmi("product_serial"),
        arch: std::env::consts::ARCH.into(),
        cpus: processors.iter().map(|processor| processor.threads).sum(),
        processors,
        memory_bytes: if in_modules == 0 { usable_memory().unwrap_or(0) } else { in_modules },
        memory_modules,
        firmware: FirmwareInfo {
            mode: if uefi::is_in_use() { "uefi" } else { "bios" }.into(),
            vendor: dmi("bios_vendor"),
            version: dmi("bios_version"),
            date: dmi("bios_date"),
            secure_boot: uefi::has_secure_boot(),
        },
        storage: sysfs::storage(),
        nics: Vec::new(),
        bmc: bmc(),
        tpm: match read("/sys/class/tpm/tpm0/tpm_version_major").as_str() {
            "1" => "1.2",
            "2" => "2.0",
            _ => "",
        }
        .into(),
    }
}

fn processors() -> Vec<Processor> {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let mut packages = BTreeMap::<_, (HashSet<_>, u32)>::new();
    for cpu in sysfs::entries("/sys/bus/cpu/devices") {
        let (cores, threads) =
            packages.entry(read(cpu.join("topology/physical_package_id"))).or_default();
        cores.insert(read(cpu.join("topology/core_cpus_list")));
        *threads += 1;
    }
    let model = model.unwrap_or_default().1.trim();
    let processor = |(cores, threads): (HashSet<_>, _)| Processor {
        model: model.into(),
        cores: cores.len() as u32,
        threads,
    };
    packages.into_values().map(processor).collect()
}

fn usable_memory() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = info.strip_prefix("MemTotal:")?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

fn memory_modules() -> Vec<MemoryModule> {
    let table = fs::read("/sys/firmware/dmi/tables/DMI").unwrap_or_default();
    let table = SMBiosData::from_vec_and_version(table, None);
    let module = |device: SMBiosMemoryDevice<'_>| {
        let size_bytes = match (device.size()?, device.extended_size()) {
            (MemorySize::Kilobytes(size), _) => u64::from(size) << 10,
            (MemorySize::Megabytes(size), _) => u64::from(size) << 20,
            (MemorySize::SeeExtendedSize, Some(MemorySizeExtended::Megabytes(size))) => {
                u64::from(size) << 20
            }
            _ => return None,
        };
        let texts = [
            device.device_locator(),
            device.manufacturer(),
            device.part_number(),
            device.serial_number(),
        ];
        let [slot, vendor, part, serial] =
            texts.map(|text| text.to_utf8_lossy().unwrap_or_default().trim().to_owned());
        let speed_mts = match device.speed() {
            Some(MemorySpeed::MTs(speed)) => speed.into(),
            _ => 0,
        };
        Some(MemoryModule { slot, size_bytes, speed_mts, vendor, part, serial })
    };
    table.defined_struct_iter::<SMBiosMemoryDevice<'_>>().filter_map(module).collect()
}

/// The first LAN channel that has an address, or else the first.
fn bmc() -> Option<BmcInfo> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    runtime.block_on(async {
        let (mut bmc, mut found) = (Ipmi::local(Path::new("/dev/ipmi0")).ok()?, BmcInfo::default());
        for channel in 1..=11 {
            let Ok(channel) = bmc.lan_channel(Some(channel)).await else { continue };
            let Ok((address, mac)) = bmc.lan_addresses(channel).await else { continue };
            let address = address.filter(|address| !address.is_unspecified());
            if address.is_some() || found.mac.is_empty() {
                found.address = address.map(|address| address.to_string()).unwrap_or_default();
                found.mac = mac.map(|mac| mac.to_string()).unwrap_or_default();
            }
            if address.is_some() {
                break;
            }
        }
        bmc.close().await;
        Some(found)
    })
}

pub fn nics(mut neighbours: HashMap<usize, Neighbour>) -> Vec<Nic> {
    let nic = |card: Card| {
        let Neighbour { switch, port } =
            neighbours.remove(&(card.index as usize)).unwrap_or_default();
        let driver = fs::read_link(card.dir.join("device/driver")).unwrap_or_default();
        Nic {
            mac: card.mac.to_string(),
            driver: driver.file_name().unwrap_or_default().to_string_lossy().into(),
            link: card.has_link(),
            speed_mbps: read(card.dir.join("speed")).parse().unwrap_or_default(),
            switch,
            port,
        }
    };
    let mut all = Vec::from_iter(cards().into_iter().map(nic));
    all.sort_by(|one, two| one.mac.cmp(&two.mac));
    all
}
