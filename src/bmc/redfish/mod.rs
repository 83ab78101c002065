//! The few Redfish calls behind power, boot override, virtual media, health and discovery.

mod boot;
mod client;
mod health;
mod http;
mod json;
mod links;
mod media;
mod pinned;
mod root;
mod survey;
mod tls;

use std::{sync::Arc, time::Duration};

use hyper::Method;
pub use root::{ServiceRoot, read_root};
use serde_json::{Value, json};
pub use tls::parse_pin;

use self::{
    client::Client,
    json::{clip, link, list},
};
use super::{Cause, Health, LogEvent, Survey, lock::BmcLock, switch::Switch};
use crate::model::{BmcAddress, BmcConfig, PowerState, Workaround};

pub struct Redfish {
    client: Client,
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
            client: Client::new(config, address, lock).await?,
            omit_mode: config.workarounds.contains(&Workaround::OmitBootMode),
            system: String::new(),
        };
        redfish.system = match &address.system {
            Some(system) => system.clone(),
            None => redfish.only_system().await?,
        };
        redfish.client.get(&redfish.system).await?;
        Ok(redfish)
    }

    async fn only_system(&self) -> Result<String, Cause> {
        let systems = self.client.get("/redfish/v1/Systems").await?.body;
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
        power_of(&self.client.get(&self.system).await?.body)
    }

    pub async fn health(&self, since: Duration) -> Result<Health, Cause> {
        let system = self.client.get(&self.system).await?.body;
        let parts = health::parts(&self.client, &system).await?;
        let events = health::recent_events(&self.client, &system, since).await?;
        Ok(Health { power: power_of(&system).unwrap_or_default(), events, ..parts })
    }

    pub async fn recent_events(&self, since: Duration) -> Result<Vec<LogEvent>, Cause> {
        let system = self.client.get(&self.system).await?.body;
        health::recent_events(&self.client, &system, since).await
    }

    /// `host` is where the BMC was reached.
    pub async fn survey(&self, host: &str) -> Result<Survey, Cause> {
        let system = self.client.get(&self.system).await?.body;
        let survey = survey::survey(&self.client, &system, host).await?;
        Ok(Survey { power: power_of(&system).unwrap_or_default(), ..survey })
    }

    pub async fn reset(&self, switch: Switch) -> Result<(), Cause> {
        let names: &[&str] = match switch {
            Switch::On => &["On", "ForceOn"],
            Switch::Off => &["ForceOff"],
            Switch::Soft => &["GracefulShutdown"],
        };
        let system = self.client.get(&self.system).await?.body;
        let action = &system["Actions"]["#ComputerSystem.Reset"];
        let allowed = action["ResetType@Redfish.AllowableValues"].as_array();
        let name = names.iter().find(|name| allowed.is_some_and(|all| all.contains(&json!(name))));
        let name = name.unwrap_or(&names[0]);
        let usual = format!("{}/Actions/ComputerSystem.Reset", self.system.trim_end_matches('/'));
        let path = action["target"].as_str().unwrap_or(&usual);
        let response =
            self.client.send(Method::POST, path, Some(&json!({"ResetType": name})), None).await?;
        self.client.accept(&format!("reset type {name}"), response).map(drop)
    }

    pub async fn close(&self) {
        self.client.close().await;
    }
}

fn power_of(system: &Value) -> Result<Option<PowerState>, Cause> {
    match system["PowerState"].as_str() {
        Some("On" | "Paused") => Ok(Some(PowerState::On)),
        Some("Off") => Ok(Some(PowerState::Off)),
        Some("PoweringOn" | "PoweringOff") => Ok(None),
        _ => Err(Cause::Malformed("a request for the power state")),
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use crate::{
        bmc::{Bmcs, Manner},
        model::BmcConfig,
    };

    #[tokio::test]
    async fn a_refused_password_is_not_worth_another_try() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("redfish+http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            lines
                .get_mut()
                .write_all(b"HTTP/1.1 401 -\r\nWWW-Authenticate: Basic\r\n\r\n")
                .await
                .unwrap();
        });
        let config = BmcConfig { address, ..BmcConfig::default() };
        let turn = Bmcs::default().turn(&config, Manner::InTurn).await.unwrap();
        let error = turn.connect(config).await.err().unwrap();
        assert!(error.cause.is_lasting(), "{error}");
    }
}
