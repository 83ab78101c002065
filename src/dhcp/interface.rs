//! A network interface, as the kernel describes it now.

use std::{io, net::IpAddr};

use ipnet::IpNet;
use nix::{ifaddrs::getifaddrs, sys::socket::LinkAddr};

use crate::{model::MacAddr, service::network::socket_address};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub(super) index: u32,
    pub(super) mac: MacAddr,
    pub(super) link: Option<LinkAddr>,
    pub(super) networks: Vec<IpNet>,
}

impl Interface {
    pub fn read(name: &str) -> io::Result<Self> {
        let mut names = Vec::new();
        let mut link = None;
        let mut networks = Vec::new();
        for entry in getifaddrs()? {
            let entry_link = entry.address.and_then(|address| address.as_link_addr().copied());
            // An address with a label is listed under `eth0:LABEL`.
            if entry.interface_name.split(':').next() == Some(name) {
                link = link.or(entry_link);
                let ip = |it: Option<_>| Some(socket_address(&it?)?.ip());
                let both = ip(entry.address).zip(ip(entry.netmask));
                networks.extend(both.and_then(|(ip, mask)| IpNet::with_netmask(ip, mask).ok()));
            } else if entry_link.is_some() {
                names.push(entry.interface_name);
            }
        }
        let Some(found) = link else {
            let hint = format!(
                "there is no Ethernet interface {name:?}; this host has {}",
                names.join(", ")
            );
            return Err(io::Error::new(io::ErrorKind::NotFound, hint));
        };
        let index = found.ifindex().try_into().map_err(io::Error::other)?;
        let mac = MacAddr(found.addr().unwrap_or_default());
        Ok(Self { name: name.into(), index, mac, link, networks })
    }

    /// Its addresses of one IP version, the primary first, without link-local ones.
    pub fn addresses(&self, ipv4: bool) -> impl Iterator<Item = IpNet> {
        self.networks.iter().copied().filter(move |network| match network.addr() {
            IpAddr::V4(_) => ipv4,
            IpAddr::V6(address) => !ipv4 && !address.is_unicast_link_local(),
        })
    }
}
