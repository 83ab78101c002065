//! Renewing and replacing the certificate authority, without shutting out an agent or a client.

use std::sync::Arc;

use super::Identity;
use crate::{
    boot::{Refusal, Result},
    model::{ClientCertificate, Timestamp},
    transport::pinned,
};

/// The keys of the clients' certificates that were known when the next authority was made.
const EARLIER_CLIENTS: &str = "clients_of_old_authority";

/// Who would be shut out if the next authority took over now.
#[derive(Default)]
pub struct Unready {
    pub machines: Vec<String>,
    pub clients: Vec<String>,
}

fn broken(error: anyhow::Error) -> Refusal {
    Refusal::broken(format!("{error:#}"))
}

impl Identity {
    pub async fn renew_authority(&self) -> Result<()> {
        self.keys.loaded()?.authority.change(|_, old| old.renewed().map_err(broken)).await?;
        self.presence.wake_all();
        Ok(())
    }

    /// Makes the next authority, unless there is one, and tells agents of it.
    pub async fn prepare_authority(self: &Arc<Self>) -> Result<Unready> {
        let prepare = self.keys.loaded()?.authority.change(|tx, old| {
            if old.next_certificate().is_none() {
                let keys: Vec<_> = tx.certificates()?.into_iter().map(|known| known.key).collect();
                tx.put_setting(EARLIER_CLIENTS, keys.join(" ").as_bytes())?;
            }
            old.with_next().map_err(broken)
        });
        prepare.await?;
        self.unready().await
    }

    async fn unready(self: &Arc<Self>) -> Result<Unready> {
        let authority = self.keys.loaded()?.authority.live.load_full();
        let next = authority.next_certificate().and_then(pinned::pin).ok_or_else(|| {
            Refusal::invalid(
                "there is no next authority; run `rackboot cert replace-authority` first",
            )
        })?;
        let machines = self.unaware(move |build| build.authorities.contains(&next)).await?;
        let (earlier, known) = self.records.store()?.read(|tx| {
            Result::Ok((tx.setting(EARLIER_CLIENTS)?.unwrap_or_default(), tx.certificates()?))
        })?;
        let earlier = String::from_utf8_lossy(&earlier);
        let (old, new): (Vec<_>, Vec<_>) =
            known.into_iter().partition(|client| earlier.contains(&client.key));
        let is_left = |client: &ClientCertificate| {
            client.expires > Timestamp::now() && new.iter().all(|later| later.name != client.name)
        };
        let clients =
            ClientCertificate::in_use(old).into_iter().filter(is_left).map(|client| client.name);
        Ok(Unready { machines, clients: clients.collect() })
    }

    /// Returns who is not ready. Unless that is nobody, or with `force`, nothing changes.
    pub async fn switch_authority(self: &Arc<Self>, force: bool) -> Result<(bool, Unready)> {
        let unready = self.unready().await?;
        let goes_ahead = force || (unready.machines.is_empty() && unready.clients.is_empty());
        if goes_ahead {
            self.keys.loaded()?.authority.change(|_, old| old.successor().map_err(broken)).await?;
            self.presence.wake_all();
        }
        Ok((goes_ahead, unready))
    }
}
