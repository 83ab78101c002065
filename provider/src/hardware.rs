//! What an inspection found, as the data sources give it.

use serde_json::{Value, json};

use crate::{
    api::v1::{Hardware, InspectedDisk, Nic},
    schema::{
        Field,
        Kind::{self, *},
        Role::Learnt,
    },
};

fn all<const N: usize>(fields: [(&'static str, Kind); N]) -> Vec<Field> {
    fields.map(|(name, kind)| Learnt.field(name, kind, "")).into()
}

pub fn fields() -> Vec<Field> {
    let disk = all([
        ("serial", Text),
        ("wwn", Text),
        ("model", Text),
        ("path", Text),
        ("bus", Text),
        ("size_bytes", Number),
        ("rotational", Flag),
        ("fixed", Flag),
        ("contents", List),
    ]);
    let nic = all([("mac", Text), ("speed_mbps", Number), ("switch", Text), ("port", Text)]);
    all([
        ("vendor", Text),
        ("model", Text),
        ("serial", Text),
        ("cpus", Number),
        ("memory_bytes", Number),
        ("firmware", Text),
        ("bmc_address", Text),
        ("tpm", Text),
        ("labels", Map),
        ("disks", ObjectList(disk)),
        ("nics", ObjectList(nic)),
    ])
}

fn disk(disk: &InspectedDisk) -> Value {
    json!({
        "serial": disk.serial,
        "wwn": disk.wwn,
        "model": disk.model,
        "path": disk.path,
        "bus": disk.bus,
        "size_bytes": disk.size_bytes,
        "rotational": disk.rotational,
        "fixed": disk.fixed,
        "contents": Vec::from_iter(disk.contents.iter().map(|volume| &volume.kind)),
    })
}

fn nic(Nic { mac, speed_mbps, switch, port, .. }: &Nic) -> Value {
    json!({"mac": mac, "speed_mbps": speed_mbps, "switch": switch, "port": port})
}

pub fn attributes(hardware: &Hardware) -> Value {
    json!({
        "vendor": hardware.vendor,
        "model": hardware.model,
        "serial": hardware.serial,
        "cpus": hardware.cpus,
        "memory_bytes": hardware.memory_bytes,
        "firmware": hardware.firmware.as_ref().map(|it| &it.mode),
        "bmc_address": hardware.bmc.as_ref().map(|it| &it.address),
        "tpm": hardware.tpm.as_ref().map(|it| &it.version),
        "labels": hardware.labels,
        "disks": Value::from_iter(hardware.disks.iter().map(disk)),
        "nics": Value::from_iter(hardware.nics.iter().map(nic)),
    })
}
