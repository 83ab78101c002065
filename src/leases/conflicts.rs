//! Addresses in our ranges that some host uses without a lease.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use crate::model::{
    MacAddr, Timestamp,
    network::{ClientId, Lease, LeaseState},
};

/// The host is asked again several times within this.
const LIFETIME: Duration = Duration::from_secs(120);
/// A router may answer for a whole range.
const CAPACITY: usize = 1 << 16;

/// They are not saved, since a server that starts probes again.
#[derive(Default)]
pub struct Conflicts(BTreeMap<IpAddr, Lease>);

impl Conflicts {
    /// Returns whether it is news. A host behind a router shows no MAC.
    pub fn insert(&mut self, address: IpAddr, mac: Option<MacAddr>, now: Timestamp) -> bool {
        let is_news = self.get(address, now).is_none_or(|known| known.mac != mac);
        if self.0.len() >= CAPACITY && !self.0.contains_key(&address) {
            self.0.pop_first();
        }
        let (client, state) = (ClientId::Association(Vec::new()), LeaseState::Conflict);
        let expires = now + LIFETIME;
        self.0.insert(address, Lease { address, client, mac, hostname: None, state, expires });
        is_news
    }

    pub fn remove(&mut self, address: IpAddr) {
        self.0.remove(&address);
    }

    pub fn get(&self, address: IpAddr, now: Timestamp) -> Option<&Lease> {
        self.0.get(&address).filter(|conflict| conflict.expires > now)
    }

    pub fn iter(&self, now: Timestamp) -> impl Iterator<Item = &Lease> {
        self.0.values().filter(move |conflict| conflict.expires > now)
    }
}
