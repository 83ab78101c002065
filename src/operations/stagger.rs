//! Keeping machines from being powered on together, whichever orders they belong to.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

#[derive(Default)]
pub struct Staggers {
    /// Waited for before a restart begins, so that no machine sits switched off in a long queue.
    pub restart: Stagger,
    /// Waited for before the power goes on.
    pub power_on: Stagger,
}

/// The latest turn that has come, and those that are yet to, in order.
#[derive(Default)]
pub struct Stagger(Mutex<VecDeque<Instant>>);

impl Stagger {
    /// Waits for a moment that is at least `gap` away from every other caller's.
    pub async fn wait(&self, gap: Duration) {
        let now = Instant::now();
        let turn = self.reserve(gap, now);
        // A timer would round no wait at all up to a millisecond.
        if turn > now {
            sleep_until(turn).await;
        }
    }

    /// The earliest that fits, so that an order with a long gap does not hold up the others.
    fn reserve(&self, gap: Duration, now: Instant) -> Instant {
        let mut turns = self.0.lock();
        while turns.get(1).is_some_and(|second| *second <= now) {
            turns.pop_front();
        }
        let (mut turn, mut at) = (now, 0);
        while let Some(other) = turns.get(at).filter(|other| **other < turn + gap) {
            (turn, at) = (turn.max(*other + gap), at + 1);
        }
        turns.insert(at, turn);
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_turn_keeps_its_own_gap_from_all_the_others() {
        let (stagger, start) = (Stagger::default(), Instant::now());
        let second = Duration::from_secs(1);
        for (gap, now, turn) in [
            (2, 0, 0),
            (2, 0, 2),
            (2, 1, 4),
            (60, 1, 64),
            (1, 1, 1),
            (2, 1, 6),
            (0, 3, 3),
            (1, 63, 63),
            (1, 63, 65),
            (5, 100, 100),
        ] {
            let given = stagger.reserve(second * gap, start + second * now);
            assert_eq!(given - start, second * turn, "a gap of {gap} at {now}");
        }
        assert_eq!(stagger.0.lock().len(), 2);
    }
}
