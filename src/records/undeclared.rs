//! Keeping made-up MACs from crowding out real machines.

use std::sync::atomic::Ordering;

use super::Records;
use crate::boot::{Lifecycle, MachineRecord, MachineRef, Refusal, Result};

impl Records {
    pub async fn trim_undeclared(&self) {
        let (Ok(store), snapshot, keep) =
            (self.store(), self.snapshot(), self.settings.max_discovered)
        else {
            return;
        };
        // The store has logged any failure, and the next round tries again.
        if let Ok(has_room) = store.write(move |tx| tx.trim_undeclared(&snapshot, keep)).await {
            self.is_full.store(!has_room, Ordering::Relaxed);
        }
    }

    /// Whether a request may write to the state for a machine that nobody declared or asked for.
    pub fn check_capacity(
        &self,
        subject: &MachineRef,
        record: &MachineRecord,
        installs: bool,
    ) -> Result<()> {
        if subject.declared.is_some() || record.machine().operation.is_some() {
            return Ok(());
        }
        if self.store()?.is_busy() {
            return Err(Refusal::unavailable(
                "too many undeclared machines are asking at once; declare it to put it first",
            ));
        }
        if installs
            && record.machine().lifecycle == Lifecycle::Discovered
            && self.is_full.load(Ordering::Relaxed)
        {
            return Err(Refusal::unavailable(
                "the state has no room to install another undeclared machine; declare it, or raise --max-discovered",
            ));
        }
        Ok(())
    }
}
