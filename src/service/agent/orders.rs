//! Stopping and releasing a machine through its agent.

use std::time::Duration;

use tokio::{
    sync::broadcast::{self, error::TryRecvError},
    time::{Instant, sleep, timeout},
};

use super::{
    Duties,
    presence::{Order, Presence, Signal},
};
use crate::{
    boot::{History, Refusal},
    model::{
        BootDevice, Event, Hooks, Mark, Outcome, Phase, PowerAction, PowerState, Stage, Timestamp,
    },
    service::{
        Progress, Result,
        fleet::{Done, Job},
        keys::random,
        power::FIRST_REQUEST,
    },
};

/// For an agent to hear an order and to answer, beyond the time of its hooks.
const ANSWER_TIME: Duration = Duration::from_secs(45);
/// From the end of the stop hooks to the forcing of the power.
const GRACE: Duration = Duration::from_secs(300);
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Takes an order back once nobody waits for it.
struct Posted<'a>(&'a Presence, Signal);

/// Whether a command did that, by the events that have come. It may have, if some were missed.
fn was_started(events: &mut broadcast::Receiver<Event>) -> bool {
    loop {
        match events.try_recv() {
            Ok(event) if !matches!(event.mark, Some(Mark::Start | Mark::NetworkStart)) => {}
            Ok(_) | Err(TryRecvError::Lagged(_)) => return true,
            Err(_) => return false,
        }
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.0.signal(self.1.clone());
    }
}

impl Job {
    /// Its history and its hooks, if it has an agent.
    fn enrolled(&self) -> Result<Option<(History, Hooks)>> {
        let (service, snapshot) = (&self.service, self.service.snapshot());
        if service.state.is_none() {
            return Ok(None);
        }
        let history = service.history(&snapshot, &self.subject)?;
        let duties = history
            .machine
            .key
            .as_ref()
            .map(|key| Duties::of_role(&snapshot, &key.role, &self.subject));
        Ok(duties.map(|duties| (history, duties.hooks)))
    }

    /// `None` if it has no BMC.
    pub async fn power_state(&self) -> Result<Option<PowerState>> {
        if !self.has_bmc() {
            return Ok(None);
        }
        Ok(self.power_status(Duration::ZERO).await?.power)
    }

    /// Has the agent run one phase's hooks. Returns whether all succeeded, or `None` with no answer.
    async fn order(&self, phase: Phase) -> Result<Option<bool>> {
        let Some((History { machine, .. }, hooks)) = self.enrolled()? else { return Ok(None) };
        let presence = &self.service.presence;
        let Some(key) = machine.key.filter(|_| presence.may_be_online(machine.id)) else {
            return Ok(None);
        };
        let turn = self.service.store()?.try_lock(format!("order/{}", machine.id)).await?;
        let _turn = turn.ok_or_else(|| {
            Refusal::unavailable("its agent is carrying out another order; wait for that")
        })?;
        let seconds =
            hooks.of(phase).iter().map(|hook| u64::from(hook.timeout_seconds.get())).sum();
        let (id, limit) = (hex::encode(random::<8>()?), Duration::from_secs(seconds) + ANSWER_TIME);
        let order = Order {
            id: id.clone(),
            phase,
            kernel_boot: key.kernel_boot,
            result: None,
            until: Timestamp::now() + limit,
        };
        let (line, mut events) =
            (presence.line(machine.id), self.service.follow(&self.subject.name));
        presence.signal(Signal::Ordered(machine.id, order));
        let _posted = Posted(presence, Signal::Withdrawn { machine: machine.id, order: id });
        let mut answer = line.subscribe();
        self.note(Outcome::Done, format_args!("asked its agent to run its {phase} hooks"));

        let answered = async {
            loop {
                tokio::select! {
                    biased;
                    Ok(event) = events.recv() => if event.stage == Stage::Hook {
                        drop(self.progress.try_send(Progress::Event(event)));
                    },
                    order = answer.wait_for(|it| it.as_ref().is_some_and(|it| it.result.is_some())) => {
                        return order.ok()?.as_ref()?.result;
                    }
                }
            }
        };
        Ok(timeout(limit, answered).await.ok().flatten())
    }

    /// The graceful power-off of a machine that has an agent. `None` leaves it to the BMC alone.
    pub async fn stop_through_agent(&self, grace: Option<Duration>) -> Result<Option<Done>> {
        if self.enrolled()?.is_none() || self.power_state().await? == Some(PowerState::Off) {
            return Ok(None);
        }
        let answer = self.order(Phase::Stop).await?;
        let hooks = match answer {
            Some(true) => "its stop hooks ran",
            Some(false) => "a stop hook failed",
            None => "its agent did not answer",
        };
        if !self.has_bmc() {
            answer.ok_or_else(|| {
                Refusal::unavailable("it has no BMC, and its agent does not answer")
            })?;
            return Ok(Some(Done {
                power: None,
                changed: true,
                detail: format!("{hooks}, and it is shutting down"),
                unclean: answer != Some(true),
            }));
        }

        let grace = grace.unwrap_or(GRACE);
        let (mut config, deadline) = (self.service.bmc_of(&self.subject)?, Instant::now() + grace);
        config.power_timeout_seconds = Some(grace.as_secs() as u32);
        let mut bmc = self.service.bmcs.connect(&config).await?;
        let mut events = self.service.follow(&self.subject.name);
        let stop = async {
            if answer.is_none() {
                self.note(
                    Outcome::Warning,
                    "its agent did not answer, so its power button is pressed",
                );
                // If that fails, the grace period still holds.
                let _ = bmc.set_power(PowerAction::Soft).await;
            }
            while bmc.power_state().await? == PowerState::On {
                if was_started(&mut events) {
                    return Err(Refusal::broken(
                        "another command restarted it meanwhile, so it is left on; see its timeline",
                    ));
                }
                if Instant::now() >= deadline {
                    break;
                }
                bmc.stand_aside(LOOK_EVERY).await?;
            }
            Ok(bmc.set_power(PowerAction::Off).await?)
        };
        let forced = stop.await;
        bmc.close().await;
        let forced = forced?;
        let how = if forced {
            format!("forced off after {} s", grace.as_secs())
        } else {
            "shut down".into()
        };
        self.went_off(true, &how).await?;
        self.disarm().await?;
        self.service.stop_recording(&self.subject.name);
        Ok(Some(Done {
            power: Some(PowerState::Off),
            changed: true,
            detail: format!("{how}; {hooks}"),
            unclean: forced || answer != Some(true),
        }))
    }

    /// Takes a machine from its user: the delete hooks, a stop, and then its key, tokens and secrets.
    pub async fn release(
        &self,
        power_on: bool,
        skip_hooks: bool,
        owner: String,
        keep_secrets: bool,
    ) -> Result<Done> {
        let enrolled = self.enrolled()?;
        if let Some((history, _)) =
            enrolled.as_ref().filter(|(_, hooks)| !skip_hooks && !hooks.delete.is_empty())
        {
            if self.power_state().await? == Some(PowerState::Off) {
                self.start_for_hooks(history, power_on).await?;
            }
            match self.order(Phase::Delete).await? {
                Some(true) => {}
                Some(false) => {
                    return Err(Refusal::broken(
                        "a delete hook failed; mend it, or pass --skip-hooks",
                    ));
                }
                None => {
                    return Err(Refusal::unavailable(
                        "its agent does not answer, so its delete hooks cannot run; start it, or pass --skip-hooks",
                    ));
                }
            }
        }
        let mut power = self.power_state().await?;
        let is_online =
            |(history, _): &(History, _)| self.service.presence.is_online(history.machine.id);
        if power == Some(PowerState::On)
            || (power.is_none() && enrolled.as_ref().is_some_and(is_online))
        {
            power = self.apply_power(PowerAction::Soft, None, None).await?.0.power;
        }
        // First, so that a crash leaves them to their owner and not to the next one.
        if !keep_secrets {
            self.service.drop_secrets_of(&self.subject).await?;
        }
        let released = self.service.update(&self.subject, move |history, _| {
            history.machine.check_owner(&owner)?;
            history.machine.end_tenancy();
            history.revoke(false);
            history.machine.arming = None;
            Ok(history.machine.id)
        });
        self.service.presence.wake(released.await?);
        let gone = if keep_secrets { "tokens and key" } else { "tokens, key and secrets" };
        let detail = format!("released: its {gone} are gone, and its disk is as it was left");
        self.service.record_for(&self.subject.name, Stage::Agent, Outcome::Done, &detail);
        Ok(Done::new(power, true, detail))
    }

    async fn start_for_hooks(&self, history: &History, allowed: bool) -> Result<()> {
        if !history.is_keyed() {
            return Err(Refusal::invalid(
                "it is off and has no installed disk to run its delete hooks; pass --skip-hooks",
            ));
        }
        if !allowed {
            return Err(Refusal::invalid(
                "it is off, so its delete hooks cannot run; pass --power-on, or --skip-hooks",
            ));
        }
        self.disarm().await?;
        self.apply_power(PowerAction::On, Some(BootDevice::Disk), None).await?;
        let deadline = Instant::now() + FIRST_REQUEST.timeout;
        while !self.service.presence.is_online(history.machine.id) && Instant::now() < deadline {
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }
}
