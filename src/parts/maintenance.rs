//! What a server does by the clock.

use std::{sync::Arc, time::Duration};

use super::Parts;
use crate::tasks::Blocking;

impl Parts {
    /// Notices a disk that has failed or been mended, and stores the leases that waited for it.
    async fn probe_state(&self) {
        let Ok(store) = self.state.store() else { return };
        if self.leases.save_leases().await.is_ok() && store.probe().await.is_ok() {
            drop(store.last_known().map(|copy| copy.put_last_written()));
        }
    }

    /// Writes the timeline behind, resumes operations and rollouts that nobody runs, and keeps the
    /// state within its bounds. It never returns.
    pub async fn run_maintenance(&self) {
        let mut often = tokio::time::interval(Duration::from_millis(250));
        let mut each_second = tokio::time::interval(Duration::from_secs(1));
        let mut seldom = tokio::time::interval(Duration::from_secs(10));
        let mut examined = Arc::default();
        loop {
            tokio::select! {
                _ = often.tick() => self.timeline.flush().await,
                _ = each_second.tick() => {
                    if self.state.store().is_ok_and(|store| store.is_failing()) {
                        self.probe_state().await;
                    }
                    self.records.trim_undeclared().await;
                    drop(self.operations.resume_operations().await);
                    drop(self.operations.drive_rollouts().await);
                    drop(self.secrets.follow_catalog().await);
                    // A machine's file that did not load at the upgrade may have been mended.
                    let snapshot = self.catalog.snapshot();
                    if !Arc::ptr_eq(&snapshot, &examined) && self.secrets.give_secrets_ids().await.is_ok() {
                        examined = snapshot;
                    }
                }
                _ = seldom.tick() => {
                    self.presence.trim();
                    self.state.store().iter().for_each(|store| store.drop_old_copies());
                    self.probe_state().await;
                    let catalog = self.catalog.clone();
                    tokio::spawn(async move { catalog.blocking(|catalog| Ok(catalog.drift())).await });
                    // The store has logged any failure, and the next round tries again.
                    let _ = self.keys.drop_old_keys().await;
                },
            }
        }
    }
}
