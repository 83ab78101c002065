//! The boot override.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{
    Redfish,
    http::Response,
    json::{begins, clip, link, list},
};
use crate::{
    bmc::{
        Cause,
        backoff::Backoff,
        switch::{ModeSet, Override},
    },
    model::{BootDevice, BootMode},
};

pub const TARGET: &str = "BootSourceOverrideTarget";
pub const ENABLED: &str = "BootSourceOverrideEnabled";
pub const MODE: &str = "BootSourceOverrideMode";
const WHAT: &str = "the boot override";
/// Some BMCs apply a change a moment after they accept it.
const SETTLE: Duration = Duration::from_secs(3);

type Fields = Map<String, Value>;
/// Each resource that was changed, and the fields that it was sent.
type Written = Vec<(String, Fields)>;

impl Redfish {
    /// Sets it, or with `None` clears it.
    pub async fn set_override(&mut self, wanted: Option<Override>) -> Result<ModeSet, Cause> {
        self.before_change().await?;
        let system = self.client.get(&self.system).await?;
        let settings = self.settings(&system.body).await?;
        let shown = |resource: &Response| resource.body["Boot"][MODE].as_str().map(String::from);
        let pending = settings.as_ref().and_then(|(_, settings)| shown(settings));
        // A system that shows no mode has only one.
        let present = shown(&system).or(pending.clone()).filter(|_| !self.omit_mode);
        // Supermicro shows "Legacy" until it is told otherwise, whatever its firmware is set to.
        let guess = begins(&system.body["Manufacturer"], "Supermicro").then_some(BootMode::Uefi);
        let asked = wanted.and_then(|wanted| wanted.mode.or(guess)).filter(|_| present.is_some());
        let name = |mode| if mode == BootMode::Uefi { "UEFI" } else { "Legacy" }.to_owned();
        let mode = asked.map(name).or(present.clone());

        let (target, enabled) = match wanted {
            None => ("None", "Disabled"),
            Some(Override { device, persistent, .. }) => {
                let target = match device {
                    BootDevice::Network => "Pxe",
                    BootDevice::Disk => "Hdd",
                    BootDevice::Cd if begins(&system.body["Manufacturer"], "Dell") => {
                        return self.choose_dell_cd(&system.body, persistent).await;
                    }
                    BootDevice::Cd => cd_boot_target(&system.body),
                };
                (target, if persistent { "Continuous" } else { "Once" })
            }
        };
        // Supermicro resets any of the three fields that a request leaves out.
        let mut boot =
            Fields::from_iter([(TARGET.into(), target.into()), (ENABLED.into(), enabled.into())]);
        boot.extend(mode.clone().map(|mode| (MODE.into(), mode.into())));
        let is_same_mode = mode == present && (pending.is_none() || mode == pending);
        let written = match self.write(&boot, &system, settings.as_ref()).await {
            // HPE and older Dell boards refuse the field, even with the value that it has.
            Err(Cause::Rejected(_)) if is_same_mode && boot.remove(MODE).is_some() => {
                let system = self.client.get(&self.system).await?;
                self.write(&boot, &system, self.settings(&system.body).await?.as_ref()).await?
            }
            Err(Cause::Rejected(refusal)) if mode != present => {
                return Err(Cause::Rejected(format!(
                    "{refusal}. If it will not change the firmware mode, change that in the firmware's setup, or correct boot_mode"
                )));
            }
            outcome => outcome?,
        };
        let is_pending = self.read_back(&written, present.as_deref()).await?;
        Ok(match asked {
            Some(mode) if is_pending => ModeSet::Pending(mode),
            Some(mode) => ModeSet::Asked(mode),
            None => ModeSet::Kept(
                boot.get(MODE)
                    .map(|sent| if sent == "UEFI" { BootMode::Uefi } else { BootMode::Bios }),
            ),
        })
    }

    /// The resource that takes changes in the system's place, if it has one.
    async fn settings(&self, system: &Value) -> Result<Option<(String, Response)>, Cause> {
        let path = link(&system["@Redfish.Settings"]["SettingsObject"]);
        let Some(path) = path.filter(|path| *path != self.system) else { return Ok(None) };
        match self.client.get(path).await {
            // AMI's does not exist until it is written.
            Err(Cause::Rejected(_)) => Ok(Some((path.into(), Response::default()))),
            outcome => Ok(Some((path.into(), outcome?))),
        }
    }

    /// The settings get the fields that they list, and the system the rest. Each of the two stands
    /// in for the other, if that refuses.
    async fn write(
        &self,
        boot: &Fields,
        system: &Response,
        settings: Option<&(String, Response)>,
    ) -> Result<Written, Cause> {
        let patch = async |path: &str, read: &Response, fields: &Fields| {
            let response = self.client.patch(path, read, &json!({"Boot": fields})).await?;
            self.client.accept(WHAT, response).map(|_| (path.to_owned(), fields.clone()))
        };
        let Some((path, settings)) = settings else {
            return Ok(vec![patch(&self.system, system, boot).await?]);
        };
        let (listed, rest): (Fields, Fields) = boot
            .clone()
            .into_iter()
            .partition(|(name, _)| settings.body["Boot"].get(name).is_some());
        let mut written = Vec::new();
        if !listed.is_empty() {
            match patch(path, settings, &listed).await {
                Err(refusal @ Cause::Rejected(_)) => {
                    return instead(patch(&self.system, system, boot).await, refusal);
                }
                outcome => written.push(outcome?),
            }
        }
        if !rest.is_empty() {
            // The first change may have given either a new ETag.
            let again =
                if written.is_empty() { None } else { Some(self.client.get(&self.system).await?) };
            match patch(&self.system, again.as_ref().unwrap_or(system), &rest).await {
                Err(refusal @ Cause::Rejected(_)) => {
                    let read = self.settings(&system.body).await?.unwrap_or_default().1;
                    return instead(patch(path, &read, boot).await, refusal);
                }
                outcome => written.push(outcome?),
            }
        }
        Ok(written)
    }

    /// Returns whether all but the mode shows, which Dell changes only at the next boot.
    async fn read_back(&self, written: &Written, old_mode: Option<&str>) -> Result<bool, Cause> {
        let sent = Value::from_iter(written.iter().flat_map(|(_, fields)| fields.clone()));
        let mut backoff = Backoff::new(SETTLE);
        loop {
            let mut kept = json!({});
            for (path, fields) in written {
                let mut boot = self.client.get(path).await?.body["Boot"].clone();
                // Settings that were applied at once may be empty again.
                if *path != self.system && fields.keys().all(|name| boot[name].is_null()) {
                    boot = self.client.get(&self.system).await?.body["Boot"].clone();
                }
                fields.keys().for_each(|name| kept[name] = boot[name].clone());
            }
            let Some(field) = difference(&sent, &kept) else { return Ok(false) };
            if backoff.wait().await {
                continue;
            }
            if field == MODE && kept[MODE].as_str() == old_mode {
                return Ok(true);
            }
            return Err(Cause::NotDone(format!(
                "it accepted {field} {} but reports {}; update its firmware, or use an ipmi:// address",
                sent[field],
                clip(&kept[field].to_string())
            )));
        }
    }

    /// To Dell, the standard's `Cd` is a physical drive. The virtual one is the manager's setting.
    async fn choose_dell_cd(&self, system: &Value, persistent: bool) -> Result<ModeSet, Cause> {
        let lacking = || {
            Cause::Other(
                "this iDRAC cannot be told to boot its virtual CD; choose that on its own page"
                    .into(),
            )
        };
        let manager = link(&system["Links"]["ManagedBy"][0]).ok_or_else(lacking)?;
        let path = format!("{}/Attributes", manager.trim_end_matches('/'));
        let read = match self.client.get(&path).await {
            Err(Cause::Rejected(_)) => return Err(lacking()),
            outcome => outcome?,
        };
        let (device, once) =
            ("ServerBoot.1.FirstBootDevice", if persistent { "Disabled" } else { "Enabled" });
        let change = json!({"Attributes": {device: "VCD-DVD", "ServerBoot.1.BootOnce": once}});
        self.client.accept(WHAT, self.client.patch(&path, &read, &change).await?)?;
        let mut backoff = Backoff::new(SETTLE);
        while self.client.get(&path).await?.body["Attributes"][device] != "VCD-DVD" {
            if !backoff.wait().await {
                return Err(lacking());
            }
        }
        Ok(ModeSet::Kept(None))
    }
}

/// If the stand-in refuses too, the first refusal says more.
fn instead(second: Result<(String, Fields), Cause>, first: Cause) -> Result<Written, Cause> {
    match second {
        Err(Cause::Rejected(_)) => Err(first),
        outcome => Ok(vec![outcome?]),
    }
}

/// The first field of a boot override that did not take.
fn difference(sent: &Value, kept: &Value) -> Option<&'static str> {
    if sent[ENABLED] == "Disabled" {
        return (kept[ENABLED] != "Disabled" && kept[TARGET] != "None").then_some(ENABLED);
    }
    // As over IPMI, many BMCs do not keep the difference between once and always.
    let is_on = kept[ENABLED] == "Once" || kept[ENABLED] == "Continuous";
    let differs = |field: &&str| sent.get(field).is_some_and(|value| *value != kept[field]);
    (!is_on).then_some(ENABLED).or([TARGET, MODE].into_iter().find(differs))
}

/// Most Supermicro boards call the virtual drive `UsbCd`, and keep `Cd` for a real one.
fn cd_boot_target(system: &Value) -> &'static str {
    let allowed = list(&system["Boot"][format!("{TARGET}@Redfish.AllowableValues")]);
    let allows = |target: &str| allowed.iter().any(|it| it == target);
    let is_supermicro =
        begins(&system["Manufacturer"], "Supermicro") && !begins(&system["Model"], "ARS-111GL-NHR");
    if allows("UsbCd") && (is_supermicro || !allows("Cd")) { "UsbCd" } else { "Cd" }
}
