use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    BmcConfig, DiskSelector, Hooks, Labels, MacAddr, NamedAgents, Trust, network::Interfaces,
};

/// One server, as the operator declared it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// The stem of its file's name.
    #[serde(skip)]
    pub name: String,
    pub macs: Vec<MacAddr>,
    /// Reserved for whichever of its cards asks first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<Ipv4Addr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip6: Option<Ipv6Addr>,
    /// What its installed system sets up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Box<Interfaces>>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Variables for its templates. Each outranks the group's of that name.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bmc: Option<BmcConfig>,
    /// The disk to install on. It outranks the group's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<DiskSelector>,
    /// Outranks the server's `--trust`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust: Option<Trust>,
    /// Names that each get a token of their own.
    #[serde(skip_serializing_if = "NamedAgents::is_empty")]
    pub agents: NamedAgents,
    #[serde(skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
}

impl Machine {
    pub fn reservation(&self, ipv4: bool) -> Option<IpAddr> {
        if ipv4 { self.ip.map(IpAddr::from) } else { self.ip6.map(IpAddr::from) }
    }

    pub fn static_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.network.iter().flat_map(|network| network.addresses()).map(|network| network.addr())
    }

    /// Its reservations and its static addresses, each once.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let unreserved = |address: &IpAddr| self.reservation(address.is_ipv4()) != Some(*address);
        let reserved = [true, false].into_iter().filter_map(|ipv4| self.reservation(ipv4));
        reserved.chain(self.static_addresses().filter(unreserved))
    }

    pub fn bmc_ip(&self) -> Option<IpAddr> {
        self.bmc.as_ref()?.ip()
    }

    /// Its BMC's host name.
    pub fn bmc_name(&self) -> String {
        let (host, domain) = self.name.split_at(self.name.find('.').unwrap_or(self.name.len()));
        format!("{host}-bmc{domain}")
    }

    pub fn bmc_mac(&self) -> Option<MacAddr> {
        self.bmc.as_ref()?.mac
    }
}
