//! Giving a machine its agent: in a config, or by a join token.

use std::{fs::File, net::SocketAddr, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, OnceCell};

use crate::{
    boot::{History, Invitation, MachineEvent, Refusal, Subject},
    host,
    model::{AgentConfig, Outcome, Sensitive, Stage, Timestamp},
    render::AgentFiles,
    service::{Part, Result, Service, scene::Scene},
    token::Purpose,
};

/// The agents' listener, once it is open.
pub struct AgentEndpoint {
    pub address: SocketAddr,
    /// What [`AgentConfig::authority`] holds.
    pub authority: String,
}

type Opener = Box<dyn FnMut() -> BoxFuture<'static, anyhow::Result<AgentEndpoint>> + Send>;

/// The listener opens when it is first needed, so that a plain catalog holds no port for it.
#[derive(Default)]
pub struct Door {
    opener: Mutex<Option<Opener>>,
    open: OnceCell<AgentEndpoint>,
}

impl Service {
    pub async fn set_agent_opener(&self, opener: Opener) {
        *self.door.opener.lock().await = Some(opener);
    }

    pub async fn agent_endpoint(&self) -> Result<&AgentEndpoint> {
        let open = async || {
            self.state()?;
            let mut opener = self.door.opener.lock().await;
            let opener =
                opener.as_mut().ok_or_else(|| Refusal::unavailable("the server is starting"))?;
            opener().await.map_err(|error| Refusal::broken(format!("{error:#}")))
        };
        self.door.open.get_or_try_init(open).await
    }

    /// Whether the catalog or the state has any use for the agents' listener.
    pub fn expects_agents(&self) -> bool {
        let snapshot = self.snapshot();
        let mut groups = snapshot.groups.list().into_iter();
        let Ok(store) = self.store() else { return false };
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
        let AgentEndpoint { address, authority } = self.agent_endpoint().await?;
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
            authority: authority.clone(),
            credential,
        })
    }

    pub(in crate::service) async fn agent_files(
        &self,
        scene: &Scene,
        enrols: Option<(&History, Purpose)>,
    ) -> Result<AgentFiles> {
        let tickets = &self.keys()?.tickets;
        let credential = enrols.and_then(|(history, purpose)| {
            let id = match purpose {
                Purpose::DiskByMac => &history.invitation(purpose, Timestamp::now())?.id,
                _ => &history.boot()?.id,
            };
            Some(tickets.credential(purpose, history.id(), id))
        });
        let config = self.agent_config(&scene.request.base_url, credential).await?;
        let binaries = self.binaries.clone();
        let hashes = tokio::task::spawn_blocking(move || binaries.publish()).await;
        let hashes = hashes.map_err(Refusal::broken)?.map_err(Refusal::broken)?;
        Ok(AgentFiles::new(&config, &scene.request.base_url, &hashes))
    }

    /// A config from another replica names the same binary, by the same hash. It blocks.
    pub(in crate::service) fn publish_agent(&self) {
        // A server that has no agent to give says so when a profile asks for one.
        drop(self.binaries.publish());
    }

    pub fn agent_binary(&self, hash: &str) -> Option<File> {
        self.binaries.open(hash)
    }

    /// What would keep the agent from a machine that should have it.
    pub(in crate::service) fn agent_fault(&self, scene: &Scene) -> Option<Refusal> {
        let declared =
            scene.subject.as_ref().and_then(|it| it.declared.as_ref()?.labels.get("arch"));
        let arch = declared.or(scene.request.labels.get("arch")).map(String::as_str);
        let cause = scene.has_agent().then(|| self.binaries.find(arch).err())??;
        Some(Refusal::broken(format!("profile {:?}: {cause}", scene.profile.key)))
    }

    /// Returns the token, the address in it, and when it expires.
    pub async fn join_token(
        &self,
        name: &str,
        lifetime: Duration,
        server: Option<String>,
        caller: &str,
    ) -> Result<(Sensitive, String, Timestamp)> {
        let subject = Subject::find(&self.snapshot(), name)?;
        let mut config = self.agent_config(&self.settings.default_issuer, None).await?;
        let (id, until) = (hex::encode(host::random_bytes::<8>()), Timestamp::now() + lifetime);
        let role = self.declared_role(&subject, false);
        let invitation = Invitation { purpose: Purpose::Join, id: id.clone(), until, role };
        let invited = MachineEvent::Invited { invitation, declared: subject.declared.is_some() };
        let row = self.apply((&subject).into(), invited).await?.history.id();
        config.credential = Some(self.keys()?.tickets.credential(Purpose::Join, row, &id));
        config.server = server.unwrap_or(config.server);
        self.record_for(
            &subject.name,
            Stage::Agent,
            Outcome::Done,
            format!("{caller} made a join token, good until {until}"),
        );
        Ok((BASE64.encode(serde_json::json!(config).to_string()).into(), config.server, until))
    }
}

impl Scene {
    pub(in crate::service) fn placeholder_agent(&self) -> AgentFiles {
        let credential = Some("PLACEHOLDER-CREDENTIAL".to_owned().into());
        let config =
            AgentConfig { server: "HOST:PORT".into(), authority: "HASH".into(), credential };
        AgentFiles::new(&config, &self.request.base_url, &[("ARCH", "HASH".into())])
    }

    pub(in crate::service) fn add_agent(
        &self,
        part: Part,
        body: &[u8],
        files: &AgentFiles,
        installer: bool,
    ) -> Result<Bytes> {
        match part {
            Part::AgentScript => Ok(files.script().into()),
            Part::VendorData => Ok(files.add_to_vendor_data(body, installer)),
            _ => files.add_to_ignition(body).map_err(|cause| {
                let key = &self.profile.key;
                Refusal::broken(format!(
                    "the {part} config of profile {key:?} cannot take the agent: {cause}"
                ))
            }),
        }
    }
}
