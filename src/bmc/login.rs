//! An IPMI login, from a machine's settings.

use std::sync::Arc;

use super::{Cause, config, ipmi::Ipmi, lock::BmcLock};
use crate::model::{BmcAddress, BmcConfig, BmcScheme, IPMI_PORT};

pub async fn log_in(
    config: &BmcConfig,
    address: &BmcAddress,
    lock: Arc<BmcLock>,
) -> Result<Ipmi, Cause> {
    let port = match address.scheme {
        BmcScheme::Ipmi => address.port,
        // IPMI knows one machine, and a guess could switch off or type on another.
        BmcScheme::Redfish { .. } if address.system.is_some() && config.ipmi_port.is_none() => {
            return Err(Cause::Config(
                "IPMI may reach another system than the one in the address; set ipmi_port if it reaches this one".into(),
            ));
        }
        BmcScheme::Redfish { .. } => config.ipmi_port.unwrap_or(IPMI_PORT),
    };
    let login = config::read_login(config).await?;
    let mut ipmi = Ipmi::remote(&address.host, port, login).with_lock(lock);
    ipmi.uefi_disk_selector = config.uefi_disk_selector;
    ipmi.log_in().await?;
    Ok(ipmi)
}
