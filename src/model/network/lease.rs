//! Leases, and how replicas' changes to them combine.

use crate::model::{MacAddr, Timestamp};
use std::net::IpAddr;

/// Who holds a lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClientId {
    /// DHCPv4 goes by the MAC, because firmware, iPXE and each OS send different identifiers.
    Mac(MacAddr),
    /// A DHCPv6 DUID followed by the IAID. Firmware holds two addresses at once and then
    /// releases one, so the MAC will not do.
    Association(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub address: IpAddr,
    pub client: ClientId,
    pub mac: Option<MacAddr>,
    /// What the client calls itself.
    pub hostname: Option<String>,
    pub state: LeaseState,
    /// Until then, nobody else gets the address.
    pub expires: Timestamp,
}

/// What one server did to an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseChange {
    pub address: IpAddr,
    /// `None` forgets it.
    pub lease: Option<Lease>,
    /// The end of the lease that the server knew of before.
    pub known_until: Timestamp,
}

impl LeaseChange {
    /// What to store in place of `stored`, which another replica may have written since this one
    /// looked. `None` if the change would end a promise that this one knew nothing of.
    pub fn merge(&self, stored: Option<Lease>, now: Timestamp) -> Option<Option<Lease>> {
        let Some(stored) = stored.filter(|it| it.expires > now && it.state != LeaseState::Released)
        else {
            return Some(self.lease.clone());
        };
        // An IPv6 reservation passes from a card's firmware to its system.
        let is_heir = |new: &Lease| {
            let is_granted = new.address.is_ipv6() && new.state == LeaseState::Bound;
            is_granted && new.mac.is_some() && new.mac == stored.mac
        };
        let mut new =
            self.lease.clone().filter(|new| new.client == stored.client || is_heir(new))?;
        match (stored.state, new.state) {
            (LeaseState::Declined, _) => return None,
            // Always later, so that a release which came before this grant can be told by that.
            (_, LeaseState::Bound) => {
                new.expires = new.expires.max(Timestamp(stored.expires.0 + 1))
            }
            _ if stored.expires > self.known_until => return None,
            _ => {}
        }
        Some(Some(new))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Offered,
    Bound,
    Released,
    /// The client found another host using the address.
    Declined,
    /// A host with no lease answered our probe. It is never stored.
    Conflict,
}

impl LeaseState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Offered => "offered",
            Self::Bound => "bound",
            Self::Released => "released",
            Self::Declined => "declined",
            Self::Conflict => "conflict",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let all = [Self::Offered, Self::Bound, Self::Released, Self::Declined];
        all.into_iter().find(|state| state.name() == name)
    }
}

impl Lease {
    /// Whether its client may be using the address.
    pub fn is_running(&self, now: Timestamp) -> bool {
        self.state == LeaseState::Bound && self.expires > now
    }

    /// Whether it promises more than `stored` does, and takes the address from nobody.
    pub fn outlasts(&self, stored: Option<&Self>, now: Timestamp) -> bool {
        stored.is_none_or(|stored| {
            let is_own = stored.client == self.client && stored.state == LeaseState::Bound;
            stored.expires < self.expires && (is_own || stored.expires <= now)
        })
    }
}
