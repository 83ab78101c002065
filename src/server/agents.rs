//! The agents' listener.

use super::flags::Flags;
use crate::{grpc, parts::Parts};

/// Opens it now if there is a use for it, and otherwise serves it once a config asks for it.
pub async fn start(flags: &Flags, parts: &Parts) -> anyhow::Result<()> {
    let (listener, identity, shutdown) =
        (parts.listener.clone(), parts.identity.clone(), parts.shutdown.clone());
    parts.shutdown.spawn(async move {
        let bound =
            tokio::select! { bound = listener.take() => bound, () = shutdown.begun() => None };
        if let Some((listener, tls)) = bound {
            grpc::serve_agents(listener, tls, identity, shutdown).await;
        }
    });
    if flags.agent_address.is_some() || parts.identity.expects_agents() {
        parts.listener.endpoint().await?;
    }
    Ok(())
}
