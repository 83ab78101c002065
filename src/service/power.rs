//! One machine's power and boot device.

use std::time::Duration;

use tokio::sync::broadcast;

use super::{
    Result, Wait,
    fleet::{Done, Job},
};
use crate::{
    bmc::{Bmc, BmcError},
    boot::{History, Refusal},
    model::{BootDevice, BootMode, Event, Mark, Outcome, PowerAction, PowerState, Stage, Topic},
};

/// For a network boot to show. A server's self-test can take minutes. DHCP alone proves nothing,
/// since a machine that booted its disk asks for an address too.
pub const FIRST_REQUEST: Wait = Wait {
    until: Some(Stage::Loader),
    timeout: Duration::from_secs(600),
    without_bmc: false,
    from: Stage::Power,
};

impl From<BmcError> for Refusal {
    fn from(error: BmcError) -> Self {
        Self::broken(error)
    }
}

fn done(power: PowerState, changed: bool, detail: &str) -> Done {
    Done::new(Some(power), changed, detail)
}

impl Job {
    pub fn has_bmc(&self) -> bool {
        self.subject.declared.as_ref().is_some_and(|machine| machine.bmc.is_some())
    }

    pub async fn power_status(&self, max_age: Duration) -> Result<Done> {
        let config = &self.service.bmc_of(&self.subject)?;
        let state = match self.service.bmcs.last_power_state(config) {
            Some((state, age)) if age < max_age => state,
            _ => {
                let mut bmc = self.service.bmcs.connect(config).await?;
                let state = bmc.power_state().await;
                bmc.close().await;
                state?
            }
        };
        Ok(done(state, false, state.name()))
    }

    pub async fn power(
        &self,
        action: PowerAction,
        boot: Option<BootDevice>,
        timeout: Option<Duration>,
    ) -> Result<Done> {
        let change = self.apply_power(action, boot, timeout);
        let (outcome, events) = change.await.map_err(|refusal| self.failed(refusal))?;
        let Some(events) = events.filter(|_| boot == Some(BootDevice::Network)) else {
            return Ok(outcome);
        };
        self.wait(
            events,
            Wait { timeout: timeout.unwrap_or(FIRST_REQUEST.timeout), ..FIRST_REQUEST },
        )
        .await
    }

    /// The change alone, as one step of a job, which words and records its failure.
    pub async fn apply_power(
        &self,
        action: PowerAction,
        boot: Option<BootDevice>,
        timeout: Option<Duration>,
    ) -> Result<(Done, Option<broadcast::Receiver<Event>>)> {
        if action == PowerAction::Soft
            && let Some(done) = self.stop_through_agent(timeout).await?
        {
            return Ok((done, None));
        }
        let mut config = self.service.bmc_of(&self.subject)?;
        config.power_timeout_seconds =
            timeout.map(|it| it.as_secs() as u32).or(config.power_timeout_seconds);
        let mut bmc = self.service.bmcs.connect(&config).await?;
        let outcome = self.change_power(&mut bmc, action, boot).await;
        bmc.close().await;
        outcome
    }

    /// Also returns the events of the boot that it began, if it began one.
    async fn change_power(
        &self,
        bmc: &mut Bmc,
        action: PowerAction,
        boot: Option<BootDevice>,
    ) -> Result<(Done, Option<broadcast::Receiver<Event>>)> {
        let changed = match action {
            PowerAction::On if bmc.power_state().await? == PowerState::On => {
                if boot.is_some() {
                    return Err(Refusal::invalid("it is on already; use cycle to boot it anew"));
                }
                return Ok((done(PowerState::On, false, "already on"), None));
            }
            PowerAction::On => false,
            PowerAction::Off | PowerAction::Cycle => self.switch_off(bmc).await?,
            PowerAction::Soft => self.shut_down(bmc).await?,
        };
        if matches!(action, PowerAction::On | PowerAction::Cycle) {
            let events = self.switch_on(bmc, boot).await?;
            return Ok((
                done(PowerState::On, true, if changed { "power cycled" } else { "powered on" }),
                Some(events),
            ));
        }
        // Whoever switches a machine off does not expect it to be wiped when it next starts.
        self.disarm().await?;
        self.service.stop_recording(&self.subject.name);
        Ok((
            done(PowerState::Off, changed, if changed { "powered off" } else { "already off" }),
            None,
        ))
    }

    /// Returns whether it was on.
    pub async fn switch_off(&self, bmc: &mut Bmc) -> Result<bool> {
        let changed = bmc.set_power(PowerAction::Off).await?;
        self.went_off(changed, "powered off").await
    }

    /// The graceful power-off: asks the operating system, and waits until it has gone.
    async fn shut_down(&self, bmc: &mut Bmc) -> Result<bool> {
        let changed = bmc.set_power(PowerAction::Soft).await?;
        self.went_off(changed, "shut down").await
    }

    pub async fn went_off(&self, changed: bool, how: &str) -> Result<bool> {
        if changed {
            self.note_as(Mark::PoweredOff, Outcome::Done, how);
            self.note_off().await?;
        }
        Ok(changed)
    }

    /// Starts a machine that is off, and returns the events from then on.
    pub async fn switch_on(
        &self,
        bmc: &mut Bmc,
        boot: Option<BootDevice>,
    ) -> Result<broadcast::Receiver<Event>> {
        // Before the stagger, whose gap this wait would otherwise close.
        bmc.rest().await;
        if boot.is_some() {
            self.set_boot_device(bmc, boot, false).await?;
        }
        // It may have switched itself off, which closed nothing.
        self.note_off().await?;
        self.inrush.wait().await;
        let events = self.service.follow(&self.subject.name);
        bmc.set_power(PowerAction::On).await?;
        self.service.reconnect_console(&self.subject.name);
        let mark = if boot == Some(BootDevice::Network) { Mark::NetworkStart } else { Mark::Start };
        self.note_as(mark, Outcome::Done, "powered on");
        Ok(events)
    }

    pub async fn boot_device(&self, device: Option<BootDevice>, persistent: bool) -> Result<Done> {
        let mut bmc = self.service.bmcs.connect(&self.service.bmc_of(&self.subject)?).await?;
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
            let history = self.service.history(&self.service.snapshot(), &self.subject);
            let mode = self
                .service
                .bmc_of(&self.subject)?
                .boot_mode
                .or(history.ok().and_then(|it| it.machine.boot_mode));
            bmc.set_boot_device(device, mode, persistent).await?;
            let when = if persistent { "every" } else { "next" };
            let place = match device {
                BootDevice::Network => "network",
                BootDevice::Disk => "disk",
                BootDevice::Cd => "CD",
            };
            let mode = match mode {
                Some(BootMode::Uefi) => "UEFI",
                Some(BootMode::Bios) => "BIOS",
                None => "firmware mode not known yet; if it is UEFI, set the BMC's boot_mode",
            };
            format!("{when} boot is from the {place} ({mode})")
        } else {
            bmc.clear_boot_device().await?;
            "it boots in its firmware's own order".into()
        };
        let mark = match device {
            Some(BootDevice::Network) => Some(Mark::NetworkNext),
            other => other.map(|_| Mark::DiskNext),
        };
        self.note_as(Topic(Stage::Power, mark), Outcome::Done, &detail);
        Ok(detail)
    }

    async fn note_off(&self) -> Result<()> {
        if let Ok(history) = self.service.history(&self.service.snapshot(), &self.subject) {
            self.service.presence.left(history.machine.id);
        }
        self.amend(|history| {
            history.close_boot();
            history.went_down();
        })
        .await
    }

    pub async fn disarm(&self) -> Result<()> {
        self.amend(|history| history.machine.arming = None).await
    }

    /// Changes what is known of the machine. If nothing is, there is nothing to end.
    async fn amend(&self, change: fn(&mut History)) -> Result<()> {
        let Self { service, subject, .. } = self;
        if service.state.is_none() || service.history(&service.snapshot(), subject)?.machine.id == 0
        {
            return Ok(());
        }
        service
            .update(subject, move |history, _| {
                change(history);
                Ok(())
            })
            .await
    }
}
