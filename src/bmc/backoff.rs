//! Waiting for a BMC that is busy, or for a change to show.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long a busy BMC is waited for. An abandoned login takes about this long to expire.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits that double, up to a total.
pub struct Backoff {
    next: Duration,
    deadline: Instant,
}

impl Backoff {
    pub fn new(total: Duration) -> Self {
        Self { next: Duration::from_millis(250), deadline: Instant::now() + total }
    }

    /// Waits, unless the time is up.
    pub async fn wait(&mut self) -> bool {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return false;
        }
        sleep(self.next.min(left)).await;
        self.next = (self.next * 2).min(Duration::from_secs(4));
        true
    }
}
