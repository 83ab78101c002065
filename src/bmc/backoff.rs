//! Waiting for a BMC that is busy, or for a change to show.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long a busy BMC is waited for. An abandoned login takes about this long to expire.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits, up to a total.
pub struct Backoff {
    next: Duration,
    began: Instant,
    total: Duration,
}

impl Backoff {
    pub fn new(total: Duration) -> Self {
        Self { next: Duration::from_millis(250), began: Instant::now(), total }
    }

    /// Waits twice as long as the last time, unless the time is up.
    pub async fn wait(&mut self) -> bool {
        let pause = self.next;
        self.next = (pause * 2).min(Duration::from_secs(4));
        self.pause(pause).await
    }

    /// Waits for the next look at a healthy BMC, so that a change is seen an eighth late at most.
    pub async fn poll(&mut self) -> bool {
        let pause = self.began.elapsed() / 8;
        self.pause(pause.clamp(Duration::from_millis(100), Duration::from_secs(1))).await
    }

    async fn pause(&self, time: Duration) -> bool {
        let left = self.total.saturating_sub(self.began.elapsed());
        if left.is_zero() {
            return false;
        }
        sleep(time.min(left)).await;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_change_is_seen_an_eighth_late_at_most_with_few_looks() {
        for (seconds, most_looks) in [(1, 10), (2, 16), (4, 22), (8, 28), (50, 71)] {
            let (change, began) = (Duration::from_secs(seconds), Instant::now());
            let (mut backoff, mut looks) = (Backoff::new(PATIENCE), 0);
            while began.elapsed() < change && backoff.poll().await {
                looks += 1;
            }
            assert!((change..=change * 9 / 8).contains(&began.elapsed()), "{seconds}");
            assert!(looks <= most_looks, "{looks} looks in {seconds} s");
        }
    }
}
