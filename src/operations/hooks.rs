//! Having a machine's agent run one phase of its hooks.

use std::time::Duration;

use tokio::time::{Instant, interval};

use super::job::Job;
use crate::{
    boot::{AgentBuild, Refusal, Result},
    identity::AgentSettings,
    model::{Hooks, Outcome, Phase, Stage, Timestamp},
    presence::{AgentOrder, Presence, Signal},
};

/// For an agent to hear an order and to answer, beyond the time of its hooks.
const ANSWER_TIME: Duration = Duration::from_secs(45);
/// For the runner of a replaced operation to notice, and to take its order back.
const HANDOVER: Duration = Duration::from_secs(5);
pub const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A machine's enrolled agent.
pub struct Agent {
    pub machine: i64,
    pub hooks: Hooks,
    pub on_disk: bool,
    /// Its machine is known to have gone off since it last called.
    pub has_shut_down: bool,
    pub build: AgentBuild,
    kernel_boot: String,
    /// Why no order may be given: a clone could take it.
    dispute: Option<String>,
}

/// Takes an order back once nobody waits for it.
struct Posted<'a>(&'a Presence, Signal);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.0.signal(self.1.clone());
    }
}

impl Job {
    pub fn agent(&self) -> Result<Option<Agent>> {
        let (snapshot, current) = (self.operations.records.snapshot(), self.current()?);
        let record = self.operations.records.record_of(&snapshot, &current)?;
        Ok(record.machine().key.as_ref().map(|key| Agent {
            machine: record.id(),
            hooks: AgentSettings::of_role(&snapshot, &key.role, &current).hooks,
            on_disk: key.on_disk,
            has_shut_down: key.ended,
            build: key.build.clone(),
            kernel_boot: key.kernel_boot.clone(),
            dispute: (key.clones().find(|clone| clone.is_running(Timestamp::now())))
                .and_then(|clone| clone.problem(&current.name, key.address)),
        }))
    }

    /// Returns whether all the hooks succeeded, or `None` with no answer. It gives up as soon as
    /// `is_wanted` fails.
    pub async fn run_hooks(
        &self,
        (operation, phase): (&str, Phase),
        is_wanted: impl Fn() -> Result<()>,
    ) -> Result<Option<bool>> {
        let presence = &self.operations.presence;
        let can_obey =
            |agent: &Agent| presence.may_be_online(agent.machine) && agent.build.understands(phase);
        let Some(Agent { machine, hooks, kernel_boot, dispute, .. }) =
            self.agent()?.filter(can_obey)
        else {
            return Ok(None);
        };
        if let Some(dispute) = dispute {
            return Err(Refusal::unavailable(format!(
                "{dispute}; or pass --force, which runs no hook"
            )));
        }
        let (mut clock, began) = (interval(LOOK_EVERY), Instant::now());
        let _turn = loop {
            clock.tick().await;
            match self.operations.records.store()?.try_lock(format!("order/{machine}")).await? {
                Some(turn) => break turn,
                None if began.elapsed() < HANDOVER => {}
                None => {
                    return Err(Refusal::unavailable(
                        "its agent is carrying out another order; wait for that",
                    ));
                }
            }
        };
        self.require_same_hardware()?;
        let seconds =
            hooks.of(phase).iter().map(|hook| u64::from(hook.timeout_seconds.get())).sum();
        // The same after a crash, so that the agent answers again, and runs nothing twice.
        let id = format!("{operation}/{phase}");
        let limit = Duration::from_secs(seconds) + ANSWER_TIME;
        let order = AgentOrder {
            id: id.clone(),
            phase,
            kernel_boot,
            result: None,
            until: Timestamp::now() + limit,
        };
        let (mut answer, mut events) = (presence.line(machine).subscribe(), self.follow());
        let _line = presence.line(machine);
        presence.signal(Signal::Ordered(machine, order));
        let _posted = Posted(presence, Signal::Withdrawn { machine, order: id.clone() });
        self.note(Outcome::Done, format_args!("asked its agent to run its {phase} hooks"));

        let deadline = Instant::now() + limit;
        let result_of =
            |order: &Option<AgentOrder>| order.as_ref().filter(|order| order.id == id)?.result;
        loop {
            tokio::select! {
                biased;
                Ok(event) = events.recv() => if event.stage == Stage::Hook {
                    self.show(event);
                },
                order = answer.wait_for(|order| result_of(order).is_some()) => {
                    return Ok(order.ok().and_then(|order| result_of(&order)));
                }
                _ = clock.tick() => {
                    is_wanted()?;
                    // One that is stopping says that it leaves only after it has answered.
                    if Instant::now() > deadline || !presence.may_be_online(machine) {
                        return Ok(None);
                    }
                }
            }
        }
    }
}
