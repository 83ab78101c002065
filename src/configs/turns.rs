//! Takes long work that anyone can ask for off the threads that answer DHCP and TFTP, and shares it among addresses.

use std::{
    collections::HashMap,
    net::IpAddr,
    num::NonZero,
    sync::{Arc, Weak},
    thread::available_parallelism,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::block_in_place};

/// A rendering holds its config in memory several times over.
const MOST_AT_ONCE: usize = 8;
const MOST_OF_ONE_ADDRESS: usize = 4;

pub struct Turns {
    all: Semaphore,
    /// An address queues here first, so that its flood is never ahead of another's request.
    each: Mutex<HashMap<Option<IpAddr>, Weak<Semaphore>>>,
}

impl Default for Turns {
    fn default() -> Self {
        let cores = available_parallelism().map_or(1, NonZero::get);
        Self { all: Semaphore::new(cores.min(MOST_AT_ONCE)), each: Mutex::default() }
    }
}

impl Turns {
    pub async fn take<T>(&self, peer: Option<IpAddr>, work: impl FnOnce() -> T) -> T {
        let own = self.queue_of(peer);
        let _turns = (own.acquire().await, self.all.acquire().await);
        block_in_place(work)
    }

    fn queue_of(&self, peer: Option<IpAddr>) -> Arc<Semaphore> {
        let mut each = self.each.lock();
        each.get(&peer).and_then(Weak::upgrade).unwrap_or_else(|| {
            if each.len() == each.capacity() {
                each.retain(|_, queue| queue.strong_count() > 0);
                let live = each.len();
                each.reserve(live);
            }
            let queue = Arc::new(Semaphore::new(MOST_OF_ONE_ADDRESS));
            each.insert(peer, Arc::downgrade(&queue));
            queue
        })
    }
}
