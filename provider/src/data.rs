//! The data sources, and what they and the resources tell of a machine.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    api::{
        Call,
        v1::{ListMachinesRequest, MachineStatus, RenderRequest},
    },
    hardware,
    schema::{Field, Kind::*, Role::*},
    value::{Read, with},
};

pub const ALL: [(&str, Source); 3] = [
    ("rackboot_config", Source::Config),
    ("rackboot_machine", Source::One),
    ("rackboot_machines", Source::Selected),
];

#[derive(Clone, Copy)]
pub enum Source {
    Config,
    One,
    Selected,
}

pub fn fact_fields() -> Vec<Field> {
    vec![
        Learnt.field("status", Text, "discovered, installing, installed or failed."),
        Learnt.field("status_text", Text, "Its whole status, as `rackboot machine list` shows it."),
        Learnt.field("ready", Flag, "Its agent is online, and its start hooks have succeeded."),
        Learnt.field(
            "addresses",
            List,
            "From its agent, or else the one reserved or last booted from.",
        ),
        Learnt.field("host_keys", List, "Its SSH host keys, each as TYPE BASE64."),
    ]
}

/// An agent that nobody started or approved may be an impostor, so its word is left out.
pub fn facts(status: &MachineStatus) -> Value {
    let agent = status.agent.clone().filter(|it| it.approved).unwrap_or_default();
    let (facts, reserved) =
        (agent.facts.unwrap_or_default(), status.machine.as_ref().map(|it| &it.ip));
    let mut addresses = facts.addresses;
    if addresses.is_empty() {
        let known = reserved.into_iter().chain([&status.boot_address]).find(|it| !it.is_empty());
        addresses.extend(known.cloned());
    }
    // The one to connect to comes first, before those of bridges and tunnels.
    addresses.sort_by_key(|it| (Some(it) != reserved, *it != agent.address));
    json!({
        "status": status.lifecycle,
        "status_text": status.status,
        "ready": agent.ready,
        "addresses": addresses,
        "host_keys": facts.host_keys,
    })
}

fn machine_fields() -> Vec<Field> {
    let own = [
        Required.field("name", Text, "Its name, or one of its MACs."),
        Learnt.field("macs", List, "In lower case, with colons."),
        Learnt.field("ip", Text, "The address that is reserved for it."),
        Learnt.field("labels", Map, "As declared."),
        Learnt.field("declared", Flag, "False if it has only asked to boot."),
        Learnt.field("group", Text, "The group that it matches."),
        Learnt.field("owner", Text, "Who it is allocated to."),
        Learnt.field("used", Flag, "It was released, and not provisioned since."),
        Learnt.field("machine_id", Text, "It follows the hardware through a rename."),
        Learnt.field("locked", Flag, "It cannot be installed or erased."),
        Learnt.field("hardware", Object(hardware::fields()), "Null until it has been inspected."),
    ];
    own.into_iter().chain(fact_fields()).collect()
}

fn machine(status: &MachineStatus, name: &str) -> Value {
    let it = status.machine.clone().unwrap_or_default();
    let own = json!({
        "name": name,
        "macs": it.macs,
        "ip": it.ip,
        "labels": it.labels,
        "declared": status.declared,
        "group": status.group,
        "owner": status.owner(),
        "used": status.used,
        "machine_id": status.id,
        "locked": status.locked,
        "hardware": status.hardware.as_ref().map(hardware::attributes),
    });
    with(&own, facts(status))
}

impl Source {
    pub fn fields(self) -> Vec<Field> {
        match self {
            Self::Config => vec![
                Required.field("machine", Text, "Its name, or one of its MACs."),
                Optional.field(
                    "config",
                    Text,
                    "As for `rackboot render --config`. The profile's main one unless set.",
                ),
                Optional.field("labels", Map, "More labels for its request to have."),
                Learnt
                    .field("contents", Text, "With placeholders for tokens and secrets.")
                    .sensitive(),
            ],
            Self::One => {
                let power = Learnt.field("power", Text, "on or off. Null if no BMC answers.");
                machine_fields().into_iter().chain([power]).collect()
            }
            Self::Selected => vec![
                Optional.field(
                    "selector",
                    Map,
                    "Labels that each must have. If unset, all machines.",
                ),
                Learnt.field("names", List, "In order."),
                Learnt.field("machines", Objects(machine_fields()), "By name."),
            ],
        }
    }

    pub async fn read(self, call: &Call, config: &Value) -> Result<Value> {
        let found = match self {
            Self::Config => rendered(call, config).await?,
            Self::One => one(call, &config["name"].text()).await?,
            Self::Selected => selected(call, config).await?,
        };
        Ok(with(config, found))
    }
}

async fn rendered(call: &Call, config: &Value) -> Result<Value> {
    let [machine, kind] = ["machine", "config"].map(|name| config[name].text());
    let request = RenderRequest { machine, labels: config["labels"].labels(), config: kind };
    let rendered = call.catalog().render(request).await?.into_inner();
    rendered.warnings.into_iter().for_each(|warning| call.warn(warning));
    Ok(json!({"contents": String::from_utf8_lossy(&rendered.contents)}))
}

async fn one(call: &Call, name: &str) -> Result<Value> {
    let status = call.existing_machine(name).await?;
    let power = if status.has_bmc() { call.power_status(name).await?.power } else { String::new() };
    Ok(with(&machine(&status, name), json!({"power": Value::from(power).or_null()})))
}

async fn selected(call: &Call, config: &Value) -> Result<Value> {
    let selector = config["selector"].labels();
    let mut all =
        call.machines().list_machines(ListMachinesRequest::default()).await?.into_inner().machines;
    all.retain(|status| {
        let declared = |key| status.machine.as_ref()?.labels.get(key);
        let found = |key| status.hardware.as_ref()?.labels.get(key);
        selector.iter().all(|(key, value)| declared(key).or_else(|| found(key)) == Some(value))
    });
    let names = Value::from_iter(all.iter().map(MachineStatus::name));
    let machines = Value::from_iter(all.iter().map(|it| (it.name(), machine(it, it.name()))));
    Ok(json!({"names": names, "machines": machines}))
}
