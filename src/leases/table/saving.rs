//! Keeps the table and the stored leases in step, also when the state loses or refuses writes.

use std::{mem, net::IpAddr};

use super::LeaseTable;
use crate::model::{
    Timestamp,
    network::{Lease, LeaseChange, LeaseState},
};

impl LeaseTable {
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
        let may_run = |lease: &&Lease| lease.is_running(since);
        let longer = |lease: &Lease| Lease { expires: until, ..lease.clone() };
        let all: Vec<_> = self.iter().filter(may_run).map(longer).collect();
        all.into_iter().for_each(|lease| self.put_if_longer(lease, since));
    }

    /// Takes in what `earlier` promised, and the state has lost or never had.
    pub fn keep_promises(&mut self, earlier: &Self, now: Timestamp) {
        let runs = |lease: &&Lease| lease.is_running(now);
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
}
