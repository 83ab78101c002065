//! DHCP, as a server and as a proxy.
//!
//! [`v4`] and [`v6`] are state machines: each takes a datagram and the time, and returns a reply
//! or a named reason for silence. [`Listener`] owns the sockets.

mod frame;
mod interface;
mod listener;
mod probe;
#[cfg(test)]
mod testing;
mod v4;
mod v6;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub use interface::Interface;
pub use listener::{Listener, Options};
pub use probe::{Rival, other_servers};

use crate::{
    model::{
        BootClient, MacAddr, Timestamp,
        network::{ClientId, Subnet},
    },
    service::network::{
        BootFile, Claim, Envelope, Grant, LeaseTable, NetworkSettings, Notice, Site,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Server,
    /// Another server gives addresses, and we add the boot file.
    Proxy,
    /// As `Proxy`, on a host where that other server holds port 67.
    Proxy4011,
}

/// Everything that an answer depends on, besides the datagram and the leases.
struct Context<'a> {
    mode: Mode,
    interface: &'a Interface,
    envelope: Envelope,
    settings: &'a NetworkSettings,
    site: &'a dyn Site,
    now: Timestamp,
}

#[derive(Debug, PartialEq, Eq)]
struct Reply {
    /// The name of its counter.
    kind: &'static str,
    bytes: Vec<u8>,
    from: IpAddr,
    to: Destination,
    /// An iPXE on this link that now has all it needs, and should not wait for IPv6 as well.
    ready_ipxe: Option<MacAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Destination {
    Address(SocketAddr),
    Broadcast,
    /// A client that cannot answer ARP yet, because this reply is what gives it the address.
    Frame(MacAddr, Ipv4Addr),
}

/// Why a datagram gets no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Silence {
    Malformed(&'static str),
    /// A reply, plain BOOTP, a link that is not Ethernet, or a message that we do not serve.
    Unsupported,
    NoServerAddress,
    NoSubnet,
    UnknownMachine,
    PoolExhausted,
    ForAnotherServer,
    NotOurLease,
    NotABootClient,
    NothingToBoot,
    Released,
    Declined,
}

impl Silence {
    /// The name of its counter.
    fn name(self) -> &'static str {
        match self {
            Self::Malformed(_) => "malformed",
            Self::Unsupported => "unsupported",
            Self::NoServerAddress => "no_server_address",
            Self::NoSubnet => "no_subnet",
            Self::UnknownMachine => "unknown_machine",
            Self::PoolExhausted => "pool_exhausted",
            Self::ForAnotherServer => "for_another_server",
            Self::NotOurLease => "not_our_lease",
            Self::NotABootClient => "not_a_boot_client",
            Self::NothingToBoot => "nothing_to_boot",
            Self::Released => "released",
            Self::Declined => "declined",
        }
    }
}

impl<'a> Context<'a> {
    fn knows(&self, mac: Option<MacAddr>) -> bool {
        mac.and_then(|mac| self.site.machine_name(mac)).is_some()
    }

    /// Places a client on a link: the one that holds `remote`, or else the interface's own.
    fn claim(
        &self,
        client: ClientId,
        mac: Option<MacAddr>,
        remote: Option<IpAddr>,
    ) -> Result<Claim<'a>, Silence> {
        let ipv4 = self.envelope.from.is_ipv4();
        let ours = || self.interface.addresses(ipv4).map(|network| network.addr());
        let holding =
            |address| self.settings.subnets.iter().find(|it| it.network.contains(&address));
        let mut subnets: Vec<&Subnet> = match remote {
            Some(address) => holding(address).into_iter().collect(),
            None => ours().filter_map(holding).collect(),
        };
        if subnets.is_empty() {
            let link = remote.or_else(|| ours().next()).ok_or(Silence::NoServerAddress)?;
            // Firmware tries both versions of IP, and a site may serve only one.
            let all = &self.settings.subnets;
            if all.is_empty() || all.iter().any(|it| it.network.addr().is_ipv4() == ipv4) {
                self.site.notice(mac, Notice::NoSubnet(link));
            }
            return Err(Silence::NoSubnet);
        }
        if !self.knows(mac) {
            subnets.retain(|subnet| !subnet.known_only && !self.settings.known_only);
        }
        if subnets.is_empty() {
            return Err(Silence::UnknownMachine);
        }
        let (taken, reservations) = (ours().collect(), self.site);
        Ok(Claim { client, mac, hostname: None, subnets, taken, reservations, now: self.now })
    }

    /// Picks an address, and tells the operator if that went badly.
    fn offer(
        &self,
        leases: &mut LeaseTable,
        claim: &Claim<'a>,
        wish: Option<IpAddr>,
    ) -> Option<Grant<'a>> {
        let grant = leases.offer(claim, wish);
        let declared = claim.mac.and_then(|mac| self.site.reserved_for(mac));
        let declared = declared.filter(|it| it.is_ipv4() == self.envelope.from.is_ipv4());
        if let (Some(address), None) = (declared, claim.reservation()) {
            self.site.notice(claim.mac, Notice::ReservationElsewhere(address));
        }
        match (claim.reservation(), grant, claim.subnets.first()) {
            (Some(reserved), ..) if Some(reserved) != grant => {
                self.site.notice(claim.mac, Notice::ReservationInUse(reserved.address));
            }
            (_, None, Some(it)) => self.site.notice(claim.mac, Notice::Exhausted(it.network)),
            _ => {}
        }
        grant
    }

    /// Our address for a client in `subnet`: one in that subnet, or the one that a relay used.
    fn server_address(&self, subnet: Option<&Subnet>) -> Result<IpAddr, Silence> {
        let Envelope { from, local, unicast, .. } = self.envelope;
        let ours = || self.interface.addresses(from.is_ipv4()).map(|network| network.addr());
        let routable = !matches!(local, IpAddr::V6(local) if local.is_unicast_link_local());
        (ours().find(|address| subnet.is_some_and(|it| it.network.contains(address))))
            .or((unicast && routable).then_some(local))
            .or_else(|| ours().next())
            .ok_or(Silence::NoServerAddress)
    }

    /// `subnet` is the one whose settings go with the file.
    fn boot_file(
        &self,
        client: Option<&BootClient>,
        server: IpAddr,
        subnet: Option<&Subnet>,
    ) -> Option<BootFile> {
        let client = client?;
        let file = self.site.boot_file(client, server, self.mode != Mode::Server);
        // UEFI HTTP boot passes over such an offer without a word.
        if let Some(subnet) = subnet.filter(|subnet| !subnet.has_name_server())
            && file.as_ref().is_ok_and(BootFile::needs_dns)
        {
            self.site.notice(client.mac, Notice::NoNameServer(subnet.network));
        }
        file.inspect_err(|why| self.site.notice(client.mac, Notice::NotBooting { client, why }))
            .ok()
    }
}
