//! One machine's power and boot device.

use std::time::Duration;

use tokio::{
    sync::broadcast,
    time::{Instant, sleep_until},
};

use super::job::{Done, Job};
use crate::{
    bmc::{Bmc, Manner, ModeSet},
    boot::{self, MachineEvent, Refusal, Result},
    model::{
        BootDevice, BootMode, Event, EventKind, Outcome, PowerAction, PowerState, Stage, Timestamp,
        Topic,
    },
    state::{Database, Store},
};

/// Some BMCs cannot be stopped from forgetting the boot device after a minute.
const BOOT_DEVICE_KEPT: Duration = Duration::from_secs(30);

fn done(power: PowerState, changed: bool, detail: &str) -> Done {
    Done::new(Some(power), changed, detail)
}

impl Job {
    pub async fn power_status(&self, max_age: Duration) -> Result<Done> {
        let state = self.operations.power.read_power(&self.current()?, max_age).await?;
        Ok(done(state, false, state.name()))
    }

    /// `None` if it has no BMC.
    pub async fn power_state(&self) -> Result<Option<PowerState>> {
        if !self.subject.has_bmc() {
            return Ok(None);
        }
        let (power, subject) = (&self.operations.power, self.current()?);
        power.bmcs.forget_system(&power.bmc_of(&subject)?);
        power.read_power(&subject, Duration::ZERO).await.map(Some)
    }

    /// `timeout` replaces the machine's own limit on a change of power.
    pub async fn connect(&self, timeout: Option<Duration>) -> Result<Bmc> {
        let (power, subject) = (&self.operations.power, self.current()?);
        let mut config = power.bmc_of(&subject)?;
        // What a job reads decides what it switches, so it rests on no earlier login.
        power.bmcs.forget_system(&config);
        let seconds = timeout.map(|timeout| timeout.as_secs() as u32);
        config.power_timeout_seconds = seconds.or(config.power_timeout_seconds);
        let store = self.operations.records.store().ok();
        // To switch a machine off cannot wait for the database that gives replicas their turns.
        let is_away = store.and_then(Store::shared).is_some_and(Database::is_away);
        let is_urgent = is_away && self.action == PowerAction::Off.into();
        let manner = if is_urgent { Manner::OutOfTurn } else { Manner::InTurn };
        Ok(power.connect(&subject, &config, manner).await?)
    }

    /// A BMC that has shown that it answers, and the power state.
    pub async fn open_bmc(&self) -> Result<(Bmc, PowerState)> {
        let mut bmc = self.connect(None).await?;
        match bmc.power_state().await {
            Ok(power) => Ok((bmc, power)),
            Err(error) => {
                bmc.close().await;
                Err(error.into())
            }
        }
    }

    /// Also returns the events of the boot that it began, if it began one.
    pub async fn power(
        &self,
        action: PowerAction,
        boot: Option<BootDevice>,
        timeout: Option<Duration>,
    ) -> Result<(Done, Option<broadcast::Receiver<Event>>)> {
        let mut bmc = self.connect(timeout).await?;
        let outcome = self.change_power(&mut bmc, action, boot).await;
        bmc.close().await;
        outcome
    }

    async fn change_power(
        &self,
        bmc: &mut Bmc,
        action: PowerAction,
        boot: Option<BootDevice>,
    ) -> Result<(Done, Option<broadcast::Receiver<Event>>)> {
        // It may have waited long for the BMC.
        self.require_same_hardware()?;
        let records = &self.operations.records;
        if action != PowerAction::On
            && let Ok(record) = records.record_of(&records.snapshot(), &self.subject)
        {
            record.machine().check_firmware_erase(crate::model::Timestamp::now())?;
        }
        let changed = match action {
            PowerAction::On if bmc.power_state().await? == PowerState::On => {
                if boot.is_some() {
                    return Err(Refusal::invalid("it is on already; use cycle to boot it anew"));
                }
                return Ok((done(PowerState::On, false, "already on"), None));
            }
            PowerAction::On => {
                // Or its turns would go before those of machines that were switched off for theirs.
                if boot.is_none() {
                    self.operations.staggers.restart.wait(self.stagger).await;
                }
                false
            }
            PowerAction::Off | PowerAction::Cycle => {
                self.went_off(bmc.set_power(PowerAction::Off).await?, "powered off").await?
            }
            // It asks the operating system, and waits until that has gone.
            PowerAction::Soft => self.went_off(bmc.set_power(action).await?, "shut down").await?,
        };
        if matches!(action, PowerAction::On | PowerAction::Cycle) {
            // Before the stagger, whose gap this wait would otherwise close.
            bmc.rest().await;
            self.prepare_start(bmc, boot).await?;
            let detail = if changed { "power cycled" } else { "powered on" };
            return Ok((done(PowerState::On, true, detail), Some(self.start(bmc, boot).await?)));
        }
        self.operations.consoles.stop_recording(&self.name());
        Ok((
            done(PowerState::Off, changed, if changed { "powered off" } else { "already off" }),
            None,
        ))
    }

    pub async fn went_off(&self, changed: bool, how: &str) -> Result<bool> {
        if changed {
            self.note_as(EventKind::PoweredOff, Outcome::Done, how);
            self.note_off().await?;
        }
        Ok(changed)
    }

    /// Readies a machine that is off, and waits for its turn to start.
    pub async fn prepare_start(&self, bmc: &mut Bmc, boot: Option<BootDevice>) -> Result<()> {
        if boot.is_some() {
            self.set_boot_device(bmc, boot, false).await?;
        }
        // It may have switched itself off, which closed nothing.
        self.note_off().await?;
        let stagger = &self.operations.staggers.power_on;
        let mut turn = stagger.turn(self.stagger);
        if boot.is_some() && turn.at > Instant::now() + BOOT_DEVICE_KEPT {
            sleep_until(turn.at - BOOT_DEVICE_KEPT / 2).await;
            self.set_boot_device(bmc, boot, false).await?;
            // A late start could meet the next machine's.
            if Instant::now() > turn.at {
                turn = stagger.turn(self.stagger);
            }
        }
        turn.wait().await;
        Ok(())
    }

    /// Switches it on, and returns the events from then on.
    pub async fn start(
        &self,
        bmc: &mut Bmc,
        boot: Option<BootDevice>,
    ) -> Result<broadcast::Receiver<Event>> {
        let events = self.follow();
        self.require_same_hardware()?;
        bmc.set_power(PowerAction::On).await?;
        self.operations.consoles.reconnect_console(&self.name());
        let mark = if boot == Some(BootDevice::Network) {
            EventKind::NetworkStart
        } else {
            EventKind::Start
        };
        self.note_as(mark, Outcome::Done, "powered on");
        Ok(events)
    }

    pub async fn boot_device(&self, device: Option<BootDevice>, persistent: bool) -> Result<Done> {
        let mut bmc = self.connect(None).await?;
        let detail = self.set_boot_device(&mut bmc, device, persistent).await;
        bmc.close().await;
        Ok(Done::new(None, true, detail?))
    }

    async fn set_boot_device(
        &self,
        bmc: &mut Bmc,
        device: Option<BootDevice>,
        persistent: bool,
    ) -> Result<String> {
        let detail = if let Some(device) = device {
            let record = self
                .operations
                .records
                .record_of(&self.operations.records.snapshot(), &self.current()?);
            let mode = self
                .operations
                .power
                .bmc_of(&self.current()?)?
                .boot_mode
                .or(record.ok().and_then(|it| it.machine().boot_mode));
            let set = bmc.set_boot_device(device, mode, persistent).await?;
            self.note_forced_mode(set, persistent).await;
            let when = if persistent { "every" } else { "next" };
            let place = match device {
                BootDevice::Network => "network",
                BootDevice::Disk => "disk",
                BootDevice::Cd => "CD",
            };
            let name = |mode| if mode == BootMode::Uefi { "UEFI" } else { "BIOS" };
            let mode = match set {
                ModeSet::Kept(_) => "in the firmware mode that it has".into(),
                ModeSet::Asked(_) if mode.is_none() => {
                    "firmware mode not known yet, so UEFI; if it is BIOS, set the BMC's boot_mode"
                        .into()
                }
                ModeSet::Asked(mode) => name(mode).into(),
                ModeSet::Pending(mode) => format!("{}, which the BMC has yet to apply", name(mode)),
            };
            format!("{when} boot is from the {place} ({mode})")
        } else {
            bmc.clear_boot_device().await?;
            self.note_forced_mode(ModeSet::Kept(None), false).await;
            "it boots in its firmware's own order".into()
        };
        let mark = match device {
            Some(BootDevice::Network) => Some(EventKind::NetworkNext),
            other => other.map(|_| EventKind::DiskNext),
        };
        self.note_as(Topic(Stage::Power, mark), Outcome::Done, &detail);
        Ok(detail)
    }

    /// The override is set by now, and the machine may be off for it, so this cannot fail.
    pub async fn note_forced_mode(&self, set: ModeSet, persistent: bool) {
        let records = &self.operations.records;
        let noted = match (set, self.current()) {
            (
                ModeSet::Asked(mode) | ModeSet::Pending(mode) | ModeSet::Kept(Some(mode)),
                Ok(current),
            ) if records.has_state() => {
                let event = MachineEvent::FirmwareForced { mode: Some(mode), persistent };
                records.apply_if_needed((&current).into(), event).await.map(drop)
            }
            _ => {
                self.amend(MachineEvent::FirmwareForced { mode: None, persistent }).await.map(drop)
            }
        };
        if let Err(refusal) = noted {
            tracing::warn!(machine = self.name(), %refusal, "cannot store the forced firmware mode");
        }
    }

    /// The power is off by now, so a file that has changed meanwhile is no failure.
    async fn note_off(&self) -> Result<()> {
        if self.current().is_err() {
            return Ok(());
        }
        self.note_agent_gone();
        self.amend(MachineEvent::PoweredOff).await.map(drop)
    }

    /// An agent that loses its power cannot say so.
    pub fn note_agent_gone(&self) {
        let records = &self.operations.records;
        if let Ok(record) =
            self.current().and_then(|it| records.record_of(&records.snapshot(), &it))
        {
            self.operations.presence.left(record.id());
        }
    }

    /// Applies an event that only ends things, and returns whether an operation was among them. With
    /// no record, there is nothing to end.
    pub async fn amend(&self, event: MachineEvent) -> Result<bool> {
        let (records, current) = (&self.operations.records, &self.current()?);
        if !records.has_state() {
            return Ok(false);
        }
        let record = records.last_known_record(&current.into())?;
        if !record.is_stored() || !boot::apply(&record, event.clone(), Timestamp::now())?.changed {
            return Ok(false);
        }
        let all = records.apply_endings(vec![(current.into(), event)]).await?;
        Ok(all.iter().flat_map(|applied| applied.operations()).any(|ended| ended.outcome.is_some()))
    }
}
