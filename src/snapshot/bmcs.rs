//! Which machines name the same BMC, however each spells its address.

use std::{net::IpAddr, sync::Arc};

use url::Host;

use crate::model::{BmcAddress, BmcScheme, Machine};

/// A BMC's address in a normal form.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BmcIdentity {
    host: String,
    /// `None` on the scheme's own port, since one BMC answers on all of those.
    port: Option<u16>,
    is_ipmi: bool,
    /// Where it is known to take IPMI, which reaches one machine only.
    ipmi_port: Option<u16>,
    system: Option<String>,
}

impl BmcIdentity {
    pub fn of(machine: &Machine) -> Option<Self> {
        let config = machine.bmc.as_ref()?;
        let BmcAddress { scheme, host, port, system } = BmcAddress::parse(&config.address).ok()?;
        let is_ipmi = scheme == BmcScheme::Ipmi;
        Some(Self {
            host: normal_host(&host),
            port: (port != scheme.default_port()).then_some(port),
            is_ipmi,
            ipmi_port: if is_ipmi { Some(port) } else { config.ipmi_port },
            system: system.map(|path| path.to_lowercase()),
        })
    }

    /// Both are on one host.
    fn overlaps(&self, other: &Self) -> bool {
        let ipmi_ports = self.ipmi_port.zip(other.ipmi_port);
        if ipmi_ports.is_some_and(|(ours, theirs)| ours == theirs) {
            return true;
        }
        // IPMI's ports are UDP's, and Redfish's are TCP's.
        let is_one_service = match self.is_ipmi == other.is_ipmi {
            true => self.port == other.port,
            false => ipmi_ports.is_none() && self.port.is_none() && other.port.is_none(),
        };
        // An address that names no system reaches whichever is there.
        let systems = self.system.as_ref().zip(other.system.as_ref());
        is_one_service && systems.is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Two that overlap share one of these.
    fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        let ipmi = self.ipmi_port.filter(|port| self.port != Some(*port)).map(Some);
        [self.port].into_iter().chain(ipmi).map(|port| (self.host.clone(), port))
    }
}

fn normal_host(host: &str) -> String {
    match (host.parse::<IpAddr>(), Host::parse(host.trim_end_matches('.'))) {
        (Ok(ip), _) => ip.to_canonical().to_string(),
        (_, Ok(host)) => host.to_string(),
        _ => host.to_lowercase(),
    }
}

type Endpoint = (String, Option<u16>);

#[derive(Clone, Default)]
pub struct BmcOwners(imbl::HashMap<Endpoint, Vec<Arc<(BmcIdentity, String)>>>);

impl BmcOwners {
    pub fn insert(&mut self, machine: &Machine) {
        let Some(bmc) = BmcIdentity::of(machine) else { return };
        let owner = Arc::new((bmc, machine.name.clone()));
        for endpoint in owner.0.endpoints() {
            self.0.entry(endpoint).or_default().push(owner.clone());
        }
    }

    pub fn remove(&mut self, machine: &Machine) {
        for endpoint in BmcIdentity::of(machine).iter().flat_map(BmcIdentity::endpoints) {
            let Some(owners) = self.0.get_mut(&endpoint) else { continue };
            owners.retain(|owner| owner.1 != machine.name);
            if owners.is_empty() {
                self.0.remove(&endpoint);
            }
        }
    }

    /// The names of the machines that declare it. One may come twice.
    pub fn of<'a>(&'a self, bmc: &'a BmcIdentity) -> impl Iterator<Item = &'a str> {
        let near = bmc.endpoints().filter_map(|endpoint| self.0.get(&endpoint)).flatten();
        near.filter(|owner| owner.0.overlaps(bmc)).map(|owner| owner.1.as_str())
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        model::{BmcConfig, Machine},
        snapshot::Machines,
    };

    /// An `ipmi_port` may follow the address.
    fn machine(name: &str, text: &str) -> Machine {
        let (address, port) = text.split_once(' ').unwrap_or((text, ""));
        let address = address.replace("/S/", "/redfish/v1/Systems/");
        let bmc = BmcConfig { address, ipmi_port: port.parse().ok(), ..BmcConfig::default() };
        Machine { name: name.into(), bmc: Some(bmc), ..Machine::default() }
    }

    #[test]
    fn addresses_are_compared_by_what_they_reach() {
        for (one, two, is_same) in [
            ("ipmi://bmc", "ipmi://BMC.:623/", true),
            ("ipmi://bmc:6230", "ipmi://bmc:6230", true),
            ("ipmi://[2001:db8::1]", "ipmi://[2001:DB8:0::0001]", true),
            ("ipmi://192.0.2.1", "ipmi://[::ffff:192.0.2.1]", true),
            ("ipmi://192.0.2.1", "ipmi://192.000.002.001", true),
            ("ipmi://bmc", "redfish://bmc", true),
            ("ipmi://bmc", "redfish://bmc/S/1", true),
            ("redfish://bmc", "redfish+https://bmc:443", true),
            ("redfish://bmc", "redfish+http://bmc", true),
            ("redfish://bmc:8000", "redfish://bmc:8000/S/1", true),
            ("redfish://bmc/S/Self", "redfish+http://bmc/S/self/", true),
            ("ipmi://bmc:6230", "redfish://bmc:8000 6230", true),
            ("ipmi://bmc", "redfish://bmc:8000 623", true),
            ("redfish://bmc/S/1 623", "redfish://bmc/S/2 623", true),
            ("ipmi://bmc1", "ipmi://bmc2", false),
            ("ipmi://bmc", "ipmi://bmc:6230", false),
            ("ipmi://bmc:6230", "ipmi://bmc:6231", false),
            ("ipmi://bmc:8000", "redfish://bmc:8000", false),
            ("ipmi://bmc", "redfish://bmc 6230", false),
            ("redfish://bmc:8000", "redfish://bmc:8001", false),
            ("redfish://bmc/S/1", "redfish://bmc/S/2", false),
            ("redfish://bmc/S/1 623", "redfish://bmc/S/2", false),
        ] {
            let pair = [machine("one", one), machine("two", two)];
            let mut machines = Machines::default();
            pair.iter().for_each(|machine| machines.insert(machine.clone()));
            let shared = pair.each_ref().map(|machine| machines.check_bmc(machine).is_err());
            assert_eq!(shared, [is_same; 2], "{one} and {two}");
            machines.remove("two");
            assert!(machines.check_bmc(&pair[0]).is_ok());
        }
    }
}
