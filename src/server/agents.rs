//! The agents' listener.

use std::{net::SocketAddr, path::Path, sync::Arc};

use anyhow::Context;
use futures_util::FutureExt;

use super::flags::Flags;
use crate::{
    grpc,
    service::{AgentEndpoint, Service},
    transport::{Authority, Listener, Shutdown, pinned},
};

/// The port between is where matchbox's users keep gRPC.
const PORTS_ABOVE_HTTP: u16 = 2;

/// Opens it now if there is a use for it, and otherwise leaves it for the service to open.
pub async fn start(
    flags: &Flags,
    state_dir: &Path,
    service: &Arc<Service>,
    shutdown: &Shutdown,
) -> anyhow::Result<()> {
    let http = service.settings.http.address;
    let port =
        if flags.address.ends_with(":0") { 0 } else { http.port().wrapping_add(PORTS_ABOVE_HTTP) };
    let address =
        flags.agent_address.clone().unwrap_or(SocketAddr::new(http.ip(), port).to_string());
    let parts = (address, state_dir.to_owned(), Arc::downgrade(service), shutdown.clone());
    let opener = move || {
        let (address, state_dir, service, shutdown) = parts.clone();
        let open = async move {
            let listener = Listener::bind("agents", "--agent-address", &address).await?;
            let (tls, authority) = pinned::for_agents(&Authority::open(&state_dir)?)?;
            let (address, service) =
                (listener.address, service.upgrade().context("the server is stopping")?);
            tracing::info!("serving agents on {address}");
            shutdown.spawn(grpc::serve_agents(listener, tls, service, shutdown.clone()));
            Ok(AgentEndpoint { address, authority })
        };
        open.boxed()
    };
    service.set_agent_opener(Box::new(opener)).await;
    if flags.agent_address.is_some() || service.expects_agents() {
        service.agent_endpoint().await?;
    }
    Ok(())
}
