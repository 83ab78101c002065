//! Keeping machines from being powered on together, whichever orders they belong to.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

#[derive(Default)]
pub struct Staggers {
    /// Waited for before a restart begins, so that no machine sits switched off in a long queue.
    pub restart: Stagger,
    /// Waited for before the power goes on.
    pub power_on: Stagger,
}

/// The turns that can still be in another's way, in order, each with its gap.
#[derive(Default)]
pub struct Stagger(Mutex<Vec<(Instant, Duration)>>);

impl Stagger {
    /// Waits for a moment that is apart from every other caller's, by the shorter of their gaps.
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
        turns.retain(|(turn, gap)| now < *turn + *gap);
        let past = |turn: Instant, &(other, its_gap): &(Instant, Duration)| {
            let gap = gap.min(its_gap);
            if other < turn + gap { turn.max(other + gap) } else { turn }
        };
        let mut turn = now;
        while let later = turns.iter().fold(turn, past)
            && later > turn
        {
            turn = later;
        }
        let place = turns.partition_point(|(other, _)| *other <= turn);
        turns.insert(place, (turn, gap));
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_two_turns_are_the_shorter_of_their_gaps_apart() {
        let (stagger, start) = (Stagger::default(), Instant::now());
        let second = Duration::from_secs(1);
        for (gap, now, turn) in [
            (2, 0, 0),
            (2, 0, 2),
            (2, 1, 4),
            (60, 1, 6),
            (60, 1, 66),
            (1, 1, 1),
            (2, 1, 8),
            (0, 4, 4),
            (1, 65, 65),
            (1, 65, 67),
            (5, 200, 200),
        ] {
            let given = stagger.reserve(second * gap, start + second * now);
            assert_eq!(given - start, second * turn, "a gap of {gap} at {now}");
        }
        assert_eq!(stagger.0.lock().len(), 1);
    }
}
