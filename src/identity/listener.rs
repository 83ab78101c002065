//! The agents' port. It opens when it is first needed, so that a plain catalog holds none.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};

use crate::{
    boot::{Refusal, Result},
    keys::Keys,
    settings::Settings,
    transport::{Listener, TlsServer, pinned},
};

pub struct AgentListener {
    settings: Arc<Settings>,
    keys: Arc<Keys>,
    open: OnceCell<SocketAddr>,
    /// The socket, from when it is bound until the server takes it.
    bound: Mutex<Option<(Listener, TlsServer)>>,
    opened: Notify,
}

impl AgentListener {
    pub fn new(settings: &Arc<Settings>, keys: &Arc<Keys>) -> Arc<Self> {
        let (open, bound, opened) = Default::default();
        Arc::new(Self { settings: settings.clone(), keys: keys.clone(), open, bound, opened })
    }

    /// Binds the port, unless that is done.
    pub async fn endpoint(&self) -> Result<&SocketAddr> {
        let authority = &self.keys.loaded()?.authority.live;
        let open = async || {
            let listener =
                Listener::bind("agents", "--agent-address", &self.settings.agent_address).await?;
            let tls = pinned::for_agents(authority)?;
            let address = listener.address;
            tracing::info!("serving agents on {address}");
            *self.bound.lock() = Some((listener, tls));
            self.opened.notify_one();
            anyhow::Ok(address)
        };
        self.open.get_or_try_init(open).await.map_err(|error| Refusal::broken(format!("{error:#}")))
    }

    /// What agents are to trust: the authority, the next one if there is one, and what it was before
    /// each renewal, since a restore may bring that back.
    pub fn authorities(&self) -> Result<Vec<String>> {
        let authority = self.keys.loaded()?.authority.live.load();
        let certificates =
            [authority.certificate()].into_iter().chain(authority.next_certificate());
        let certificates =
            certificates.chain(authority.certificates()[1..].iter().map(String::as_str));
        Ok(certificates.filter_map(pinned::pin).collect())
    }

    /// Waits until the port is bound, and hands it to whoever will serve it.
    pub async fn take(&self) -> Option<(Listener, TlsServer)> {
        self.opened.notified().await;
        self.bound.lock().take()
    }
}
