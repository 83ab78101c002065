//! How far a machine has got with the provision that a rollout gave it.

use std::time::Duration;

use super::{Member, RolloutSettings, member::overtaken_by};
use crate::{
    boot::{Ending, Enrolment, Lifecycle, MachineEvent, MachineState, Operation, Step},
    model::{Event, Outcome, Stage, Timestamp},
};

/// For machines to find a server that has been away.
const REGATHERING: Duration = Duration::from_secs(120);

/// Whether a machine's agent is in touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    Listening,
    /// It has just hung up, or the server has just started.
    Unknown,
    Gone,
}

/// What is known of a machine that has been given a provision.
pub struct Sighting<'a> {
    pub machine: &'a MachineState,
    pub contact: Contact,
    pub operation: &'a Operation,
    /// Its latest order but for shutdowns.
    pub latest: Option<&'a Operation>,
    pub events: &'a [Event],
    /// How long machines have been able to reach this server.
    pub served_for: Duration,
}

#[derive(Debug)]
pub enum Headway {
    /// What it is doing.
    Going(String),
    Done,
    /// Its provision ended as the power was being cut, as after a crash. Another can do no harm.
    Interrupted(String),
    /// Why, and what its provision must be told, so that it serves nothing that nobody waits for.
    Failed(String, Option<Box<MachineEvent>>),
}

pub(super) fn is_ready(key: &Enrolment) -> bool {
    key.ready && key.build.fault.is_empty()
}

impl Sighting<'_> {
    /// A provision drops the old key with its first script, so any key is the new system's.
    fn has_arrived(&self, until: Stage) -> bool {
        let Self { machine, operation, contact, .. } = self;
        let installs = operation.approval.may_install();
        let key = machine.key.as_ref().filter(|key| key.on_disk || !installs);
        let key = key.filter(|_| *contact == Contact::Listening);
        operation.ending() == Some(Ending::Succeeded)
            && (!installs || machine.lifecycle == Lifecycle::Installed)
            && match until {
                Stage::Ready => key.is_some_and(is_ready),
                Stage::Agent => key.is_some(),
                _ => true,
            }
    }

    /// A late request of the boot before says nothing of this one.
    fn fault(&self) -> Option<&Event> {
        let operation = self.operation;
        self.events.iter().filter(|_| operation.expects_requests()).find(|event| {
            event.outcome == Outcome::Failed
                && event.at >= operation.step_since
                && event.stage != Stage::Power
                && (event.stage <= Stage::Script || operation.has_script())
        })
    }

    fn activity(&self, member: &Member) -> &'static str {
        match self.operation.step {
            _ if self.operation.outcome.is_some() => match self.machine.key {
                None => "waiting for its agent",
                Some(_) => "waiting for it to be ready",
            },
            Step::Queued => "queued",
            Step::Draining => "running its drain hooks",
            Step::Deleting | Step::Stopping => "running its stop hooks",
            Step::PoweringOff => "powering off",
            Step::PoweringOn => "powering on",
            Step::AwaitingBoot if member.hardware.bmc.is_none() => {
                "it has no BMC, so start it from the network yourself"
            }
            Step::AwaitingBoot => "waiting for it to boot",
            Step::Booting if self.operation.is_installing() => "installing",
            Step::Booting => "booting",
        }
    }
}

pub fn headway(
    member: &Member,
    seen: &Sighting<'_>,
    &RolloutSettings { until, timeout, .. }: &RolloutSettings,
    now: Timestamp,
) -> Headway {
    let Sighting { operation, machine, .. } = seen;
    if let Some(outcome) = operation.outcome.as_ref().filter(|it| it.ending != Ending::Succeeded) {
        let how = match outcome.ending {
            Ending::Failed => "failed".into(),
            other => format!("was {}", other.name()),
        };
        let why = format!("its provision {how}: {}", outcome.reason);
        let is_cut_short = (outcome.ending, operation.step) == (Ending::Failed, Step::PoweringOff)
            && outcome.at < operation.deadline();
        return match is_cut_short && !member.was_reordered {
            true => Headway::Interrupted(why),
            false => Headway::Failed(why, None),
        };
    }
    if let Some(other) = seen.latest.filter(|latest| latest.id != operation.id) {
        return Headway::Failed(overtaken_by(other), None);
    }
    if seen.has_arrived(until) {
        return Headway::Done;
    }
    let fault = seen.fault().map(|event| format!("{}: {}", event.stage, event.detail));
    // Events are written behind, and a crash loses the last of them.
    let has_stopped =
        operation.has_script() && (machine.stopped || machine.lifecycle == Lifecycle::Failed);
    let has_stopped = has_stopped && operation.approval.may_install();
    let id = operation.id.clone();
    if let Some(cause) = has_stopped.then(|| machine.reason.clone()).or(fault) {
        return Headway::Failed(
            cause.clone(),
            Some(MachineEvent::BootFailed { operation: id, cause }.into()),
        );
    }
    let is_late = member.restarted.is_some_and(|since| now.since(since) > timeout);
    if is_late && seen.served_for > timeout.min(REGATHERING) {
        let cause = format!("it did not reach the {until} stage in {} s", timeout.as_secs());
        return Headway::Failed(
            cause.clone(),
            Some(MachineEvent::WaitTimedOut { operation: id, cause }.into()),
        );
    }
    Headway::Going(seen.activity(member).into())
}
