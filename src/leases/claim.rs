//! What a client asks for, what the catalog says of it, and the answers that it can get.

use std::net::IpAddr;

use crate::model::{
    MacAddr, Timestamp,
    network::{ClientId, Lease, LeaseState, Subnet},
};

/// What the catalog says about addresses.
pub trait Reservations {
    fn reserved_for(&self, mac: MacAddr, ipv4: bool) -> Option<IpAddr>;
    /// Whether the catalog names it, for a machine or for a BMC.
    fn is_reserved(&self, address: IpAddr) -> bool;
    fn is_declared(&self, mac: MacAddr) -> bool;
    /// Whether it is the address of a BMC whose MAC the catalog does not give.
    fn is_of_unnamed_bmc(&self, address: IpAddr) -> bool;
    /// Whether two cards are in one bond, and so never both have an address.
    fn are_bonded(&self, cards: [MacAddr; 2]) -> bool;
}

/// A client, and where it is asking from.
pub struct Claim<'a> {
    pub client: ClientId,
    pub mac: Option<MacAddr>,
    pub hostname: Option<String>,
    /// Firmware takes a second IPv6 address while it has one, and then releases the first.
    pub is_firmware: bool,
    /// The subnets on the client's link.
    pub subnets: Vec<&'a Subnet>,
    /// Our own addresses and the relay's, which no client may have.
    pub taken: Vec<IpAddr>,
    pub reservations: &'a dyn Reservations,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant<'a> {
    pub address: IpAddr,
    pub subnet: &'a Subnet,
}

/// Why a client names an address (RFC 2131, section 4.3.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asking {
    /// It chose our offer.
    Selecting,
    /// It remembers the address from before a restart.
    Rebooting,
    /// It is using the address now.
    Extending,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    Granted(Grant<'a>),
    Refused(&'static str),
    /// It may be another server's lease, so it is not ours to refuse.
    NotOurs,
}

impl<'a> Claim<'a> {
    pub(super) fn on_link(&self, address: IpAddr) -> Option<Grant<'a>> {
        let subnet = self.subnets.iter().find(|subnet| subnet.has_host(address))?;
        Some(Grant { address, subnet })
    }

    /// The client's reservation, if that is on this link.
    pub fn reservation(&self) -> Option<Grant<'a>> {
        let ipv4 = matches!(self.client, ClientId::Mac(_));
        self.on_link(self.reservations.reserved_for(self.mac?, ipv4)?)
    }

    pub(super) fn is_declared(&self) -> bool {
        self.mac.is_some_and(|mac| self.reservations.is_declared(mac))
    }

    /// Whether it takes its reservation over from a lease. A bond does from the card that booted. So
    /// does each stage of a boot, as another DHCPv6 client, but not one system's second association.
    pub(super) fn inherits(&self, lease: &Lease) -> bool {
        let is_successor = match (self.mac.zip(lease.mac), &self.client, &lease.client) {
            (Some((new, old)), ..) if new != old => self.reservations.are_bonded([new, old]),
            (Some(_), ClientId::Association(new), ClientId::Association(old)) => {
                let [new, old] = [new, old].map(|id| id.split_last_chunk::<4>().map(|it| it.0));
                self.is_firmware || new != old
            }
            _ => false,
        };
        is_successor
            && lease.state != LeaseState::Declined
            && self.reservation().is_some_and(|reserved| reserved.address == lease.address)
    }

    pub(super) fn pooled(&self, address: IpAddr) -> Option<Grant<'a>> {
        self.on_link(address).filter(|grant| is_pooled(grant.subnet, self.reservations, address))
    }
}

pub(super) fn is_pooled(subnet: &Subnet, reservations: &dyn Reservations, address: IpAddr) -> bool {
    subnet.pools(address) && !subnet.names(address) && !reservations.is_reserved(address)
}
