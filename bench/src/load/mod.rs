//! Clients that check what they are sent.

pub mod boards;
pub mod dhcp;
pub mod http;
pub mod page;
pub mod switchboard;
pub mod tftp;

use anyhow::Result;
use tokio::task::JoinSet;

/// Runs clients side by side, and adds up what they return. The first error ends them all.
pub async fn together<F>(clients: impl IntoIterator<Item = F>) -> Result<f64>
where
    F: Future<Output = Result<f64>> + 'static,
{
    let (mut running, mut sum) = (JoinSet::new(), 0.0);
    for client in clients {
        running.spawn_local(client);
    }
    while let Some(done) = running.join_next().await {
        sum += done??;
    }
    Ok(sum)
}
