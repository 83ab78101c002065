//! Following a boot until it gets far enough, fails or stalls.

use std::{collections::VecDeque, time::Duration};

use tokio::{
    sync::broadcast,
    time::{Instant, interval, sleep_until},
};

use super::job::{Done, Job};
use crate::{
    boot::{Cause, Ending, MachineEvent, Operation, OperationOutcome, Refusal, Result, Wait},
    model::{Event, EventKind, Outcome, PowerState, Stage, Timestamp},
    records::Locator,
};

/// For a network boot to show. A server's self-test can take minutes. DHCP alone proves nothing,
/// since a machine that booted its disk asks for an address too.
pub const FIRST_REQUEST: Wait =
    Wait { until: Stage::Loader, timeout: Duration::from_secs(600), without_bmc: false };
const EARLY_EVENTS: usize = 32;
/// An operation's end is also an event, but events can be lost.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// The operation whose boot is waited for.
pub struct Watched {
    pub machine: i64,
    pub id: String,
    /// The machine's latest operation as the wait began. Any later one replaces the wait.
    pub latest: String,
}

/// Why an operation did not succeed, for its caller.
pub fn ended(operation: &Operation) -> Option<Refusal> {
    let OperationOutcome { ending, reason, .. } = operation.outcome.as_ref()?;
    let how = match ending {
        Ending::Succeeded => return None,
        Ending::Failed => "failed",
        Ending::Cancelled => "was cancelled",
        Ending::Replaced => "was replaced",
    };
    let message = format!("its {} {how}: {reason}", operation.kind.name());
    Some(Refusal::broken(message).because(Cause::OperationEnded))
}

/// Sorts a machine's events into those of the boot that is waited for.
struct Stages {
    until: Stage,
    reached: Stage,
    script_at: Timestamp,
    /// Each replica writes its events behind, so a later stage can be heard of before the script.
    early: VecDeque<Event>,
}

impl Stages {
    /// The events of this boot that are now in order.
    fn sort(&mut self, event: Event) -> Vec<Event> {
        // Neither another operator's action nor a late request of the boot before may finish this
        // one or fail it.
        if event.stage == Stage::Power {
            return Vec::new();
        }
        // It may say why the boot does not come.
        if event.mark == Some(EventKind::OtherAddress) {
            return vec![event];
        }
        if event.stage > Stage::Script && self.reached < Stage::Script {
            self.early.push_back(event);
            self.early.drain(..self.early.len().saturating_sub(EARLY_EVENTS));
            return Vec::new();
        }
        if (event.stage, event.outcome) != (Stage::Script, Outcome::Done) {
            return vec![event];
        }
        self.script_at = event.at;
        let later = self.early.drain(..).filter(|early| early.at > self.script_at);
        [event].into_iter().chain(later).collect()
    }

    /// Whether the boot has got far enough with this event.
    fn arrives(&mut self, Event { stage, mark, outcome, .. }: &Event) -> bool {
        if *outcome != Outcome::Done || matches!(mark, Some(EventKind::Offer | EventKind::Progress))
        {
            return false;
        }
        let (stage, until) = (*stage, self.until);
        self.reached = stage.max(self.reached);
        // Any stage before the config may be skipped, as when a kernel comes from elsewhere.
        stage == until
            || (stage > until && until < Stage::Config)
            || matches!(
                (stage, until),
                (Stage::Agent, Stage::Token) | (Stage::Install, Stage::Ramdisk)
            )
    }
}

impl Job {
    /// Shows the caller each stage of a boot that is known to have reached `from`. What the caller is
    /// told of a failure is stored first.
    pub async fn wait(
        &self,
        mut events: broadcast::Receiver<Event>,
        (from, wait): (Stage, Wait),
        watched: Option<&Watched>,
    ) -> Result<Done> {
        self.places.lock().clear();
        let name = &self.subject.name;
        let mut stages = Stages {
            until: wait.until,
            reached: from,
            script_at: Timestamp(0),
            early: VecDeque::new(),
        };
        let (deadline, mut clock) = (Instant::now() + wait.timeout, interval(CHECK_EVERY));
        let mut arrived = wait.until == Stage::Power;
        while !arrived {
            let event = tokio::select! {
                biased;
                event = events.recv() => event.ok(),
                () = sleep_until(deadline) => return Err(self.timed_out(wait, watched).await),
                () = self.operations.shutdown.begun() => return Err(self.server_stops(watched)),
                _ = clock.tick() => None,
            };
            let fails = event.as_ref().is_some_and(|event| {
                event.outcome == Outcome::Failed && event.stage != Stage::Power
            });
            if let Some(refusal) =
                watched.filter(|_| !fails).and_then(|watched| self.superseded(watched))
            {
                return Err(refusal.reworded(format_args!("{name}: {refusal}")));
            }
            for event in event.map(|event| stages.sort(event)).unwrap_or_default() {
                if event.outcome == Outcome::Failed {
                    let cause = format!("{}: {}", event.stage, event.detail);
                    let fate =
                        |operation| MachineEvent::BootFailed { operation, cause: cause.clone() };
                    return Err(Refusal::broken(format!(
                        "{name}: {cause}{}",
                        self.settle(watched, fate).await
                    )));
                }
                arrived = stages.arrives(&event);
                self.show(event);
                if arrived {
                    break;
                }
            }
        }
        Ok(Done::new(Some(PowerState::On), true, format!("reached the {} stage", stages.reached)))
    }

    /// An operation outlasts its server, and its caller must not think that it has failed.
    fn server_stops(&self, watched: Option<&Watched>) -> Refusal {
        let may_be_live = watched.is_some_and(|Watched { machine, id, .. }| {
            let record = self.operations.records.find_record(&Locator::Id(*machine)).ok();
            record.is_none_or(|record| {
                record.machine().operation.as_ref().is_some_and(|live| live.id == *id)
            })
        });
        let name = self.name();
        Refusal::unavailable(match may_be_live {
            true => format!(
                "the server is stopping. What was ordered goes on once it is back, an install too; `rackboot machine cancel {name}` then ends it"
            ),
            false => format!(
                "the server is stopping; {name} goes on booting, so see `rackboot machine timeline {name}` once it is back"
            ),
        })
    }

    /// While the state cannot be read, the wait goes on.
    fn superseded(&self, Watched { machine, id, latest }: &Watched) -> Option<Refusal> {
        let read = self
            .operations
            .records
            .store()
            .ok()?
            .read(|tx| Ok((tx.operation(id)?, tx.operations_of(*machine, 1)?.pop())));
        let (own, newest) = Result::ok(read)?;
        own.and_then(|(_, own)| ended(&own)).or_else(|| {
            let (_, newer) = newest.filter(|(_, newest)| newest.id != *latest)?;
            let (by, kind) = (&newer.ordered_by, newer.kind.name());
            let message = format!("its wait was replaced: {by} has since ordered a {kind}");
            (!newer.is_automatic()).then(|| Refusal::broken(message).because(Cause::OperationEnded))
        })
    }

    async fn timed_out(&self, wait: Wait, watched: Option<&Watched>) -> Refusal {
        let (operations, name) = (&self.operations, &self.name());
        let machine_timeline = operations.status.explained_timeline(name, 0).await;
        let advice =
            match machine_timeline.ok().and_then(|machine_timeline| machine_timeline.diagnosis) {
                Some(diagnosis) => format!("{}; {}", diagnosis.cause, diagnosis.next),
                None => "nothing went wrong on the way".into(),
            };
        let stalled =
            format!("did not reach the {} stage in {} s", wait.until, wait.timeout.as_secs());
        let fate =
            |operation| MachineEvent::WaitTimedOut { operation, cause: format!("it {stalled}") };
        let said = format!("{stalled}: {advice}{}", self.settle(watched, fate).await);
        operations.timeline.record_for(
            name,
            Stage::Power,
            Outcome::Warning,
            format_args!("it {said}"),
        );
        Refusal::unavailable(format!("{name} {said}"))
    }

    /// Applies the end of a wait, and returns a sentence on what has become of the operation.
    async fn settle(
        &self,
        watched: Option<&Watched>,
        event: impl Fn(String) -> MachineEvent,
    ) -> String {
        let Some(Watched { machine, id, .. }) = watched else { return String::new() };
        let cancel = format!("`rackboot machine cancel {}`", self.name());
        let applied = match self
            .operations
            .records
            .apply(Locator::Id(*machine), event(id.clone()))
            .await
        {
            Ok(applied) => applied,
            Err(cause) => {
                return format!(
                    ". That could not be stored ({cause}), so the order stands until you run {cancel}"
                );
            }
        };
        let live = applied.record.machine().operation.as_deref().filter(|live| live.id == *id);
        match (live, applied.operations().find_map(Operation::ending)) {
            (Some(live), _) if live.is_last_try => {
                format!(". The install goes on, with no further try; {cancel} ends it")
            }
            (Some(live), _) if live.is_installing() => {
                format!(". The install goes on; {cancel} ends it")
            }
            (Some(_), _) => format!(". The boot goes on; {cancel} ends it"),
            (None, Some(Ending::Cancelled)) => ". The order is cancelled".into(),
            (None, Some(_)) => ". The order has ended, and nothing more is served for it".into(),
            (None, None) => String::new(),
        }
    }
}
