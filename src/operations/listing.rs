//! Looking at operations and cancelling them, and the switches that hold them back.

use super::{Operations, job::Done};
use crate::{
    boot::{Cancellation, Ending, MachineEvent, MachineRef, Operation, Refusal, Result},
    model::Timestamp,
    records::Locator,
    state::StoredOperation,
};

/// The database has one reader, which a long query would keep from the machines.
const PAGE: u32 = 500;

pub struct NamedOperation {
    pub machine: String,
    pub machine_id: i64,
    pub operation: Operation,
}

impl Operations {
    fn named(&self, (machine_id, operation): StoredOperation) -> Result<NamedOperation> {
        let record = self.records.last_known_record(&Locator::Id(machine_id))?;
        let machine = MachineRef::of_record(&self.records.snapshot(), record.machine()).name;
        Ok(NamedOperation { machine, machine_id, operation })
    }

    /// The latest `limit`, oldest first; with no `subjects`, of every machine. It blocks.
    pub fn list_operations(
        &self,
        subjects: Option<&[MachineRef]>,
        only_live: bool,
        limit: usize,
    ) -> Result<Vec<NamedOperation>> {
        let (store, snapshot, mut found) =
            (self.records.store()?, self.records.snapshot(), Vec::new());
        for subject in subjects.unwrap_or_default() {
            let id = self.records.record_of(&snapshot, subject)?.id();
            let own = store.read(|tx| tx.operations_of(id, if only_live { 1 } else { PAGE }))?;
            found.extend(
                own.into_iter().filter(|(_, operation)| !only_live || operation.outcome.is_none()),
            );
        }
        while subjects.is_none() && found.len() < limit {
            let before = found
                .last()
                .map_or((Timestamp(i64::MAX), ""), |(_, last)| (last.created, &last.id));
            let page = store.read(|tx| tx.operations_before(before, only_live, PAGE))?;
            if page.is_empty() {
                break;
            }
            found.extend(page);
        }
        found.sort_by_key(|(_, operation)| {
            (operation.created, operation.outcome.is_none(), operation.options.batch.position)
        });
        found.drain(..found.len().saturating_sub(limit));
        found.into_iter().map(|stored| self.named(stored)).collect()
    }

    pub fn operation_with_id(&self, id: &str) -> Result<Option<NamedOperation>> {
        self.records
            .store()?
            .read_or_last_known(|tx| tx.operation(id))?
            .map(|stored| self.named(stored))
            .transpose()
    }

    /// By its id, or else the latest of the machine with that name.
    pub fn find_operation(&self, word: &str) -> Result<NamedOperation> {
        if let Some(found) = self.operation_with_id(word)? {
            return Ok(found);
        }
        let subject = MachineRef::find(&self.records.snapshot(), word).map_err(|_| {
            Refusal::absent(format!(
                "{word:?} is neither an operation's id nor a machine; see `rackboot operation list`"
            ))
        })?;
        let latest = self.list_operations(Some(&[subject]), false, 1)?.pop();
        latest.ok_or_else(|| Refusal::absent(format!("{word} has had no operation")))
    }

    /// Cancels each machine's live operation, if it has the id that may be given. All end together,
    /// so that none starts in the place of another. Returns what ended.
    pub async fn cancel(
        &self,
        wanted: Vec<(Locator, Option<String>)>,
        how: Cancellation,
        caller: &str,
    ) -> Result<Vec<NamedOperation>> {
        let reason = format!("{caller} cancelled it");
        let cancel = |(machine, operation)| {
            (machine, MachineEvent::Cancelled { operation, how, reason: reason.clone() })
        };
        let all = self.records.apply_endings(wanted.into_iter().map(cancel).collect()).await?;
        let ended = all.iter().flat_map(|applied| {
            let cancelled =
                applied.operations().filter(|ended| ended.ending() == Some(Ending::Cancelled));
            cancelled.map(|operation| (applied.record.id(), operation.clone()))
        });
        ended.map(|stored| self.named(stored)).collect()
    }

    /// Cancels whatever would keep the power of these machines from being cut.
    pub async fn end_firmware_erases(&self, subjects: &[MachineRef], caller: &str) -> Result<()> {
        let snapshot = self.records.snapshot();
        let erase_of = |subject| {
            let record = self.records.record_of(&snapshot, subject).ok()?;
            let live =
                record.machine().operation.as_ref().filter(|live| live.is_erasing_by_firmware())?;
            Some((Locator::Id(record.id()), Some(live.id.clone())))
        };
        match Vec::from_iter(subjects.iter().filter_map(erase_of)) {
            none if none.is_empty() => Ok(()),
            erases => self.cancel(erases, Cancellation::Forced, caller).await.map(drop),
        }
    }

    /// Returns each machine's name, and what became of it.
    pub async fn lock(
        &self,
        subjects: Vec<MachineRef>,
        locked: bool,
        caller: &str,
    ) -> Result<Vec<(String, Done)>> {
        let by = caller.to_owned();
        let all = self.records.write(self.records.snapshot(), move |writer| {
            let lock = |subject: MachineRef| {
                let record = writer.find(&subject)?;
                let changed = record.machine().locked != locked;
                let mut detail = format!(
                    "{}{}locked",
                    if changed { "" } else { "already " },
                    if locked { "" } else { "un" }
                );
                if subject.declared.is_none() && record.known_lifecycle().is_none() {
                    detail += ", though no machine with that MAC is declared or has been seen";
                }
                if changed
                    && writer
                        .apply(&record, MachineEvent::Locked { locked, by: by.clone() })?
                        .operations()
                        .next()
                        .is_some()
                {
                    detail += ", and its provision is cancelled";
                }
                Ok((subject.name, Done::new(None, changed, detail)))
            };
            subjects.into_iter().map(lock).collect()
        });
        all.await
    }
}
