//! Whether a BMC has what a provision needs, as far as IPMI tells without changing anything.

use super::{
    CD, DISK, Ipmi, NETWORK, Privilege, channels::CURRENT, names, sol_settings::rate_name,
};
use crate::{
    bmc::{Abilities, Cause},
    model::{self, BmcConfig},
};

impl Ipmi {
    pub async fn abilities(&mut self, config: &BmcConfig) -> Abilities {
        Abilities {
            login: self.suite.map_or("IPMI 1.5".into(), |suite| {
                format!("IPMI 2.0 with cipher suite {}", suite.id)
            }),
            firmware: self.device_id().await.map(|id| {
                let (version, maker, product) = (id.firmware, id.manufacturer, id.product);
                format!("version {version}, manufacturer {maker}, product {product:#06x}")
            }),
            power: self.power_ability(config).await,
            boot_device: self.boot_ability().await,
        }
    }

    async fn power_ability(&mut self, config: &BmcConfig) -> Result<String, Cause> {
        let status = self.chassis_status().await?;
        let state = format!("the machine is {}", status.power.name());
        if let Some(low @ (model::Privilege::Callback | model::Privilege::User)) = config.privilege
        {
            return Err(Cause::Config(format!(
                "{state}, but the privilege level {} may not switch it; set privilege to operator or administrator",
                Privilege(low as u8)
            )));
        }
        let faults = [
            (status.overload, "a power overload"),
            (status.interlock, "an open interlock"),
            (status.main_power_fault, "a fault in the main power"),
            (status.control_fault, "that its last change of power failed"),
        ];
        match faults.into_iter().find(|(is_set, _)| *is_set) {
            Some((_, fault)) => Err(Cause::Other(format!(
                "{state}, and the BMC reports {fault}; check the power supplies and the event log"
            ))),
            None => Ok(state),
        }
    }

    async fn boot_ability(&mut self) -> Result<String, Cause> {
        let option = self.boot_option([5, 0, 0]).await?;
        let flags = self.read_boot_flags(&option.data).await?;
        let device = match flags.selector() {
            selector if selector == 0 || !flags.is_valid() => {
                return Ok("no override is set".into());
            }
            NETWORK => "the network".into(),
            DISK => "the disk".into(),
            CD => "the CD".into(),
            other => format!("device {other:#04x}"),
        };
        let when = if flags.is_persistent() { "every" } else { "the next" };
        let mode = if flags.is_uefi() { "UEFI" } else { "BIOS" };
        Ok(format!("{when} boot is from {device}, in {mode} mode"))
    }

    /// It opens no console, since that could close someone else's.
    pub async fn console_ability(&mut self) -> Result<String, Cause> {
        let sol = self.sol_settings(CURRENT).await?;
        if !sol.is_enabled {
            return Err(Cause::Other(
                "Serial-over-LAN is off; turn it on with the IPMI command `sol set enabled true`"
                    .into(),
            ));
        }
        let rate = names::or_unknown(rate_name(sol.live_rate), sol.live_rate);
        Ok(format!("Serial-over-LAN is on, and its rate in kbit/s is {rate}"))
    }
}
