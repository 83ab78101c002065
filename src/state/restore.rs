//! Making an old copy of the state safe to use.

use super::{Result, Tx, machines::machine};
use crate::{
    boot::{Allocation, Lifecycle, MachineEvent, MachineRecord, MachineRef, MachineState},
    model::Timestamp,
    snapshot::Snapshot,
};

impl Tx<'_> {
    /// The machines whose disks are installed or locked, or may hold an owner's data.
    pub fn disks_at_stake(&self) -> Result<Vec<MachineState>> {
        let mut all =
            self.rows("SELECT id, record, name FROM machines ORDER BY id", (), machine)?;
        all.retain(|machine| {
            machine.lifecycle == Lifecycle::Installed
                || machine.locked
                || machine.may_hold_an_owners_data()
        });
        Ok(all)
    }

    /// Keeps what the state that is being replaced knew of disks: which are installed, and whose.
    pub fn keep_disks_safe(&self, replaced: &[MachineState], now: Timestamp) -> Result<()> {
        for later in replaced {
            for (place, row) in self.rows_for(later, now)?.into_iter().enumerate() {
                let Some(mut record) = self.record_of_row(row)? else { continue };
                let is_same_hardware = place == 0;
                if let Some(allocation) =
                    later.tenancy.allocation.as_ref().filter(|_| is_same_hardware)
                {
                    record = self.keep_allocation(record, allocation, now)?;
                }
                let event =
                    MachineEvent::Restored { later: later.clone().into(), is_same_hardware };
                self.apply_offline(&record, event, now)?;
            }
        }
        Ok(())
    }

    /// Names and cards may have moved since the backup, so this gives each row that has the machine's
    /// MAC or its name. The first has its hardware, and is made if need be.
    fn rows_for(&self, later: &MachineState, now: Timestamp) -> Result<Vec<i64>> {
        let mut subject =
            MachineRef { name: later.name.clone(), macs: later.macs.clone(), declared: None };
        let found = self.records_of(&subject)?;
        let mut rows: Vec<_> = found.by_mac.iter().map(|stored| stored.id).collect();
        if rows.is_empty() {
            // Its name may be another row's, and a server gives it back with the catalog at hand.
            subject.name = later.macs.first().map_or(subject.name, ToString::to_string);
            let blank = self.record_of(&Snapshot::default(), &subject, now)?;
            rows.push(self.apply_offline(&blank, MachineEvent::Seen, now)?.id());
        }
        rows.extend(found.by_name.map(|stored| stored.id));
        Ok(rows)
    }

    /// Of two allocations of one machine, or to one owner, the later holds.
    fn keep_allocation(
        &self,
        record: MachineRecord,
        allocation: &Allocation,
        now: Timestamp,
    ) -> Result<MachineRecord> {
        let former = self.record_of_owner(&allocation.owner)?;
        let since =
            |rival: &MachineRecord| Some(rival.machine().tenancy.allocation.as_ref()?.since);
        if since(&record).max(former.as_ref().and_then(since)) >= Some(allocation.since) {
            return Ok(record);
        }
        if let Some(former) = former.filter(|former| former.id() != record.id()) {
            self.apply_offline(&former, MachineEvent::AllocationRestored(None), now)?;
        }
        self.apply_offline(&record, MachineEvent::AllocationRestored(Some(allocation.clone())), now)
    }
}
