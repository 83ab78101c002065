//! Connections for NetworkManager.

use std::net::IpAddr;

use super::ini::{File, Ini};
use crate::model::network::{Device, DeviceKind, Interfaces};

pub fn files(network: &Interfaces) -> Vec<File> {
    let file = |(kind, name, device)| {
        let path = format!("/etc/NetworkManager/system-connections/rackboot-{name}.nmconnection");
        // It ignores a file that others can read.
        (path, 0o600, connection(network, kind, name, device).0)
    };
    network.devices().map(file).collect()
}

fn connection(network: &Interfaces, kind: DeviceKind, name: &String, device: &Device) -> Ini {
    let (mut file, bond) = (Ini::default(), network.bond_of(name));
    let parent = device
        .link
        .as_ref()
        .map(|link| (link, network.ethernets.get(link).and_then(|card| card.card)));
    let parent_card = parent.and_then(|(_, card)| card);
    let word = match kind {
        DeviceKind::Ethernet => "ethernet",
        DeviceKind::Bond => "bond",
        DeviceKind::Vlan => "vlan",
    };
    (file.section("connection").set("id", name).set("type", word))
        .each("interface-name", Some(name).filter(|_| kind != DeviceKind::Ethernet))
        .each("master", bond.map(|(name, _)| name))
        .each("slave-type", bond.map(|_| "bond"));
    // A VLAN with no parent's name finds that by this MAC.
    (file.section("ethernet"))
        .each("mac-address", device.card.or(parent_card).map(|card| card.macaddress))
        .each("cloned-mac-address", device.macaddress)
        .each("mtu", device.mtu);
    if let Some((link, card)) = parent {
        file.section("vlan").each("id", device.id).each("parent", card.is_none().then_some(link));
    }
    if let Some(bond) = &device.parameters {
        (file.section("bond"))
            .each("mode", &bond.mode)
            .each("lacp_rate", &bond.lacp_rate)
            .each("xmit_hash_policy", &bond.transmit_hash_policy)
            .each("miimon", bond.mii_monitor_interval)
            .each("updelay", bond.up_delay)
            .each("downdelay", bond.down_delay)
            .each("min_links", bond.min_links);
    }
    match bond {
        // The bond's own option takes a name, which we do not know.
        Some((_, bond)) if bond.parameters.iter().any(|all| all.primary.as_ref() == Some(name)) => {
            file.section("bond-port").set("prio", 1);
        }
        Some(_) => {}
        None => [true, false].into_iter().for_each(|ipv4| addressing(&mut file, device, ipv4)),
    }
    file
}

fn addressing(file: &mut Ini, device: &Device, ipv4: bool) {
    let is_of_family = |address: IpAddr| address.is_ipv4() == ipv4;
    let addresses = Vec::from_iter(device.addresses.iter().filter(|own| is_of_family(own.addr())));
    let method = match () {
        () if (ipv4 && device.dhcp4) || (!ipv4 && device.dhcp6) => "auto",
        () if !addresses.is_empty() => "manual",
        () if !ipv4 && device.is_addressed() => "auto",
        () => "disabled",
    };
    file.section(if ipv4 { "ipv4" } else { "ipv6" }).set("method", method);
    if method == "disabled" {
        return;
    }
    for (number, address) in (1..).zip(addresses) {
        file.set(&format!("address{number}"), address);
    }
    for (number, route) in (1..).zip(device.routes.iter().filter(|route| is_of_family(route.via))) {
        let metric = route.metric.map(|metric| format!(",{metric}")).unwrap_or_default();
        file.set(&format!("route{number}"), format_args!("{},{}{metric}", route.to, route.via));
    }
    if let Some(servers) = &device.nameservers {
        let own = servers.addresses.iter().filter(|server| is_of_family(**server));
        let lists = [
            ("dns", String::from_iter(own.map(|server| format!("{server};")))),
            (
                "dns-search",
                String::from_iter(servers.search.iter().map(|domain| format!("{domain};"))),
            ),
        ];
        for (key, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
            file.set(key, list);
        }
    }
}
