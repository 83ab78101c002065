//! Noticing, from its console, that a boot waits for someone.

use std::time::Duration;

use tokio::time::interval;

use super::{
    Consoles,
    stream::{ConsoleOutput, Viewer},
};
use crate::{
    boot::{
        InstallerReport, Lifecycle, MachineEvent, MachineRef, Result,
        diagnosis::{self, Stop},
    },
    model::{EventKind, Outcome, Timestamp, screen::Screen, text},
};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// Some prompts answer themselves after five seconds.
const LOOKS: u32 = 5;

impl Consoles {
    /// Reports each stop that stays on the screen, until the console fails.
    pub(super) async fn watch_for_stops(&self, name: &str, mut viewer: Viewer) {
        let (mut screen, mut clock) = (Screen::default(), interval(LOOK_EVERY));
        let (mut shown, mut looks, mut is_reported) = (None::<Stop>, 0, false);
        let mut has_changed = false;
        loop {
            tokio::select! {
                output = viewer.next() => {
                    match output {
                        ConsoleOutput::Text(bytes) => screen.feed(&bytes),
                        ConsoleOutput::Failed(_) => return,
                        ConsoleOutput::Connected | ConsoleOutput::Notice(_) => {}
                    }
                    has_changed = true;
                    continue;
                }
                _ = clock.tick() => {}
            }
            if std::mem::take(&mut has_changed) {
                let stop = diagnosis::stop(&screen, self.is_installing(name));
                let heading = |stop: &Option<Stop>| stop.as_ref().map(|stop| stop.heading.clone());
                if heading(&stop) != heading(&shown) {
                    if std::mem::take(&mut is_reported) {
                        self.note_resumed(name).await;
                    }
                    looks = 0;
                }
                shown = stop;
            }
            looks += 1;
            if let Some(stop) = shown.as_ref().filter(|_| looks == LOOKS) {
                is_reported = self.report_stop(name, stop).await.unwrap_or(false);
            }
        }
    }

    pub(super) fn is_installing(&self, name: &str) -> bool {
        let snapshot = self.records.snapshot();
        let record = MachineRef::find(&snapshot, name)
            .and_then(|subject| self.records.record_of(&snapshot, &subject));
        record.is_ok_and(|record| record.machine().lifecycle == Lifecycle::Installing)
    }

    /// Whether its boot is known to have stopped. `None` means that it has finished.
    async fn is_known_to_have_stopped(&self, name: &str) -> Option<bool> {
        let diagnosis = self.status.machine_timeline(name, 0).await.ok()?.diagnosis?;
        Some([diagnosis::INSTALL_FAILED, diagnosis::BOOT_STOPPED].contains(&diagnosis.code))
    }

    /// Returns whether it was news.
    async fn report_stop(&self, name: &str, stop: &Stop) -> Result<bool> {
        let snapshot = self.records.snapshot();
        let record = self.records.record_of(&snapshot, &MachineRef::find(&snapshot, name)?)?;
        let known = self.is_known_to_have_stopped(name).await;
        // Before its boot begins, a BMC may still show the system that was switched off.
        if known == Some(true) || record.machine().is_armed(Timestamp::now()) {
            return Ok(false);
        }
        let words = format!("its console shows: {}", text::quotation(&stop.lines));
        match record.boot().filter(|_| record.machine().lifecycle == Lifecycle::Installing) {
            Some(boot) => {
                self.identity.report(&boot.id, None, InstallerReport::Stopped(words)).await?
            }
            None if known.is_some() => {
                self.timeline.record_for(name, EventKind::Stopped, Outcome::Failed, words)
            }
            None => return Ok(false),
        }
        Ok(true)
    }

    async fn note_resumed(&self, name: &str) {
        if self.is_known_to_have_stopped(name).await != Some(true) {
            return;
        }
        if let Ok(subject) = MachineRef::find(&self.records.snapshot(), name) {
            let resumed = self.records.apply((&subject).into(), MachineEvent::InstallResumed);
            // The store has logged the cause, and the installer's own report will replace this.
            drop(resumed.await);
        }
        self.timeline.record_for(
            name,
            EventKind::Resumed,
            Outcome::Done,
            "its console has moved on",
        );
    }
}
