//! Where to look for BMCs.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};

use crate::model::{BmcAddress, BmcScheme, network::is_unicast};

const MOST_ADDRESSES: usize = 65_536;

fn range(text: &str) -> Option<IpAddrRange> {
    if let Ok(network) = text.parse::<IpNet>() {
        return Some(network.hosts());
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse().ok()?, last.parse().ok()?) {
        (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => {
            Some(Ipv4AddrRange::new(first, last).into())
        }
        (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => {
            Some(Ipv6AddrRange::new(first, last).into())
        }
        _ => None,
    }
}

/// Each once, and in order.
pub fn addresses(ranges: &[String]) -> Result<Vec<IpAddr>, String> {
    let (mut all, mut room) = (BTreeSet::new(), MOST_ADDRESSES);
    for text in ranges {
        let range = range(text).ok_or_else(|| {
            format!("{text:?} is not a range; write 192.0.2.0/24 or 192.0.2.10-192.0.2.50")
        })?;
        for address in range.map(|address| address.to_canonical()) {
            room = room.checked_sub(1).ok_or_else(|| {
                format!("that is over {MOST_ADDRESSES} addresses; give a smaller range")
            })?;
            if !is_unicast(address) {
                return Err(format!(
                    "{text} holds {address}, which no BMC can have; correct the range"
                ));
            }
            all.insert(address);
        }
    }
    match all.is_empty() {
        true => Err("no address is named; give a range such as 192.0.2.0/24".into()),
        false => Ok(all.into_iter().collect()),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Protocol {
    pub scheme: BmcScheme,
    pub port: u16,
}

impl Protocol {
    pub fn all(words: &[String]) -> Result<Vec<Self>, String> {
        let parse = |word: &str| {
            let (scheme, port) = word.split_at(word.find(':').unwrap_or(word.len()));
            let address = BmcAddress::parse(&format!("{scheme}://host{port}"))
                .ok()
                .filter(|it| it.system.is_none());
            address.map(|BmcAddress { scheme, port, .. }| Self { scheme, port }).ok_or_else(|| {
                format!("{word:?} is not a protocol; write ipmi, redfish or redfish+http, with :PORT if it is not the usual one")
            })
        };
        match words.len() {
            0 => ["ipmi", "redfish"].into_iter().map(parse).collect(),
            1..=3 => words.iter().map(|word| parse(word)).collect(),
            _ => Err("that is over three protocols; name fewer".into()),
        }
    }

    /// As a machine's file has it.
    pub fn address(self, ip: IpAddr) -> String {
        let scheme = match self.scheme {
            BmcScheme::Ipmi => "ipmi",
            BmcScheme::Redfish { tls: true } => "redfish",
            BmcScheme::Redfish { tls: false } => "redfish+http",
        };
        let host = if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
        let port = (self.port != self.scheme.default_port()).then(|| format!(":{}", self.port));
        format!("{scheme}://{host}{}", port.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_joined_and_bounded() {
        let count = |text: &str| {
            addresses(&Vec::from_iter(text.split(' ').map(String::from))).map(|it| it.len())
        };
        assert_eq!(count("192.0.2.0/24"), Ok(254));
        assert_eq!(count("192.0.2.1-192.0.2.10 192.0.2.10 192.0.2.11/32"), Ok(11));
        assert_eq!(count("2001:db8::1-2001:db8::10"), Ok(16));
        for (text, why) in [
            ("2001:db8::/64", "smaller range"),
            ("10.0.0.0/8", "smaller range"),
            ("224.0.0.1", "no BMC can have"),
            ("0.0.0.0/0", "range"),
            ("192.0.2.9-192.0.2.1", "not a range"),
            ("192.0.2.1-2001:db8::1", "not a range"),
            ("bmc1", "not a range"),
        ] {
            assert!(count(text).unwrap_err().contains(why), "{text}");
        }
    }
}
