//! The declared machines, as a sheet holds them and as DNS names them.

use std::collections::HashMap;

use super::{
    Client,
    v1::{Bmc, ListLeasesRequest, ListMachinesRequest, Machine},
};
use crate::model::{self, BmcConfig};

pub fn is_host_name(name: &str) -> bool {
    name.split('.').all(|label| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    })
}

pub async fn declared(client: &Client) -> anyhow::Result<Vec<Machine>> {
    let all = client.machines().list_machines(ListMachinesRequest {}).await?.into_inner().machines;
    Ok(all.into_iter().filter(|it| it.declared).filter_map(|it| it.machine).collect())
}

/// Names are the declared ones, and never what a client calls itself. The second list says
/// why any machine was left out.
pub async fn addresses(
    client: &Client,
    is_server: bool,
) -> anyhow::Result<(Vec<(String, String)>, Vec<String>)> {
    let mut leased = HashMap::<_, Vec<_>>::new();
    if is_server {
        let leases = client
            .leases()
            .list_leases(ListLeasesRequest { all: false })
            .await?
            .into_inner()
            .leases;
        leases
            .into_iter()
            .filter(|it| it.state == "bound")
            .for_each(|it| leased.entry(it.machine).or_default().push(it.address));
    }
    let (mut hosts, mut left_out) = (Vec::new(), Vec::new());
    for Machine { name, ip, .. } in declared(client).await? {
        let leases = leased
            .remove(&name)
            .unwrap_or_default()
            .into_iter()
            .filter(|it| ip.is_empty() || it.contains(':'));
        let all: Vec<_> =
            [ip.clone()].into_iter().filter(|ip| !ip.is_empty()).chain(leases).collect();
        match (is_host_name(&name), all.is_empty()) {
            (false, _) => {
                left_out.push(format!("{name:?} is left out, since it is not a host name"))
            }
            (_, true) => left_out.push(format!("{name} is left out, since it has no address")),
            _ => hosts.extend(all.into_iter().map(|address| (name.clone(), address))),
        }
    }
    Ok((hosts, left_out))
}

pub fn to_wire(
    model::Machine { name, macs, ip, labels, bmc, disk, .. }: model::Machine,
) -> Machine {
    let bmc = bmc.map(|it| Bmc {
        address: it.address,
        username: it.username,
        password: it.password.unwrap_or_default().expose().into(),
        password_file: it.password_file.unwrap_or_default().display().to_string(),
        ..Bmc::default()
    });
    let (macs, ip) = (
        macs.iter().map(ToString::to_string).collect(),
        ip.map(|ip| ip.to_string()).unwrap_or_default(),
    );
    let disk = disk.map(|disk| disk.to_string()).unwrap_or_default();
    Machine { name, macs, ip, labels, bmc, disk, ..Machine::default() }
}

pub fn from_wire(Machine { name, macs, ip, labels, bmc, disk, .. }: Machine) -> model::Machine {
    let bmc = bmc.map(|it| BmcConfig {
        address: it.address,
        username: it.username,
        password_file: Some(it.password_file.into()),
        ..Default::default()
    });
    model::Machine {
        name,
        macs: macs.iter().flat_map(|mac| mac.parse()).collect(),
        ip: ip.parse().ok(),
        disk: disk.parse().ok(),
        labels,
        bmc,
        ..Default::default()
    }
}
