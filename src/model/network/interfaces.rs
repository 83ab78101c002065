//! The network of a machine's installed system, in the words of cloud-init's network-config version 2.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    subnet::Subnet,
    syntax::{is_domain, is_host_of, is_unicast},
};
use crate::model::MacAddr;

/// IFNAMSIZ, less its NUL.
const MAX_NAME: usize = 15;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Interfaces {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u8>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ethernets: BTreeMap<String, Device>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub bonds: BTreeMap<String, Device>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vlans: BTreeMap<String, Device>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Ethernet,
    Bond,
    Vlan,
}

/// [`Interfaces::check`] says which keys each kind takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Device {
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub card: Option<Card>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<BondParameters>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub macaddress: Option<MacAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpNet>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dhcp4: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dhcp6: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway4: Option<Ipv4Addr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway6: Option<Ipv6Addr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<DeviceRoute>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nameservers: Option<NameServers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    pub macaddress: MacAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceRoute {
    /// A network, or `default`.
    pub to: String,
    pub via: IpAddr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NameServers {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub search: Vec<String>,
}

/// The words are the kernel's, and the times are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct BondParameters {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lacp_rate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transmit_hash_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mii_monitor_interval: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub up_delay: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub down_delay: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_links: Option<u32>,
}

impl DeviceKind {
    /// The key that devices of this kind are listed under.
    pub fn section(self) -> &'static str {
        match self {
            Self::Ethernet => "ethernets",
            Self::Bond => "bonds",
            Self::Vlan => "vlans",
        }
    }
}

impl DeviceRoute {
    /// `None` unless it is a network of the gateway's IP version.
    pub fn destination(&self) -> Option<IpNet> {
        let network = match self.to.as_str() {
            "default" => IpNet::new(self.via, 0).ok()?,
            text => text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?,
        };
        (network.addr().is_ipv4() == self.via.is_ipv4()).then_some(network.trunc())
    }
}

impl Device {
    /// Whether it has any address, static or leased.
    pub fn is_addressed(&self) -> bool {
        self.dhcp4 || self.dhcp6 || !self.addresses.is_empty()
    }

    /// With the default routes that `gateway4` and `gateway6` stand for.
    fn all_routes(&self) -> Vec<DeviceRoute> {
        let gateways = [self.gateway4.map(IpAddr::from), self.gateway6.map(IpAddr::from)];
        let default = |via| DeviceRoute { to: "default".into(), via, metric: None };
        gateways.into_iter().flatten().map(default).chain(self.routes.iter().cloned()).collect()
    }

    fn check_addressing(&self) -> Result<(), String> {
        for network in &self.addresses {
            let address = network.addr();
            if !is_host_of(network, address) || !is_unicast(address) {
                return Err(format!(
                    "{network} is not a host's address; write one such as 192.0.2.11/24"
                ));
            }
        }
        for route in self.all_routes() {
            let DeviceRoute { to, via, .. } = &route;
            if route.destination().is_none() {
                return Err(format!(
                    "the route to {to:?} is not to a network of {via}'s IP version; write one, or default"
                ));
            }
            let is_reached = match via {
                IpAddr::V4(_) => self.dhcp4,
                IpAddr::V6(via) => self.dhcp6 || via.is_unicast_link_local(),
            };
            if !is_reached && !self.addresses.iter().any(|network| network.contains(via)) {
                return Err(format!(
                    "the gateway {via} is on none of its networks; correct one of the two"
                ));
            }
        }
        let mut search = self.nameservers.iter().flat_map(|servers| &servers.search);
        if let Some(domain) = search.find(|domain| !is_domain(domain)) {
            return Err(format!("{domain:?} is not a domain; write one such as lab.example.com"));
        }
        match self.mtu {
            Some(..68) => Err("the mtu must be at least 68".into()),
            _ => Ok(()),
        }
    }
}

impl BondParameters {
    fn check(&self, members: &[String]) -> Result<(), String> {
        let modes =
            "balance-rr active-backup balance-xor broadcast 802.3ad balance-tlb balance-alb";
        let policies = "layer2 layer2+3 layer3+4 encap2+3 encap3+4";
        for (key, value, known) in [
            ("mode", &self.mode, modes),
            ("lacp-rate", &self.lacp_rate, "slow fast"),
            ("transmit-hash-policy", &self.transmit_hash_policy, policies),
            ("primary", &self.primary, &members.join(" ")),
        ] {
            if let Some(value) =
                value.as_ref().filter(|value| known.split(' ').all(|word| word != *value))
            {
                return Err(format!(
                    "its {key} is {value:?}; write one of {}",
                    known.replace(' ', ", ")
                ));
            }
        }
        Ok(())
    }
}

impl Interfaces {
    pub fn devices(&self) -> impl Iterator<Item = (DeviceKind, &String, &Device)> {
        let sections = [
            (DeviceKind::Ethernet, &self.ethernets),
            (DeviceKind::Bond, &self.bonds),
            (DeviceKind::Vlan, &self.vlans),
        ];
        sections.into_iter().flat_map(|(kind, devices)| {
            devices.iter().map(move |(name, device)| (kind, name, device))
        })
    }

    /// The static addresses, each with its prefix.
    pub fn addresses(&self) -> impl Iterator<Item = IpNet> {
        self.devices().flat_map(|(.., device)| device.addresses.iter().copied())
    }

    /// The network of a static address, with what its device says of it.
    pub fn subnet_of(&self, address: IpAddr) -> Option<Subnet> {
        self.devices().find_map(|(.., device)| {
            let network = device.addresses.iter().find(|own| own.addr() == address)?.trunc();
            let router = device.all_routes().into_iter().find_map(|route| match route.via {
                IpAddr::V4(via) if route.destination()?.prefix_len() == 0 => Some(via),
                _ => None,
            });
            let NameServers { addresses: dns, search } =
                device.nameservers.clone().unwrap_or_default();
            let domain = search.into_iter().next();
            Some(Subnet { router, dns, domain, mtu: device.mtu, ..Subnet::new(network) })
        })
    }

    pub fn uses_dhcp(&self, ipv4: bool) -> bool {
        self.devices().any(|(.., device)| if ipv4 { device.dhcp4 } else { device.dhcp6 })
    }

    /// The bond that a card belongs to.
    pub fn bond_of(&self, card: &str) -> Option<(&String, &Device)> {
        self.bonds.iter().find(|(_, bond)| bond.interfaces.iter().any(|member| member == card))
    }

    /// `macs` are the machine's. The error is the path of the key at fault, and what is wrong.
    pub fn check(&self, macs: &[MacAddr]) -> Result<(), (Vec<&str>, String)> {
        if self.version.is_some_and(|version| version != 2) {
            return Err((vec!["version"], "only version 2 is read; remove the key".into()));
        }
        let (mut claimed, mut faults) = (BTreeSet::new(), Vec::new());
        for (kind, name, device) in self.devices() {
            let names = [Some(name), device.set_name.as_ref().filter(|other| *other != name)];
            let mut claims = (names.into_iter().flatten().map(|name| format!("the name {name}")))
                .chain(device.card.map(|card| format!("the card {}", card.macaddress)))
                .chain(device.interfaces.iter().map(|member| format!("the member {member}")))
                .chain(
                    device
                        .id
                        .zip(device.link.as_ref())
                        .map(|(id, link)| format!("VLAN {id} on {link}")),
                )
                .chain(
                    device
                        .addresses
                        .iter()
                        .map(|network| format!("the address {}", network.addr())),
                );
            let once = match claims.find(|claim| !claimed.insert(claim.clone())) {
                Some(claim) => Err(format!("{claim} is used twice; remove one")),
                None => Ok(()),
            };
            let checked = once.and_then(|()| self.check_device((kind, name, device), macs));
            let section = kind.section();
            faults.extend(checked.err().map(|cause| {
                (vec![section, name.as_str()], format!("network.{section}.{name}: {cause}"))
            }));
        }
        if let Some(fault) = faults.into_iter().next() {
            return Err(fault);
        }
        match self.devices().any(|(.., device)| device.is_addressed()) {
            true => Ok(()),
            false => Err((
                Vec::new(),
                "this network leaves the machine with no address; give a device `addresses` or `dhcp4: true`".into(),
            )),
        }
    }

    fn check_device(
        &self,
        (kind, name, device): (DeviceKind, &String, &Device),
        macs: &[MacAddr],
    ) -> Result<(), String> {
        use DeviceKind::{Bond, Ethernet, Vlan};
        for name in [name].into_iter().chain(&device.set_name) {
            let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            if !is_plain
                || name.len() > MAX_NAME
                || ["lo", "all", "default"].contains(&name.as_str())
            {
                return Err(format!(
                    "{name:?} cannot name an interface; start with a letter, and use at most {MAX_NAME} letters, digits, dots, dashes and underscores"
                ));
            }
        }
        for (key, owner, is_needed, is_given) in [
            ("match", Ethernet, true, device.card.is_some()),
            ("set-name", Ethernet, false, device.set_name.is_some()),
            ("interfaces", Bond, true, !device.interfaces.is_empty()),
            ("parameters", Bond, false, device.parameters.is_some()),
            ("macaddress", Bond, false, device.macaddress.is_some()),
            ("id", Vlan, true, device.id.is_some()),
            ("link", Vlan, true, device.link.is_some()),
        ] {
            if is_given && owner != kind {
                return Err(format!("only {} take `{key}`; remove it", owner.section()));
            } else if !is_given && is_needed && owner == kind {
                let example = if kind == Ethernet { ": {macaddress: MAC}" } else { "" };
                return Err(format!("it needs `{key}{example}`; add that"));
            }
        }
        if let Some(Card { macaddress }) =
            device.card.filter(|card| !macs.contains(&card.macaddress))
        {
            return Err(format!(
                "{macaddress} is not among the machine's `macs`; add it there, or correct it"
            ));
        }
        if let Some(member) =
            device.interfaces.iter().find(|card| !self.ethernets.contains_key(*card))
        {
            return Err(format!("its member {member:?} is not under `ethernets`; add it there"));
        }
        if let Some(link) = &device.link {
            if let Some((bond, _)) = self.bond_of(link) {
                return Err(format!("its link {link} is a member of {bond}; write `link: {bond}`"));
            } else if !self.ethernets.contains_key(link) && !self.bonds.contains_key(link) {
                return Err(format!(
                    "its link {link:?} is not under `ethernets` or `bonds`; add it there"
                ));
            }
        }
        if device.id.is_some_and(|id| !(1..4095).contains(&id)) {
            return Err("its id must be from 1 to 4094".into());
        }
        if let Some((bond, _)) = self.bond_of(name).filter(|_| device.is_addressed()) {
            return Err(format!(
                "a member of a bond has no address of its own; move that to {bond}"
            ));
        }
        device.parameters.iter().try_for_each(|parameters| parameters.check(&device.interfaces))?;
        device.check_addressing()
    }

    pub fn bonds_both(&self, cards: [MacAddr; 2]) -> bool {
        self.bonds.values().any(|bond| {
            let members = bond.interfaces.iter().filter_map(|name| self.ethernets.get(name)?.card);
            let macs = Vec::from_iter(members.map(|card| card.macaddress).chain(bond.macaddress));
            cards.iter().all(|card| macs.contains(card))
        })
    }

    /// With each default spelt out, so that every system does the same. It must have been checked.
    pub fn explicit(&self) -> Self {
        let mut all = Self { version: Some(2), ..self.clone() };
        for device in [&mut all.ethernets, &mut all.bonds, &mut all.vlans]
            .into_iter()
            .flat_map(BTreeMap::values_mut)
        {
            device.routes = device.all_routes();
            (device.gateway4, device.gateway6) = (None, None);
            for route in &mut device.routes {
                route.to = route.destination().unwrap_or_default().to_string();
            }
        }
        for bond in all.bonds.values_mut() {
            // systemd would make one up, which no reservation knows.
            let first = bond.interfaces.first().and_then(|card| self.ethernets.get(card)?.card);
            bond.macaddress = bond.macaddress.or(first.map(|card| card.macaddress));
            let parameters = bond.parameters.get_or_insert_default();
            // The kernel's own default needs a switch that is set up for it, and misses a dead link.
            parameters.mode.get_or_insert_with(|| "active-backup".into());
            parameters.mii_monitor_interval.get_or_insert(100);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CARDS: &str = "ethernets: {a: {match: {macaddress: '02:00:00:00:00:01'}}, b: {match: {macaddress: '02:00:00:00:00:02'}}}";

    fn check(yaml: &str) -> Result<(), String> {
        let network: Interfaces =
            serde_saphyr::from_str(&format!("{{{yaml}}}")).map_err(|error| error.to_string())?;
        let macs = [1, 2].map(|last| MacAddr([2, 0, 0, 0, 0, last]));
        network.check(&macs).map_err(|(_, cause)| cause)
    }

    #[test]
    fn each_fault_is_named() {
        let bond =
            |keys: &str| format!("{CARDS}, bonds: {{bond0: {{interfaces: [a, b], {keys}}}}}");
        let vlans = |vlans: &str| format!("{}, vlans: {{{vlans}}}", bond("dhcp4: true"));
        assert_eq!(check(&vlans("v: {id: 20, link: bond0, addresses: [10.0.0.2/24]}")), Ok(()));
        for (yaml, fault) in [
            (CARDS.into(), "with no address"),
            ("version: 1".into(), "only version 2"),
            ("ethernets: {eth0: {dhcp4: true}}".into(), "needs `match: {macaddress: MAC}`"),
            (CARDS.replace(":02'", ":03'"), "not among the machine's `macs`"),
            (CARDS.replace(":02'", ":01'"), "the card 02:00:00:00:00:01 is used twice"),
            (CARDS.replace("b: {", "'b c': {"), "cannot name an interface"),
            (CARDS.replace("b: {", "b: {set-name: a, "), "the name a is used twice"),
            (bond("dhcp4: true").replace("b: {", "b: {dhcp4: true, "), "move that to bond0"),
            (bond("dhcp4: true").replace("[a, b]", "[a, c]"), "\"c\" is not under"),
            (bond("id: 2"), "only vlans take `id`"),
            (bond("parameters: {mode: lacp}"), "802.3ad"),
            (bond("parameters: {primary: c}"), "one of a, b"),
            (bond("addresses: [10.0.0.0/24]"), "not a host's address"),
            (bond("addresses: [10.0.0.2/24, 10.0.0.2/25]"), "10.0.0.2 is used twice"),
            (bond("addresses: [10.0.0.2/24], gateway4: 10.0.1.1"), "none of its networks"),
            (bond("dhcp4: true, routes: [{to: 'fd00::/8', via: 10.0.0.1}]"), "IP version"),
            (bond("dhcp4: true, nameservers: {search: [\"a\\nb\"]}"), "not a domain"),
            (vlans("v: {id: 4095, link: bond0}"), "1 to 4094"),
            (vlans("v: {id: 2, link: a}"), "write `link: bond0`"),
            (vlans("v: {id: 2, link: v}"), "is not under"),
            (vlans("v: {id: 2, link: bond0}, w: {id: 2, link: bond0}"), "VLAN 2 on bond0 is used"),
        ] {
            let error = check(&yaml).unwrap_err();
            assert!(error.contains(fault), "{yaml}: {error}");
        }
    }
}
