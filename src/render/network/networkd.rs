//! Units for systemd-networkd.

use super::ini::{File, Ini};
use crate::model::network::{Device, DeviceKind, Interfaces};

pub fn files(network: &Interfaces) -> Vec<File> {
    let mut files = Vec::new();
    for (kind, name, device) in network.devices() {
        let units = [
            ("link", link(device)),
            ("netdev", netdev(kind, name, device)),
            ("network", Some(addressing(network, name, device))),
        ];
        files.extend(units.into_iter().filter_map(|(suffix, unit)| {
            Some((format!("/etc/systemd/network/10-rackboot-{name}.{suffix}"), 0o644, unit?.0))
        }));
    }
    files
}

/// A bond and its VLANs take a card's MAC, but not its permanent one.
fn matching(name: &str, device: &Device) -> Ini {
    let mut unit = Ini::default();
    match device.card {
        Some(card) => unit.section("Match").set("PermanentMACAddress", card.macaddress),
        None => unit.section("Match").set("Name", name),
    };
    unit
}

fn link(device: &Device) -> Option<Ini> {
    let name = device.set_name.as_ref()?;
    let mut unit = matching(name, device);
    unit.section("Link").set("Name", name);
    Some(unit)
}

fn netdev(kind: DeviceKind, name: &str, device: &Device) -> Option<Ini> {
    let mut unit = Ini::default();
    unit.section("NetDev").set("Name", name).each("MACAddress", device.macaddress);
    match kind {
        DeviceKind::Ethernet => return None,
        DeviceKind::Vlan => unit.set("Kind", "vlan").section("VLAN").each("Id", device.id),
        DeviceKind::Bond => {
            let bond = device.parameters.as_ref()?;
            let time = |milliseconds: Option<u32>| milliseconds.map(|count| format!("{count}ms"));
            (unit.set("Kind", "bond").section("Bond"))
                .each("Mode", &bond.mode)
                .each("LACPTransmitRate", &bond.lacp_rate)
                .each("TransmitHashPolicy", &bond.transmit_hash_policy)
                .each("MIIMonitorSec", time(bond.mii_monitor_interval))
                .each("UpDelaySec", time(bond.up_delay))
                .each("DownDelaySec", time(bond.down_delay))
                .each("MinLinks", bond.min_links)
        }
    };
    Some(unit)
}

fn addressing(network: &Interfaces, name: &String, device: &Device) -> Ini {
    let (mut unit, bond) = (matching(name, device), network.bond_of(name));
    // Waiting for a dead member, or for a trunk that has no address, would hold up the boot.
    let required = if device.is_addressed() { "yes" } else { "no" };
    unit.section("Link").set("RequiredForOnline", required).each("MTUBytes", device.mtu);

    let is_primary =
        |bond: &Device| bond.parameters.iter().any(|all| all.primary.as_ref() == Some(name));
    let vlans = network.vlans.iter().filter(|(_, vlan)| vlan.link.as_ref() == Some(name));
    let dhcp = match (device.dhcp4, device.dhcp6) {
        (true, true) => "yes",
        (true, false) => "ipv4",
        (false, true) => "ipv6",
        (false, false) => "no",
    };
    (unit.section("Network").set("DHCP", dhcp))
        .each("Bond", bond.map(|(name, _)| name))
        .each("PrimarySlave", bond.filter(|(_, bond)| is_primary(bond)).map(|_| "yes"))
        .each("VLAN", vlans.map(|(name, _)| name))
        .each("Address", &device.addresses);
    if !device.is_addressed() {
        unit.set("LinkLocalAddressing", "no").set("IPv6AcceptRA", "no");
    }
    if let Some(servers) = &device.nameservers {
        unit.each("DNS", &servers.addresses).each("Domains", &servers.search);
    }
    if device.dhcp4 {
        unit.section("DHCPv4").set("UseDomains", "yes").set("UseMTU", device.mtu.is_none());
    }
    for route in &device.routes {
        unit.section("Route").set("Destination", &route.to).set("Gateway", route.via);
        unit.each("Metric", route.metric);
    }
    unit
}
