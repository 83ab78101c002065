//! Who gets which address. Pure: the caller brings the time, and saves the changes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, hash_map::Entry},
    hash::{DefaultHasher, Hash, Hasher},
    iter, mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use super::conflicts::Conflicts;
use crate::model::{
    MacAddr, Timestamp,
    network::{AddressRange, ClientId, Lease, LeaseChange, LeaseState, Subnet},
};

/// Long enough for a PXE ROM, which may listen to offers for 32 s before it takes one.
const OFFER_TIME: Duration = Duration::from_secs(60);
/// How long an address that some unknown host is using stays out of the pool.
const QUARANTINE: Duration = Duration::from_secs(600);
/// How often an exhausted range is searched again for addresses that were passed over.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// An IPv6 range is no bound on memory.
const CAPACITY: usize = 1 << 18;
/// Addresses that a replica tries by the client's hash, before it takes the first that is free.
const HASHED_TRIES: u8 = 32;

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
    fn on_link(&self, address: IpAddr) -> Option<Grant<'a>> {
        let subnet = self.subnets.iter().find(|subnet| subnet.has_host(address))?;
        Some(Grant { address, subnet })
    }

    /// The client's reservation, if that is on this link.
    pub fn reservation(&self) -> Option<Grant<'a>> {
        let ipv4 = matches!(self.client, ClientId::Mac(_));
        self.on_link(self.reservations.reserved_for(self.mac?, ipv4)?)
    }

    fn is_declared(&self) -> bool {
        self.mac.is_some_and(|mac| self.reservations.is_declared(mac))
    }

    /// Whether it takes its reservation over from a lease. A bond does from the card that booted. So
    /// does each stage of a boot, as another DHCPv6 client, but not one system's second association.
    fn inherits(&self, lease: &Lease) -> bool {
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

    fn pooled(&self, address: IpAddr) -> Option<Grant<'a>> {
        self.on_link(address).filter(|grant| is_pooled(grant.subnet, self.reservations, address))
    }
}

fn is_pooled(subnet: &Subnet, reservations: &dyn Reservations, address: IpAddr) -> bool {
    subnet.pools(address) && !subnet.names(address) && !reservations.is_reserved(address)
}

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
        self.get(address)
            .is_some_and(|lease| lease.state == LeaseState::Bound && lease.expires > now)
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
        let running =
            leases.filter(|lease| lease.state == LeaseState::Bound && lease.expires > now);
        running.filter_map(|lease| Some((lease.mac?, lease.address))).collect()
    }

    /// What changed since the last call.
    pub fn take_unsaved(&mut self) -> Vec<LeaseChange> {
        let unsaved = mem::take(&mut self.unsaved).into_iter();
        let lease = |address| self.leases.get(&address).cloned();
        unsaved
            .map(|(address, known_until)| LeaseChange {
                address,
                lease: lease(address),
                known_until,
            })
            .collect()
    }

    /// Takes in what the database holds for an address. An offer outlasts a lease that has ended.
    pub fn learn(&mut self, address: IpAddr, stored: Option<Lease>, now: Timestamp) {
        self.never_saved.remove(&address);
        let is_offered = self
            .leases
            .get(&address)
            .is_some_and(|it| it.state == LeaseState::Offered && it.expires > now);
        match stored {
            Some(lease) if lease.expires > now || !is_offered => self.put(lease),
            None if !is_offered => self.remove(address),
            _ => {}
        }
    }

    /// Whether a lease was granted since the last call.
    pub fn take_granted(&mut self) -> bool {
        mem::take(&mut self.granted)
    }

    /// Whether one of those was neither a reservation nor the renewal of a stored lease.
    pub fn take_granted_anew(&mut self) -> bool {
        mem::take(&mut self.granted_anew)
    }

    pub fn mark_saved(&mut self, addresses: &[IpAddr]) {
        addresses.iter().for_each(|address| _ = self.never_saved.remove(address));
    }

    /// Holds the leases that still ran at `since`, as they may have been renewed unsaved after it.
    pub fn prolong(&mut self, since: Timestamp, until: Timestamp) {
        let may_run = |lease: &&Lease| lease.state == LeaseState::Bound && lease.expires > since;
        let longer = |lease: &Lease| Lease { expires: until, ..lease.clone() };
        let all: Vec<_> = self.iter().filter(may_run).map(longer).collect();
        all.into_iter().for_each(|lease| self.put_if_longer(lease, since));
    }

    /// Takes in what `earlier` promised, and the state has lost or never had.
    pub fn keep_promises(&mut self, earlier: &Self, now: Timestamp) {
        let runs = |lease: &&Lease| lease.state == LeaseState::Bound && lease.expires > now;
        let promised = |lease: &&Lease| !earlier.never_saved.contains(&lease.address);
        for lease in earlier.iter().filter(runs).filter(promised) {
            self.put_if_longer(lease.clone(), now);
        }
    }

    fn put_if_longer(&mut self, lease: Lease, now: Timestamp) {
        if lease.outlasts(self.leases.get(&lease.address), now) {
            self.will_change(lease.address);
            self.put(lease);
        }
    }

    /// Takes back changes that could not be saved.
    pub fn keep_unsaved(&mut self, addresses: impl IntoIterator<Item = IpAddr>) {
        addresses.into_iter().for_each(|address| self.will_change(address));
    }

    fn will_change(&mut self, address: IpAddr) {
        let known_until = self.leases.get(&address).map(|lease| lease.expires);
        self.unsaved.entry(address).or_insert(known_until.unwrap_or_default());
    }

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

    fn held(&self, client: &ClientId, address: IpAddr) -> Option<&Lease> {
        let lease = self.leases.get(&address)?;
        (lease.client == *client && lease.state != LeaseState::Declined).then_some(lease)
    }

    fn is_bound(&self, claim: &Claim<'_>, address: IpAddr) -> bool {
        let lease = self.held(&claim.client, address);
        lease.is_some_and(|lease| lease.state == LeaseState::Bound && lease.expires > claim.now)
    }

    fn addresses_of(&self, claim: &Claim<'_>) -> impl Iterator<Item = IpAddr> {
        let all = self.by_client.get(&claim.client).into_iter().flatten().copied();
        all.filter(|it| self.held(&claim.client, *it).is_some() && claim.on_link(*it).is_some())
    }

    fn is_free_for(&self, claim: &Claim<'_>, address: IpAddr) -> bool {
        !claim.taken.contains(&address)
            && (self
                .get(address)
                .is_none_or(|lease| lease.expires <= claim.now || claim.inherits(lease))
                || self.held(&claim.client, address).is_some())
            && !self.is_contested(address, claim.mac, claim.now)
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

    /// The reservation, once whoever had that address is done with it; else the latest lease.
    fn assigned<'a>(&self, claim: &Claim<'a>) -> Option<Grant<'a>> {
        claim.reservation().filter(|grant| self.is_free_for(claim, grant.address)).or_else(|| {
            let usable = self.addresses_of(claim).filter_map(|it| self.available(claim, it));
            usable.max_by_key(|grant| self.leases.get(&grant.address).map(|lease| lease.expires))
        })
    }

    /// Replicas do not hear of each other's offers. In order, two would offer one address to two clients.
    fn hashed<'a>(&self, claim: &Claim<'a>) -> Option<Grant<'a>> {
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

    fn never_used<'a>(&mut self, claim: &Claim<'a>) -> Option<Grant<'a>> {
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

    fn expired(&self, now: Timestamp) -> impl Iterator<Item = IpAddr> {
        self.by_expiry.iter().take_while(move |(expires, _)| *expires <= now).map(|entry| entry.1)
    }

    fn longest_expired<'a>(&self, claim: &Claim<'a>) -> Option<Grant<'a>> {
        self.expired(claim.now).find_map(|address| self.available(claim, address))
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

/// The sum must be within a range.
fn after(address: IpAddr, steps: u128) -> IpAddr {
    match address {
        IpAddr::V4(it) => Ipv4Addr::from_bits(it.to_bits().saturating_add(steps as u32)).into(),
        IpAddr::V6(it) => Ipv6Addr::from_bits(it.to_bits().saturating_add(steps)).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
