//! Takes long work that anyone can ask for off the threads that answer DHCP and TFTP, and shares it among addresses.
//!
//! A busy server hands out a turn only once in each pass over all its tasks, which is too seldom for a hall that
//! boots at once. So while all work is brief, an address that asks for little needs no turn.

use std::{
    collections::HashMap,
    net::IpAddr,
    num::NonZero,
    sync::{Arc, Weak},
    thread::available_parallelism,
    time::{Duration, Instant},
};

use nix::time::ClockId;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::block_in_place};

/// A rendering holds its config in memory several times over.
const MOST_AT_ONCE: usize = 8;
const MOST_OF_ONE_ADDRESS: usize = 4;
/// Of the processor's time.
const BRIEF: Duration = Duration::from_millis(2);
/// So many in a row must have been brief.
const BRIEF_IN_A_ROW: u32 = 16;
/// After long work, all take turns for so many times as long. Such work can thus stall a thread for only 1% of the time.
const WARY_FOR: u32 = 100;

/// Who may do without a turn.
struct Shortcut {
    brief_in_a_row: u32,
    closed_until: Instant,
    /// How often each address has taken it, in the second that began then.
    taken: (Instant, HashMap<Option<IpAddr>, usize>),
}

impl Shortcut {
    fn new(now: Instant) -> Self {
        Self { brief_in_a_row: 0, closed_until: now, taken: (now, HashMap::new()) }
    }

    fn admits(&mut self, peer: Option<IpAddr>, now: Instant) -> bool {
        if self.brief_in_a_row < BRIEF_IN_A_ROW || now < self.closed_until {
            return false;
        }
        if now > self.taken.0 + Duration::from_secs(1) {
            self.taken = (now, HashMap::new());
        }
        let taken = self.taken.1.entry(peer).or_default();
        *taken += 1;
        *taken <= MOST_OF_ONE_ADDRESS
    }

    fn note(&mut self, cost: Duration, now: Instant) {
        self.brief_in_a_row = self.brief_in_a_row.saturating_add(1);
        if cost > BRIEF {
            self.brief_in_a_row = 0;
            self.closed_until = self.closed_until.max(now + cost * WARY_FOR);
        }
    }
}

pub struct Turns {
    all: Semaphore,
    /// An address queues here first, so that its flood is never ahead of another's request.
    each: Mutex<HashMap<Option<IpAddr>, Weak<Semaphore>>>,
    shortcut: Mutex<Shortcut>,
}

impl Default for Turns {
    fn default() -> Self {
        let cores = available_parallelism().map_or(1, NonZero::get);
        let shortcut = Mutex::new(Shortcut::new(Instant::now()));
        Self { all: Semaphore::new(cores.min(MOST_AT_ONCE)), each: Mutex::default(), shortcut }
    }
}

impl Turns {
    pub async fn take<T>(&self, peer: Option<IpAddr>, work: impl FnOnce() -> T) -> T {
        let timed = || {
            let spent =
                || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
            let (before, outcome) = (spent(), work());
            let cost = spent().saturating_sub(before);
            self.shortcut.lock().note(cost, Instant::now());
            outcome
        };
        if self.shortcut.lock().admits(peer, Instant::now()) {
            return timed();
        }
        let own = self.queue_of(peer);
        let _turns = (own.acquire().await, self.all.acquire().await);
        block_in_place(timed)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_modest_addresses_skip_the_queue_and_only_while_work_is_brief() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut shortcut = Shortcut::new(start);
        let admitted = |shortcut: &mut Shortcut, host: u8, seconds| {
            let (peer, now) = (Some([host; 4].into()), start + second * seconds);
            (0..100).filter(|_| shortcut.admits(peer, now)).count()
        };
        let prove =
            |shortcut: &mut Shortcut| (0..BRIEF_IN_A_ROW).for_each(|_| shortcut.note(BRIEF, start));
        assert_eq!(admitted(&mut shortcut, 1, 0), 0);
        prove(&mut shortcut);
        let counts = [(1, 0), (2, 0), (1, 0), (1, 2)].map(|it| admitted(&mut shortcut, it.0, it.1));
        assert_eq!(counts, [4, 4, 0, 4]);

        shortcut.note(second, start);
        assert_eq!(admitted(&mut shortcut, 3, 500), 0);
        prove(&mut shortcut);
        assert_eq!([99, 101].map(|seconds| admitted(&mut shortcut, 3, seconds)), [0, 4]);
    }
}
