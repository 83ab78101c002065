//! The operations that every interface shares: begin a boot, serve a config, provision a machine.

mod access;
mod advice;
mod agent;
mod allocations;
mod assets;
mod audit;
mod board;
mod boots;
mod check;
mod cloud_warnings;
mod configs;
mod console;
mod credentials;
mod doctor;
mod explain;
mod fleet_targets;
mod glance;
pub(crate) mod import;
mod keys;
mod machines;
mod metrics;
pub mod network;
mod operations;
mod power_poll;
mod records;
mod replicas;
mod scene;
mod secrets;
mod sessions;
mod signing;
mod story;
mod strays;
mod timeline;
mod tokens;
mod trial;
mod trust;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::Duration,
};

pub use access::Actor;
pub use agent::{AgentEndpoint, News};
pub use assets::Assets;
pub use audit::Change;
pub use board::Board;
pub use configs::Via;
pub use console::{ConsoleKeys, ConsoleOutput};
pub use doctor::Finding;
pub use glance::Glance;
pub use import::Imported;
use keys::Keys;
pub use keys::{AUTHORITY, SECRET_KEY_FILE, read_secret_key};
pub use machines::MachineStatus;
pub use operations::{Done, FIRST_REQUEST, NamedOperation, Order, Progress, Proposal, Task};
pub use power_poll::PowerPoll;
pub use records::Locator;
pub use secrets::{Scope, SecretInfo};
pub use sessions::{LINK_LIFETIME, SESSION_LIFETIME, Session};
pub use signing::Signer;
pub use story::{Step, Story, console_lines};
use timeline::Timeline;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use crate::{
    bmc::Bmcs,
    boot::{Part, Policy, Refusal},
    catalog::Catalog,
    model::{Event, Trust},
    snapshot::Snapshot,
    state::{LastKnown, Store},
};

pub type Result<T> = std::result::Result<T, Refusal>;

/// Events that a watcher of every machine may fall behind by, before it misses some.
const FEED_BACKLOG: usize = 16_384;

pub struct Settings {
    /// What machines are told, with no final slash. By default, the address that they reached.
    pub public_url: Option<String>,
    /// The HTTP listener, for protocols that must tell a machine where to go next.
    pub http: HttpEndpoint,
    /// `None` turns the assets off.
    pub assets_path: Option<PathBuf>,
    /// The tokens' `iss`, if the state has none yet.
    pub default_issuer: String,
    /// Replaces the one in the state.
    pub issuer: Option<String>,
    pub token_lifetime: Duration,
    pub policy: Policy,
    pub trust: Trust,
    /// How many undeclared machines of each kind are remembered.
    pub max_discovered: u32,
    /// What agents are told, as `HOST:PORT`. By default, the host that HTTP was reached at.
    pub public_agent_address: Option<String>,
    /// By default, a file in the state directory.
    pub secret_key_file: Option<PathBuf>,
    /// Drops the secrets if that key does not open them, and does not refuse to start.
    pub discard_secrets: bool,
}

#[derive(Clone, Copy)]
pub struct HttpEndpoint {
    pub address: std::net::SocketAddr,
    pub tls: bool,
}

impl Settings {
    /// For commands that read a data directory with no server.
    pub fn offline(assets_path: Option<PathBuf>) -> Self {
        Self {
            public_url: None,
            http: HttpEndpoint { address: ([127, 0, 0, 1], 8080).into(), tls: false },
            assets_path,
            default_issuer: String::new(),
            issuer: None,
            token_lifetime: Duration::ZERO,
            policy: Policy::default(),
            trust: Trust::default(),
            max_discovered: 0,
            public_agent_address: None,
            secret_key_file: None,
            discard_secrets: false,
        }
    }

    /// The server's URL for a machine that reached us at `local`.
    pub fn base_url(&self, local: std::net::IpAddr) -> String {
        self.public_url.clone().unwrap_or_else(|| {
            let HttpEndpoint { address, tls } = self.http;
            let host = if address.ip().is_unspecified() { local } else { address.ip() };
            let scheme = if tls { "https" } else { "http" };
            format!("{scheme}://{}", std::net::SocketAddr::new(host.to_canonical(), address.port()))
        })
    }
}

pub struct Service {
    pub settings: Settings,
    pub catalog: Arc<Catalog>,
    pub assets: Assets,
    pub network: network::Network,
    pub metrics: metrics::Metrics,
    pub sessions: sessions::Sessions,
    revoked: access::Revoked,
    feed: broadcast::Sender<Event>,
    /// `None` on a read-only data directory.
    state: Option<(Store, Keys)>,
    replicas: replicas::Replicas,
    timeline: Timeline,
    bmcs: Bmcs,
    consoles: console::Consoles,
    presence: agent::Presence,
    door: agent::Door,
    /// No more undeclared machines may be installed.
    is_full: AtomicBool,
    examiner: OnceLock<doctor::Examiner>,
    binaries: Arc<agent::Binaries>,
    stopping: CancellationToken,
}

impl Service {
    pub async fn new(
        settings: Settings,
        catalog: Arc<Catalog>,
        store: Option<Store>,
    ) -> Result<Arc<Self>> {
        let assets = Assets::new(settings.assets_path.clone(), store.as_ref().map(Store::dir));
        let binaries = agent::Binaries::new(assets.clone(), store.as_ref().map(Store::dir)).into();
        let revoked = access::Revoked::load(store.as_ref())?;
        let replicas = replicas::Replicas::of(store.as_ref());
        let state = match store {
            Some(store) => Some((store.clone(), Keys::load(&store, &settings).await?)),
            None => None,
        };
        let (network, timeline, consoles, door, examiner, stopping) = Default::default();
        let service = Arc::new(Self {
            settings,
            catalog,
            assets,
            network,
            metrics: metrics::Metrics::new().map_err(Refusal::broken)?,
            sessions: Default::default(),
            revoked,
            feed: broadcast::Sender::new(FEED_BACKLOG),
            state,
            timeline,
            bmcs: Bmcs::new(replicas.arbiter()),
            consoles,
            presence: agent::Presence::new(replicas.clone()),
            replicas,
            door,
            is_full: false.into(),
            examiner,
            binaries,
            stopping,
        });
        service.give_secrets_ids().await?;
        service.follow_replicas().map(|()| service)
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.catalog.snapshot()
    }

    fn state(&self) -> Result<&(Store, Keys)> {
        self.state.as_ref().ok_or_else(|| {
            Refusal::unavailable("this server has no state; start it with a writable --state-path")
        })
    }

    fn store(&self) -> Result<&Store> {
        self.state().map(|(store, _)| store)
    }

    fn last_known(&self) -> Option<&LastKnown> {
        self.state.as_ref()?.0.last_known()
    }

    fn keys(&self) -> Result<&Keys> {
        self.state().map(|(_, keys)| keys)
    }

    /// Every machine's events from now on.
    pub fn follow_all(&self) -> broadcast::Receiver<Event> {
        self.feed.subscribe()
    }

    /// Resolves when the server is stopping, so that streams with no end of their own get one.
    pub fn stopping(&self) -> impl Future<Output = ()> + use<> {
        self.stopping.clone().cancelled_owned()
    }

    pub fn stop(&self) {
        self.stopping.cancel();
    }

    /// Writes the timeline behind, and keeps the state within its bounds. It never returns.
    pub async fn keep_house(self: &Arc<Self>) {
        let mut often = tokio::time::interval(Duration::from_millis(250));
        let mut each_second = tokio::time::interval(Duration::from_secs(1));
        let mut seldom = tokio::time::interval(Duration::from_secs(10));
        loop {
            tokio::select! {
                _ = often.tick() => self.flush().await,
                _ = each_second.tick() => {
                    self.trim_strays().await;
                    drop(self.resume_operations().await);
                }
                _ = seldom.tick() => {
                    self.presence.trim();
                    // The store has logged any failure, and the next round tries again.
                    let _ = self.drop_old_keys().await;
                },
            }
        }
    }
}
