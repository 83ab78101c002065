//! The agents' port. It opens when it is first needed, so that a plain catalog holds none.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};

use crate::{
    boot::{Refusal, Result},
    keys::AuthorityFile,
    settings::Settings,
    state::State,
    transport::{Listener, TlsServer, pinned},
};

pub struct AgentEndpoint {
    pub address: SocketAddr,
    /// What an agent's config holds as its `authority`.
    pub authority: String,
}

pub struct AgentListener {
    settings: Arc<Settings>,
    state: State,
    open: OnceCell<AgentEndpoint>,
    /// The socket, from when it is bound until the server takes it.
    bound: Mutex<Option<(Listener, TlsServer)>>,
    opened: Notify,
}

impl AgentListener {
    pub fn new(settings: &Arc<Settings>, state: &State) -> Arc<Self> {
        let (open, bound, opened) = Default::default();
        Arc::new(Self { settings: settings.clone(), state: state.clone(), open, bound, opened })
    }

    /// Binds the port, unless that is done.
    pub async fn endpoint(&self) -> Result<&AgentEndpoint> {
        let store = self.state.store()?;
        let open = async || {
            let listener =
                Listener::bind("agents", "--agent-address", &self.settings.agent_address).await?;
            let (tls, authority) = pinned::for_agents(&AuthorityFile::of(store)?.open()?)?;
            let address = listener.address;
            tracing::info!("serving agents on {address}");
            *self.bound.lock() = Some((listener, tls));
            self.opened.notify_one();
            anyhow::Ok(AgentEndpoint { address, authority })
        };
        self.open.get_or_try_init(open).await.map_err(|error| Refusal::broken(format!("{error:#}")))
    }

    /// What agents are to trust.
    pub fn authorities(&self) -> Vec<String> {
        self.open.get().iter().map(|endpoint| endpoint.authority.clone()).collect()
    }

    /// Waits until the port is bound, and hands it to whoever will serve it.
    pub async fn take(&self) -> Option<(Listener, TlsServer)> {
        self.opened.notified().await;
        self.bound.lock().take()
    }
}
