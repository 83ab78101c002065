//! The few Redfish calls behind power, boot override, virtual media, health and discovery.

mod abilities;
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
use tokio::time::Instant;

use self::{
    client::Client,
    json::{clip, link, list},
};
use super::{Cause, Health, LogEvent, Survey, lock::BmcLock, switch::Switch};
use crate::model::{BmcAddress, BmcConfig, PowerState, Workaround};

/// How long the reading that proved the password can stand for the next.
const FRESH: Duration = Duration::from_millis(500);

pub struct Redfish {
    client: Client,
    lock: Arc<BmcLock>,
    omit_mode: bool,
    system: String,
    /// The system is one that was the only one at an earlier login.
    is_remembered: bool,
    first_reading: Option<(Value, Instant)>,
}

impl Redfish {
    /// Finds the system, and proves the password by reading it.
    pub async fn connect(
        config: &BmcConfig,
        address: &BmcAddress,
        lock: Arc<BmcLock>,
    ) -> Result<Self, Cause> {
        let remembered = lock.memory().system.clone().filter(|_| address.system.is_none());
        let mut redfish = Self {
            client: Client::new(config, address, lock.clone()).await?,
            lock,
            omit_mode: config.workarounds.contains(&Workaround::OmitBootMode),
            is_remembered: remembered.is_some(),
            system: address.system.clone().or(remembered).unwrap_or_default(),
            first_reading: None,
        };
        if redfish.system.is_empty() {
            redfish.find_system().await?;
        }
        let reading = match redfish.client.get(&redfish.system).await {
            Err(Cause::Rejected(_) | Cause::Other(_)) if redfish.is_remembered => {
                redfish.find_system().await?;
                redfish.client.get(&redfish.system).await?
            }
            outcome => outcome.inspect_err(|_| redfish.lock.memory().system = None)?,
        };
        redfish.first_reading = Some((reading.body, Instant::now()));
        Ok(redfish)
    }

    async fn find_system(&mut self) -> Result<(), Cause> {
        self.lock.memory().system = None;
        (self.system, self.is_remembered) = (self.only_system().await?, false);
        self.lock.memory().system = Some(self.system.clone());
        Ok(())
    }

    /// Nothing is changed on the word of an earlier login, since the BMC may have been replaced.
    async fn before_change(&mut self) -> Result<(), Cause> {
        self.first_reading = None;
        if self.is_remembered {
            self.find_system().await?;
        }
        Ok(())
    }

    async fn read_system(&mut self) -> Result<Value, Cause> {
        match self.first_reading.take().filter(|(_, at)| at.elapsed() < FRESH) {
            Some((system, _)) => Ok(system),
            None => Ok(self.client.get(&self.system).await?.body),
        }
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
    pub async fn power_state(&mut self) -> Result<Option<PowerState>, Cause> {
        power_of(&self.read_system().await?)
    }

    pub async fn health(&mut self, since: Duration) -> Result<Health, Cause> {
        let system = self.read_system().await?;
        let parts = health::parts(&self.client, &system).await?;
        let events = health::recent_events(&self.client, &system, since).await?;
        Ok(Health { power: power_of(&system).unwrap_or_default(), events, ..parts })
    }

    pub async fn recent_events(&mut self, since: Duration) -> Result<Vec<LogEvent>, Cause> {
        let system = self.read_system().await?;
        health::recent_events(&self.client, &system, since).await
    }

    /// `host` is where the BMC was reached.
    pub async fn survey(&mut self, host: &str) -> Result<Survey, Cause> {
        let system = self.read_system().await?;
        let survey = survey::survey(&self.client, &system, host).await?;
        Ok(Survey { power: power_of(&system).unwrap_or_default(), ..survey })
    }

    pub async fn reset(&mut self, switch: Switch) -> Result<(), Cause> {
        self.before_change().await?;
        let names = reset_types(switch);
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

/// The best first.
fn reset_types(switch: Switch) -> &'static [&'static str] {
    match switch {
        Switch::On => &["On", "ForceOn"],
        Switch::Off => &["ForceOff"],
        Switch::Soft => &["GracefulShutdown"],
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
