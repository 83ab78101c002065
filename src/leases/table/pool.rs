//! The search of a pool for the address that a new client gets.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    iter,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use super::{Cursor, LeaseTable};
use crate::{
    leases::claim::{Claim, Grant, Reservations, is_pooled},
    model::{Timestamp, network::Subnet},
};

/// How often an exhausted range is searched again for addresses that were passed over.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// Addresses that a replica tries by the client's hash, before it takes the first that is free.
const HASHED_TRIES: u8 = 32;

impl LeaseTable {
    /// The addresses that new clients of a subnet will be offered next. A replica cannot tell.
    pub fn upcoming(
        &self,
        subnet: &Subnet,
        reservations: &dyn Reservations,
        count: usize,
        now: Timestamp,
    ) -> Vec<IpAddr> {
        let unused = subnet.ranges.iter().flat_map(|range| {
            let next = self.cursors.get(range).map_or(Some(range.first), |cursor| cursor.next);
            iter::successors(next, |address| (*address < range.last).then(|| after(*address, 1)))
        });
        let unused = unused.filter(|address| !self.leases.contains_key(address));
        let is_usable = |address: &IpAddr| {
            subnet.has_host(*address)
                && is_pooled(subnet, reservations, *address)
                && !self.is_contested(*address, None, now)
        };
        let count = if subnet.ranges.is_empty() { 0 } else { count };
        unused.chain(self.expired(now)).filter(is_usable).take(count).collect()
    }

    /// Replicas do not hear of each other's offers. In order, two would offer one address to two clients.
    pub(super) fn hashed<'a>(&self, claim: &Claim<'a>) -> Option<Grant<'a>> {
        let ranges = claim.subnets.iter().flat_map(|subnet| &subnet.ranges);
        ranges.filter(|_| self.is_shared).find_map(|range| {
            (0..HASHED_TRIES).find_map(|attempt| {
                let mut hasher = DefaultHasher::new();
                (&claim.client, attempt).hash(&mut hasher);
                let address = after(range.first, u128::from(hasher.finish()) % range.size());
                self.available(claim, address).filter(|_| !self.leases.contains_key(&address))
            })
        })
    }

    pub(super) fn never_used<'a>(&mut self, claim: &Claim<'a>) -> Option<Grant<'a>> {
        claim.subnets.iter().flat_map(|subnet| &subnet.ranges).find_map(|range| {
            let recent = |cursor: &Cursor| {
                (cursor.started..cursor.started + SEARCH_INTERVAL).contains(&claim.now)
            };
            let mut cursor = (self.cursors.remove(range))
                .filter(|cursor| cursor.next.is_some() || recent(cursor))
                .unwrap_or(Cursor { next: Some(range.first), started: claim.now });
            let mut found = None;
            while let (None, Some(address)) = (found, cursor.next) {
                cursor.next = (address < range.last).then(|| after(address, 1));
                if !self.leases.contains_key(&address) {
                    found = self.available(claim, address);
                }
            }
            self.cursors.insert(*range, cursor);
            found
        })
    }

    pub(super) fn longest_expired<'a>(&self, claim: &Claim<'a>) -> Option<Grant<'a>> {
        self.expired(claim.now).find_map(|address| self.available(claim, address))
    }
}

/// The sum must be within a range.
fn after(address: IpAddr, steps: u128) -> IpAddr {
    match address {
        IpAddr::V4(it) => Ipv4Addr::from_bits(it.to_bits().saturating_add(steps as u32)).into(),
        IpAddr::V6(it) => Ipv6Addr::from_bits(it.to_bits().saturating_add(steps)).into(),
    }
}
