//! What DHCPv4 and DHCPv6 decide alike: a client's link, its address, our own, and its boot file.

use std::net::IpAddr;

use super::{Interface, Silence};
use crate::{
    leases::{Claim, Grant, LeaseTable},
    model::{
        BootClient, MacAddr, Timestamp,
        network::{ClientId, Subnet},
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
        mac.and_then(|mac| self.backend.machine_name(mac)).is_some()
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
        Ok(Claim { client, mac, hostname: None, subnets, taken, reservations, now: self.now })
    }

    /// Picks an address, and tells the operator if that went badly.
    pub fn offer(
        &self,
        leases: &mut LeaseTable,
        claim: &Claim<'a>,
        wish: Option<IpAddr>,
    ) -> Option<Grant<'a>> {
        let grant = leases.offer(claim, wish);
        let declared = claim.mac.and_then(|mac| self.backend.reserved_for(mac));
        let declared = declared.filter(|it| it.is_ipv4() == self.envelope.from.is_ipv4());
        if let (Some(address), None) = (declared, claim.reservation()) {
            self.backend.notice(claim.mac, Notice::ReservationElsewhere(address));
        }
        match (claim.reservation(), grant, claim.subnets.first()) {
            (Some(reserved), ..) if Some(reserved) != grant => {
                self.backend.notice(claim.mac, Notice::ReservationInUse(reserved.address));
            }
            (_, None, Some(it)) => self.backend.notice(claim.mac, Notice::Exhausted(it.network)),
            _ => {}
        }
        grant
    }

    /// Our address for a client in `subnet`: one in that subnet, or the one that a relay used.
    pub fn server_address(&self, subnet: Option<&Subnet>) -> Result<IpAddr, Silence> {
        let Envelope { from, local, unicast, .. } = self.envelope;
        let ours = || self.interface.addresses(from.is_ipv4()).map(|network| network.addr());
        let routable = !matches!(local, IpAddr::V6(local) if local.is_unicast_link_local());
        (ours().find(|address| subnet.is_some_and(|it| it.network.contains(address))))
            .or((unicast && routable).then_some(local))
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
