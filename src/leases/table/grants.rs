//! Offers, grants and releases: what each message of a client does to the table.

use std::{net::IpAddr, time::Duration};

use super::LeaseTable;
use crate::{
    leases::claim::{Asking, Claim, Grant, Verdict},
    model::{
        Timestamp,
        network::{ClientId, Lease, LeaseState},
    },
};

/// Long enough for a PXE ROM, which may listen to offers for 32 s before it takes one.
const OFFER_TIME: Duration = Duration::from_secs(60);
/// How long an address that some unknown host is using stays out of the pool.
const QUARANTINE: Duration = Duration::from_secs(600);

impl LeaseTable {
    /// Sets an address aside for a while. `None` means that there is none left.
    pub fn offer<'a>(&mut self, claim: &Claim<'a>, wish: Option<IpAddr>) -> Option<Grant<'a>> {
        // A wish for an address that nobody else has ever had costs nobody their old one.
        let wish = wish.filter(|address| !self.leases.contains_key(address));
        let grant = self
            .assigned(claim)
            .or_else(|| wish.and_then(|address| self.available(claim, address)))
            .or_else(|| self.hashed(claim))
            .or_else(|| self.never_used(claim))
            .or_else(|| self.longest_expired(claim))
            .or_else(|| {
                self.strangers_offers(claim).find_map(|address| self.untaken(claim, address))
            })?;
        let bound = self.is_bound(claim, grant.address);
        (bound || self.hold(claim, grant.address, LeaseState::Offered, OFFER_TIME)).then_some(grant)
    }

    /// Binds an address, or says why not. The change must be saved before the client hears of it.
    pub fn request<'a>(&mut self, claim: &Claim<'a>, address: IpAddr, why: Asking) -> Verdict<'a> {
        if claim.on_link(address).is_none() {
            return Verdict::Refused("that address is not on this network");
        }
        // Behind a router, the host that answered our ping is this one, if it has the address.
        if why == Asking::Extending
            && self.conflicts.get(address, claim.now).is_some_and(|host| host.mac.is_none())
        {
            self.conflicts.remove(address);
        }
        // An old offer or lease says nothing against a lease that another server gave since.
        let binds = |grant: &Grant<'_>| {
            grant.address == address
                || why == Asking::Selecting
                || claim.reservation() == Some(*grant)
                || self.is_bound(claim, grant.address)
        };
        let grant = match self.assigned(claim).filter(binds) {
            Some(grant) if grant.address == address => grant,
            Some(_) => return Verdict::Refused("this client has another address"),
            None if !self.is_free_for(claim, address) => {
                return Verdict::Refused("that address is in use");
            }
            None => match (self.available(claim, address), why) {
                // After a lost database, or a move from another server, clients keep their
                // addresses. One that only remembers an address must be left alone.
                (Some(grant), Asking::Selecting | Asking::Extending) => grant,
                (Some(_), Asking::Rebooting) => return Verdict::NotOurs,
                (None, _)
                    if why == Asking::Selecting
                        || claim.reservations.is_reserved(address)
                        || self.held(&claim.client, address).is_some() =>
                {
                    return Verdict::Refused("that address is not available");
                }
                (None, _) => return Verdict::NotOurs,
            },
        };
        let is_renewal = self.is_bound(claim, address) && !self.never_saved.contains(&address);
        if !self.hold(claim, address, LeaseState::Bound, grant.subnet.lease_time()) {
            return Verdict::Refused("the table of leases is full");
        }
        if !is_renewal && claim.reservation() != Some(grant) {
            self.never_saved.insert(address);
            self.granted_anew = true;
        }
        // An older lease runs to its end: if this reply is lost, the client may fall back on that
        // one (RFC 2131, section 3.7).
        self.granted = true;
        Verdict::Granted(grant)
    }

    /// Frees what was offered to a client that chose another server.
    pub fn withdraw(&mut self, claim: &Claim<'_>) {
        for address in self.addresses_of(claim).collect::<Vec<_>>() {
            if self.leases.get(&address).is_some_and(|lease| lease.state == LeaseState::Offered) {
                self.end(&claim.client, address, LeaseState::Offered, claim.now);
            }
        }
    }

    /// Returns whether the address was this client's to release.
    pub fn release(&mut self, client: &ClientId, address: IpAddr, now: Timestamp) -> bool {
        self.held(client, address).is_some_and(|lease| lease.expires > now)
            && self.end(client, address, LeaseState::Released, now)
    }

    /// Returns whether the address was this client's to decline.
    pub fn decline(&mut self, client: &ClientId, address: IpAddr, now: Timestamp) -> bool {
        self.end(client, address, LeaseState::Declined, now + QUARANTINE)
    }

    fn is_bound(&self, claim: &Claim<'_>, address: IpAddr) -> bool {
        let lease = self.held(&claim.client, address);
        lease.is_some_and(|lease| lease.is_running(claim.now))
    }

    fn addresses_of(&self, claim: &Claim<'_>) -> impl Iterator<Item = IpAddr> {
        let all = self.by_client.get(&claim.client).into_iter().flatten().copied();
        all.filter(|it| self.held(&claim.client, *it).is_some() && claim.on_link(*it).is_some())
    }

    /// The open offers that a declared machine may take over, the oldest first. Anyone can make up
    /// enough MACs to hold a whole pool.
    fn strangers_offers(&self, claim: &Claim<'_>) -> impl Iterator<Item = IpAddr> {
        let latest = if claim.is_declared() { claim.now + OFFER_TIME } else { Timestamp(i64::MIN) };
        self.expired(latest).filter(|address| {
            self.get(*address).is_some_and(|lease| {
                lease.state == LeaseState::Offered
                    && !lease.mac.is_some_and(|mac| claim.reservations.is_declared(mac))
            })
        })
    }

    fn untaken<'a>(&self, claim: &Claim<'a>, address: IpAddr) -> Option<Grant<'a>> {
        let is_free =
            !claim.taken.contains(&address) && !self.is_contested(address, claim.mac, claim.now);
        claim.pooled(address).filter(|_| is_free)
    }

    /// The reservation, once whoever had that address is done with it; else the latest lease.
    fn assigned<'a>(&self, claim: &Claim<'a>) -> Option<Grant<'a>> {
        claim.reservation().filter(|grant| self.is_free_for(claim, grant.address)).or_else(|| {
            let usable = self.addresses_of(claim).filter_map(|it| self.available(claim, it));
            usable.max_by_key(|grant| self.leases.get(&grant.address).map(|lease| lease.expires))
        })
    }

    /// Gives the client the address for at least `time`. Returns `false` if the table is full.
    fn hold(
        &mut self,
        claim: &Claim<'_>,
        address: IpAddr,
        state: LeaseState,
        time: Duration,
    ) -> bool {
        if !self.leases.contains_key(&address) && self.leases.len() >= self.capacity {
            let oldest = self.expired(claim.now).chain(self.strangers_offers(claim)).next();
            let Some(oldest) = oldest else { return false };
            self.will_change(oldest);
            self.never_saved.remove(&oldest);
            self.remove(oldest);
        }
        let running = self.held(&claim.client, address).filter(|lease| lease.expires > claim.now);
        let bound = running.filter(|lease| lease.state == LeaseState::Bound);
        let lease = Lease {
            address,
            client: claim.client.clone(),
            mac: claim.mac,
            hostname: claim.hostname.clone().or_else(|| running?.hostname.clone()),
            state,
            // Our reply may be lost, and then the client goes on believing the earlier promise.
            expires: bound.map_or(claim.now, |lease| lease.expires).max(claim.now + time),
        };
        if state == LeaseState::Bound {
            self.will_change(address);
        }
        self.put(lease);
        true
    }

    fn end(
        &mut self,
        client: &ClientId,
        address: IpAddr,
        state: LeaseState,
        at: Timestamp,
    ) -> bool {
        let Some(lease) = self.held(client, address).cloned() else { return false };
        if state != LeaseState::Offered {
            self.will_change(address);
        }
        self.put(Lease { state, expires: at, ..lease });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        leases::Reservations,
        model::{MacAddr, network::Subnet},
    };

    struct Nothing;

    impl Reservations for Nothing {
        fn reserved_for(&self, _: MacAddr, _: bool) -> Option<IpAddr> {
            None
        }

        fn is_reserved(&self, _: IpAddr) -> bool {
            false
        }

        fn is_declared(&self, _: MacAddr) -> bool {
            false
        }

        fn is_of_unnamed_bmc(&self, _: IpAddr) -> bool {
            false
        }

        fn are_bonded(&self, _: [MacAddr; 2]) -> bool {
            false
        }
    }

    #[test]
    fn a_full_table_forgets_only_expired_leases() {
        let mut subnet = Subnet::new("fd00::/64".parse().unwrap());
        subnet.ranges.push("fd00::1-fd00::ffff:ffff:ffff:ffff".parse().unwrap());
        let claim = |client: u8, seconds: i64| Claim {
            client: ClientId::Association(vec![client]),
            mac: None,
            hostname: None,
            is_firmware: false,
            subnets: vec![&subnet],
            taken: Vec::new(),
            reservations: &Nothing,
            now: Timestamp(seconds * 1000),
        };
        let mut table = LeaseTable { capacity: 2, ..LeaseTable::default() };
        let first = table.offer(&claim(1, 0), None).unwrap().address;
        assert!(table.offer(&claim(2, 30), None).is_some());
        assert_eq!(table.offer(&claim(3, 31), None), None);
        assert!(table.offer(&claim(3, 61), None).is_some());
        assert_eq!((table.iter().count(), table.by_client.len(), table.by_expiry.len()), (2, 2, 2));
        let unsaved = table.take_unsaved().into_iter().map(|it| (it.address, it.lease));
        assert_eq!(Vec::from_iter(unsaved), [(first, None)]);
    }
}
