//! A network interface, as the kernel describes it now.

use std::{fs, io, net::IpAddr};

use ipnet::IpNet;
use nix::{
    ifaddrs::getifaddrs,
    libc::{IFA_F_DEPRECATED, IFA_F_PERMANENT, IFA_F_TEMPORARY, IFA_F_TENTATIVE},
    sys::socket::LinkAddr,
};

use crate::{model::MacAddr, transport::udp::socket_address};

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
        let flags = fs::read_to_string("/proc/thread-self/net/if_inet6").unwrap_or_default();
        put_lasting_first(&mut networks, &flags);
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

/// Linux lists the newest IPv6 address first, which may be one that a router's advertisement has
/// just made and that will not outlast a boot. `if_inet6` is the text of that file in /proc/net.
fn put_lasting_first(networks: &mut [IpNet], if_inet6: &str) {
    let flags = |address: u128| {
        let line = if_inet6.lines().find(|line| line.starts_with(&format!("{address:032x}")))?;
        u32::from_str_radix(line.split_whitespace().nth(4)?, 16).ok()
    };
    networks.sort_by_cached_key(|network| {
        let IpAddr::V6(address) = network.addr() else { return None };
        let flags = flags(address.to_bits()).unwrap_or_default();
        let unfit = flags & (IFA_F_TEMPORARY | IFA_F_DEPRECATED | IFA_F_TENTATIVE) != 0;
        Some((unfit, flags & IFA_F_PERMANENT == 0, address))
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_static_address_comes_before_an_automatic_one_and_a_fading_one_last() {
        let if_inet6 = "fd770000000000000000000000000001 02 40 00 01     eth1\n\
                        fd770000000000000000000000000002 02 40 00 a0     eth1\n\
                        fd770000000000000000000000000003 02 40 00 00     eth1\n\
                        fd770000000000000000000000000004 02 40 00 80     eth1\n";
        let listed = ["10.0.0.9", "10.0.0.1", "fd77::1", "fd77::2", "fd77::3", "fd77::4"];
        let mut networks = listed.map(|it| IpNet::from(it.parse::<IpAddr>().unwrap()));
        put_lasting_first(&mut networks, if_inet6);
        let sorted = networks.map(|it| it.addr().to_string());
        assert_eq!(sorted, ["10.0.0.9", "10.0.0.1", "fd77::4", "fd77::3", "fd77::2", "fd77::1"]);
    }
}
