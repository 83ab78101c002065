//! An inspection as its wire type.

use crate::{boot, model, proto::v1::*};

impl From<model::PhysicalDisk> for InspectedDisk {
    fn from(disk: model::PhysicalDisk) -> Self {
        let (fixed, path) = (disk.is_fixed(), disk.stable_path().unwrap_or_default().into());
        let model::PhysicalDisk { name, serial, wwn, model, size_bytes, sector_bytes, .. } = disk;
        let contents = disk.contents.into_iter().map(|volume| {
            let model::Volume { partition, kind, label, uuid, size_bytes } = volume;
            Volume { partition, kind, label, uuid, size_bytes }
        });
        let (rotational, bus, contents) =
            (disk.rotational, disk.bus.name().into(), contents.collect());
        Self {
            name,
            serial,
            wwn,
            model,
            size_bytes,
            rotational,
            contents,
            bus,
            fixed,
            path,
            sector_bytes,
        }
    }
}

impl From<boot::Inspection> for Hardware {
    fn from(boot::Inspection { at, hardware, changes }: boot::Inspection) -> Self {
        let labels = hardware.labels();
        let model::FirmwareInfo { mode, vendor, version, date, secure_boot } = hardware.firmware;
        let processors = hardware.processors.into_iter();
        let modules = hardware.memory_modules.into_iter().map(|module| {
            let model::MemoryModule { slot, size_bytes, speed_mts, vendor, part, serial } = module;
            MemoryModule { slot, size_bytes, speed_mts, vendor, part, serial }
        });
        let nics = hardware.nics.into_iter().map(|nic| {
            let model::Nic { mac, driver, link, speed_mbps, switch, port } = nic;
            Nic { mac, driver, link, speed_mbps, switch, port }
        });
        Self {
            inspected: at.to_string(),
            vendor: hardware.vendor,
            model: hardware.model,
            serial: hardware.serial,
            cpus: hardware.cpus,
            processors: processors
                .map(|model::Processor { model, cores, threads }| Processor {
                    model,
                    cores,
                    threads,
                })
                .collect(),
            memory_bytes: hardware.memory_bytes,
            memory_modules: modules.collect(),
            firmware: Some(Firmware { mode, vendor, version, date, secure_boot }),
            disks: hardware.storage.disks.into_iter().map(Into::into).collect(),
            controllers_without_driver: hardware.storage.without_driver,
            nics: nics.collect(),
            bmc: hardware.bmc.map(|model::BmcInfo { address, mac }| InspectedBmc { address, mac }),
            tpm: Some(hardware.tpm)
                .filter(|version| !version.is_empty())
                .map(|version| Tpm { version }),
            changes,
            labels,
        }
    }
}
