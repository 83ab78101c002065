//! A machine's timeline as boots, with a diagnosis of the last.

use std::{collections::BTreeSet, time::Duration};

use super::Status;
use crate::{
    boot::{
        self, ConfigKind, Lifecycle, MachineRecord, MachineRef, Result,
        diagnosis::{self, Diagnosis, Outlook},
    },
    configs::RenderContext,
    model::{Event, Outcome, Stage, Timestamp},
};

/// Enough for a diagnosis to see a few boots, however few are shown.
const EVENTS_READ: u32 = 500;
pub struct MachineTimeline {
    /// Oldest first.
    pub boots: Vec<BootEvents>,
    pub diagnosis: Option<Diagnosis>,
    /// When the last one began.
    pub latest_boot: Option<Timestamp>,
}

pub struct BootEvents {
    pub steps: Vec<Step>,
}

pub struct Step {
    pub event: Event,
    /// Since the step before, in the same boot.
    pub took: Duration,
}

impl Status {
    /// The latest `limit` events. Those from before it was adopted are among them.
    pub async fn machine_timeline(&self, name: &str, limit: u32) -> Result<MachineTimeline> {
        let subject = MachineRef::find(&self.records.snapshot(), name)?;
        self.timeline.flush().await;
        let record = self.records.refreshed(&subject).await?;
        let events = self.stored_events(&subject, &record, limit.max(EVENTS_READ))?;
        let (boots, mut outlook) = (diagnosis::boots(&events), self.outlook(&subject));
        outlook.has_run |=
            events.iter().any(|it| it.stage == Stage::Config && it.outcome == Outcome::Done);
        let diagnosis = diagnosis::diagnose(&subject.name, &boots, outlook, Timestamp::now());

        let mut hidden = events.len().saturating_sub(limit as usize);
        let chapter = |boot: &&[Event]| {
            let before = boot.first().into_iter().chain(*boot);
            let steps = boot.iter().zip(before).map(|(event, before)| Step {
                event: event.clone(),
                took: event.at.since(before.at),
            });
            let steps: Vec<_> = steps.skip(hidden).collect();
            hidden = hidden.saturating_sub(boot.len());
            (!steps.is_empty()).then_some(BootEvents { steps })
        };
        let latest_boot = boots.last().and_then(|boot| boot.first()).map(|event| event.at);
        Ok(MachineTimeline {
            boots: boots.iter().filter_map(chapter).collect(),
            diagnosis,
            latest_boot,
        })
    }

    /// The latest `limit` under each name that the machine's events may be stored under.
    pub(super) fn stored_events(
        &self,
        subject: &MachineRef,
        record: &MachineRecord,
        limit: u32,
    ) -> Result<Vec<Event>> {
        let mut names: BTreeSet<_> = subject.macs.iter().map(ToString::to_string).collect();
        // Until hardware that took a name has a record, what is under that name is the old machine's.
        if record.is_stored() || record.machine().predecessor.is_none() {
            names.extend([record.stored_name().to_owned(), subject.name.clone()]);
        }
        let (mut events, mut sources) = (Vec::new(), 0);
        for name in &names {
            let found = self.records.store()?.read(|tx| tx.events(name, limit))?;
            sources += usize::from(!found.is_empty());
            events.extend(
                found.into_iter().map(|event| Event { machine: subject.name.clone(), ..event }),
            );
        }
        if sources > 1 {
            events.sort_by_key(|event| event.at);
        }
        Ok(events)
    }

    /// A machine's latest events, oldest first.
    pub async fn machine_events(&self, subject: &MachineRef, limit: u32) -> Result<Vec<Event>> {
        self.timeline.flush().await;
        let mut events =
            self.stored_events(subject, &self.records.refreshed(subject).await?, limit)?;
        events.drain(..events.len().saturating_sub(limit as usize));
        Ok(events)
    }

    pub fn outlook(&self, subject: &MachineRef) -> Outlook {
        let snapshot = self.records.snapshot();
        let record = self.records.record_of(&snapshot, subject).ok();
        let keyed = record.as_ref().is_some_and(|record| record.is_keyed());
        let has_run = record.is_some_and(|it| it.machine().lifecycle == Lifecycle::Installed);
        let request = self.records.likely_request(&snapshot, subject, &Default::default());
        // Its group may select on what only its own request says.
        let Ok(context) = RenderContext::select(snapshot, Some(subject.clone()), request) else {
            return Outlook { keyed, has_run, config: true, ..Outlook::default() };
        };
        Outlook {
            config: ConfigKind::TEMPLATED
                .iter()
                .any(|part| part.source(&context.profile).is_some()),
            agent: context.has_agent(),
            keyed,
            has_run,
            installs: context.profile.profile.rackboot.install
                || boot::looks_like_an_installer(&context.snapshot, &context.profile),
        }
    }
}
