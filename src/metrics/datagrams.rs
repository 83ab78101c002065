//! What became of each datagram, and warnings that a peer cannot turn into a flood.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::atomic::AtomicUsize,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const QUIET_TIME: Duration = Duration::from_secs(10);
const WARNINGS_IN_QUIET_TIME: usize = 200;

#[derive(Default)]
pub struct Counters {
    /// Clients that wait for a free transfer.
    pub waiting_for_tftp: AtomicUsize,
    counts: Mutex<BTreeMap<(&'static str, &'static str), u64>>,
    /// What has been said, and since when.
    said: Mutex<Option<(Instant, HashSet<u64>)>>,
}

impl Counters {
    pub fn add(&self, protocol: &'static str, what: &'static str) {
        *self.counts.lock().entry((protocol, what)).or_default() += 1;
    }

    /// Counts every time, and logs now and then.
    pub fn warn(&self, protocol: &'static str, what: &'static str, message: fmt::Arguments<'_>) {
        self.add(protocol, what);
        if self.is_news((protocol, what)) {
            tracing::warn!("{message}");
        }
    }

    /// Whether a warning has not been given lately, and there is room for another.
    pub fn is_news(&self, warning: impl Hash) -> bool {
        let mut hasher = DefaultHasher::new();
        warning.hash(&mut hasher);
        let mut said = self.said.lock();
        said.take_if(|(since, _)| since.elapsed() > QUIET_TIME);
        let (_, said) = said.get_or_insert_with(|| (Instant::now(), HashSet::new()));
        said.len() < WARNINGS_IN_QUIET_TIME && said.insert(hasher.finish())
    }

    /// Each protocol, event and count since the server started.
    pub fn read(&self) -> Vec<(&'static str, &'static str, u64)> {
        self.counts
            .lock()
            .iter()
            .map(|((protocol, what), count)| (*protocol, *what, *count))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_are_neither_repeated_nor_endless() {
        let counters = Counters::default();
        assert!(counters.is_news("a") && !counters.is_news("a"));
        assert_eq!((0..1000).filter(|n| counters.is_news(n)).count(), WARNINGS_IN_QUIET_TIME - 1);
    }
}
