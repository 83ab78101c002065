//! How many transfers of some kind each address may have.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;

type Counts = Arc<Mutex<HashMap<IpAddr, usize>>>;

pub struct Shares {
    most: usize,
    counts: Counts,
}

/// It is given back when it is dropped.
pub struct Share(Counts, IpAddr);

impl Shares {
    pub fn of(most: usize) -> Self {
        Self { most, counts: Counts::default() }
    }

    pub fn take(&self, address: IpAddr) -> Option<Share> {
        let mut counts = self.counts.lock();
        let count = counts.entry(address).or_default();
        (*count < self.most).then(|| {
            *count += 1;
            Share(self.counts.clone(), address)
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        match counts.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(&self.1),
        }
    }
}
