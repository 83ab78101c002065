//! The few Redfish calls behind power, boot override and virtual media.

mod http;
mod media;
mod tls;

use std::{sync::Arc, time::Duration};

use hyper::{Method, StatusCode};
use serde_json::{Value, json};
pub use tls::parse_pin;

use self::http::{Http, Response};
use super::{
    Cause,
    backoff::{Backoff, PATIENCE},
    lock::BmcLock,
    switch::Switch,
};
use crate::model::{BmcAddress, BmcConfig, BootDevice, BootMode, PowerState, Workaround};

const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
const MODE: &str = "BootSourceOverrideMode";
/// Some BMCs apply a change a moment after they accept it.
const SETTLE: Duration = Duration::from_secs(3);

pub struct Redfish {
    http: Http,
    lock: Arc<BmcLock>,
    username: String,
    omit_mode: bool,
    system: String,
}

impl Redfish {
    /// Finds the system, and proves the password by reading it.
    pub async fn connect(
        config: &BmcConfig,
        address: &BmcAddress,
        lock: Arc<BmcLock>,
    ) -> Result<Self, Cause> {
        let mut redfish = Self {
            http: Http::new(config, address).await?,
            lock,
            username: config.username.clone(),
            omit_mode: config.workarounds.contains(&Workaround::OmitBootMode),
            system: String::new(),
        };
        redfish.system = match &address.system {
            Some(system) => system.clone(),
            None => redfish.only_system().await?,
        };
        redfish.get(&redfish.system).await?;
        Ok(redfish)
    }

    async fn only_system(&self) -> Result<String, Cause> {
        let systems = self.get("/redfish/v1/Systems").await?.body;
        let members = list(&systems["Members"]);
        match members.first().and_then(link) {
            Some(path) if members.len() == 1 => Ok(path.to_owned()),
            // Guessing could reinstall the wrong one.
            Some(path) => Err(Cause::Config(format!(
                "it manages {} systems; add one's path to the address, such as {}",
                members.len(),
                clip(path)
            ))),
            None => Err(Cause::Other("it lists no system; check the address".into())),
        }
    }

    /// `None` while it goes from one state to the other.
    pub async fn power_state(&self) -> Result<Option<PowerState>, Cause> {
        match self.get(&self.system).await?.body["PowerState"].as_str() {
            Some("On" | "Paused") => Ok(Some(PowerState::On)),
            Some("Off") => Ok(Some(PowerState::Off)),
            Some("PoweringOn" | "PoweringOff") => Ok(None),
            _ => Err(Cause::Malformed("a request for the power state")),
        }
    }

    pub async fn reset(&self, switch: Switch) -> Result<(), Cause> {
        let names: &[&str] = match switch {
            Switch::On => &["On", "ForceOn"],
            Switch::Off => &["ForceOff"],
            Switch::Soft => &["GracefulShutdown"],
        };
        let system = self.get(&self.system).await?.body;
        let action = &system["Actions"]["#ComputerSystem.Reset"];
        let allowed = action["ResetType@Redfish.AllowableValues"].as_array();
        let name = names.iter().find(|name| allowed.is_some_and(|all| all.contains(&json!(name))));
        let name = name.unwrap_or(&names[0]);
        let usual = format!("{}/Actions/ComputerSystem.Reset", self.system.trim_end_matches('/'));
        let path = action["target"].as_str().unwrap_or(&usual);
        let response =
            self.send(Method::POST, path, Some(&json!({"ResetType": name})), None).await?;
        self.accept(&format!("reset type {name}"), response).map(drop)
    }

    /// Sets the device, mode and persistence of the boot override, or with `None` clears it.
    pub async fn set_override(
        &self,
        wanted: Option<(BootDevice, Option<BootMode>, bool)>,
    ) -> Result<(), Cause> {
        let system = self.get(&self.system).await?;
        // Supermicro resets any of the three fields that a request leaves out.
        let mut boot = json!({TARGET: "None", ENABLED: "Disabled"});
        let mut mode = system.body["Boot"][MODE].clone();
        if let Some((device, wanted_mode, persistent)) = wanted {
            boot[TARGET] = match device {
                BootDevice::Network => "Pxe",
                BootDevice::Disk => "Hdd",
                BootDevice::Cd => cd_boot_target(&system.body),
            }
            .into();
            boot[ENABLED] = if persistent { "Continuous" } else { "Once" }.into();
            // A system that shows no mode has only one.
            if let Some(wanted_mode) = wanted_mode.filter(|_| mode.is_string()) {
                mode = if wanted_mode == BootMode::Uefi { "UEFI" } else { "Legacy" }.into();
            }
        }
        if mode.is_string() && !self.omit_mode {
            boot[MODE] = mode;
        }
        self.patch(system, &json!({"Boot": boot})).await?;

        let mut backoff = Backoff::new(SETTLE);
        loop {
            let kept = &self.get(&self.system).await?.body["Boot"];
            let Some(field) = difference(&boot, kept) else { return Ok(()) };
            if !backoff.wait().await {
                return Err(Cause::NotDone(format!(
                    "it accepted {field} {} but reports {}; update its firmware, or use an ipmi:// address",
                    boot[field],
                    clip(&kept[field].to_string())
                )));
            }
        }
    }

    /// Some BMCs need the ETag, some refuse a weak one, and some refuse any.
    async fn patch(&self, system: Response, change: &Value) -> Result<(), Cause> {
        let etag = system.etag.as_deref().or(system.body["@odata.etag"].as_str());
        let etag = etag.filter(|tag| !tag.trim_start_matches("W/").trim_matches('"').is_empty());
        let strong = etag.and_then(|tag| tag.strip_prefix("W/"));
        let mut tags = etag.into_iter().chain(strong);
        loop {
            let tag = tags.next();
            let response = self.send(Method::PATCH, &self.system, Some(change), tag).await?;
            if tag.is_none() || !matches!(response.status.as_u16(), 400 | 412) {
                return self.accept("the boot override", response).map(drop);
            }
        }
    }

    async fn get(&self, path: &str) -> Result<Response, Cause> {
        let response = self.send(Method::GET, path, None, None).await?;
        self.accept(&format!("reading {}", clip(path)), response)
    }

    /// Follows one redirect, and waits out a BMC that says it is busy and so has done nothing.
    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<Response, Cause> {
        let (mut backoff, mut moved) = (Backoff::new(PATIENCE), None);
        loop {
            self.lock.pace().await;
            let path = moved.as_deref().unwrap_or(path);
            let response = self.http.send(method.clone(), path, body, etag).await?;
            // HPE's BMCs redirect to the same path with a slash at its end. After a 302 or a 303,
            // a change may have been made.
            let redirects = matches!(response.status.as_u16(), 301 | 307 | 308)
                || (method == Method::GET && response.status.is_redirection());
            if redirects && moved.is_none() && response.location.is_some() {
                moved = response.location;
            } else if !matches!(response.status.as_u16(), 429 | 503) || !backoff.wait().await {
                return Ok(response);
            }
        }
    }

    fn accept(&self, what: &str, response: Response) -> Result<Response, Cause> {
        let Response { status, body, .. } = &response;
        if status.is_success() {
            return Ok(response);
        }
        let error = &body["error"];
        let whole = error.to_string();
        let message =
            error["@Message.ExtendedInfo"][0]["Message"].as_str().or(error["message"].as_str());
        let detail = message.map(|text| format!(" ({})", clip(text))).unwrap_or_default();
        let advice = match *status {
            _ if whole.contains("OemLicenseNotPassed") || whole.contains("LicenseRequired") => {
                return Err(Cause::Licence(what.to_owned()));
            }
            StatusCode::UNAUTHORIZED => {
                let user = &self.username;
                return Err(Cause::Denied(format!(
                    "wrong password, or unknown user {user:?}; check both"
                )));
            }
            StatusCode::FORBIDDEN => "give the user the Operator or Administrator role",
            StatusCode::NOT_FOUND => "check the address, and that the BMC has Redfish",
            _ if status.is_redirection() => "check the address, and use redfish:// if it needs TLS",
            _ if whole.contains(MODE) => "try the omit_boot_mode workaround",
            _ => "look at the BMC's own log",
        };
        Err(Cause::Other(format!("{what} failed with HTTP {status}{detail}; {advice}")))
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

/// Bounds a BMC's text for use in an error.
/// Most Supermicro boards call the virtual drive `UsbCd`, and keep `Cd` for a real one.
fn cd_boot_target(system: &Value) -> &'static str {
    let allowed = list(&system["Boot"][format!("{TARGET}@Redfish.AllowableValues")]);
    let allows = |target: &str| allowed.iter().any(|it| it == target);
    let vendor = system["Manufacturer"].as_str().unwrap_or_default();
    let is_supermicro = vendor.eq_ignore_ascii_case("supermicro");
    if allows("UsbCd") && (is_supermicro || !allows("Cd")) { "UsbCd" } else { "Cd" }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

fn link(reference: &Value) -> Option<&str> {
    reference["@odata.id"].as_str()
}

fn list(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use crate::{bmc::Bmcs, model::BmcConfig};

    #[tokio::test]
    async fn a_refused_password_is_not_worth_another_try() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("redfish+http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            lines.get_mut().write_all(b"HTTP/1.1 401 -\r\n\r\n").await.unwrap();
        });
        let config = BmcConfig { address, ..BmcConfig::default() };
        let error = Bmcs::default().connect(&config).await.err().unwrap();
        assert!(error.cause.is_lasting(), "{error}");
    }
}
