//! Giving a machine its agent: in a config, or by a join token.

use std::{fs::File, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};

use super::Identity;
use crate::{
    boot::{Invitation, MachineEvent, MachineRecord, MachineRef, Refusal, Result},
    host,
    model::{AgentConfig, Outcome, Sensitive, Stage, Timestamp},
    render::AgentFiles,
    token::Purpose,
};

impl Identity {
    /// Whether the catalog or the state has any use for the agents' listener.
    pub fn expects_agents(&self) -> bool {
        let snapshot = self.records.snapshot();
        let mut groups = snapshot.groups.list().into_iter();
        let Ok(store) = self.records.store() else { return false };
        // Another replica may hand out its address at any time.
        self.replicas.exist()
            || snapshot.profiles.values().any(|it| it.profile.rackboot.agent)
            || groups.any(|it| it.group.agent_switch() == Ok(Some(true)))
            || store.read(|tx| tx.has_agents()).unwrap_or(true)
    }

    async fn agent_config(
        &self,
        base_url: &str,
        credential: Option<Sensitive>,
    ) -> Result<AgentConfig> {
        let address = self.listener.endpoint().await?;
        let mut authorities = self.listener.authorities()?.into_iter();
        let beside_http =
            || Some(format!("{}:{}", url::Url::parse(base_url).ok()?.host_str()?, address.port()));
        let is_own = !address.ip().is_unspecified() && self.settings.public_url.is_none();
        let server = self
            .settings
            .public_agent_address
            .clone()
            .or_else(|| beside_http().filter(|_| !is_own));
        Ok(AgentConfig {
            server: server.unwrap_or(address.to_string()),
            authority: authorities.next().unwrap_or_default(),
            next_authority: authorities.next(),
            credential,
        })
    }

    pub async fn agent_files(
        &self,
        base_url: &str,
        enrols: Option<(&MachineRecord, Purpose)>,
    ) -> Result<AgentFiles> {
        let tickets = &self.keys.loaded()?.tickets.current();
        let credential = enrols.and_then(|(record, purpose)| {
            let id = match purpose {
                Purpose::DiskByMac => &record.invitation(purpose, Timestamp::now())?.id,
                _ => &record.boot()?.id,
            };
            Some(tickets.credential(purpose, record.id(), id))
        });
        let config = self.agent_config(base_url, credential).await?;
        let binaries = self.binaries.clone();
        let hashes = tokio::task::spawn_blocking(move || binaries.publish()).await;
        let hashes = hashes.map_err(Refusal::broken)?.map_err(Refusal::broken)?;
        Ok(AgentFiles::new(&config, base_url, &hashes))
    }

    /// A config from another replica names the same binary, by the same hash. It blocks.
    pub fn publish_agent(&self) {
        // A server that has no agent to give says so when a profile asks for one.
        drop(self.binaries.publish());
    }

    pub fn agent_binary(&self, hash: &str) -> Option<File> {
        self.binaries.open(hash)
    }

    /// Returns the token, the address in it, and when it expires.
    pub async fn join_token(
        &self,
        name: &str,
        lifetime: Duration,
        server: Option<String>,
        caller: &str,
    ) -> Result<(Sensitive, String, Timestamp)> {
        let subject = MachineRef::find(&self.records.snapshot(), name)?;
        let mut config = self.agent_config(&self.settings.default_issuer, None).await?;
        let (id, until) = (hex::encode(host::random_bytes::<8>()), Timestamp::now() + lifetime);
        let role = self.records.declared_role(&subject, false);
        let invitation = Invitation { purpose: Purpose::Join, id: id.clone(), until, role };
        let invited = MachineEvent::Invited { invitation, declared: subject.declared.is_some() };
        let row = self.records.apply((&subject).into(), invited).await?.record.id();
        config.credential =
            Some(self.keys.loaded()?.tickets.current().credential(Purpose::Join, row, &id));
        config.server = server.unwrap_or(config.server);
        self.timeline.record_for(
            &subject.name,
            Stage::Agent,
            Outcome::Done,
            format!("{caller} made a join token, good until {until}"),
        );
        Ok((BASE64.encode(serde_json::json!(config).to_string()).into(), config.server, until))
    }
}
