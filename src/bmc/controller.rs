//! Power and boot device changes that are verified, over either protocol.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{
    Abilities, BmcError, Cause, Health, LogEvent, Survey,
    backoff::Backoff,
    ipmi::{BootFlags, CD, Control, DISK, Ipmi, NETWORK},
    lock::BmcLock,
    login::log_in,
    redfish::Redfish,
    switch::{ModeSet, Override, Switch},
};
use crate::model::{
    BmcAddress, BmcConfig, BmcScheme, BootDevice, BootMode, PowerAction, PowerState,
};

const POWER_TIMEOUT: Duration = Duration::from_secs(60);
/// A clean shutdown takes as long as the operating system likes.
const SOFT_TIMEOUT: Duration = Duration::from_secs(300);
/// The least time off that the IPMI specification gives a power cycle.
const TIME_OFF: Duration = Duration::from_secs(1);
/// Some boards drop an "on" that comes too soon after an "off".
const ASK_AGAIN: Duration = Duration::from_secs(20);
/// After a refusal that may pass.
const ASK_SOON: Duration = Duration::from_millis(200);

enum Driver {
    Ipmi(Ipmi),
    Redfish(Redfish),
}

/// A login to one BMC. It holds that BMC's lock, and logs out when dropped.
pub struct Bmc {
    config: BmcConfig,
    address: BmcAddress,
    lock: Arc<BmcLock>,
    driver: Driver,
    /// When the machine will have been off for long enough to be switched on.
    rested: Instant,
    /// Whether it has told its power state. From then on, silence may be a link that is resetting.
    was_heard: bool,
}

impl Bmc {
    pub(super) async fn connect(
        config: &BmcConfig,
        address: BmcAddress,
        lock: Arc<BmcLock>,
    ) -> Result<Self, Cause> {
        let driver = match address.scheme {
            BmcScheme::Ipmi => Driver::Ipmi(log_in(config, &address, lock.clone()).await?),
            BmcScheme::Redfish { .. } => {
                match Redfish::connect(config, &address, lock.clone()).await {
                    Err(licence @ Cause::Licence(_)) => {
                        fall_back(config, &address, &lock, licence).await?
                    }
                    outcome => Driver::Redfish(outcome?),
                }
            }
        };
        Ok(Self {
            config: config.clone(),
            address,
            lock,
            driver,
            rested: Instant::now(),
            was_heard: false,
        })
    }

    /// Waits for a change that is under way to end.
    pub async fn power_state(&mut self) -> Result<PowerState, BmcError> {
        let state = self.settled_power().await;
        state.map_err(|cause| cause.at(&self.config.address))
    }

    /// Returns once the machine is in the state asked for, and says whether anything changed.
    /// A cycle of a machine that is off turns it on.
    pub async fn set_power(&mut self, action: PowerAction) -> Result<bool, BmcError> {
        let change = async {
            let state = match action {
                // A machine that is on its way up, or stuck on its way down, can be forced off.
                PowerAction::Off | PowerAction::Cycle => {
                    self.read_power().await?.unwrap_or(PowerState::On)
                }
                PowerAction::On | PowerAction::Soft => self.settled_power().await?,
            };
            match (action, state) {
                (PowerAction::On, PowerState::On) => return Ok(false),
                (PowerAction::Off | PowerAction::Soft, PowerState::Off) => return Ok(false),
                (PowerAction::On | PowerAction::Cycle, PowerState::Off) => {
                    self.reach(Switch::On).await?
                }
                (PowerAction::Off, _) => self.reach(Switch::Off).await?,
                (PowerAction::Soft, _) => self.reach(Switch::Soft).await?,
                // The BMC's own cycle can be neither repeated safely nor seen to have happened.
                (PowerAction::Cycle, _) => {
                    self.reach(Switch::Off).await?;
                    self.reach(Switch::On).await?;
                }
            }
            Ok(true)
        };
        change.await.map_err(|cause: Cause| cause.at(&self.config.address))
    }

    /// Lets other commands have the BMC for a while.
    pub async fn stand_aside(&mut self, time: Duration) -> Result<(), BmcError> {
        let back = self.lock.stand_aside(sleep_until(Instant::now() + time)).await;
        back.map_err(|cause| cause.at(&self.config.address))
    }

    /// Waits until a machine that was just switched off may be switched on.
    pub async fn rest(&mut self) {
        sleep_until(self.rested).await;
    }

    /// Sets the device for the next boot, or for every boot, and reads it back. With no mode,
    /// Redfish keeps the one that it has. IPMI must name one, and asks for UEFI, since some boards
    /// take a request for BIOS as an order to switch.
    pub async fn set_boot_device(
        &mut self,
        device: BootDevice,
        mode: Option<BootMode>,
        persistent: bool,
    ) -> Result<ModeSet, BmcError> {
        let outcome = self.set_override(Some(Override { device, mode, persistent })).await;
        outcome.map_err(|cause| cause.at(&self.config.address))
    }

    /// Returns the machine to its firmware's own boot order, and reads that back.
    pub async fn clear_boot_device(&mut self) -> Result<(), BmcError> {
        let outcome = self.set_override(None).await.map(drop);
        outcome.map_err(|cause| cause.at(&self.config.address))
    }

    /// Puts the image at a URL in the virtual CD drive, or with `None` empties it, and reads that
    /// back. Returns whether anything changed.
    pub async fn set_media(&mut self, image: Option<&str>) -> Result<bool, BmcError> {
        self.lock.check().map_err(|cause| cause.at(&self.config.address))?;
        let limit = self.limit(POWER_TIMEOUT);
        let outcome = match (&mut self.driver, self.address.scheme) {
            (Driver::Redfish(redfish), _) => redfish.set_media(image, limit).await,
            (_, BmcScheme::Redfish { .. }) => Err(Cause::Licence(String::new())),
            _ => Err(Cause::Config("IPMI has no virtual media; use a redfish:// address".into())),
        };
        outcome.map_err(|cause| {
            match cause {
                // The usual advice, to use IPMI, is no help here.
                Cause::Licence(_) => Cause::Other(
                    "licence required for virtual media; activate the BMC's licence".into(),
                ),
                cause => cause,
            }
            .at(&self.config.address)
        })
    }

    /// `since` is the age up to which logged events count.
    pub async fn health(&mut self, since: Duration) -> Result<Health, BmcError> {
        let health = match &mut self.driver {
            Driver::Ipmi(ipmi) => ipmi.health(since).await,
            Driver::Redfish(redfish) => redfish.health(since).await,
        };
        health.map_err(|cause| cause.at(&self.config.address))
    }

    /// Over IPMI they name only the kind of sensor, since the sensors' records take long to read.
    pub async fn recent_events(&mut self, since: Duration) -> Result<Vec<LogEvent>, BmcError> {
        let events = match &mut self.driver {
            Driver::Ipmi(ipmi) => ipmi.recent_events(since, &[]).await,
            Driver::Redfish(redfish) => redfish.recent_events(since).await,
        };
        events.map_err(|cause| cause.at(&self.config.address))
    }

    pub async fn survey(&mut self) -> Result<Survey, BmcError> {
        let survey = match &mut self.driver {
            Driver::Ipmi(ipmi) => ipmi.survey().await,
            Driver::Redfish(redfish) => redfish.survey(&self.address.host).await,
        };
        survey.map_err(|cause| cause.at(&self.config.address))
    }

    /// It changes nothing.
    pub async fn abilities(&mut self) -> Result<Abilities, BmcError> {
        let abilities = match &mut self.driver {
            Driver::Ipmi(ipmi) => Ok(ipmi.abilities(&self.config).await),
            Driver::Redfish(redfish) => redfish.abilities().await,
        };
        abilities.map_err(|cause| cause.at(&self.config.address))
    }

    pub async fn close(self) {
        match self.driver {
            Driver::Ipmi(mut ipmi) => ipmi.close().await,
            Driver::Redfish(redfish) => redfish.close().await,
        }
    }

    /// Whether a BMC that has answered may fail like this for a while around a change of power.
    fn may_recover(&self, cause: &Cause) -> bool {
        let is_blank = matches!((&self.driver, cause), (Driver::Redfish(_), Cause::Malformed(_)));
        self.was_heard && (cause.is_silence() || cause.is_passing() || is_blank)
    }

    /// The machine may have been switched off for this, so a passing failure is waited out.
    async fn set_override(&mut self, wanted: Option<Override>) -> Result<ModeSet, Cause> {
        let mut backoff = Backoff::new(self.limit(POWER_TIMEOUT));
        loop {
            let outcome = self.send_override(wanted).await;
            let is_worth_waiting =
                |cause: &Cause| matches!(cause, Cause::NotNow(_)) || self.may_recover(cause);
            if !outcome.as_ref().is_err_and(is_worth_waiting) || !backoff.wait().await {
                return outcome;
            }
        }
    }

    async fn send_override(&mut self, wanted: Option<Override>) -> Result<ModeSet, Cause> {
        self.lock.check()?;
        let mode = wanted.map(|wanted| wanted.mode.unwrap_or(BootMode::Uefi));
        let flags =
            wanted.map_or_else(BootFlags::default, |Override { device, persistent, .. }| {
                let selector = match device {
                    BootDevice::Network => NETWORK,
                    BootDevice::Disk => DISK,
                    BootDevice::Cd => CD,
                };
                BootFlags::new(selector, mode == Some(BootMode::Uefi), persistent)
            });
        loop {
            match &mut self.driver {
                Driver::Ipmi(ipmi) => {
                    let outcome = ipmi.set_boot_flags(flags).await;
                    let again = self.was_heard && recovered(ipmi, &outcome).await?;
                    let outcome = if again { ipmi.set_boot_flags(flags).await } else { outcome };
                    return outcome.map(|()| mode.map_or(ModeSet::Kept(None), ModeSet::Asked));
                }
                Driver::Redfish(redfish) => match redfish.set_override(wanted).await {
                    Err(licence @ Cause::Licence(_)) => self.fall_back(licence).await?,
                    outcome => return outcome,
                },
            }
        }
    }

    /// `None` while it goes from one state to the other.
    async fn read_power(&mut self) -> Result<Option<PowerState>, Cause> {
        let state = match &mut self.driver {
            Driver::Ipmi(ipmi) => {
                let outcome = ipmi.power_state().await;
                let again = self.was_heard && recovered(ipmi, &outcome).await?;
                Some(if again { ipmi.power_state().await? } else { outcome? })
            }
            Driver::Redfish(redfish) => redfish.power_state().await?,
        };
        self.was_heard = true;
        let (mut memory, system) = (self.lock.memory(), self.address.system.clone());
        match state {
            Some(state) => memory.power.insert(system, (state, Instant::now())),
            None => memory.power.remove(&system),
        };
        Ok(state)
    }

    async fn settled_power(&mut self) -> Result<PowerState, Cause> {
        let limit = self.limit(POWER_TIMEOUT);
        let mut backoff = Backoff::new(limit);
        loop {
            let failure = match self.read_power().await {
                Ok(Some(state)) => return Ok(state),
                Ok(None) => Cause::NotDone(format!(
                    "waited {} s, but the machine is still between on and off; try again, or use power off",
                    limit.as_secs()
                )),
                Err(cause) if self.may_recover(&cause) => cause,
                Err(cause) => return Err(cause),
            };
            if !backoff.wait().await {
                return Err(failure);
            }
        }
    }

    fn limit(&self, usual: Duration) -> Duration {
        self.config.power_timeout_seconds.map_or(usual, |it| Duration::from_secs(it.into()))
    }

    async fn send(&mut self, switch: Switch) -> Result<(), Cause> {
        self.lock.check()?;
        self.lock.memory().power.remove(&self.address.system);
        let command = match switch {
            Switch::On => Control::On,
            Switch::Off => Control::Off,
            Switch::Soft => Control::Soft,
        };
        loop {
            match &mut self.driver {
                Driver::Ipmi(ipmi) => return ipmi.control(command).await,
                Driver::Redfish(redfish) => match redfish.reset(switch).await {
                    Err(licence @ Cause::Licence(_)) => self.fall_back(licence).await?,
                    outcome => return outcome,
                },
            }
        }
    }

    async fn fall_back(&mut self, licence: Cause) -> Result<(), Cause> {
        self.driver = fall_back(&self.config, &self.address, &self.lock, licence).await?;
        Ok(())
    }

    async fn reach(&mut self, switch: Switch) -> Result<(), Cause> {
        self.rest().await;
        self.send_and_poll(switch).await?;
        if switch != Switch::On {
            self.rested = Instant::now() + TIME_OFF;
        }
        Ok(())
    }

    /// Sends a power command, and polls until it has had its effect.
    async fn send_and_poll(&mut self, switch: Switch) -> Result<(), Cause> {
        let (goal, limit, mut advice) = match switch {
            Switch::On => (
                PowerState::On,
                POWER_TIMEOUT,
                "off after power on; check its power supplies and event log",
            ),
            Switch::Soft => (
                PowerState::Off,
                SOFT_TIMEOUT,
                "on after a soft shutdown; its system may ignore the power button, so use power off",
            ),
            Switch::Off => {
                (PowerState::Off, POWER_TIMEOUT, "on after power off; reset the BMC and try again")
            }
        };
        let limit = self.limit(limit);
        let mut backoff = Backoff::new(limit);
        // A refusal that may pass, in which case the command is sent again at each look.
        let mut refusal = None;
        match self.send(switch).await {
            // The command may have run, and polling will tell.
            Err(cause) if cause.is_silence() || cause == Cause::Unconfirmed => {
                if switch == Switch::Soft {
                    advice =
                        "on, and the BMC never confirmed the shutdown; try again, or use power off";
                }
            }
            // A refusal may only mean that it is already so, as when a command was repeated.
            Err(_) if self.read_power().await == Ok(Some(goal)) => return Ok(()),
            // A second shutdown could interrupt the first, if that was begun after all.
            Err(cause) if cause.is_passing() && switch != Switch::Soft => refusal = Some(cause),
            outcome => outcome?,
        }
        let mut asked = Instant::now();
        loop {
            let failure = match self.read_power().await {
                Ok(state) if state == Some(goal) => return Ok(()),
                Ok(_) => {
                    let pause = if refusal.is_some() { ASK_SOON } else { ASK_AGAIN };
                    if switch != Switch::Soft && asked.elapsed() >= pause {
                        // Once one was accepted, only the state decides the outcome.
                        let again = self.send(switch).await;
                        (refusal, asked) = (refusal.and(again.err()), Instant::now());
                    }
                    refusal.clone().unwrap_or(Cause::NotDone(format!(
                        "waited {} s, but the machine is still {advice}",
                        limit.as_secs()
                    )))
                }
                Err(cause) if self.may_recover(&cause) => cause,
                Err(cause) => return Err(cause),
            };
            // Another replica may have switched it back, and then the goal never shows.
            self.lock.check()?;
            let has_time = match switch {
                // A shutdown can take minutes, and must not hold up the "off" that forces it.
                Switch::Soft => self.lock.stand_aside(backoff.wait()).await?,
                _ if refusal.is_none() && matches!(failure, Cause::NotDone(_)) => {
                    backoff.poll().await
                }
                _ => backoff.wait().await,
            };
            if !has_time {
                return Err(failure);
            }
        }
    }
}

/// Logs in again after silence, and says whether it did. A BMC that shares the host's NIC can lose
/// its link, and our login, at a power change.
async fn recovered<T>(ipmi: &mut Ipmi, outcome: &Result<T, Cause>) -> Result<bool, Cause> {
    if !outcome.as_ref().is_err_and(Cause::is_silence) {
        return Ok(false);
    }
    match ipmi.log_in().await {
        // A link that drops during a login can look like many things.
        Err(cause) if !cause.is_lasting() => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// IPMI needs no licence. If it fails too, the licence is still the cause to report.
async fn fall_back(
    config: &BmcConfig,
    address: &BmcAddress,
    lock: &Arc<BmcLock>,
    licence: Cause,
) -> Result<Driver, Cause> {
    match log_in(config, address, lock.clone()).await {
        Ok(ipmi) => {
            tracing::info!(bmc = config.address, "Redfish needs a licence here; using IPMI");
            Ok(Driver::Ipmi(ipmi))
        }
        Err(cause) => {
            let both = format!("{licence} (IPMI failed too: {cause})");
            Err(if cause.is_lasting() { Cause::Denied(both) } else { Cause::Other(both) })
        }
    }
}
