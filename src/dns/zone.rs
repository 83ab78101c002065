//! Which name has which addresses. Only the catalog gives names, so no client can choose its own.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use hickory_proto::rr::Name;
use ipnet::IpNet;

use crate::{
    model::{MacAddr, Machine, network::is_domain},
    snapshot::Snapshot,
};

/// The server's own name in the domain.
const SERVER: &str = "rackboot";

/// Where the server stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    /// Its own addresses.
    pub addresses: Vec<IpAddr>,
    /// The networks that those are on.
    pub networks: Vec<IpNet>,
}

/// What changes without the catalog.
#[derive(Clone, Default, PartialEq)]
pub struct Facts {
    pub site: Site,
    /// Those that DHCP serves.
    pub subnets: Vec<IpNet>,
    /// The running leases of declared machines.
    pub leases: Vec<(MacAddr, IpAddr)>,
    /// No name leads to these: a machine's earlier leases, and reservations that other hosts hold.
    pub stale: HashSet<IpAddr>,
    /// The machines whose agents are in touch, of those that a group's name lists.
    pub online: HashSet<String>,
}

/// One of a group's `dns_names`, and one of the group's machines.
pub type Listing = (String, Arc<Machine>);

pub struct Zone {
    pub apex: Name,
    pub server: Name,
    pub serial: u32,
    /// In lower case, with no final dot. A name that only has others below it has no address.
    names: HashMap<String, Vec<IpAddr>>,
    hosts: HashMap<IpAddr, Name>,
    subnets: Vec<IpNet>,
    /// Whose queries may be forwarded, besides the hosts'.
    clients: Vec<IpNet>,
    /// What could not be published, and why.
    pub faults: BTreeSet<String>,
}

/// What its name leads to: where its installed system is.
fn addresses_of(machine: &Machine, leased: &[IpAddr], stale: &HashSet<IpAddr>) -> Vec<IpAddr> {
    let of_family = |ipv4: bool| {
        let is_of_family = |address: &IpAddr| address.is_ipv4() == ipv4;
        let fixed = Vec::from_iter(machine.static_addresses().filter(is_of_family));
        let reserved = machine.reservation(ipv4);
        let mut by_dhcp = Vec::from_iter(leased.iter().copied().filter(is_of_family));
        match reserved {
            Some(own) if by_dhcp.contains(&own) || fixed.contains(&own) => by_dhcp = vec![own],
            _ => {
                by_dhcp.extend(reserved.filter(|_| by_dhcp.is_empty()));
                by_dhcp.retain(|address| !stale.contains(address));
            }
        }
        let keeps_it = machine.network.as_ref().is_none_or(|network| {
            network.uses_dhcp(ipv4) || reserved.is_some_and(|address| fixed.contains(&address))
        });
        if keeps_it && !by_dhcp.is_empty() { by_dhcp } else { fixed }
    };
    [of_family(true), of_family(false)].concat()
}

fn wire_name(name: &str) -> Name {
    Name::from_labels(name.split('.').map(str::as_bytes)).unwrap_or_default()
}

impl Zone {
    /// `domain` is in lower case, with no final dot.
    pub fn new(
        domain: &str,
        snapshot: &Snapshot,
        listings: &[Listing],
        facts: &Facts,
        serial: u32,
    ) -> Self {
        let mut zone = Self {
            apex: wire_name(domain),
            server: wire_name(&format!("{SERVER}.{domain}")),
            serial,
            names: HashMap::new(),
            hosts: HashMap::new(),
            subnets: facts.subnets.clone(),
            clients: [&facts.subnets[..], &facts.site.networks].concat(),
            faults: BTreeSet::new(),
        };
        let mut leases = HashMap::<_, Vec<_>>::new();
        facts
            .leases
            .iter()
            .for_each(|(mac, address)| leases.entry(*mac).or_default().push(*address));
        let leased = |machine: &Machine| {
            Vec::from_iter(machine.macs.iter().filter_map(|mac| leases.get(mac)).flatten().copied())
        };

        // The first to take a name or an address keeps it.
        for machine in snapshot.machines.iter() {
            let (name, leased) = (&machine.name, leased(machine));
            let owner = format_args!("machine {name:?}");
            if let Some(name) =
                zone.publish(domain, name, addresses_of(machine, &leased, &facts.stale), owner)
            {
                zone.hosts.extend(leased.into_iter().map(|address| (address, name.clone())));
                let declared = machine.addresses().collect::<Vec<_>>();
                zone.name_hosts(&declared, &name);
            }
            let networks = machine.network.iter().flat_map(|network| network.addresses());
            zone.clients.extend(networks.map(|network| network.trunc()));
        }
        for machine in snapshot.machines.iter() {
            let Some(address) = machine.bmc_ip() else { continue };
            let owner = format_args!("the BMC of machine {:?}", machine.name);
            if let Some(name) = zone.publish(domain, &machine.bmc_name(), vec![address], owner) {
                zone.name_hosts(&[address], &name);
            }
        }
        let mut groups = HashMap::<_, Vec<_>>::new();
        for name in snapshot.groups.list().iter().flat_map(|entry| &entry.group.rackboot.dns_names)
        {
            groups.entry(name.to_ascii_lowercase()).or_default();
        }
        for (name, machine) in listings {
            let member = (
                facts.online.contains(&machine.name),
                addresses_of(machine, &leased(machine), &facts.stale),
            );
            groups.entry(name.to_ascii_lowercase()).or_default().push(member);
        }
        for (name, mut members) in groups {
            members.retain(|(_, addresses)| !addresses.is_empty());
            // With none in touch it lists them all, or a cluster could never start.
            let any_online = members.iter().any(|(is_online, _)| *is_online);
            members.retain(|(is_online, _)| *is_online || !any_online);
            let addresses =
                BTreeSet::from_iter(members.into_iter().flat_map(|(_, addresses)| addresses));
            zone.publish(
                domain,
                &name,
                Vec::from_iter(addresses),
                format_args!("a group's dns_names"),
            );
        }
        if !zone.names.contains_key(&format!("{SERVER}.{domain}")) {
            zone.publish(domain, SERVER, facts.site.addresses.clone(), format_args!("this server"));
            zone.name_hosts(&facts.site.addresses, &zone.server.clone());
        }

        // NXDOMAIN for one of these would deny the names below it (RFC 8020).
        let above = zone.names.keys().flat_map(|name| {
            let parents = name.match_indices('.').map(|(at, _)| &name[at + 1..]);
            parents.take_while(|parent| parent.len() > domain.len()).map(String::from)
        });
        for name in Vec::from_iter(above.chain([domain.to_owned()])) {
            zone.names.entry(name).or_default();
        }
        zone.clients = IpNet::aggregate(&zone.clients);
        zone
    }

    fn publish(
        &mut self,
        domain: &str,
        name: &str,
        addresses: Vec<IpAddr>,
        owner: std::fmt::Arguments<'_>,
    ) -> Option<Name> {
        let name = name.to_ascii_lowercase();
        let is_whole = name.strip_suffix(domain).is_some_and(|host| host.ends_with('.'));
        let name = if is_whole { name } else { format!("{name}.{domain}") };
        let fault = match () {
            () if !is_domain(&name) => "is not a host name",
            () if self.names.contains_key(&name) => "is taken",
            () => {
                let wire = wire_name(&name);
                self.names.insert(name, addresses);
                return Some(wire);
            }
        };
        self.faults
            .insert(format!("DNS leaves out {owner}, as {name:?} {fault}; choose another name"));
        None
    }

    fn name_hosts(&mut self, addresses: &[IpAddr], name: &Name) {
        for address in addresses {
            self.hosts.entry(*address).or_insert_with(|| name.clone());
        }
    }

    pub fn addresses(&self, name: &Name) -> Option<&[IpAddr]> {
        let mut text = Vec::with_capacity(name.len());
        for label in name.iter() {
            // On the wire a label may hold a dot, and is then not two.
            if label.contains(&b'.') {
                return None;
            }
            text.extend(label.iter().map(u8::to_ascii_lowercase).chain([b'.']));
        }
        text.pop();
        self.names.get(str::from_utf8(&text).ok()?).map(Vec::as_slice)
    }

    pub fn host_at(&self, address: IpAddr) -> Option<&Name> {
        self.hosts.get(&address)
    }

    /// The subnet of ours that holds all of a network.
    pub fn subnet_of(&self, network: IpNet) -> Option<IpNet> {
        self.subnets.iter().copied().find(|subnet| subnet.contains(&network))
    }

    pub fn is_own_client(&self, address: IpAddr) -> bool {
        address.is_loopback()
            || self.hosts.contains_key(&address)
            || self.clients.iter().any(|network| network.contains(&address))
    }
}
