//! Whether a BMC has what a provision needs, as far as Redfish tells without changing anything.

use serde_json::Value;

use super::{
    Redfish,
    boot::{ENABLED, MODE, TARGET},
    json::clip,
    power_of, reset_types,
};
use crate::bmc::{Abilities, Cause, switch::Switch};

fn text(value: &Value) -> &str {
    clip(value.as_str().unwrap_or("not given"))
}

/// A service need not list what it allows.
fn allows(resource: &Value, field: &str, names: &[&str]) -> bool {
    let allowed = resource[format!("{field}@Redfish.AllowableValues")].as_array();
    allowed.is_none_or(|all| names.iter().any(|name| all.iter().any(|it| it == name)))
}

impl Redfish {
    pub async fn abilities(&mut self) -> Result<Abilities, Cause> {
        // A provision would check that the system is still the only one.
        self.before_change().await?;
        let system = self.read_system().await?;
        let manager = self.client.follow(&system["Links"]["ManagedBy"][0]).await;
        let has_session = self.lock.memory().sessions.is_some();
        let how = if has_session { "a session" } else { "Basic authentication" };
        Ok(Abilities {
            login: format!("Redfish with {how}"),
            firmware: manager.map(|manager| {
                let [bmc, bios] = [&manager["FirmwareVersion"], &system["BiosVersion"]].map(text);
                format!("the BMC's version is {bmc}, and the BIOS's is {bios}")
            }),
            power: power(&system),
            boot_device: boot_device(&system["Boot"]),
        })
    }
}

fn power(system: &Value) -> Result<String, Cause> {
    let state = power_of(system)?.map_or("between on and off", |state| state.name());
    let action = &system["Actions"]["#ComputerSystem.Reset"];
    let needed = [Switch::On, Switch::Off].map(reset_types);
    match needed.into_iter().find(|names| !allows(action, "ResetType", names)) {
        // Dell lists only those that suit the present state.
        Some(names) => Ok(format!("the machine is {state}; {} is not offered now", names[0])),
        None => Ok(format!("the machine is {state}")),
    }
}

fn boot_device(boot: &Value) -> Result<String, Cause> {
    if !boot.is_object() || !allows(boot, TARGET, &["Pxe"]) {
        return Err(Cause::Other(
            "it offers no override to the network; update its firmware, or use an ipmi:// address"
                .into(),
        ));
    }
    let [enabled, target, mode] = [ENABLED, TARGET, MODE].map(|field| text(&boot[field]));
    Ok(format!("the override is {enabled}, its target is {target}, and its mode is {mode}"))
}
