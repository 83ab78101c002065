//! Bounds how many connections or transfers a listener has, in all and from each address.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// How many there are, and how many from each address.
type Counts = Mutex<(usize, HashMap<IpAddr, usize>)>;

pub struct PerAddressLimit(Arc<Limit>);

struct Limit {
    most: usize,
    most_each: usize,
    counts: Counts,
    /// Told when a limit that was reached no longer is.
    freed: Notify,
}

/// It counts against the limit until it is dropped.
pub struct Permit {
    address: IpAddr,
    limit: Arc<Limit>,
}

impl PerAddressLimit {
    pub fn new(most: usize, most_each: usize) -> Self {
        Self(Arc::new(Limit { most, most_each, counts: Counts::default(), freed: Notify::new() }))
    }

    /// For a listener that bounds the total in another way.
    pub fn each(most_each: usize) -> Self {
        Self::new(usize::MAX, most_each)
    }

    pub fn admit(&self, address: IpAddr) -> Option<Permit> {
        let Limit { most, most_each, counts, .. } = &*self.0;
        let (all, each) = &mut *counts.lock();
        if *all >= *most || each.get(&address).is_some_and(|count| count >= most_each) {
            return None;
        }
        *all += 1;
        *each.entry(address).or_default() += 1;
        Some(Permit { address, limit: self.0.clone() })
    }

    pub async fn wait(&self, address: IpAddr) -> Permit {
        loop {
            let freed = self.0.freed.notified();
            match self.admit(address) {
                Some(permit) => return permit,
                None => freed.await,
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Limit { most, most_each, counts, freed } = &*self.limit;
        let (all, each) = &mut *counts.lock();
        let own = each.remove(&self.address).unwrap_or_default();
        if own > 1 {
            each.insert(self.address, own - 1);
        }
        if own == *most_each || all == most {
            freed.notify_waiters();
        }
        *all -= 1;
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
        assert_eq!(*limit.0.counts.lock(), (0, HashMap::new()));
    }
}
