//! Machines as Ansible and Prometheus list them. A machine's own text stays text in both.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    net::{IpAddr, SocketAddr},
};

use serde_json::{Map, Value, json};

use super::v1::{Machine, MachineStatus};
use crate::model::Labels;

/// With a remark on each thing that was left out.
pub struct Listing {
    pub json: Value,
    pub notes: Vec<String>,
}

/// What both programs take in a name.
fn identifier(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// Those of its inspection, under its own.
fn labels(status: &MachineStatus, machine: &Machine) -> Labels {
    let found = status.hardware.iter().flat_map(|hardware| hardware.labels.clone());
    found.chain(machine.labels.clone()).collect()
}

fn state(status: &MachineStatus) -> &str {
    if status.lifecycle.is_empty() { "never-seen" } else { &status.lifecycle }
}

/// The machines that have an address. Without one, a name could lead to any host.
fn reachable<'a>(
    all: &'a [MachineStatus],
    notes: &mut Vec<String>,
) -> Vec<(&'a MachineStatus, &'a Machine, IpAddr)> {
    let with_address = |status: &'a MachineStatus| {
        let machine = status.machine.as_ref().filter(|_| status.declared)?;
        let address = status.addresses.first().and_then(|address| address.parse().ok());
        if address.is_none() {
            notes.push(format!("{} is left out, since it has no address", machine.name));
        }
        Some((status, machine, address?))
    };
    all.iter().filter_map(with_address).collect()
}

/// Ansible runs any other text as a template, and gives meaning to keys such as `__ansible_vault`.
fn inert(value: Value) -> Value {
    match value {
        Value::String(text) => json!({"__ansible_unsafe": text}),
        Value::Array(items) => items.into_iter().map(inert).collect(),
        Value::Object(fields) => {
            let is_plain = |key: &str| !key.starts_with("__ansible") && !key.contains('{');
            let plain = fields.into_iter().filter(|(key, _)| is_plain(key));
            plain.map(|(key, value)| (key, inert(value))).collect()
        }
        other => other,
    }
}

/// What an inventory script prints for `--list`.
pub fn ansible(all: &[MachineStatus]) -> Listing {
    let (mut notes, mut hosts) = (Vec::new(), Map::new());
    // By Ansible's name for each: what it was made from, and its hosts.
    let mut groups = BTreeMap::<String, (BTreeSet<String>, Vec<&str>)>::new();
    for (status, machine, address) in reachable(all, &mut notes) {
        let name = machine.name.as_str();
        // A host's name cannot be marked as text.
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !is_plain || name.starts_with('-') || ["all", "ungrouped", "localhost"].contains(&name) {
            notes.push(format!("{name:?} is left out, since Ansible would misread that name"));
            continue;
        }
        let metadata: Map<_, _> = serde_json::from_str(&machine.metadata).unwrap_or_default();
        let mut variables = inert(json!({
            "rackboot_id": status.id,
            "rackboot_group": status.group,
            "rackboot_state": state(status),
            "rackboot_ready": status.agent.as_ref().is_some_and(|agent| agent.ready),
            "rackboot_serial": status.serial,
            "rackboot_macs": machine.macs,
            "rackboot_addresses": status.addresses,
            "rackboot_bmc": machine.bmc.as_ref().map_or("", |bmc| &bmc.address),
            "rackboot_labels": labels(status, machine),
            "rackboot_metadata": metadata,
        }));
        if status.withheld {
            notes.push(format!(
                "the metadata of {name} is left out, since only an admin is shown it"
            ));
            variables.as_object_mut().and_then(|all| all.remove("rackboot_metadata"));
        }
        variables["ansible_host"] = json!(address);
        hosts.insert(name.into(), variables);
        let group = Some(format!("group {}", status.group)).filter(|_| !status.group.is_empty());
        let by_label = machine.labels.iter().map(|(key, value)| format!("label {key}={value}"));
        for origin in [format!("state {}", state(status))].into_iter().chain(group).chain(by_label)
        {
            let (origins, members) = groups.entry(identifier(&origin)).or_default();
            origins.insert(origin);
            members.push(name);
        }
    }
    let mut json = json!({"rackboot": {"hosts": Vec::from_iter(hosts.keys())}});
    for (name, (origins, members)) in groups {
        // A play for one of them must not run on the other's machines.
        match origins.len() {
            1 => json[name] = json!({"hosts": members}),
            _ => {
                notes.push(format!("the group {name} is left out, since it would join {origins:?}"))
            }
        }
    }
    json["_meta"] = json!({"hostvars": hosts});
    Listing { json, notes }
}

/// What Prometheus's discovery reads from a file or over HTTP.
pub fn prometheus(all: &[MachineStatus], port: u16) -> Listing {
    let mut notes = Vec::new();
    let mut targets = Vec::new();
    for (status, machine, address) in reachable(all, &mut notes) {
        let mut meta = BTreeMap::from([("machine".to_owned(), machine.name.clone())]);
        let own = [
            ("id", status.id.as_str()),
            ("group", &status.group),
            ("state", state(status)),
            ("serial", &status.serial),
            ("bmc", machine.bmc.as_ref().map_or("", |bmc| &bmc.address)),
        ];
        meta.extend(own.map(|(key, value)| (format!("__meta_rackboot_{key}"), value.into())));
        for (key, value) in labels(status, machine) {
            match meta.entry(format!("__meta_rackboot_label_{}", identifier(&key))) {
                Entry::Vacant(free) => _ = free.insert(value),
                Entry::Occupied(taken) => notes.push(format!(
                    "the label {key:?} of {} is left out, since another is {} too",
                    machine.name,
                    taken.key()
                )),
            }
        }
        targets.push(json!({"targets": [SocketAddr::new(address, port)], "labels": meta}));
    }
    Listing { json: targets.into(), notes }
}
