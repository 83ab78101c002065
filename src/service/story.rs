//! A machine's timeline as boots, with a diagnosis of the last.

use std::{collections::BTreeSet, time::Duration};

use super::{Part, Result, Service, scene::Scene};
use crate::{
    boot::{
        self, History, Lifecycle, Subject,
        diagnosis::{self, Diagnosis, Outlook},
    },
    model::{
        Event, Outcome, Role, Stage, Timestamp,
        screen::{self, Screen},
        text,
    },
};

/// Enough for a diagnosis to see a few boots, however few are shown.
const EVENTS_READ: u32 = 500;
/// Enough for the last screen to have been drawn from scratch.
const CONSOLE_BYTES: usize = 64 * 1024;

pub struct Story {
    /// Oldest first.
    pub boots: Vec<Chapter>,
    pub diagnosis: Option<Diagnosis>,
    /// The last screen that the console showed since the machine was last provisioned, if something is wrong
    /// and the reader's role may see consoles.
    pub console: Vec<String>,
}

pub struct Chapter {
    pub steps: Vec<Step>,
}

pub struct Step {
    pub event: Event,
    /// Since the step before, in the same boot.
    pub took: Duration,
}

impl Service {
    /// The latest `limit` events. Those from before it was adopted are among them.
    pub async fn story(&self, name: &str, limit: u32, reader: Role) -> Result<Story> {
        let subject = Subject::find(&self.snapshot(), name)?;
        self.flush().await;
        let history = self.refreshed(&subject).await?;
        let events = self.stored_events(&subject, &history, limit.max(EVENTS_READ))?;
        let (boots, mut outlook) = (diagnosis::boots(&events), self.outlook(&subject));
        outlook.has_run |=
            events.iter().any(|it| it.stage == Stage::Config && it.outcome == Outcome::Done);
        let diagnosis = diagnosis::diagnose(&subject.name, &boots, outlook, Timestamp::now());
        let console = match diagnosis.as_ref().filter(|_| reader >= Role::Operator) {
            Some(_) => last_screen(&self.console_log(&subject.name).await.unwrap_or_default()),
            None => Vec::new(),
        };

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
        Ok(Story { boots: boots.iter().filter_map(chapter).collect(), diagnosis, console })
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
            let found = self.store()?.read(|tx| tx.events(name, limit))?;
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
        self.flush().await;
        let mut events = self.stored_events(subject, &self.refreshed(subject).await?, limit)?;
        events.drain(..events.len().saturating_sub(limit as usize));
        Ok(events)
    }

    pub fn outlook(&self, subject: &Subject) -> Outlook {
        let snapshot = self.snapshot();
        let history = self.history(&snapshot, subject).ok();
        let keyed = history.as_ref().is_some_and(|history| history.is_keyed());
        let has_run = history.is_some_and(|it| it.machine().lifecycle == Lifecycle::Installed);
        let request = self.likely_request(&snapshot, subject, &Default::default());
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

/// The end of a recording, without the notices that the server put in it.
fn recent_output(log: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(&log[log.len().saturating_sub(CONSOLE_BYTES)..]);
    let mut pieces = text.split("\r\n[rackboot: ");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once("]\r\n").map_or("", |(_notice, rest)| rest));
    [first].into_iter().chain(rest).collect::<String>().into_bytes()
}

/// Without the ticket that a kernel prints, or a token that a script does.
fn safe_line(line: &str) -> String {
    text::masked(line).chars().take(300).collect()
}

fn last_screen(log: &[u8]) -> Vec<String> {
    let lines = Screen::of(&recent_output(log)).lines();
    if lines.is_empty() {
        return console_lines(log, 12);
    }
    lines.iter().map(|line| safe_line(line)).collect()
}

/// The last `count` lines that are not blank.
pub fn console_lines(log: &[u8], count: usize) -> Vec<String> {
    let mut lines = screen::transcript(&recent_output(log));
    lines.retain(|line| !line.is_empty());
    lines[lines.len().saturating_sub(count)..].iter().map(|line| safe_line(line)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn console_lines_lose_their_escapes_and_credentials() {
        // The token is wrapped at the edge of the screen.
        let log = format!(
            "\x1b[2J\x1b[1;32mok\x1b[0m\r\n\r\nurl=/boot/{}/ignition t=eyJa.b-c.ddddddddddddd \x07\x1b]0;x\x07é",
            "ab".repeat(24)
        );
        let want = ["ok", "url=/boot/<hidden>/ignition t=<hidden> é"];
        assert_eq!(console_lines(log.as_bytes(), 12), want);
        assert_eq!(last_screen(log.as_bytes()), want);
    }

    #[test]
    fn the_last_screen_is_not_moved_by_a_reconnection_or_lost_to_a_clear() {
        assert_eq!(last_screen(b"old\x1b[2J\x1b[Hab\r\n[rackboot: connected]\r\ncd"), ["abcd"]);
        assert_eq!(last_screen(b"old\x1b[2J"), ["old"]);
    }
}
