//! A machine's timeline as boots, with a diagnosis of the last.

use std::{collections::BTreeSet, time::Duration};

use super::Status;
use crate::{
    boot::{
        self, History, Lifecycle, Part, Result, Subject,
        diagnosis::{self, Diagnosis, Outlook},
    },
    configs::Scene,
    model::{Event, Outcome, Stage, Timestamp},
};

/// Enough for a diagnosis to see a few boots, however few are shown.
const EVENTS_READ: u32 = 500;
pub struct Story {
    /// Oldest first.
    pub boots: Vec<Chapter>,
    pub diagnosis: Option<Diagnosis>,
}

pub struct Chapter {
    pub steps: Vec<Step>,
}

pub struct Step {
    pub event: Event,
    /// Since the step before, in the same boot.
    pub took: Duration,
}

impl Status {
    /// The latest `limit` events. Those from before it was adopted are among them.
    pub async fn story(&self, name: &str, limit: u32) -> Result<Story> {
        let subject = Subject::find(&self.records.snapshot(), name)?;
        self.timeline.flush().await;
        let history = self.records.refreshed(&subject).await?;
        let events = self.stored_events(&subject, &history, limit.max(EVENTS_READ))?;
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
            (!steps.is_empty()).then_some(Chapter { steps })
        };
        Ok(Story { boots: boots.iter().filter_map(chapter).collect(), diagnosis })
    }

    /// The latest `limit` under each name that the machine's events may be stored under.
    pub(super) fn stored_events(
        &self,
        subject: &Subject,
        history: &History,
        limit: u32,
    ) -> Result<Vec<Event>> {
        let mut names: BTreeSet<_> = subject.macs.iter().map(ToString::to_string).collect();
        // Until hardware that took a name has a record, what is under that name is the old machine's.
        if history.is_stored() || history.machine().predecessor.is_none() {
            names.extend([history.stored_name().to_owned(), subject.name.clone()]);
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
    pub async fn machine_events(&self, subject: &Subject, limit: u32) -> Result<Vec<Event>> {
        self.timeline.flush().await;
        let mut events =
            self.stored_events(subject, &self.records.refreshed(subject).await?, limit)?;
        events.drain(..events.len().saturating_sub(limit as usize));
        Ok(events)
    }

    pub fn outlook(&self, subject: &Subject) -> Outlook {
        let snapshot = self.records.snapshot();
        let history = self.records.history(&snapshot, subject).ok();
        let keyed = history.as_ref().is_some_and(|history| history.is_keyed());
        let has_run = history.is_some_and(|it| it.machine().lifecycle == Lifecycle::Installed);
        let request = self.records.likely_request(&snapshot, subject, &Default::default());
        // Its group may select on what only its own request says.
        let Ok(scene) = Scene::select(snapshot, Some(subject.clone()), request) else {
            return Outlook { keyed, has_run, config: true, ..Outlook::default() };
        };
        Outlook {
            config: Part::TEMPLATED.iter().any(|part| part.source(&scene.profile).is_some()),
            agent: scene.has_agent(),
            keyed,
            has_run,
            installs: scene.profile.profile.rackboot.install
                || boot::looks_like_an_installer(&scene.snapshot, &scene.profile),
        }
    }
}
