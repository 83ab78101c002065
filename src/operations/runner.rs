//! Carrying out one operation's steps. Each is stored first, so a runner can begin at any of them.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::broadcast::{self, error::TryRecvError},
    time::{Instant, sleep},
};

use super::{
    hooks::{Agent, LOOK_EVERY},
    job::{Done, Job},
    watch::{FIRST_REQUEST, Watched, ended},
};
use crate::{
    bmc::Bmc,
    boot::{Cause, MachineEvent, Operation, OperationKind, Refusal, Result, Step},
    model::{
        BootDevice, Event, EventKind, Outcome, Phase, PowerAction, PowerState, Stage, Timestamp,
    },
    records::Locator,
    state::Lock,
};

/// From the end of the stop hooks to the forcing of the power.
const GRACE: Duration = Duration::from_secs(300);
/// The same before a rescue boot. A provision has none, since it replaces the system.
const RESCUE_GRACE: Duration = Duration::from_secs(20);
/// For a cut that was sent just before a crash to show.
const CUT_TIME: Duration = Duration::from_secs(5);

pub struct Runner<'a> {
    pub job: &'a Job,
    pub machine: i64,
    /// The right to run its batch. It is lost with the connection to the database.
    pub lock: Arc<Lock>,
    /// As it was when the runner began, but for its step.
    pub operation: Operation,
    pub stop_hook_failed: bool,
}

/// Whether a command did that, by the events that have come. It may have, if some were missed.
fn was_started(events: &mut broadcast::Receiver<Event>) -> bool {
    loop {
        match events.try_recv() {
            Ok(event)
                if !matches!(event.mark, Some(EventKind::Start | EventKind::NetworkStart)) => {}
            Ok(_) | Err(TryRecvError::Lagged(_)) => return true,
            Err(_) => return false,
        }
    }
}

impl Runner<'_> {
    pub async fn run(mut self) -> Result<Done> {
        let done = self.take_steps().await?;
        Ok(Done { stop_hook_failed: self.stop_hook_failed, ..done })
    }

    async fn take_steps(&mut self) -> Result<Done> {
        let job = self.job;
        let steps = async {
            self.require_live()?;
            job.require_same_hardware()?;
            Ok(match self.operation.kind {
                OperationKind::Stop => {
                    let done = self.stop().await?;
                    self.finish(Ok(done.detail.clone())).await?;
                    Ok(done)
                }
                OperationKind::Release => Ok(self.release().await?),
                _ => {
                    if self.operation.releases() {
                        self.release().await?;
                    }
                    Err(self.restart().await?)
                }
            })
        };
        let (events, power) = match steps.await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(started)) => started,
            Err(refusal) => return Err(self.fail(refusal).await),
        };
        let Operation { id, options, .. } = &self.operation;
        if let Some(wait) = options.wait.filter(|wait| wait.without_bmc || power.is_some()) {
            let watched = Watched { machine: self.machine, id: id.clone(), latest: id.clone() };
            let done = job.wait(events, (Stage::Power, wait), Some(&watched)).await?;
            return Ok(Done { power, ..done });
        }
        if power.is_none() {
            return Ok(Done::new(None, true, "ready to be started"));
        }
        // Nobody is waiting, but the timeline still says if the machine never came.
        let unheard = job.without_caller();
        tokio::spawn(
            async move { unheard.wait(events, (Stage::Power, FIRST_REQUEST), None).await },
        );
        Ok(Done::new(power, true, "powered on, and not waited for"))
    }

    async fn apply(&self, event: MachineEvent) -> Result<()> {
        self.job.operations.records.apply(Locator::Id(self.machine), event).await.map(drop)
    }

    async fn advance(&mut self, to: Step) -> Result<()> {
        let (operation, from) = (self.operation.id.clone(), self.operation.step);
        if from < to {
            self.require_lock()?;
            self.apply(MachineEvent::Stepped { operation, from, to }).await?;
            self.operation.step = to;
        }
        Ok(())
    }

    async fn finish(&self, result: std::result::Result<String, String>) -> Result<()> {
        self.apply(MachineEvent::Finished { operation: self.operation.id.clone(), result }).await
    }

    fn require_lock(&self) -> Result<()> {
        let lost = || {
            Refusal::unavailable(format!(
                "this server lost the database, and so its turn. The operation goes on from the step {}, unless you run `rackboot machine cancel {}`",
                self.operation.step.name(),
                self.job.name()
            ))
        };
        self.lock.is_held().then_some(()).ok_or_else(lost)
    }

    fn require_live(&self) -> Result<()> {
        self.require_lock()?;
        let record = self.job.operations.records.find_record(&Locator::Id(self.machine))?;
        match record.machine().live_operation(Timestamp::now()) {
            Some(live) if live.id == self.operation.id => Ok(()),
            _ => Err(Refusal::broken("its operation has ended").because(Cause::OperationEnded)),
        }
    }

    /// Ends the operation before its caller hears that it failed.
    async fn fail(&self, refusal: Refusal) -> Refusal {
        let (job, id) = (self.job, &self.operation.id);
        // Another server may be running it by now.
        if let Err(lost) = self.require_lock() {
            job.note(Outcome::Warning, &lost);
            return job.cannot(lost);
        }
        if let Err(cause) = self.finish(Err(refusal.message.clone())).await {
            return job.failed(refusal.reworded(format_args!(
                "{refusal}. That could not be stored ({cause}), so the operation may go on later, unless you run `rackboot operation cancel {id}`"
            )));
        }
        if refusal.cause != Some(Cause::OperationEnded) {
            return job.failed(refusal);
        }
        let stored =
            job.operations.records.store().and_then(|store| Ok(store.read(|tx| tx.operation(id))?));
        job.cannot(stored.ok().flatten().and_then(|(_, stored)| ended(&stored)).unwrap_or(refusal))
    }

    /// The agent, if it may be there to take an order, or ought to be.
    fn expected_agent(&self) -> Result<Option<Agent>> {
        let presence = &self.job.operations.presence;
        let agent = self.job.agent()?;
        Ok(agent.filter(|agent| presence.may_be_online(agent.machine) || self.must_drain(agent)))
    }

    fn must_drain(&self, agent: &Agent) -> bool {
        self.operation.options.must_drain && !agent.has_shut_down
    }

    fn go_on_undrained(&self, agent: &Agent, why: &str) -> Result<()> {
        if self.must_drain(agent) {
            return Err(Refusal::unavailable(format!(
                "{why}, so it cannot be drained, and is left as it is; mend that, run `rackboot power off {}`, or pass --force",
                self.job.name()
            )));
        }
        self.job.note(Outcome::Warning, format_args!("{why}, so it is not drained"));
        Ok(())
    }

    async fn run_hooks(&mut self, step: Step, phase: Phase) -> Result<Option<bool>> {
        self.advance(step).await?;
        let answer =
            self.job.run_hooks((&self.operation.id, phase), || self.require_live()).await?;
        self.stop_hook_failed |= phase == Phase::Stop && answer == Some(false);
        Ok(answer)
    }

    async fn drain(&mut self, agent: &Agent) -> Result<()> {
        let job = self.job;
        if agent.hooks.drain.is_empty() || self.operation.step > Step::Draining {
            return Ok(());
        }
        if !agent.build.understands(Phase::Drain) {
            return self.go_on_undrained(agent, "its agent is too old to run drain hooks");
        }
        match self.run_hooks(Step::Draining, Phase::Drain).await? {
            Some(true) => Ok(()),
            Some(false) => Err(Refusal::broken(
                "a drain hook failed, so it is left as it is; see its timeline, or pass --force",
            )),
            None if job.operations.presence.is_online(agent.machine) => Err(Refusal::unavailable(
                "its agent did not finish its drain hooks; see its timeline, or pass --force",
            )),
            None => self.go_on_undrained(agent, "its agent is offline"),
        }
    }

    /// Drains a running machine, and runs its stop hooks if its power is about to be cut.
    async fn prepare_restart(&mut self) -> Result<()> {
        let job = self.job;
        let Some(agent) = self.expected_agent()? else { return Ok(()) };
        let stops = job.subject.has_bmc() && !agent.hooks.stop.is_empty();
        // The reading also shows that the BMC answers, before the machine's work is moved away.
        if (agent.hooks.drain.is_empty() && !stops)
            || job.power_state().await? == Some(PowerState::Off)
        {
            return Ok(());
        }
        self.drain(&agent).await?;
        if !stops {
            return Ok(());
        }
        match self.run_hooks(Step::Stopping, Phase::Stop).await? {
            None => job.note(
                Outcome::Warning,
                "its agent did not answer, so its stop hooks may not have run",
            ),
            Some(_) if self.operation.kind != OperationKind::Provision => {
                let deadline = Instant::now() + RESCUE_GRACE;
                while job.power_state().await? == Some(PowerState::On) && Instant::now() < deadline
                {
                    sleep(2 * LOOK_EVERY).await;
                }
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Returns the events of the boot that it began, and `On` if it was rackboot that started it.
    async fn restart(&mut self) -> Result<(broadcast::Receiver<Event>, Option<PowerState>)> {
        let (job, force) = (self.job, self.operation.options.force);
        if self.operation.step < Step::PoweringOff && !force {
            self.prepare_restart().await?;
        }
        let why = match job.subject.has_bmc() {
            false => "it has no BMC".into(),
            true => match job.open_bmc().await {
                Ok((mut bmc, power)) => {
                    let events = self.cycle(&mut bmc, power).await;
                    bmc.close().await;
                    let bmc =
                        job.subject.declared.as_ref().and_then(|machine| machine.bmc.as_ref());
                    if events.is_ok() && bmc.is_some_and(|bmc| bmc.record_console != Some(false)) {
                        job.operations.consoles.record_console(&job.name());
                    }
                    return Ok((events?, Some(PowerState::On)));
                }
                Err(cause) if force => format!("its BMC failed ({cause})"),
                Err(cause) => return Err(cause),
            },
        };
        job.require_same_hardware()?;
        let events = job.follow();
        self.advance(Step::AwaitingBoot).await?;
        let said = format!("{why}, so start it from the network yourself, within the hour");
        job.note_as(EventKind::NetworkStart, Outcome::Warning, said);
        Ok((events, None))
    }

    /// Off, set, on. A BMC forgets its boot flags after a minute, and a cycle of a machine that is
    /// off fails or does nothing, so no shorter sequence is safe.
    async fn cycle(
        &mut self,
        bmc: &mut Bmc,
        power: PowerState,
    ) -> Result<broadcast::Receiver<Event>> {
        let job = self.job;
        let events = if self.operation.step == Step::PoweringOn && power == PowerState::On {
            job.follow()
        } else {
            if power == PowerState::On {
                self.cut(bmc, "powered off").await?;
            }
            bmc.rest().await;
            job.require_same_hardware()?;
            self.advance(Step::PoweringOn).await?;
            job.prepare_start(bmc, Some(BootDevice::Network)).await?;
            self.require_live()?;
            job.start(bmc, Some(BootDevice::Network)).await?
        };
        match self.advance(Step::AwaitingBoot).await {
            // The machine may be so quick that the operation has succeeded. A wait sees any other end.
            Err(refusal)
                if refusal.cause == Some(Cause::OperationEnded) && self.has_succeeded() =>
            {
                Ok(events)
            }
            advanced => advanced.map(|()| events),
        }
    }

    fn has_succeeded(&self) -> bool {
        let store = self.job.operations.records.store();
        let stored =
            store.ok().and_then(|store| store.read(|tx| tx.operation(&self.operation.id)).ok()?);
        stored.is_some_and(|(_, stored)| stored.outcome.is_some() && ended(&stored).is_none())
    }

    /// Cuts the power, unless a server that crashed may have done so. Returns whether it was on.
    async fn cut(&mut self, bmc: &mut Bmc, how: &str) -> Result<bool> {
        if self.operation.step < Step::PoweringOff {
            self.advance(Step::PoweringOff).await?;
            self.job.require_same_hardware()?;
            let changed = bmc.set_power(PowerAction::Off).await?;
            return self.job.went_off(changed, how).await;
        }
        let deadline = Instant::now() + CUT_TIME;
        while bmc.power_state().await? == PowerState::On {
            if Instant::now() > deadline {
                return Err(Refusal::broken(
                    "the server stopped as it was cutting the power, and the machine is on. It may have been started since, so give the order again",
                ));
            }
            bmc.stand_aside(LOOK_EVERY).await?;
        }
        self.job.went_off(true, how).await
    }

    async fn stop(&mut self) -> Result<Done> {
        let job = self.job;
        let is_abrupt = self.operation.options.force || self.operation.step == Step::PoweringOff;
        let done = if is_abrupt {
            let (mut bmc, _) = job.open_bmc().await?;
            let changed = self.cut(&mut bmc, "powered off").await;
            bmc.close().await;
            let changed = changed?;
            let detail = if changed { "powered off, with no hook" } else { "already off" };
            Done { unclean: changed, ..Done::new(Some(PowerState::Off), changed, detail) }
        } else if job.agent()?.is_none() || job.power_state().await? == Some(PowerState::Off) {
            self.advance(Step::Stopping).await?;
            job.power(PowerAction::Soft, None, self.operation.options.grace).await?.0
        } else {
            self.stop_through_agent().await?
        };
        job.operations.consoles.stop_recording(&job.name());
        Ok(done)
    }

    async fn stop_through_agent(&mut self) -> Result<Done> {
        let job = self.job;
        let answer = self.run_hooks(Step::Stopping, Phase::Stop).await?;
        let hooks = match answer {
            Some(true) => "its stop hooks ran",
            Some(false) => "a stop hook failed",
            None => "its agent did not answer",
        };
        if !job.subject.has_bmc() {
            answer.ok_or_else(|| {
                Refusal::unavailable("it has no BMC, and its agent does not answer")
            })?;
            let done = Done::new(None, true, format!("{hooks}, and it is shutting down"));
            return Ok(Done { unclean: answer != Some(true), ..done });
        }

        let grace = self.operation.options.grace.unwrap_or(GRACE);
        let deadline = Instant::now() + grace;
        let mut bmc = job.connect(Some(grace)).await?;
        let mut events = job.follow();
        let stop = async {
            if answer.is_none() {
                job.require_same_hardware()?;
                job.note(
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
                self.require_live()?;
                if Instant::now() >= deadline {
                    let how = format!("forced off after {} s", grace.as_secs());
                    return self.cut(&mut bmc, &how).await.map(|_| (how, true));
                }
                bmc.stand_aside(LOOK_EVERY).await?;
            }
            job.went_off(true, "shut down").await.map(|_| ("shut down".into(), false))
        };
        let stopped = stop.await;
        bmc.close().await;
        let (how, is_forced) = stopped?;
        let done = Done::new(Some(PowerState::Off), true, format!("{how}; {hooks}"));
        Ok(Done { unclean: is_forced || answer != Some(true), ..done })
    }

    /// Takes a machine from its user: its hooks, a stop, and then its key, tokens and secrets.
    async fn release(&mut self) -> Result<Done> {
        let (job, options) = (self.job, self.operation.options.clone());
        let with_advice = |refusal: Refusal| {
            refusal.reworded(format_args!("{refusal}; to release it without its BMC, pass --force"))
        };
        let mut power = match job.power_state().await {
            Err(cause) if options.force => {
                job.note(
                    Outcome::Warning,
                    format_args!("its BMC failed ({cause}), so it may still be running"),
                );
                None
            }
            power => power.map_err(with_advice)?,
        };
        if let Some(agent) = job.agent()?.filter(|_| !options.force && !options.skip_hooks) {
            if power != Some(PowerState::Off)
                && job.operations.presence.may_be_online(agent.machine)
            {
                self.drain(&agent).await?;
            }
            if !agent.hooks.delete.is_empty() && self.operation.step <= Step::Deleting {
                self.run_delete_hooks(&agent, power).await?;
                power = job.power_state().await?;
            }
        }
        let is_online = !options.force
            && job.operations.presence.is_online(self.machine)
            && job.agent()?.is_some();
        if power == Some(PowerState::On) || (!job.subject.has_bmc() && is_online) {
            power = self.stop().await?.power;
        }
        job.require_same_hardware()?;
        let event = MachineEvent::Released { operation: self.operation.id.clone() };
        let released = job.operations.records.apply(Locator::Id(self.machine), event).await?;
        let detail = released.last_note().unwrap_or_default();
        job.show(Event::new(
            Timestamp::now(),
            &job.name(),
            Stage::Power.into(),
            Outcome::Done,
            detail,
        ));
        Ok(Done::new(power, true, detail))
    }

    async fn run_delete_hooks(&mut self, agent: &Agent, power: Option<PowerState>) -> Result<()> {
        let job = self.job;
        if power == Some(PowerState::Off) {
            if !agent.on_disk {
                return Err(Refusal::invalid(
                    "it is off and has no installed disk to run its delete hooks; pass --skip-hooks",
                ));
            }
            if !self.operation.options.power_on {
                return Err(Refusal::invalid(
                    "it is off, so its delete hooks cannot run; pass --power-on, or --skip-hooks",
                ));
            }
            self.advance(Step::Deleting).await?;
            job.power(PowerAction::On, Some(BootDevice::Disk), None).await?;
            let deadline = Instant::now() + FIRST_REQUEST.timeout;
            while !job.operations.presence.is_online(agent.machine) && Instant::now() < deadline {
                self.require_live()?;
                sleep(LOOK_EVERY).await;
            }
        }
        match self.run_hooks(Step::Deleting, Phase::Delete).await? {
            Some(true) => Ok(()),
            Some(false) => {
                Err(Refusal::broken("a delete hook failed; mend it, or pass --skip-hooks"))
            }
            None => Err(Refusal::unavailable(
                "its agent does not answer, so its delete hooks cannot run; start it, or pass --skip-hooks",
            )),
        }
    }
}
