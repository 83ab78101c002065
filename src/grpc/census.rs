//! Counting a listener's connections, in all and by address.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;

/// How many there are, and how many from each address.
type Counts = Arc<Mutex<(usize, HashMap<IpAddr, usize>)>>;

pub struct Census {
    most: usize,
    most_each: usize,
    counts: Counts,
}

/// A connection counts until this is dropped.
pub struct Place {
    address: IpAddr,
    counts: Counts,
}

impl Census {
    pub fn new(most: usize, most_each: usize) -> Self {
        Self { most, most_each, counts: Counts::default() }
    }

    pub fn admit(&self, address: IpAddr) -> Option<Place> {
        let (all, each) = &mut *self.counts.lock();
        if *all >= self.most || each.get(&address).is_some_and(|it| *it >= self.most_each) {
            return None;
        }
        *all += 1;
        *each.entry(address).or_default() += 1;
        Some(Place { address, counts: self.counts.clone() })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let (all, each) = &mut *self.counts.lock();
        *all -= 1;
        if let Some(left @ 2..) = each.remove(&self.address) {
            each.insert(self.address, left - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_place_and_a_place_is_given_back() {
        let (census, [one, two]) = (Census::new(3, 2), [1, 2].map(|it| IpAddr::from([it; 4])));
        let mut places = [one, one, one, two, two].map(|address| census.admit(address));
        assert_eq!(places.each_ref().map(Option::is_some), [true, true, false, true, false]);
        places[0] = None;
        assert!(census.admit(one).is_some());
        drop(places);
        assert_eq!(*census.counts.lock(), (0, HashMap::new()));
    }
}
