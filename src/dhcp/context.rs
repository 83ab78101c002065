//! What DHCPv4 and DHCPv6 decide alike: a client's link, its address, our own, and its boot file.

use std::{borrow::Cow, net::IpAddr};

use super::{Interface, Silence};
use crate::{
    leases::{Claim, Grant, LeaseTable},
    model::{
        BootClient, MacAddr, Timestamp,
        network::{ClientId, LeaseState, Subnet},
    },
    netboot::{BootFile, DhcpBackend, Notice},
    settings::NetworkSettings,
    transport::udp::Envelope,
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
pub(super) struct Context<'a> {
    pub mode: Mode,
    pub interface: &'a Interface,
    pub envelope: Envelope,
    pub settings: &'a NetworkSettings,
    pub backend: &'a dyn DhcpBackend,
    pub now: Timestamp,
}

impl<'a> Context<'a> {
    pub fn knows(&self, mac: Option<MacAddr>) -> bool {
        mac.is_some_and(|mac| self.backend.is_declared(mac))
    }

    /// Places a client on a link: the one that holds `remote`, or else the interface's own.
    pub fn claim(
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
                self.backend.notice(mac, Notice::NoSubnet(link));
            }
            return Err(Silence::NoSubnet);
        }
        if !self.knows(mac) {
            subnets.retain(|subnet| !subnet.known_only && !self.settings.known_only);
        }
        if subnets.is_empty() {
            return Err(Silence::UnknownMachine);
        }
        let (taken, reservations) = (ours().collect(), self.backend);
        let (hostname, now) = (None, self.now);
        Ok(Claim { client, mac, hostname, is_firmware: false, subnets, taken, reservations, now })
    }

    /// Picks an address, and tells the operator if that went badly.
    pub fn offer(
        &self,
        leases: &mut LeaseTable,
        claim: &Claim<'a>,
        wish: Option<IpAddr>,
    ) -> Option<Grant<'a>> {
        let grant = leases.offer(claim, wish);
        let ipv4 = self.envelope.from.is_ipv4();
        let reserved_for = |mac: Option<MacAddr>| self.backend.reserved_for(mac?, ipv4);
        // A further card may be meant for another network.
        let is_first_card = claim.mac.is_some_and(|mac| self.backend.is_first_card(mac));
        if let (Some(address), None, true) =
            (reserved_for(claim.mac), claim.reservation(), is_first_card)
        {
            self.backend.notice(claim.mac, Notice::ReservationElsewhere(address));
        }
        let is_with_own_card = |address| {
            let lease = leases.get(address).filter(|lease| lease.state != LeaseState::Declined);
            grant.is_some() && lease.is_some_and(|lease| reserved_for(lease.mac) == Some(address))
        };
        match (claim.reservation(), grant, claim.subnets.first()) {
            (Some(reserved), ..)
                if Some(reserved) != grant && !is_with_own_card(reserved.address) =>
            {
                self.backend.notice(claim.mac, Notice::ReservationInUse(reserved.address));
            }
            (_, None, Some(it)) => self.backend.notice(claim.mac, Notice::Exhausted(it.network)),
            _ => {}
        }
        grant
    }

    /// The offered address, if nothing yet says that it is this client's.
    pub fn to_probe(
        &self,
        leases: &LeaseTable,
        claim: &Claim<'a>,
        grant: Grant<'a>,
    ) -> Option<(IpAddr, Option<MacAddr>)> {
        let is_own =
            claim.reservation() == Some(grant) || leases.is_leased(grant.address, self.now);
        (!is_own).then_some((grant.address, claim.mac))
    }

    /// The subnet, with our own DNS where it names no other.
    pub fn with_our_names<'s>(&self, subnet: &'s Subnet, server: IpAddr) -> Cow<'s, Subnet> {
        let Some(names) = &self.settings.names else { return Cow::Borrowed(subnet) };
        let mut subnet = subnet.clone();
        let address = names.address.unwrap_or(server);
        if subnet.dns.is_empty() && address.is_ipv4() == server.is_ipv4() {
            subnet.dns.push(address);
        }
        subnet.domain.get_or_insert_with(|| names.domain.clone());
        Cow::Owned(subnet)
    }

    /// Our address for a client in `subnet`: one in that subnet if there is any, and the one that it
    /// asked before another.
    pub fn server_address(&self, subnet: Option<&Subnet>) -> Result<IpAddr, Silence> {
        let Envelope { from, local, unicast, .. } = self.envelope;
        let ours = || self.interface.addresses(from.is_ipv4()).map(|network| network.addr());
        let routable = !matches!(local, IpAddr::V6(local) if local.is_unicast_link_local());
        let asked = (unicast && routable).then_some(local);
        let is_near =
            |address: &IpAddr| subnet.is_some_and(|subnet| subnet.network.contains(address));
        (asked.into_iter().chain(ours()).find(is_near))
            .or(asked)
            .or_else(|| ours().next())
            .ok_or(Silence::NoServerAddress)
    }

    /// `subnet` is the one whose settings go with the file.
    pub fn boot_file(
        &self,
        client: Option<&BootClient>,
        server: IpAddr,
        subnet: Option<&Subnet>,
    ) -> Option<BootFile> {
        let client = client?;
        let file = self.backend.boot_file(client, server, self.mode != Mode::Server);
        // UEFI HTTP boot passes over such an offer without a word.
        if let Some(subnet) = subnet.filter(|subnet| !subnet.has_name_server())
            && file.as_ref().is_ok_and(BootFile::needs_dns)
        {
            self.backend.notice(client.mac, Notice::NoNameServer(subnet.network));
        }
        file.inspect_err(|why| self.backend.notice(client.mac, Notice::NotBooting { client, why }))
            .ok()
    }
}
