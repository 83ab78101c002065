//! Machines' records: reading them, and the one writer, which applies an event and its effects.

use std::sync::Arc;

use super::Records;
use crate::{
    boot::{
        self, Applied, Effect, MachineEvent, MachineRecord, MachineRef, MachineState, Refusal,
        Result, unknown_key,
    },
    model::Timestamp,
    snapshot::Snapshot,
    state::{self, DeferredEvent, Tx},
};

/// How a record is found.
#[derive(Clone)]
pub enum Locator {
    /// By its MACs. It is blank if the machine has none yet.
    MachineRef(MachineRef),
    Id(i64),
    /// By the id of any of its boots.
    Boot(String),
    /// By the fingerprint of its agent's key.
    Key(String),
}

impl From<&MachineRef> for Locator {
    fn from(subject: &MachineRef) -> Self {
        Self::MachineRef(subject.clone())
    }
}

impl Locator {
    fn find(&self, tx: &Tx<'_>, snapshot: &Snapshot, now: Timestamp) -> Result<MachineRecord> {
        match self {
            Self::MachineRef(subject) => Ok(tx.record_of(snapshot, subject, now)?),
            Self::Id(id) => tx.record_of_row(*id)?.ok_or_else(|| {
                Refusal::absent("the machine has been forgotten; see `rackboot machine list`")
            }),
            Self::Boot(id) => match tx.boot(id)? {
                Some((_, record)) => Ok(record),
                None => Err(Refusal::absent(format!("boot {id} is over"))),
            },
            Self::Key(fingerprint) => tx.record_of_key(fingerprint)?.ok_or_else(unknown_key),
        }
    }
}

/// One transaction, for a change that reads something first, or concerns several machines.
pub struct Writer<'a> {
    pub tx: &'a Tx<'a>,
    pub snapshot: &'a Snapshot,
    pub now: Timestamp,
    /// Each effect that waits for the commit, with the name and id of its machine.
    effects: Vec<(String, i64, Effect)>,
    inspected: Vec<MachineState>,
}

impl Writer<'_> {
    pub fn find(&self, locator: impl Into<Locator>) -> Result<MachineRecord> {
        locator.into().find(self.tx, self.snapshot, self.now)
    }

    pub fn apply(&mut self, record: &MachineRecord, event: MachineEvent) -> Result<Applied> {
        let applied = self.tx.apply(record, event, self.now)?;
        for effect in &applied.effects {
            if matches!(effect, Effect::Inspected) {
                self.inspected.push(applied.record.machine().clone());
            }
            if matches!(effect, Effect::Note(..) | Effect::WakeAgent | Effect::DropSecrets) {
                let name = MachineRef::of_record(self.snapshot, applied.record.machine()).name;
                self.effects.push((name, applied.record.id(), effect.clone()));
            }
        }
        Ok(applied)
    }
}

impl Records {
    pub fn record_of(&self, snapshot: &Snapshot, subject: &MachineRef) -> Result<MachineRecord> {
        Ok(self.store()?.read(|tx| tx.record_of(snapshot, subject, Timestamp::now()))?)
    }

    /// As [`Self::record_of`], for what must not wait for a shared database.
    pub fn record_from_memory(
        &self,
        snapshot: &Snapshot,
        subject: &MachineRef,
    ) -> Result<MachineRecord> {
        match self.last_known() {
            Some(copy) => copy.read(|tx| Ok(tx.record_of(snapshot, subject, Timestamp::now())?)),
            None => self.record_of(snapshot, subject),
        }
    }

    pub fn find_record(&self, locator: &Locator) -> Result<MachineRecord> {
        let snapshot = self.snapshot();
        self.store()?.read(|tx| locator.find(tx, &snapshot, Timestamp::now()))
    }

    /// Runs `work` atomically and durably, and then tells the timeline and the agents. A refusal
    /// changes nothing. It is queued at once, and is stored even if the future is dropped.
    pub fn write<T, F>(&self, snapshot: Arc<Snapshot>, work: F) -> impl Future<Output = Result<T>>
    where
        T: Send + 'static,
        F: FnOnce(&mut Writer<'_>) -> Result<T> + Send + 'static,
    {
        let queued = self.store().map(|store| {
            store.write(move |tx| {
                let (now, effects) = (Timestamp::now(), Vec::new());
                let mut writer =
                    Writer { tx, snapshot: &snapshot, now, effects, inspected: Vec::new() };
                work(&mut writer).map(|result| (result, writer.effects, writer.inspected))
            })
        });
        async {
            let (result, effects, inspected) = queued?.await?;
            inspected.iter().for_each(|machine| self.publish_inspection(machine));
            for (name, id, effect) in effects {
                match effect {
                    Effect::Note(topic, outcome, detail) => {
                        self.timeline.record_for(&name, topic, outcome, detail)
                    }
                    _ => self.presence.wake(id),
                }
            }
            Ok(result)
        }
    }

    pub fn apply(
        &self,
        locator: Locator,
        event: MachineEvent,
    ) -> impl Future<Output = Result<Applied>> {
        self.write(self.snapshot(), move |writer| writer.apply(&writer.find(locator)?, event))
    }

    /// The same, for an event that seldom changes anything, and then costs no write.
    pub async fn apply_if_needed(&self, locator: Locator, event: MachineEvent) -> Result<Applied> {
        let trial = boot::apply(&self.find_record(&locator)?, event.clone(), Timestamp::now())?;
        if trial.changed || !trial.effects.is_empty() {
            self.apply(locator, event).await
        } else {
            Ok(trial)
        }
    }

    /// The same as [`Self::find_record`], from what a replica last knew if its database is away.
    pub fn last_known_record(&self, locator: &Locator) -> Result<MachineRecord> {
        let snapshot = self.snapshot();
        self.store()?.read_or_last_known(|tx| locator.find(tx, &snapshot, Timestamp::now()))
    }

    /// Applies cancels and switch-offs together. If the state takes no write, they take effect all
    /// the same, and are stored before anything else is.
    pub async fn apply_endings(
        &self,
        events: Vec<(Locator, MachineEvent)>,
    ) -> Result<Vec<Applied>> {
        let has_effect = |record: &MachineRecord, event: &MachineEvent| {
            record.machine().operation.is_some() || !matches!(event, MachineEvent::Cancelled { .. })
        };
        let (store, wanted) = (self.store()?, events.clone());
        let written = self.write(self.snapshot(), move |writer| {
            let mut all = Vec::new();
            for (locator, event) in wanted {
                let record = writer.find(locator)?;
                if has_effect(&record, &event) {
                    all.push(writer.apply(&record, event)?);
                }
            }
            Ok(all)
        });
        let refusal = match written.await {
            Err(refusal) if store.is_failing() => refusal,
            written => return written,
        };
        let (mut all, mut deferred, now) = (Vec::new(), Vec::new(), Timestamp::now());
        for (locator, event) in events {
            let record = self.last_known_record(&locator)?;
            let applied = boot::apply(&record, event.clone(), now)?;
            if applied.changed && record.is_stored() && has_effect(&record, &event) {
                deferred.push(DeferredEvent::new(&record, event, now).ok_or(refusal.clone())?);
                all.push(applied);
            }
        }
        state::aside(|| store.deferred().add(deferred))?;
        all.iter().for_each(|applied| self.presence.wake(applied.record.id()));
        Ok(all)
    }

    /// Reads a record, and stores its new name first if the catalog has changed that.
    pub async fn refreshed(&self, subject: &MachineRef) -> Result<MachineRecord> {
        let record = self.record_of(&self.snapshot(), subject)?;
        if !record.is_stale() || !(record.is_stored() || record.machine().predecessor.is_some()) {
            return Ok(record);
        }
        // A read does without the write, as on a full disk.
        let saved = self.apply(subject.into(), MachineEvent::Refreshed).await;
        Ok(saved.map_or(record, |applied| applied.record))
    }
}
