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

/// It is given back if it is dropped before its time.
pub struct Turn<'a> {
    pub at: Instant,
    gap: Duration,
    stagger: &'a Stagger,
}

impl Turn<'_> {
    pub async fn wait(self) {
        // A timer would round no wait at all up to a millisecond.
        if self.at > Instant::now() {
            sleep_until(self.at).await;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.at > Instant::now() {
            let mut turns = self.stagger.0.lock();
            let place = turns.iter().position(|turn| *turn == (self.at, self.gap));
            place.map(|place| turns.remove(place));
        }
    }
}

impl Stagger {
    /// A moment that is apart from every other caller's, by the shorter of their gaps.
    pub fn turn(&self, gap: Duration) -> Turn<'_> {
        Turn { at: self.reserve(gap, Instant::now()), gap, stagger: self }
    }

    pub async fn wait(&self, gap: Duration) {
        self.turn(gap).wait().await;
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

    #[test]
    fn only_a_turn_that_has_not_come_is_given_back() {
        let (stagger, gap) = (Stagger::default(), Duration::from_secs(3600));
        let first = stagger.turn(gap).at;
        let given_back = stagger.turn(gap).at;
        assert_eq!([given_back, stagger.turn(gap).at], [first + gap; 2]);
    }
}
