//! What DHCP hands out: subnets, as the operator declares them.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
    time::Duration,
};

use ipnet::{IpNet, Ipv4Net};
use serde::Deserialize;

use super::syntax::{is_domain, is_host_of};

const DEFAULT_LEASE_SECONDS: u32 = 3600;

/// One IPv4 or IPv6 network, on a link of ours or behind a relay.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    pub network: IpNet,
    /// With none, only machines that have a reservation get an address.
    #[serde(default)]
    pub ranges: Vec<AddressRange>,
    pub router: Option<Ipv4Addr>,
    #[serde(default)]
    pub dns: Vec<IpAddr>,
    #[serde(default)]
    pub ntp: Vec<IpAddr>,
    pub domain: Option<String>,
    pub mtu: Option<u16>,
    #[serde(default)]
    pub routes: Vec<Route>,
    pub lease_seconds: Option<u32>,
    /// Answer only machines that the catalog declares.
    #[serde(default)]
    pub known_only: bool,
    #[serde(default)]
    pub options: Vec<CustomOption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub to: Ipv4Net,
    pub via: Ipv4Addr,
}

impl Subnet {
    pub fn new(network: IpNet) -> Self {
        Self {
            network,
            ranges: Vec::new(),
            router: None,
            dns: Vec::new(),
            ntp: Vec::new(),
            domain: None,
            mtu: None,
            routes: Vec::new(),
            lease_seconds: None,
            known_only: false,
            options: Vec::new(),
        }
    }

    pub fn lease_time(&self) -> Duration {
        Duration::from_secs(self.lease_seconds.unwrap_or(DEFAULT_LEASE_SECONDS).into())
    }

    /// Whether a host may have this address.
    pub fn has_host(&self, address: IpAddr) -> bool {
        is_host_of(&self.network, address)
    }

    /// Whether one of its ranges holds this address.
    pub fn pools(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| (range.first..=range.last).contains(&address))
    }

    /// Whether the subnet itself says that a router or a server has this address.
    pub fn names(&self, address: IpAddr) -> bool {
        let mut routers = self.router.into_iter().chain(self.routes.iter().map(|route| route.via));
        routers.any(|router| address == router)
            || self.dns.contains(&address)
            || self.ntp.contains(&address)
    }

    pub fn has_name_server(&self) -> bool {
        let code = if self.network.addr().is_ipv4() { 6 } else { 23 };
        !self.dns.is_empty() || self.options.iter().any(|option| option.code == code)
    }

    /// Checks each subnet, and that no two overlap.
    pub fn check_all(subnets: &[Self]) -> Result<(), String> {
        for (index, subnet) in subnets.iter().enumerate() {
            let network = subnet.network;
            subnet.check().map_err(|fault| format!("subnet {network}: {fault}"))?;
            let mut earlier = subnets[..index].iter().map(|other| other.network);
            if let Some(other) = earlier.find(|it| it.contains(&network) || network.contains(it)) {
                return Err(format!("subnets {other} and {network} overlap; remove or narrow one"));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        let ipv4 = self.network.addr().is_ipv4();
        if self.network != self.network.trunc() {
            return Err(format!("that is a host's address; write {}", self.network.trunc()));
        }
        let inside = |it: &&AddressRange| {
            self.network.contains(&it.first) && self.network.contains(&it.last)
        };
        if let Some(range) = self.ranges.iter().find(|range| !inside(range)) {
            return Err(format!("the range {range} is not inside it; correct one of the two"));
        }
        for (index, range) in self.ranges.iter().enumerate() {
            let overlaps = |it: &&AddressRange| it.first <= range.last && range.first <= it.last;
            if let Some(other) = self.ranges[..index].iter().find(overlaps) {
                return Err(format!("the ranges {other} and {range} overlap; join them"));
            }
        }
        if !ipv4 && (self.router.is_some() || self.mtu.is_some() || !self.routes.is_empty()) {
            return Err("IPv6 hosts learn routers, routes and the MTU from router \
                        advertisements, not from DHCP; remove those keys"
                .into());
        }
        if let Some(router) = self.router.filter(|router| !self.has_host((*router).into())) {
            return Err(format!("the router {router} is not a host in it; name one that is"));
        }
        let off_link = |via: Ipv4Addr| !via.is_unspecified() && !self.has_host(via.into());
        if let Some(Route { to, via }) = self.routes.iter().find(|route| off_link(route.via)) {
            return Err(format!("the route to {to} is via {via}, which is not a host in it"));
        }
        if let Some(server) = self.dns.iter().chain(&self.ntp).find(|it| it.is_ipv4() != ipv4) {
            return Err(format!("the server {server} is of the other IP version; remove it"));
        }
        if let Some(domain) = self.domain.as_ref().filter(|domain| !is_domain(domain)) {
            return Err(format!("{domain:?} is not a domain; write one such as lab.example.com"));
        }
        if self.mtu.is_some_and(|mtu| mtu < 68) {
            return Err("the mtu must be at least 68".into());
        }
        if self.lease_seconds.is_some_and(|seconds| seconds < 4) {
            return Err("lease_seconds must be at least 4".into());
        }
        // These make the protocol work, so they are ours alone to set.
        let ours = |code| match ipv4 {
            true => matches!(code, 0 | 50..=55 | 57..=59 | 61 | 82 | 255..),
            false => matches!(code, 0..=9 | 13 | 14 | 18),
        };
        match self.options.iter().find(|option| ours(option.code)) {
            Some(option) => Err(format!("option {} cannot be set; remove it", option.code)),
            None => Ok(()),
        }
    }
}

/// The addresses from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct AddressRange {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl AddressRange {
    pub fn size(self) -> u128 {
        let number = |address| match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        (number(self.last) - number(self.first)).saturating_add(1)
    }
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ends = text.split_once('-').and_then(|(first, last)| {
            Some(Self { first: first.trim().parse().ok()?, last: last.trim().parse().ok()? })
        });
        ends.filter(|it| it.first <= it.last && it.first.is_ipv4() == it.last.is_ipv4()).ok_or_else(
            || format!("{text:?} is not a range; write FIRST-LAST, such as 10.0.0.100-10.0.0.200"),
        )
    }
}

impl TryFrom<String> for AddressRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

/// A DHCP option that has no key of its own.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "WrittenOption")]
pub struct CustomOption {
    pub code: u16,
    pub value: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenOption {
    code: u16,
    text: Option<String>,
    hex: Option<String>,
    addresses: Option<Vec<IpAddr>>,
    u8: Option<u8>,
    u16: Option<u16>,
    u32: Option<u32>,
}

impl TryFrom<WrittenOption> for CustomOption {
    type Error = String;

    fn try_from(written: WrittenOption) -> Result<Self, String> {
        let code = written.code;
        let hex = written.hex.map(|digits| hex::decode(digits.replace([':', ' '], "")));
        let values = [
            written.text.map(String::into_bytes),
            hex.transpose().map_err(|_| format!("option {code}: write hex as pairs of digits"))?,
            written.addresses.map(|addresses| address_bytes(&addresses)),
            written.u8.map(|number| vec![number]),
            written.u16.map(|number| number.to_be_bytes().into()),
            written.u32.map(|number| number.to_be_bytes().into()),
        ];
        match <[Vec<u8>; 1]>::try_from(values.into_iter().flatten().collect::<Vec<_>>()) {
            Ok([value]) if (1..=1024).contains(&value.len()) => Ok(Self { code, value }),
            Ok(_) => Err(format!("option {code}: the value must have 1 to 1024 bytes")),
            Err(_) => Err(format!("option {code}: give one of text, hex, addresses, u8, u16, u32")),
        }
    }
}

/// Addresses as DHCP options hold them.
pub fn address_bytes(addresses: &[IpAddr]) -> Vec<u8> {
    let octets = |address: &IpAddr| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    addresses.iter().flat_map(octets).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(yaml: &str) -> Result<Vec<Subnet>, String> {
        let subnets: Vec<Subnet> = serde_saphyr::from_str(yaml).map_err(|it| it.to_string())?;
        Subnet::check_all(&subnets).map(|()| subnets)
    }

    #[test]
    fn each_fault_is_named() {
        for (keys, fault) in [
            ("ranges: [10.0.0.9-10.0.1.9]", "not inside it"),
            ("ranges: [10.0.0.9-10.0.0.8]", "is not a range"),
            ("ranges: [10.0.0.5-10.0.0.8, 10.0.0.8-10.0.0.9]", "overlap"),
            ("router: 10.0.0.255", "router 10.0.0.255 is not a host"),
            ("routes: [{to: 10.9.0.0/16, via: 10.1.0.1}]", "via 10.1.0.1"),
            ("dns: ['fd00::1']", "other IP version"),
            ("domain: 'a b'", "not a domain"),
            ("lease_seconds: 0", "at least 4"),
            ("options: [{code: 54, u8: 1}]", "option 54 cannot be set"),
            ("options: [{code: 300, u8: 1}]", "option 300 cannot be set"),
            ("options: [{code: 224, u8: 1, text: a}]", "give one of"),
            ("options: [{code: 224, hex: abc}]", "pairs of digits"),
            ("gateway: 10.0.0.1", "gateway"),
        ] {
            let error = check(&format!("[{{network: 10.0.0.0/24, {keys}}}]")).unwrap_err();
            assert!(error.contains(fault), "{keys}: {error}");
        }
        assert!(check("[{network: 10.0.0.1/24}]").unwrap_err().contains("write 10.0.0.0/24"));
        let overlap = check("[{network: 10.0.1.0/24}, {network: 10.0.0.0/16}]");
        assert!(overlap.unwrap_err().contains("overlap"));
    }

    #[test]
    fn custom_options_become_bytes() {
        let options =
            "[{code: 2, u32: 3600}, {code: 43, hex: '01:ff'}, {code: 7, addresses: [10.0.0.7]}]";
        let subnets = check(&format!("[{{network: 10.0.0.0/24, options: {options}}}]")).unwrap();
        let values: Vec<_> = subnets[0].options.iter().map(|it| it.value.as_slice()).collect();
        assert_eq!(values, [&[0, 0, 14, 16][..], &[1, 255], &[10, 0, 0, 7]]);
    }
}
