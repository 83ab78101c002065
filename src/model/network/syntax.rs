//! What a host's address and a domain name may be.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

pub fn is_unicast(address: IpAddr) -> bool {
    !(address.is_unspecified() || address.is_multicast() || address == Ipv4Addr::BROADCAST)
}

pub(super) fn is_host_of(network: &IpNet, address: IpAddr) -> bool {
    // A /31 or a /127 has no address to spare (RFC 3021, RFC 6164).
    let tiny = network.max_prefix_len() - network.prefix_len() < 2;
    let special =
        address == network.network() || address.is_ipv4() && address == network.broadcast();
    network.contains(&address) && (tiny || !special)
}

/// With no final dot.
pub fn is_domain(name: &str) -> bool {
    let is_label = |label: &str| {
        let plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        plain && (1..64).contains(&label.len())
    };
    name.len() < 254 && name.split('.').all(is_label)
}
