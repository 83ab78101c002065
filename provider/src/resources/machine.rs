//! `rackboot_machine`.

use std::net::Ipv6Addr;

use anyhow::Result;
use serde_json::{Value, json};

use super::{at_most_one, duties, name_field, refuse_other};
use crate::{
    api::{Call, found, v1},
    resource::Resource,
    schema::{Field, Kind::*, Role::*, drift},
    value::{Read, sparse, with},
};

pub struct Machine;

/// The server's spelling. What is not a MAC is left for the server to refuse.
fn normal_mac(text: String) -> String {
    match hex::decode(text.replace([':', '-', '.'], "")) {
        Ok(bytes) if bytes.len() == 6 => {
            Vec::from_iter(bytes.iter().map(|it| format!("{it:02x}"))).join(":")
        }
        _ => text,
    }
}

fn message(machine: &Value) -> v1::Machine {
    let (bmc, duties) = (&machine["bmc"], duties::document(machine));
    let hook = |it: &Value| v1::Hook {
        name: it["name"].text(),
        run: it["run"].text(),
        timeout_seconds: it["timeout_seconds"]
            .as_u64()
            .unwrap_or(duties::DEFAULT_SECONDS)
            .try_into()
            .unwrap_or(u32::MAX),
    };
    let [start, drain, stop, delete] =
        duties::PHASES.map(|phase| duties["hooks"][phase].items().iter().map(hook).collect());
    let address = bmc["address"].text();
    // A list is given as JSON, which the server writes with no spaces.
    let compact = |text: String| match serde_json::from_str::<Vec<Value>>(&text) {
        Ok(list) => json!(list).to_string(),
        Err(_) => text,
    };
    let options = bmc["options"].labels().into_iter().map(|(key, it)| (key, compact(it)));
    let named_agent = |agent: &Value| v1::NamedAgent {
        name: agent["name"].text(),
        audience: agent["audience"].text(),
        algorithm: agent["algorithm"].text(),
    };
    let disk = machine["disk"].labels().into_iter().map(|(key, value)| format!("{key}={value}"));
    v1::Machine {
        disk: Vec::from_iter(disk).join(","),
        name: machine["name"].text(),
        macs: machine["macs"].texts().into_iter().map(normal_mac).collect(),
        ip: machine["ip"].text(),
        ip6: machine["ip6"].text(),
        network: machine["network"].text(),
        labels: machine["labels"].labels(),
        metadata: String::new(),
        bmc: bmc.is_object().then(|| v1::Bmc {
            address: if address.contains("://") { address } else { format!("ipmi://{address}") },
            username: bmc["username"].text(),
            password: bmc["password"].text(),
            password_file: bmc["password_file"].text(),
            options: options.filter(|(_, it)| it != "[]").collect(),
        }),
        trust: machine["trust"].text(),
        agents: machine["agents"].texts(),
        named_agents: machine["named_agent"].items().iter().map(named_agent).collect(),
        hooks: Some(v1::Hooks { start, drain, stop, delete }),
    }
}

/// No read returns the BMC's password, so it is taken from `known`.
fn attributes(machine: v1::Machine, known: &Value) -> Value {
    let v1::Machine {
        macs,
        ip,
        ip6,
        network,
        disk,
        labels,
        bmc,
        trust,
        agents,
        named_agents,
        hooks,
        ..
    } = machine;
    let bmc = bmc.map(|it| {
        sparse(json!({
            "address": it.address,
            "username": it.username,
            "password": known["bmc"]["password"],
            "password_file": it.password_file,
            "options": it.options,
        }))
    });
    let v1::Hooks { start, drain, stop, delete } = hooks.unwrap_or_default();
    let hook = |it: v1::Hook| json!({"name": it.name, "run": it.run, "timeout_seconds": it.timeout_seconds});
    let hooks = [("start", start), ("drain", drain), ("stop", stop), ("delete", delete)];
    let hooks = Value::from_iter(
        hooks.map(|(phase, all)| (phase, Value::from_iter(all.into_iter().map(hook)))),
    );
    let named_agents = named_agents.into_iter().map(|agent| {
        sparse(
            json!({"name": agent.name, "audience": agent.audience, "algorithm": agent.algorithm}),
        )
    });
    let agents = Value::from_iter(agents.into_iter().map(Value::from).chain(named_agents));
    let own = json!({"macs": macs, "ip": ip, "labels": labels, "bmc": bmc, "trust": trust});
    // The server drops what says nothing, such as `dhcp4 = false`, and writes MACs in its own way.
    let is_same = essence(&network) == essence(&known["network"].text());
    let network = if is_same { known["network"].text() } else { network };
    let is_same = ip6.parse::<Ipv6Addr>() == known["ip6"].text().parse();
    let ip6 = if is_same { known["ip6"].text() } else { ip6 };
    let disk =
        disk.split_terminator(',').map(|pair| pair.split_once('=').unwrap_or(("path", pair)));
    let own = with(&own, json!({"ip6": ip6, "network": network, "disk": Value::from_iter(disk)}));
    sparse(with(&own, duties::attributes(&json!({"agents": agents, "hooks": hooks}))))
}

/// A network's JSON, less what the server does not keep of its spelling.
fn essence(network: &str) -> Value {
    fn reduce(value: Value) -> Value {
        match value {
            Value::Object(keys) => {
                let says_nothing = |value: &Value| {
                    [Value::Null, json!(false), json!([]), json!({})].contains(value)
                };
                let keys = keys.into_iter().map(|(key, value)| (key, reduce(value)));
                Value::Object(keys.filter(|(_, value)| !says_nothing(value)).collect())
            }
            Value::Array(items) => items.into_iter().map(reduce).collect(),
            Value::String(text) => {
                let (host, prefix) = text.split_at(text.find('/').unwrap_or(text.len()));
                let address = host.parse::<Ipv6Addr>().map(|host| format!("{host}{prefix}"));
                address.unwrap_or_else(|_| normal_mac(text.clone())).into()
            }
            other => other,
        }
    }
    serde_json::from_str(network).map_or_else(|_| network.into(), reduce)
}

fn expected(machine: &Value) -> Value {
    let mut sent = message(machine);
    let mut seen = std::collections::HashSet::new();
    sent.macs.retain(|mac| seen.insert(mac.clone()));
    attributes(sent, machine)
}

async fn find(call: &Call, machine: &Value) -> Result<Option<Value>> {
    let status = call.machine(&machine["name"].text()).await?.filter(|it| it.declared);
    let own = status.and_then(|it| it.machine).filter(|it| machine["name"] == it.name);
    Ok(own.map(|it| attributes(it, machine)))
}

#[tonic::async_trait]
impl Resource for Machine {
    fn fields(&self) -> Vec<Field> {
        let bmc = vec![
            Required.field("address", Text, "HOST, ipmi://HOST[:PORT] or redfish://HOST[:PORT]."),
            Required.field("username", Text, "The BMC's user."),
            Optional.field("password", Text, "The server keeps it encrypted.").sensitive(),
            Optional.field("password_file", Text, "A path on the server, in place of a password."),
            Optional.field("options", Map, "The other keys of a machine file's bmc section."),
        ];
        let own = [
            name_field(),
            Required.field("macs", List, "One for each network card that may boot."),
            Optional.field("ip", Text, "An IPv4 address that DHCP reserves for it."),
            Optional.field("ip6", Text, "The same for IPv6."),
            Optional.field("network", Text, "Its installed system's network, from jsonencode."),
            Optional.field("disk", Map, "Selects the disk to install on, as by serial."),
            Optional.field("labels", Map, "For groups and allocations to select by."),
            Optional.field(
                "trust",
                Choice(&["network", "armed", "open"]),
                "Outranks the server's.",
            ),
            Optional.field(
                "forget",
                Flag,
                "Destroying it also drops the record that it is installed.",
            ),
            Optional.field("bmc", Block(bmc), ""),
        ];
        own.into_iter().chain(duties::fields()).collect()
    }

    fn validate(&self, config: &Value) -> Result<()> {
        at_most_one(&config["bmc"], &["password", "password_file"])
    }

    fn import(&self, id: &str) -> Result<Value> {
        Ok(json!({"name": id}))
    }

    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>> {
        Ok(find(call, state).await?.map(|found| drift(state, &expected(state), &found)))
    }

    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value> {
        let mut replace = true;
        if before.is_null() {
            let found = find(call, after).await?;
            replace = found.is_some();
            refuse_other(&after["name"], found, &expected(after))?;
        }
        call.machines()
            .put_machine(v1::PutMachineRequest { machine: Some(message(after)), replace })
            .await?;
        Ok(json!({}))
    }

    async fn delete(&self, call: &Call, state: &Value) -> Result<()> {
        let request = v1::DeleteMachineRequest {
            name: state["name"].text(),
            forget: state["forget"].is_true(),
        };
        found(call.machines().delete_machine(request).await).map(drop)
    }
}
