//! An inspection, for people.

use crate::{
    client::v1::{Hardware, InspectedDisk, Nic},
    model::{memory_in_words, size_in_words},
};

fn words(parts: &[&str]) -> String {
    Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty())).join(" ")
}

fn labelled(label: &str, value: &str) -> String {
    if value.is_empty() { String::new() } else { format!("{label}{value}") }
}

fn disk(disk: &InspectedDisk) -> String {
    let volumes = disk.contents.iter().map(|volume| words(&[&volume.kind, &volume.label]));
    let contents = Vec::from_iter(volumes).join(", ");
    words(&[
        &disk.name,
        &size_in_words(disk.size_bytes),
        &disk.bus,
        if disk.rotational { "rotational" } else { "" },
        if disk.fixed { "" } else { "(not fixed)" },
        &disk.model,
        &labelled("serial=", &disk.serial),
        &labelled("wwn=", Some(&disk.wwn).filter(|wwn| wwn.len() < 40).map_or("", |wwn| wwn)),
        &format!("holds {}", if contents.is_empty() { "nothing" } else { &contents }),
    ])
}

fn nic(Nic { mac, driver, link, speed_mbps, switch, port }: &Nic) -> String {
    let speed = match (link, speed_mbps) {
        (false, _) => "no link".into(),
        (true, 0) => "link".into(),
        (true, speed) => format!("{speed} Mb/s"),
    };
    words(&[mac, driver, &speed, &labelled("to ", switch), &labelled("port ", port)])
}

/// The lines of `machine show`.
pub fn fields(hardware: &Hardware) -> Vec<(&'static str, String)> {
    let (firmware, bmc) = (hardware.firmware.clone().unwrap_or_default(), hardware.bmc.as_ref());
    let secure_boot = if firmware.secure_boot { "with Secure Boot" } else { "" };
    let mut fields = vec![
        ("inspected", hardware.inspected.clone()),
        (
            "system",
            words(&[&hardware.vendor, &hardware.model, &labelled("serial=", &hardware.serial)]),
        ),
        ("runs", words(&[&firmware.mode, secure_boot, &firmware.vendor, &firmware.version])),
    ];
    fields.extend(hardware.processors.iter().map(|cpu| {
        ("processor", format!("{}, {} cores, {} threads", cpu.model, cpu.cores, cpu.threads))
    }));
    fields.push(("memory", memory_in_words(hardware.memory_bytes)));
    fields.extend(hardware.memory_modules.iter().map(|module| {
        let size = memory_in_words(module.size_bytes);
        (
            "memory module",
            words(&[&module.slot, &size, &module.vendor, &module.part, &module.serial]),
        )
    }));
    fields.extend(hardware.disks.iter().map(|own| ("disk", disk(own))));
    fields.extend(
        hardware.controllers_without_driver.iter().map(|own| ("no driver for", own.clone())),
    );
    fields.extend(hardware.nics.iter().map(|own| ("card", nic(own))));
    fields.extend(bmc.map(|bmc| ("bmc from inside", words(&[&bmc.address, &bmc.mac]))));
    fields.extend(hardware.tpm.iter().map(|tpm| ("tpm version", tpm.version.clone())));
    fields.extend(hardware.changes.iter().map(|change| ("changed", change.clone())));
    fields.push(("selected by", super::output::pairs(&hardware.labels)));
    fields
}
