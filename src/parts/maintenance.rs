//! What a server does by the clock.

use std::{sync::Arc, time::Duration};

use super::Parts;
use crate::model::Timestamp;

impl Parts {
    /// Writes the timeline behind, resumes operations that nobody runs, and keeps the state within
    /// its bounds. It never returns.
    pub async fn run_maintenance(&self) {
        let mut often = tokio::time::interval(Duration::from_millis(250));
        let mut each_second = tokio::time::interval(Duration::from_secs(1));
        let mut seldom = tokio::time::interval(Duration::from_secs(10));
        let mut examined = Arc::default();
        loop {
            tokio::select! {
                _ = often.tick() => self.timeline.flush().await,
                _ = each_second.tick() => {
                    self.records.trim_undeclared().await;
                    drop(self.operations.resume_operations().await);
                    drop(self.secrets.follow_catalog().await);
                    // A machine's file that did not load at the upgrade may have been mended.
                    let snapshot = self.catalog.snapshot();
                    if !Arc::ptr_eq(&snapshot, &examined) && self.secrets.give_secrets_ids().await.is_ok() {
                        examined = snapshot;
                    }
                }
                _ = seldom.tick() => {
                    self.presence.trim();
                    if let (Ok(store), Ok(())) = (self.state.store(), self.leases.save_leases().await) {
                        store.write_behind(|tx| tx.put_last_written(Timestamp::now()));
                    }
                    // The store has logged any failure, and the next round tries again.
                    let _ = self.keys.drop_old_keys().await;
                },
            }
        }
    }
}
