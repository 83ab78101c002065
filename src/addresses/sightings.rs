//! Addresses that cards took from another DHCP server, or that another replica saw on its link.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::{
    boot::{AddressSource, CardAddress},
    model::MacAddr,
};

/// We do not hear how long the other server's lease is. An hour outlasts a boot.
const DHCP_LIFETIME: Duration = Duration::from_secs(3600);
const NEIGHBOUR_LIFETIME: Duration = Duration::from_secs(600);
/// The other replicas hear of one sighting once in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(60);
/// Anyone can make up a card.
const MOST: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub card: MacAddr,
    pub address: IpAddr,
    pub by_dhcp: bool,
}

/// A card keeps its latest address of each family from each source, and an address its latest card.
#[derive(Default)]
pub struct Sightings {
    by_address: HashMap<(IpAddr, bool), (Sighting, Instant)>,
    by_card: HashMap<(MacAddr, bool, bool), IpAddr>,
    swept: Option<Instant>,
}

impl Sighting {
    fn card_key(self) -> (MacAddr, bool, bool) {
        (self.card, self.address.is_ipv4(), self.by_dhcp)
    }

    fn stands(self, age: Duration) -> bool {
        age < if self.by_dhcp { DHCP_LIFETIME } else { NEIGHBOUR_LIFETIME }
    }
}

impl Sightings {
    /// Returns whether it was news. When the table is full, a new card stays unknown.
    pub fn insert(&mut self, sighting: Sighting, now: Instant) -> bool {
        let key = (sighting.address, sighting.by_dhcp);
        let known = self.by_address.get(&key);
        if known.is_some_and(|(known, at)| *known == sighting && now - *at < REPEAT_AFTER) {
            return false;
        }
        if let Some((former, _)) = self.by_address.remove(&key) {
            self.by_card.remove(&former.card_key());
        }
        if let Some(former) = self.by_card.remove(&sighting.card_key()) {
            self.by_address.remove(&(former, sighting.by_dhcp));
        }
        if self.by_address.len() >= MOST && !self.sweep(now) {
            return false;
        }
        self.by_card.insert(sighting.card_key(), sighting.address);
        self.by_address.insert(key, (sighting, now));
        true
    }

    /// Returns whether there is room now.
    fn sweep(&mut self, now: Instant) -> bool {
        if self.swept.is_none_or(|at| now - at >= REPEAT_AFTER) {
            self.swept = Some(now);
            self.by_address.retain(|_, (sighting, at)| sighting.stands(now - *at));
            let kept = self.by_address.values();
            self.by_card = kept.map(|(seen, _)| (seen.card_key(), seen.address)).collect();
        }
        self.by_address.len() < MOST
    }

    /// Those of the cards, and that of the address.
    pub fn find(&self, cards: &[MacAddr], peer: Option<IpAddr>, now: Instant) -> Vec<CardAddress> {
        let mut found = Vec::new();
        for (by_dhcp, source) in [(true, AddressSource::Dhcp), (false, AddressSource::Neighbours)] {
            let keys = cards.iter().flat_map(|card| [true, false].map(|v4| (*card, v4, by_dhcp)));
            let own = keys.filter_map(|key| self.by_card.get(&key).copied());
            let seen = own.chain(peer).filter_map(|at| self.by_address.get(&(at, by_dhcp)));
            found.extend(
                seen.filter(|(seen, at)| seen.stands(now - *at)).map(|(seen, _)| CardAddress {
                    card: seen.card,
                    address: seen.address,
                    source,
                }),
            );
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sighting(card: u32, host: u32) -> Sighting {
        let [a, b, c, d] = card.to_be_bytes();
        Sighting {
            card: MacAddr([2, 0, a, b, c, d]),
            address: host.to_be_bytes().into(),
            by_dhcp: true,
        }
    }

    fn has(table: &Sightings, wanted: Sighting, now: Instant) -> bool {
        let found = table.find(&[wanted.card], None, now);
        found.iter().any(|entry| (entry.card, entry.address) == (wanted.card, wanted.address))
    }

    #[test]
    fn a_card_and_an_address_each_keep_their_latest_sighting_for_an_hour() {
        let (mut table, now) = (Sightings::default(), Instant::now());
        let all = [sighting(1, 1), sighting(1, 2), sighting(2, 3), sighting(3, 3)];
        assert!(all.iter().all(|seen| table.insert(*seen, now)));
        assert_eq!(all.map(|seen| has(&table, seen, now)), [false, true, false, true]);
        assert!(!table.insert(all[3], now) && !has(&table, all[1], now + DHCP_LIFETIME));
        assert_eq!((table.by_address.len(), table.by_card.len()), (2, 2));
    }

    #[test]
    fn a_flood_of_cards_pushes_out_no_machine() {
        let (mut table, now) = (Sightings::default(), Instant::now());
        let stored = (0..MOST as u32 + 9).filter(|n| table.insert(sighting(*n, *n), now));
        assert_eq!(stored.count(), MOST);
        assert!(has(&table, sighting(0, 0), now) && table.insert(sighting(0, u32::MAX), now));
        assert!(table.insert(sighting(u32::MAX, 0), now + DHCP_LIFETIME));
        assert_eq!((table.by_address.len(), table.by_card.len()), (1, 1));
    }
}
