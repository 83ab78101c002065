//! The SSH host keys that agents reported, with the names and addresses that each may speak for.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Client,
    v1::{GetMachineRequest, ListMachinesRequest, MachineStatus},
};

/// With no `names`, of every machine; then the second list says why any agent was left out.
pub async fn list(
    client: &Client,
    names: &[String],
    unapproved: bool,
) -> anyhow::Result<(Vec<KnownHost>, Vec<String>)> {
    let mut machines = client.machines();
    let all = machines.list_machines(ListMachinesRequest {}).await?.into_inner().machines;
    let mut chosen = if names.is_empty() { all.clone() } else { Vec::new() };
    for name in names {
        chosen.push(
            machines.get_machine(GetMachineRequest { name: name.clone() }).await?.into_inner(),
        );
    }
    let (claims, mut lines, mut left_out) = (claims(&all), Vec::new(), Vec::new());
    for status in &chosen {
        match known_hosts(status, &claims, unapproved) {
            Ok(found) => lines.extend(found),
            Err(cause) if !names.is_empty() => anyhow::bail!(cause),
            Err(cause) if status.agent.is_some() => left_out.push(cause),
            Err(_) => {}
        }
    }
    Ok((lines, left_out))
}

#[derive(Serialize)]
pub struct KnownHost {
    machine: String,
    pub hosts: Vec<String>,
    pub key: String,
}

fn reported_addresses(status: &MachineStatus) -> impl Iterator<Item = &String> {
    status.agent.iter().flat_map(|agent| &agent.facts).flat_map(|facts| &facts.addresses)
}

/// The machines that have reserved each address, or report it and are approved.
fn claims(all: &[MachineStatus]) -> BTreeMap<&str, Vec<&str>> {
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for (status, machine) in
        all.iter().filter_map(|status| Some((status, status.machine.as_ref()?)))
    {
        let believed = reported_addresses(status)
            .filter(|_| status.agent.as_ref().is_some_and(|it| it.approved));
        believed
            .chain([&machine.ip])
            .for_each(|address| claims.entry(address.as_str()).or_default().push(&*machine.name));
    }
    claims
}

/// An address that another machine claims too is left out, so that none can speak for another.
fn known_hosts(
    status: &MachineStatus,
    claims: &BTreeMap<&str, Vec<&str>>,
    unapproved: bool,
) -> Result<Vec<KnownHost>, String> {
    let machine = status.machine.clone().unwrap_or_default();
    let name = &machine.name;
    let agent = status
        .agent
        .as_ref()
        .ok_or(format!("{name} has no agent; set `rackboot.agent` in its profile"))?;
    if !agent.approved && !unapproved {
        return Err(format!(
            "nobody approved the agent of {name}; run `rackboot machine approve {name}`"
        ));
    }
    let is_own =
        |address: &&String| claims.get(address.as_str()).into_iter().flatten().all(|it| it == name);
    let mut hosts = Vec::new();
    for host in [name, &machine.ip].into_iter().chain(reported_addresses(status).filter(is_own)) {
        // Other characters are patterns and markers to ssh.
        let is_plain = !host.is_empty()
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
        if is_plain && !hosts.contains(host) {
            hosts.push(host.clone());
        }
    }
    let keys = agent.facts.iter().flat_map(|facts| &facts.host_keys).filter(|_| !hosts.is_empty());
    let lines: Vec<_> = keys
        .map(|key| KnownHost { machine: name.clone(), hosts: hosts.clone(), key: key.clone() })
        .collect();
    if lines.is_empty() {
        Err(format!("{name} has reported no host key yet; check that it runs sshd"))
    } else {
        Ok(lines)
    }
}
