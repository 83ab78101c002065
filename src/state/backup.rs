//! Copying the database, and making an old copy safe to use.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::{Result, StateError, Tx, directory::private_file};
use crate::{
    boot::{Lifecycle, MachineState, Subject},
    model::Timestamp,
    snapshot::Snapshot,
};

/// A consistent copy, while a server may be writing. `to` must be absent or empty.
pub fn copy_database(from: &Path, to: &Path) -> Result<()> {
    let db = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    db.busy_timeout(std::time::Duration::from_secs(30))?;
    let to =
        to.to_str().ok_or_else(|| StateError::Database("the copy's path is not UTF-8".into()))?;
    // It holds signing keys, so it must never be readable by others.
    private_file(to.as_ref()).map_err(|cause| StateError::Database(cause.to_string()))?;
    db.execute("VACUUM INTO ?", [to])?;
    Ok(())
}

impl Tx<'_> {
    /// Marks as installed the machines that a later state knew to be.
    pub fn keep_installed(&self, later: &[MachineState], now: Timestamp) -> Result<()> {
        for MachineState { name, macs, uuid, since, .. } in later {
            let subject = Subject { name: name.clone(), macs: macs.clone(), declared: None };
            let mut history = self.history(&Snapshot::default(), &subject, now)?;
            let machine = &mut history.machine;
            if machine.lifecycle != Lifecycle::Installed {
                (machine.lifecycle, machine.since, machine.profile) =
                    (Lifecycle::Installed, *since, None);
                (machine.uuid, machine.reason) =
                    (uuid.clone(), "it was installed after the backup".into());
                self.save(&mut history)?;
            }
        }
        Ok(())
    }

    /// What was about to be installed may have been since. Returns the machines that this changed.
    pub fn call_off_installs(&self, now: Timestamp) -> Result<Vec<String>> {
        let mut changed = Vec::new();
        for machine in self.machines()? {
            let Some(mut history) = self.history_of_row(machine.id)? else { continue };
            if history.call_off("the state was restored during its install; check its disk", now) {
                self.save(&mut history)?;
                changed.push(machine.name);
            }
        }
        Ok(changed)
    }
}
