//! Power and boot device changes that are verified, over either protocol.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{
    BmcError, Cause,
    address::{Address, Scheme},
    ipmi::{Backoff, BootFlags, CD, Control, DISK, Ipmi, NETWORK},
    log_in,
    redfish::Redfish,
    turn::Turn,
};
use crate::model::{BmcConfig, BootDevice, BootMode, PowerAction, PowerState};

const POWER_TIMEOUT: Duration = Duration::from_secs(60);
/// A clean shutdown takes as long as the operating system likes.
const SOFT_TIMEOUT: Duration = Duration::from_secs(300);
/// The least time off that the IPMI specification gives a power cycle.
const TIME_OFF: Duration = Duration::from_secs(1);
/// Some boards drop an "on" that comes too soon after an "off".
const ASK_AGAIN: Duration = Duration::from_secs(20);

pub(super) enum Driver {
    Ipmi(Ipmi),
    Redfish(Redfish),
}

/// A login to one BMC. It holds that BMC's turn, and logs out when dropped.
pub struct Bmc {
    pub(super) config: BmcConfig,
    pub(super) address: Address,
    pub(super) turn: Arc<Turn>,
    pub(super) driver: Driver,
    /// When the machine will have been off for long enough to be switched on.
    rested: Instant,
}

impl Bmc {
    pub(super) async fn connect(
        config: &BmcConfig,
        address: Address,
        turn: Arc<Turn>,
    ) -> Result<Self, Cause> {
        let driver = match address.scheme {
            Scheme::Ipmi => Driver::Ipmi(log_in(config, &address, turn.clone()).await?),
            Scheme::Redfish { .. } => {
                match Redfish::connect(config, &address, turn.clone()).await {
                    Err(licence @ Cause::Licence(_)) => {
                        fall_back(config, &address, &turn, licence).await?
                    }
                    outcome => Driver::Redfish(outcome?),
                }
            }
        };
        Ok(Self { config: config.clone(), address, turn, driver, rested: Instant::now() })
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
                    self.reach(Control::On).await?
                }
                (PowerAction::Off, _) => self.reach(Control::Off).await?,
                (PowerAction::Soft, _) => self.reach(Control::Soft).await?,
                // The BMC's own cycle can be neither repeated safely nor seen to have happened.
                (PowerAction::Cycle, _) => {
                    self.reach(Control::Off).await?;
                    self.reach(Control::On).await?;
                }
            }
            Ok(true)
        };
        change.await.map_err(|cause: Cause| cause.at(&self.config.address))
    }

    /// Waits until a machine that was just switched off may be switched on.
    pub async fn rest(&mut self) {
        sleep_until(self.rested).await;
    }

    /// Sets the device for the next boot, or for every boot, and reads it back. With no mode,
    /// Redfish keeps the one that it has, and IPMI asks for BIOS.
    pub async fn set_boot_device(
        &mut self,
        device: BootDevice,
        mode: impl Into<Option<BootMode>>,
        persistent: bool,
    ) -> Result<(), BmcError> {
        let outcome = self.set_override(Some((device, mode.into(), persistent))).await;
        outcome.map_err(|cause| cause.at(&self.config.address))
    }

    /// Returns the machine to its firmware's own boot order, and reads that back.
    pub async fn clear_boot_device(&mut self) -> Result<(), BmcError> {
        let outcome = self.set_override(None).await;
        outcome.map_err(|cause| cause.at(&self.config.address))
    }

    /// Puts the image at a URL in the virtual CD drive, or with `None` empties it, and reads that
    /// back. Returns whether anything changed.
    pub async fn set_media(&mut self, image: Option<&str>) -> Result<bool, BmcError> {
        let outcome = match (&self.driver, self.address.scheme) {
            (Driver::Redfish(redfish), _) => {
                redfish.set_media(image, self.limit(POWER_TIMEOUT)).await
            }
            (_, Scheme::Redfish { .. }) => Err(Cause::Licence(String::new())),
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

    pub async fn close(self) {
        if let Driver::Ipmi(mut ipmi) = self.driver {
            ipmi.close().await;
        }
    }

    async fn set_override(
        &mut self,
        wanted: Option<(BootDevice, Option<BootMode>, bool)>,
    ) -> Result<(), Cause> {
        let flags = wanted.map_or_else(BootFlags::default, |(device, mode, persistent)| {
            let selector = match device {
                BootDevice::Network => NETWORK,
                BootDevice::Disk => DISK,
                BootDevice::Cd => CD,
            };
            BootFlags::new(selector, mode == Some(BootMode::Uefi), persistent)
        });
        loop {
            match &mut self.driver {
                Driver::Ipmi(ipmi) => return ipmi.set_boot_flags(flags).await,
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
            Driver::Ipmi(ipmi) => Some(ipmi.power_state().await?),
            Driver::Redfish(redfish) => redfish.power_state().await?,
        };
        let (mut memory, system) = (self.turn.memory(), self.address.system.clone());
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
            if let Some(state) = self.read_power().await? {
                return Ok(state);
            }
            if !backoff.wait().await {
                return Err(Cause::NotDone(format!(
                    "waited {} s, but the machine is still between on and off; try again, or use power off",
                    limit.as_secs()
                )));
            }
        }
    }

    fn limit(&self, usual: Duration) -> Duration {
        self.config.power_timeout_seconds.map_or(usual, |it| Duration::from_secs(it.into()))
    }

    async fn control(&mut self, control: Control) -> Result<(), Cause> {
        self.turn.memory().power.remove(&self.address.system);
        loop {
            match &mut self.driver {
                Driver::Ipmi(ipmi) => return ipmi.control(control).await,
                Driver::Redfish(redfish) => match redfish.control(control).await {
                    Err(licence @ Cause::Licence(_)) => self.fall_back(licence).await?,
                    outcome => return outcome,
                },
            }
        }
    }

    async fn fall_back(&mut self, licence: Cause) -> Result<(), Cause> {
        self.driver = fall_back(&self.config, &self.address, &self.turn, licence).await?;
        Ok(())
    }

    async fn reach(&mut self, control: Control) -> Result<(), Cause> {
        self.rest().await;
        self.send_and_poll(control).await?;
        if control != Control::On {
            self.rested = Instant::now() + TIME_OFF;
        }
        Ok(())
    }

    /// Sends a power command, and polls until it has had its effect.
    async fn send_and_poll(&mut self, control: Control) -> Result<(), Cause> {
        let (goal, limit, advice) = match control {
            Control::On => (
                PowerState::On,
                POWER_TIMEOUT,
                "off after power on; check its power supplies and event log",
            ),
            Control::Soft => (
                PowerState::Off,
                SOFT_TIMEOUT,
                "on after a soft shutdown; its system may ignore the power button, so use power off",
            ),
            _ => {
                (PowerState::Off, POWER_TIMEOUT, "on after power off; reset the BMC and try again")
            }
        };
        let limit = self.limit(limit);
        let mut backoff = Backoff::new(limit);
        match self.control(control).await {
            // The command may have run, and polling will tell.
            Err(cause) if cause.is_silence() || cause == Cause::Unconfirmed => {}
            // A refusal may only mean that it is already so, as when a command was repeated.
            Err(_) if self.read_power().await == Ok(Some(goal)) => return Ok(()),
            outcome => outcome?,
        }
        let mut asked = Instant::now();
        loop {
            let failure = match self.read_power().await {
                Ok(state) if state == Some(goal) => return Ok(()),
                Ok(_) => {
                    if control != Control::Soft && asked.elapsed() >= ASK_AGAIN {
                        // The first was accepted, so only the state decides the outcome.
                        drop(self.control(control).await);
                        asked = Instant::now();
                    }
                    Cause::NotDone(format!(
                        "waited {} s, but the machine is still {advice}",
                        limit.as_secs()
                    ))
                }
                // A BMC that shares the host's NIC can lose its link, and our login, at a power change.
                Err(cause) if cause.is_silence() => {
                    if let Driver::Ipmi(ipmi) = &mut self.driver {
                        drop(ipmi.log_in().await);
                    }
                    cause
                }
                Err(cause) => return Err(cause),
            };
            let has_time = match control {
                // A shutdown can take minutes, and must not hold up the "off" that forces it.
                Control::Soft => self.turn.stand_aside(backoff.wait()).await,
                _ => backoff.wait().await,
            };
            if !has_time {
                return Err(failure);
            }
        }
    }
}

/// IPMI needs no licence. If it fails too, the licence is still the cause to report.
async fn fall_back(
    config: &BmcConfig,
    address: &Address,
    turn: &Arc<Turn>,
    licence: Cause,
) -> Result<Driver, Cause> {
    match log_in(config, address, turn.clone()).await {
        Ok(ipmi) => {
            tracing::info!(bmc = config.address, "Redfish needs a licence here; using IPMI");
            Ok(Driver::Ipmi(ipmi))
        }
        Err(cause) => Err(Cause::Other(format!("{licence} (IPMI failed too: {cause})"))),
    }
}
