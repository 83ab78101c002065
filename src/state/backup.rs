//! Copying the database, and making an old copy safe to use.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::{Result, StateError, Tx, directory::private_file, machines::machine};
use crate::{
    boot::{Allocation, History, Lifecycle, MachineState, Subject, Tenancy},
    model::Timestamp,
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
    /// The machines whose disks are installed, or may hold an owner's data.
    pub fn disks_at_stake(&self) -> Result<Vec<MachineState>> {
        let mut all = self.rows("SELECT id, record FROM machines ORDER BY id", (), machine)?;
        all.retain(|it| it.lifecycle == Lifecycle::Installed || it.may_hold_an_owners_data());
        Ok(all)
    }

    /// Keeps what the state that is being replaced knew of disks: which are installed, and whose.
    pub fn keep_disks_safe(&self, replaced: &[MachineState], now: Timestamp) -> Result<()> {
        for known in replaced {
            for (place, row) in self.rows_for(known, now)?.into_iter().enumerate() {
                let Some(History { mut machine, .. }) = self.history_of_row(row)? else { continue };
                if known.lifecycle == Lifecycle::Installed && machine.lifecycle != known.lifecycle {
                    (machine.lifecycle, machine.since, machine.profile) =
                        (Lifecycle::Installed, known.since, None);
                    (machine.uuid, machine.reason) =
                        (known.uuid.clone(), "it was installed after the backup".into());
                }
                match &known.tenancy.allocation {
                    _ if place > 0 => {}
                    Some(allocation) => self.keep_allocation(&mut machine, allocation)?,
                    // A used machine boots before it is allocated, so this release came later.
                    None if known.is_used() && known.boots >= machine.boots => {
                        machine.end_tenancy()
                    }
                    None => {}
                }
                if known.may_hold_an_owners_data() {
                    machine.mark_used();
                }
                self.save_record(&mut machine)?;
            }
        }
        Ok(())
    }

    /// Names and cards may have moved since the backup, so this gives each row that has the machine's
    /// MAC or its name. The first has its hardware, and is made if need be.
    fn rows_for(&self, known: &MachineState, now: Timestamp) -> Result<Vec<i64>> {
        let mut subject =
            Subject { name: known.name.clone(), macs: known.macs.clone(), declared: None };
        let found = self.records_of(&subject)?;
        let mut rows: Vec<_> = found.iter().map(|it| it.id).collect();
        rows.dedup();
        if let Some(mac) = known.macs.first().filter(|_| !found.is_empty()) {
            subject.name = mac.to_string();
        }
        if self.records_of(&subject)?.is_empty() {
            let mut history = History { machine: MachineState::new(&subject, now), boot: None };
            self.save(&mut history)?;
            rows.insert(0, history.machine.id);
        }
        Ok(rows)
    }

    /// Of two allocations of one machine, or to one owner, the later holds.
    fn keep_allocation(&self, machine: &mut MachineState, allocation: &Allocation) -> Result<()> {
        let former = self.history_of_owner(&allocation.owner)?;
        let rivals = former.iter().map(|it| &it.machine).chain([&*machine]);
        if rivals.flat_map(|it| &it.tenancy.allocation).any(|it| it.since >= allocation.since) {
            return Ok(());
        }
        if let Some(mut former) = former {
            former.machine.end_tenancy();
            self.save_record(&mut former.machine)?;
        }
        machine.tenancy = Tenancy::default();
        machine.tenancy.allocation = Some(allocation.clone());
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
