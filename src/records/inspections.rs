//! Keeping the labels that inspections gave in the snapshot, where groups are selected.

use super::Records;
use crate::boot::{MachineState, Result};

impl Records {
    pub(super) fn publish_inspection(&self, machine: &MachineState) {
        self.catalog.note_inspections([(&machine.macs[..], machine.hardware())], false);
    }

    /// Reads them all again. It blocks.
    pub fn load_inspections(&self) -> Result<()> {
        let Ok(store) = self.store() else { return Ok(()) };
        let all = store.read(|tx| tx.inspected_machines())?;
        let all = all.iter().map(|machine| (&machine.macs[..], machine.hardware()));
        self.catalog.note_inspections(all, true);
        Ok(())
    }
}
