//! Bounds how many connections or transfers a listener has, in all and from each address.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;

/// How many there are, and how many from each address.
type Counts = Arc<Mutex<(usize, HashMap<IpAddr, usize>)>>;

pub struct PerAddressLimit {
    most: usize,
    most_each: usize,
    counts: Counts,
}

/// It counts against the limit until it is dropped.
pub struct Permit {
    address: IpAddr,
    counts: Counts,
}

impl PerAddressLimit {
    pub fn new(most: usize, most_each: usize) -> Self {
        Self { most, most_each, counts: Counts::default() }
    }

    /// For a listener that bounds the total in another way.
    pub fn each(most_each: usize) -> Self {
        Self::new(usize::MAX, most_each)
    }

    pub fn admit(&self, address: IpAddr) -> Option<Permit> {
        let (all, each) = &mut *self.counts.lock();
        if *all >= self.most || each.get(&address).is_some_and(|count| *count >= self.most_each) {
            return None;
        }
        *all += 1;
        *each.entry(address).or_default() += 1;
        Some(Permit { address, counts: self.counts.clone() })
    }
}

impl Drop for Permit {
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
    fn one_address_cannot_take_every_permit_and_a_permit_is_given_back() {
        let (limit, [one, two]) =
            (PerAddressLimit::new(3, 2), [1, 2].map(|byte| IpAddr::from([byte; 4])));
        let mut permits = [one, one, one, two, two].map(|address| limit.admit(address));
        assert_eq!(permits.each_ref().map(Option::is_some), [true, true, false, true, false]);
        permits[0] = None;
        assert!(limit.admit(one).is_some());
        drop(permits);
        assert_eq!(*limit.counts.lock(), (0, HashMap::new()));
    }
}
