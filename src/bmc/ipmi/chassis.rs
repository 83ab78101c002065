//! Power, and the state of the chassis (IPMI 2.0, chapter 28).

use super::{Ipmi, fields::u32_at};
use crate::{
    bmc::{Cause, rmcp::Request},
    model::PowerState,
};

const GET_STATUS: &str = "Get Chassis Status";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Off = 0,
    On = 1,
    Cycle = 2,
    Reset = 3,
    Diagnostic = 4,
    Soft = 5,
}

/// What the machine does when the mains come back.
#[derive(Clone, Copy)]
pub enum RestorePolicy {
    AlwaysOff,
    Previous,
    AlwaysOn,
}

impl RestorePolicy {
    pub const ALL: [Self; 3] = [Self::AlwaysOff, Self::Previous, Self::AlwaysOn];
}

/// How long the identifying light shines.
#[derive(Clone, Copy)]
pub enum Identify {
    Default,
    /// 0 turns it off.
    Seconds(u8),
    Indefinitely,
}

/// One of the front panel's buttons.
#[derive(Clone, Copy)]
pub struct Button {
    pub may_be_disabled: bool,
    pub is_disabled: bool,
}

pub struct ChassisStatus {
    pub power: PowerState,
    pub overload: bool,
    pub interlock: bool,
    pub main_power_fault: bool,
    pub control_fault: bool,
    pub restore_policy: Option<RestorePolicy>,
    /// From bit 0: the mains failed, an overload, the interlock, a fault, and a command.
    pub last_power_events: u8,
    pub intrusion: bool,
    pub panel_lockout: bool,
    pub drive_fault: bool,
    pub cooling_fault: bool,
    /// Sleep, diagnostic interrupt, reset and power, if the BMC tells.
    pub buttons: Option<[Button; 4]>,
}

fn power_of(byte: u8) -> PowerState {
    if byte & 1 == 1 { PowerState::On } else { PowerState::Off }
}

pub struct PowerOnTime {
    pub minutes: u64,
    /// Whether the counter is finer than an hour.
    pub counts_minutes: bool,
}

impl Ipmi {
    pub async fn power_state(&mut self) -> Result<PowerState, Cause> {
        let [state] = self.fetch(Request::chassis(GET_STATUS, 0x01, &[])).await?;
        Ok(power_of(state))
    }

    pub async fn control(&mut self, control: Control) -> Result<(), Cause> {
        self.call(Request::chassis("Chassis Control", 0x02, &[control as u8])).await.map(drop)
    }

    /// What to send in place of `control`. When off, Supermicro refuses a cycle, and accepts a reset
    /// but does nothing.
    pub async fn workable_control(&mut self, control: Control) -> Result<Control, Cause> {
        let is_futile = matches!(control, Control::Cycle | Control::Reset)
            && self.power_state().await? == PowerState::Off;
        Ok(if is_futile { Control::On } else { control })
    }

    /// As `control`, but some BMCs refuse to do what is already so, and that is no failure.
    pub async fn ensure_control(&mut self, control: Control) -> Result<(), Cause> {
        let goal = match control {
            Control::On => Some(PowerState::On),
            Control::Off | Control::Soft => Some(PowerState::Off),
            _ => None,
        };
        match self.control(control).await {
            Err(Cause::Refused { .. })
                if goal.is_some() && self.power_state().await.ok() == goal =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub async fn chassis_status(&mut self) -> Result<ChassisStatus, Cause> {
        let data = self.call(Request::chassis(GET_STATUS, 0x01, &[])).await?;
        let [power, last_power_events, state, ref panel @ ..] = data[..] else {
            return Err(Cause::Malformed(GET_STATUS));
        };
        let buttons = |panel: &u8| {
            [8, 4, 2, 1].map(|bit| Button {
                may_be_disabled: panel >> 4 & bit != 0,
                is_disabled: panel & bit != 0,
            })
        };
        Ok(ChassisStatus {
            power: power_of(power),
            overload: power & 2 != 0,
            interlock: power & 4 != 0,
            main_power_fault: power & 8 != 0,
            control_fault: power & 0x10 != 0,
            restore_policy: RestorePolicy::ALL.get(usize::from(power >> 5 & 3)).copied(),
            last_power_events,
            intrusion: state & 1 != 0,
            panel_lockout: state & 2 != 0,
            drive_fault: state & 4 != 0,
            cooling_fault: state & 8 != 0,
            buttons: panel.first().map(buttons),
        })
    }

    pub async fn identify(&mut self, time: Identify) -> Result<(), Cause> {
        let data: &[u8] = match time {
            Identify::Default => &[],
            Identify::Seconds(seconds) => &[seconds],
            Identify::Indefinitely => &[0, 1],
        };
        self.call(Request::chassis("Chassis Identify", 0x04, data)).await.map(drop)
    }

    /// With `None` it changes nothing. Returns whether the BMC has each of [`RestorePolicy::ALL`].
    pub async fn set_restore_policy(
        &mut self,
        policy: Option<RestorePolicy>,
    ) -> Result<[bool; 3], Cause> {
        let code = policy.map_or(3, |policy| policy as u8);
        let reply = self.call(Request::chassis("Set Power Restore Policy", 0x06, &[code])).await?;
        Ok([1, 2, 4].map(|bit| reply.first().is_some_and(|supported| supported & bit != 0)))
    }

    pub async fn power_on_time(&mut self) -> Result<PowerOnTime, Cause> {
        let data: [u8; 5] = self.fetch(Request::chassis("Get POH Counter", 0x0f, &[])).await?;
        let minutes = u64::from(data[0]) * u64::from(u32_at(&data, 1));
        Ok(PowerOnTime { minutes, counts_minutes: data[0] < 60 })
    }

    /// A code of table 28-11.
    pub async fn restart_cause(&mut self) -> Result<u8, Cause> {
        let [cause] = self.fetch(Request::chassis("Get System Restart Cause", 0x07, &[])).await?;
        Ok(cause & 0x0f)
    }
}
