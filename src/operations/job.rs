//! One machine's part in a command, and what its caller is told.

use std::{fmt::Display, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::Operations;
use crate::{
    boot::{Cause, MachineRef, OrderedHardware, Refusal, Result},
    model::{Event, EventKind, MachineAction, Outcome, PowerState, Stage, Timestamp, Topic},
};

/// What became of one machine.
pub struct Done {
    pub power: Option<PowerState>,
    pub changed: bool,
    pub detail: String,
    /// A shutdown was forced, or its hooks are not known to have run.
    pub unclean: bool,
    pub stop_hook_failed: bool,
}

impl Done {
    pub fn new(power: Option<PowerState>, changed: bool, detail: impl Into<String>) -> Self {
        Self { power, changed, detail: detail.into(), unclean: false, stop_hook_failed: false }
    }
}

pub enum Progress {
    Event(Event),
    /// The machine's name, the id of its operation if it has one, and how it went.
    Result(String, Option<String>, Result<Done>),
}

pub struct Job {
    pub operations: Arc<Operations>,
    /// As it was when the job was made. `current` has it as it is.
    pub subject: MachineRef,
    pub hardware: OrderedHardware,
    pub action: MachineAction,
    pub progress: mpsc::Sender<Progress>,
    /// The least time between its power going on, and another machine's.
    pub stagger: Duration,
    /// The places in its batch that it gives up once only its boot is waited for.
    pub places: Mutex<Vec<OwnedSemaphorePermit>>,
}

impl Job {
    /// The same job, with nobody to tell.
    pub fn without_caller(&self) -> Self {
        let Self { operations, subject, hardware, action, stagger, .. } = self;
        Self {
            operations: operations.clone(),
            subject: subject.clone(),
            hardware: hardware.clone(),
            action: *action,
            progress: mpsc::channel(1).0,
            stagger: *stagger,
            places: Mutex::default(),
        }
    }

    /// Returns the place, unless the job is to give it up once its power is on.
    pub fn hold(
        &self,
        place: OwnedSemaphorePermit,
        frees_at_power_on: bool,
    ) -> Option<OwnedSemaphorePermit> {
        if !frees_at_power_on {
            return Some(place);
        }
        self.places.lock().push(place);
        None
    }

    /// Its name now, or else the one that it had.
    pub fn name(&self) -> String {
        let snapshot = self.operations.records.snapshot();
        let holder = self.hardware.macs.iter().find_map(|mac| snapshot.machines.by_mac(*mac));
        holder.map_or(&self.subject.name, |machine| &machine.name).clone()
    }

    /// Tells the machine's timeline, and whoever asked.
    pub fn note(&self, outcome: Outcome, detail: impl Display) {
        self.note_as(Stage::Power, outcome, detail);
    }

    pub fn note_as(&self, topic: impl Into<Topic>, outcome: Outcome, detail: impl Display) {
        let (name, detail, topic) = (&self.name(), detail.to_string(), topic.into());
        self.operations.timeline.record_for(name, topic, outcome, &detail);
        self.show(Event::new(Timestamp::now(), name, topic, outcome, &detail));
    }

    /// A caller who is slow or has left finds it on the timeline.
    pub fn show(&self, event: Event) {
        drop(self.progress.try_send(Progress::Event(event)));
    }

    /// Records a failure, and words it as the job's result.
    pub fn failed(&self, refusal: Refusal) -> Refusal {
        let mark = (refusal.cause == Some(Cause::NoLogin)).then_some(EventKind::NoLogin);
        let topic = Topic(Stage::Power, mark);
        self.operations.timeline.record_for(&self.name(), topic, Outcome::Failed, &refusal);
        self.cannot(refusal)
    }

    pub fn cannot(&self, refusal: Refusal) -> Refusal {
        cannot(self.action, &self.subject, &refusal)
    }
}

pub fn cannot(action: MachineAction, subject: &MachineRef, refusal: &Refusal) -> Refusal {
    refusal.reworded(format_args!("cannot {} {}: {refusal}", action.verb(), subject.name))
}
