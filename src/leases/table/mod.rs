//! Who has which address. Pure: the caller brings the time, and saves the changes.

mod grants;
mod pool;
mod saving;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, hash_map::Entry},
    net::IpAddr,
};

use super::{
    claim::{Claim, Grant},
    conflicts::Conflicts,
};
use crate::model::{
    MacAddr, Timestamp,
    network::{AddressRange, ClientId, Lease, LeaseState},
};

/// An IPv6 range is no bound on memory.
const CAPACITY: usize = 1 << 18;

/// How far the search for never-used addresses in one range has come.
struct Cursor {
    next: Option<IpAddr>,
    started: Timestamp,
}

/// Every address that was ever given out. An expired lease stays until its address is needed,
/// so that a machine that comes back gets the address it had.
pub struct LeaseTable {
    leases: BTreeMap<IpAddr, Lease>,
    by_client: HashMap<ClientId, Vec<IpAddr>>,
    /// IPv6 leases, whose client is not their MAC.
    by_mac: HashMap<ClientId, Vec<IpAddr>>,
    by_expiry: BTreeSet<(Timestamp, IpAddr)>,
    cursors: HashMap<AddressRange, Cursor>,
    conflicts: Conflicts,
    /// With the end of the lease from before the change.
    unsaved: BTreeMap<IpAddr, Timestamp>,
    /// Other replicas give out the same addresses.
    pub is_shared: bool,
    granted: bool,
    /// Addresses that are bound to a new client, of which the state has yet to hear.
    never_saved: HashSet<IpAddr>,
    granted_anew: bool,
    capacity: usize,
}

impl Default for LeaseTable {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl LeaseTable {
    pub fn new(saved: Vec<Lease>) -> Self {
        let mut table = Self {
            leases: BTreeMap::new(),
            by_client: HashMap::new(),
            by_mac: HashMap::new(),
            by_expiry: BTreeSet::new(),
            cursors: HashMap::new(),
            conflicts: Conflicts::default(),
            unsaved: BTreeMap::new(),
            is_shared: false,
            granted: false,
            never_saved: HashSet::new(),
            granted_anew: false,
            capacity: CAPACITY,
        };
        saved.into_iter().for_each(|lease| table.put(lease));
        table
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lease> {
        self.leases.values()
    }

    pub fn get(&self, address: IpAddr) -> Option<&Lease> {
        self.leases.get(&address)
    }

    /// Whether a client has a running lease of it.
    pub fn is_leased(&self, address: IpAddr, now: Timestamp) -> bool {
        self.get(address).is_some_and(|lease| lease.is_running(now))
    }

    /// Notes that a host answers at an address. Returns whether that is a new conflict.
    pub fn conflict(&mut self, address: IpAddr, holder: Option<MacAddr>, now: Timestamp) -> bool {
        let is_taker =
            |lease: &Lease| holder.is_some() && lease.mac == holder && lease.expires > now;
        !self.is_leased(address, now)
            && !self.get(address).is_some_and(is_taker)
            && self.conflicts.insert(address, holder, now)
    }

    pub fn conflicts(&self, now: Timestamp) -> impl Iterator<Item = &Lease> {
        self.conflicts.iter(now)
    }

    /// Whether some other host than `mac` answers at an address.
    pub fn is_contested(&self, address: IpAddr, mac: Option<MacAddr>, now: Timestamp) -> bool {
        self.conflicts.get(address, now).is_some_and(|host| host.mac.is_none() || host.mac != mac)
    }

    /// The running leases of the cards, and that of the address.
    pub fn bound(
        &self,
        cards: &[MacAddr],
        address: Option<IpAddr>,
        now: Timestamp,
    ) -> Vec<(MacAddr, IpAddr)> {
        let own = cards.iter().flat_map(|card| {
            [&self.by_client, &self.by_mac].map(|index| index.get(&ClientId::Mac(*card)))
        });
        let leases = own.flatten().flatten().chain(&address).filter_map(|at| self.leases.get(at));
        let running = leases.filter(|lease| lease.is_running(now));
        running.filter_map(|lease| Some((lease.mac?, lease.address))).collect()
    }

    fn held(&self, client: &ClientId, address: IpAddr) -> Option<&Lease> {
        let lease = self.leases.get(&address)?;
        (lease.client == *client && lease.state != LeaseState::Declined).then_some(lease)
    }

    fn is_free_for(&self, claim: &Claim<'_>, address: IpAddr) -> bool {
        !claim.taken.contains(&address)
            && (self
                .get(address)
                .is_none_or(|lease| lease.expires <= claim.now || claim.inherits(lease))
                || self.held(&claim.client, address).is_some())
            && !self.is_contested(address, claim.mac, claim.now)
    }

    fn available<'a>(&self, claim: &Claim<'a>, address: IpAddr) -> Option<Grant<'a>> {
        let grant = claim.pooled(address).or_else(|| self.kept_by_bmc(claim, address));
        grant.filter(|_| self.is_free_for(claim, address))
    }

    /// A BMC is often declared at the address that it has leased. To move it would cut us off from it.
    fn kept_by_bmc<'a>(&self, claim: &Claim<'a>, address: IpAddr) -> Option<Grant<'a>> {
        let lease = self.held(&claim.client, address);
        let is_kept = lease.is_some_and(|lease| lease.state == LeaseState::Bound)
            && !claim.is_declared()
            && claim.reservations.is_of_unnamed_bmc(address);
        claim.on_link(address).filter(|grant| is_kept && grant.subnet.pools(address))
    }

    fn expired(&self, now: Timestamp) -> impl Iterator<Item = IpAddr> {
        self.by_expiry.iter().take_while(move |(expires, _)| *expires <= now).map(|entry| entry.1)
    }

    fn will_change(&mut self, address: IpAddr) {
        let known_until = self.leases.get(&address).map(|lease| lease.expires);
        self.unsaved.entry(address).or_insert(known_until.unwrap_or_default());
    }

    fn put(&mut self, lease: Lease) {
        self.remove(lease.address);
        if lease.state == LeaseState::Bound {
            self.conflicts.remove(lease.address);
        }
        self.by_client.entry(lease.client.clone()).or_default().push(lease.address);
        if let Some(card) = ipv6_card(&lease) {
            self.by_mac.entry(card).or_default().push(lease.address);
        }
        self.by_expiry.insert((lease.expires, lease.address));
        self.leases.insert(lease.address, lease);
    }

    fn remove(&mut self, address: IpAddr) {
        let Some(old) = self.leases.remove(&address) else { return };
        self.by_expiry.remove(&(old.expires, address));
        let card = ipv6_card(&old);
        for (index, key) in [(&mut self.by_client, Some(old.client)), (&mut self.by_mac, card)] {
            if let Some(Entry::Occupied(mut addresses)) = key.map(|key| index.entry(key)) {
                addresses.get_mut().retain(|other| *other != address);
                if addresses.get().is_empty() {
                    addresses.remove();
                }
            }
        }
    }
}

/// Only for a lease that was granted, since one MAC can ask for any number of offers.
fn ipv6_card(lease: &Lease) -> Option<ClientId> {
    let is_granted = lease.address.is_ipv6() && lease.state == LeaseState::Bound;
    lease.mac.filter(|_| is_granted).map(ClientId::Mac)
}
