//! The one writer of machines' records.

use super::{
    Result, StateError, Tx,
    deferred::{Deferred, Taken},
    secrets::Owner,
};
use crate::{
    boot::{self, Applied, Cancellation, Effect, MachineEvent, MachineRecord, Refusal},
    model::{Event, Timestamp},
};

impl Tx<'_> {
    /// Applies an event to a record that was read in this transaction, and stores the result. The
    /// effects that are not stored are the caller's to carry out, once the transaction has committed.
    pub fn apply(
        &self,
        record: &MachineRecord,
        event: MachineEvent,
        now: Timestamp,
    ) -> std::result::Result<Applied, Refusal> {
        let mut applied = boot::apply(record, event, now)?;
        if applied.changed || record.is_stale() || !record.is_stored() {
            let id = self.save(&applied.record)?;
            applied.record = applied.record.saved_as(id);
        }
        let machine = applied.record.machine();
        for effect in &applied.effects {
            match effect {
                Effect::Operation(operation) => self.put_operation(machine.id, operation)?,
                Effect::DropSecrets => {
                    for id in machine.ids() {
                        self.delete_secrets(&Owner::Machine(id), None)?;
                    }
                }
                Effect::Inspected => self.announce(super::ChangeNotification::Inspections),
                Effect::Note(..) | Effect::WakeAgent | Effect::Approved(_) => {}
            }
        }
        Ok(applied)
    }

    /// For a state that has gone back in time, and so cannot know what was installed or cancelled
    /// since. Returns the names of the machines whose operations this cancelled.
    pub fn stop_trusting(&self, cause: &str, now: Timestamp) -> Result<Vec<String>> {
        self.set_automation(
            true,
            &format!("{cause}, so it may not know which disks hold data"),
            now,
        )?;
        self.abort_rollouts(cause, now)?;
        let mut names = Vec::new();
        for id in self.machines_due_by(Timestamp(i64::MAX))? {
            let Some(record) = self.record_of_row(id)? else { continue };
            let reason = format!("{cause}; check the machine's disk");
            let event =
                MachineEvent::Cancelled { operation: None, how: Cancellation::Restore, reason };
            self.apply_offline(&record, event, now)?;
            names.push(record.machine().name.clone());
        }
        Ok(names)
    }

    pub(super) fn store_deferred(&self, all: &Deferred) -> Result<Taken> {
        let (events, audit) = all.all();
        for deferred in &events {
            let Some(record) = self.record_of_row(deferred.machine)? else { continue };
            let Some(event) = deferred.event_for(&record) else { continue };
            self.apply_offline(&record, event, deferred.at)?;
        }
        audit.iter().try_for_each(|entry| self.add_audit(entry).map(drop))?;
        Ok((events.len(), audit.len()))
    }

    /// For an event that is never refused, where no timeline is there to take its notes.
    pub(super) fn apply_offline(
        &self,
        record: &MachineRecord,
        event: MachineEvent,
        now: Timestamp,
    ) -> Result<MachineRecord> {
        let applied = self.apply(record, event, now);
        let applied = applied.map_err(|refusal| StateError::Database(refusal.message))?;
        let name = &applied.record.machine().name;
        let notes = applied.effects.iter().filter_map(|effect| match effect {
            Effect::Note(topic, outcome, detail) => {
                Some(Event::new(now, name, *topic, *outcome, detail))
            }
            _ => None,
        });
        self.add_events(&notes.collect::<Vec<_>>())?;
        Ok(applied.record)
    }
}
