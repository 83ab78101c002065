//! What a server does by the clock.

use std::time::Duration;

use super::Parts;

impl Parts {
    /// Writes the timeline behind, resumes operations that nobody runs, and keeps the state within
    /// its bounds. It never returns.
    pub async fn run_maintenance(&self) {
        let mut often = tokio::time::interval(Duration::from_millis(250));
        let mut each_second = tokio::time::interval(Duration::from_secs(1));
        let mut seldom = tokio::time::interval(Duration::from_secs(10));
        loop {
            tokio::select! {
                _ = often.tick() => self.timeline.flush().await,
                _ = each_second.tick() => {
                    self.records.trim_undeclared().await;
                    drop(self.operations.resume_operations().await);
                }
                _ = seldom.tick() => {
                    self.presence.trim();
                    // The store has logged any failure, and the next round tries again.
                    let _ = self.keys.drop_old_keys().await;
                },
            }
        }
    }
}
