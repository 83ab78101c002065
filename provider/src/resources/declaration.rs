//! A `rackboot_machine` as the server's message, and back.

use std::net::Ipv6Addr;

use serde_json::{Value, json};

use super::{common::parse_mac, duties};
use crate::{
    api::v1,
    value::{Read, sparse, with},
};

fn normal_mac(text: String) -> String {
    parse_mac(&text).unwrap_or(text)
}

pub fn message(machine: &Value) -> v1::Machine {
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
        metadata: machine["metadata_json"].text(),
        bmc: bmc.is_object().then(|| v1::Bmc {
            address: if address.contains("://") { address } else { format!("ipmi://{address}") },
            username: bmc["username"].text(),
            password: bmc["password"].text() + &bmc["password_wo"].text(),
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
pub fn attributes(machine: v1::Machine, known: &Value) -> Value {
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
        metadata,
        ..
    } = machine;
    let bmc = bmc.map(|it| {
        sparse(json!({
            "address": it.address,
            "username": it.username,
            "password": known["bmc"]["password"],
            "password_wo_version": known["bmc"]["password_wo_version"],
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
    // An inspection finds those of a machine that was declared by its BMC alone.
    let is_learnt = known["macs"].is_null() && known["bmc"].is_object();
    let macs = if is_learnt { Vec::new() } else { macs };
    let own = json!({"macs": macs, "ip": ip, "labels": labels, "bmc": bmc, "trust": trust});
    // The server drops what says nothing, such as `dhcp4 = false`, and writes MACs in its own way.
    let is_same = essence(&network) == essence(&known["network"].text());
    let network = if is_same { known["network"].text() } else { network };
    let is_same = ip6.parse::<Ipv6Addr>() == known["ip6"].text().parse();
    let ip6 = if is_same { known["ip6"].text() } else { ip6 };
    let parsed = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default().or_null();
    let is_same = parsed(&metadata) == parsed(&known["metadata_json"].text());
    let own = with(
        &own,
        json!({"metadata_json": if is_same { known["metadata_json"].text() } else { metadata }}),
    );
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

pub fn expected(machine: &Value) -> Value {
    let mut sent = message(machine);
    let mut seen = std::collections::HashSet::new();
    sent.macs.retain(|mac| seen.insert(mac.clone()));
    attributes(sent, machine)
}
