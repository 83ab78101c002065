//! Following a boot until it gets far enough, fails or stalls.

use crate::service::{
    Progress, Result, Service,
    fleet::{Done, Job},
};
use crate::{
    boot::Refusal,
    model::{Event, Mark, Outcome, PowerState, Role, Stage, Timestamp},
};
use std::{collections::VecDeque, time::Duration};
use tokio::{sync::broadcast, time::timeout};

const EARLY_EVENTS: usize = 32;

/// How long a provision goes on reporting after the power is on.
#[derive(Clone, Copy)]
pub struct Wait {
    /// By default, the last stage that the profile is sure to reach.
    pub until: Option<Stage>,
    pub timeout: Duration,
    /// Whether a machine with no BMC, which someone must start, is waited for too.
    pub without_bmc: bool,
    /// The stage that the boot is known to have reached.
    pub from: Stage,
}

impl Job {
    /// Shows the caller each stage of a boot, until it gets far enough or the caller leaves.
    pub async fn wait(&self, events: broadcast::Receiver<Event>, wait: Wait) -> Result<Done> {
        let (service, name) = (&self.service, &self.subject.name);
        let show = |event| drop(self.progress.try_send(Progress::Event(event)));
        let reached = tokio::select! {
            reached = service.watch(name, events, wait, show) => reached?,
            () = self.progress.closed() => Stage::Power,
            () = service.stopping() => return Err(Refusal::unavailable(format!(
                "the server is stopping; {name} goes on booting, so see `rackboot machine timeline {name}` once it is back"
            ))),
        };
        Ok(Done::new(Some(PowerState::On), true, format!("reached the {reached} stage")))
    }
}

impl Service {
    /// Returns the stage that a boot reached. One that stalls is recorded as that.
    pub(super) async fn watch(
        &self,
        name: &str,
        events: broadcast::Receiver<Event>,
        wait: Wait,
        show: impl Fn(Event),
    ) -> Result<Stage> {
        let (until, mut reached) = (wait.until.unwrap_or(Stage::Config), wait.from);
        let Ok(outcome) = timeout(wait.timeout, pass_on(events, show, until, &mut reached)).await
        else {
            let diagnosis =
                self.story(name, 0, Role::ReadOnly).await.ok().and_then(|story| story.diagnosis);
            let advice = diagnosis.map_or("nothing went wrong on the way".into(), |it| {
                format!("{}; {}", it.cause, it.next)
            });
            let stalled = format!(
                "did not reach the {until} stage in {} s: {advice}",
                wait.timeout.as_secs()
            );
            self.record_for(name, Stage::Power, Outcome::Warning, format_args!("it {stalled}"));
            return Err(Refusal::unavailable(format!("{name} {stalled}")));
        };
        outcome.map(|()| reached).map_err(|cause| Refusal::broken(format!("{name}: {cause}")))
    }
}

/// Passes events on until the boot gets to `until`, or fails.
async fn pass_on(
    mut events: broadcast::Receiver<Event>,
    show: impl Fn(Event),
    until: Stage,
    reached: &mut Stage,
) -> std::result::Result<(), String> {
    let (mut arrived, mut script_at) = (until == Stage::Power, Timestamp(0));
    // Each replica writes its events behind, so a later stage can be heard of before the script.
    let mut early = VecDeque::<Event>::new();
    while !arrived {
        let overtaken = early.pop_front_if(|_| *reached >= Stage::Script);
        let event = match overtaken {
            Some(event) if event.at > script_at => event,
            Some(_) => continue,
            None => match events.recv().await {
                Ok(event) => event,
                Err(_) => continue,
            },
        };
        let Event { at, stage, mark, outcome, .. } = event;
        // Neither another operator's action nor a late request of the boot before may finish this
        // one or fail it.
        if stage == Stage::Power {
            continue;
        }
        if stage > Stage::Script && *reached < Stage::Script {
            early.push_back(event);
            early.drain(..early.len().saturating_sub(EARLY_EVENTS));
            continue;
        }
        if stage == Stage::Script {
            script_at = at;
        }
        if outcome == Outcome::Failed {
            return Err(format!("{stage}: {}", event.detail));
        }
        show(event);
        if outcome == Outcome::Done && mark != Some(Mark::Offer) {
            *reached = stage.max(*reached);
            // Any stage before the config may be skipped, as when a kernel comes from elsewhere.
            arrived = stage == until
                || (stage > until && until < Stage::Config)
                || (stage, until) == (Stage::Agent, Stage::Token);
        }
    }
    Ok(())
}
