//! The options of a DHCPv6 reply.

use std::{net::IpAddr, time::Duration};

use super::message::{Association, code, option};
use crate::{
    dhcp::seconds,
    model::network::{Subnet, address_bytes},
};

/// IRT_MINIMUM in RFC 8415.
const MIN_REFRESH: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub enum Status {
    Success = 0,
    NoAddressesAvailable = 2,
    NoBinding = 3,
    NotOnLink = 4,
    UseMulticast = 5,
    NoPrefixAvailable = 6,
}

impl Status {
    pub fn option(self) -> Vec<u8> {
        option(code::STATUS, &(self as u16).to_be_bytes())
    }
}

pub fn subnet_options(subnet: &Subnet) -> Vec<(u16, Vec<u8>)> {
    let dns_name = |domain: &String| {
        let labels = domain.split('.').chain([""]);
        labels.flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect()
    };
    let mut options = vec![
        (code::DNS, address_bytes(&subnet.dns)),
        (code::DOMAINS, subnet.domain.as_ref().map(dns_name).unwrap_or_default()),
        (code::SNTP, address_bytes(&subnet.ntp)),
        (code::REFRESH_TIME, seconds(subnet.lease_time().max(MIN_REFRESH)).into()),
    ];
    // One option for each server (RFC 5908).
    options.extend(subnet.ntp.iter().map(|it| (code::NTP, option(1, &address_bytes(&[*it])))));
    options.retain(|(code, _)| subnet.options.iter().all(|custom| custom.code != *code));
    options.extend(subnet.options.iter().map(|custom| (custom.code, custom.value.clone())));
    options
}

pub fn address(address: IpAddr, lifetime: Duration) -> Vec<u8> {
    let lifetime = seconds(lifetime);
    option(code::IA_ADDRESS, &[&address_bytes(&[address])[..], &lifetime, &lifetime].concat())
}

/// `lifetime` sets the times at which the client renews and rebinds.
pub fn association_option(asked: &Association, lifetime: Duration, contents: &[u8]) -> Vec<u8> {
    let timers = [seconds(lifetime / 2), seconds(lifetime * 4 / 5)];
    let timers = if asked.kind == code::IA_TA { &[] } else { timers.as_flattened() };
    option(asked.kind, &[&asked.id[..], timers, contents].concat())
}
