//! What a caller's role allows, and which certificates are revoked.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use tokio::sync::watch;

use super::actor::Actor;
use crate::{
    boot::{Refusal, Result},
    catalog::Catalog,
    model::{ClientCertificate, Role, Timestamp},
    state::State,
};

/// Fewer digits of a key could be meant as a name.
const SHORTEST_ID: usize = 8;

fn revocation(certificate: &ClientCertificate) -> Refusal {
    Refusal::denied(format!(
        "the certificate of {:?} is revoked; ask an admin for a new one",
        certificate.name
    ))
}

fn expiry(ClientCertificate { name, expires, .. }: &ClientCertificate) -> Refusal {
    Refusal::denied(format!(
        "the certificate of {name:?} expired at {expires}; ask an admin for a new one"
    ))
}

pub struct Access {
    pub(super) state: State,
    pub(super) catalog: Arc<Catalog>,
    /// The keys of revoked certificates.
    revoked: watch::Sender<HashSet<String>>,
}

impl Access {
    pub fn load(state: &State, catalog: &Arc<Catalog>) -> Result<Arc<Self>> {
        let access =
            Self { state: state.clone(), catalog: catalog.clone(), revoked: Default::default() };
        access.reload_revocations().map(|()| Arc::new(access))
    }

    pub fn reload_revocations(&self) -> Result<()> {
        let Ok(store) = self.state.store() else { return Ok(()) };
        let known = store.read(|tx| tx.certificates())?.into_iter();
        let revoked = known.filter(|known| known.revoked.is_some()).map(|known| known.key);
        self.revoked.send_modify(|keys| keys.extend(revoked));
        Ok(())
    }

    /// The holder of a certificate that TLS has verified. It is noted, so that one from another
    /// authority can be listed and revoked too.
    pub fn remote_actor(&self, certificate: ClientCertificate, peer: IpAddr) -> Actor {
        let certificate = Arc::new(certificate);
        if let Ok(store) = self.state.store() {
            let seen = certificate.clone();
            store.write_behind(move |tx| tx.put_certificate(&seen, Timestamp::now()));
        }
        Actor {
            holder: format!("{:?}", certificate.name).into(),
            place: format!(" at {peer}").into(),
            role: certificate.role,
            certificate: Some(certificate),
        }
    }

    /// Asked at every call, since a connection can outlive its certificate.
    pub fn allow(&self, actor: &Actor, needed: Role) -> Result<()> {
        if let Some(certificate) = &actor.certificate {
            if self.revoked.borrow().contains(&certificate.key) {
                return Err(revocation(certificate));
            }
            if certificate.expires < Timestamp::now() {
                return Err(expiry(certificate));
            }
        }
        if actor.role < needed {
            return Err(Refusal::denied(format!(
                "that needs the {needed} role, and {} is {}; ask an admin",
                actor.holder, actor.role
            )));
        }
        Ok(())
    }

    /// Resolves if the actor's certificate is revoked or expires, to end what it has under way.
    pub fn cut_off(&self, actor: &Actor) -> impl Future<Output = Refusal> + use<> {
        let (mut revoked, certificate) = (self.revoked.subscribe(), actor.certificate.clone());
        async move {
            let Some(certificate) = certificate else { return std::future::pending().await };
            tokio::select! {
                Ok(_) = revoked.wait_for(|keys| keys.contains(&certificate.key)) => revocation(&certificate),
                () = tokio::time::sleep(certificate.expires.since(Timestamp::now())) => expiry(&certificate),
            }
        }
    }

    pub async fn certificates(&self) -> Result<Vec<ClientCertificate>> {
        // Behind the writes that are waiting, so that a client which has just connected is there.
        Ok(self.state.store()?.write(|tx| tx.certificates()).await?)
    }

    pub async fn note_certificate(&self, certificate: ClientCertificate) -> Result<()> {
        Ok(self
            .state
            .store()?
            .write(move |tx| tx.put_certificate(&certificate, Timestamp::now()))
            .await?)
    }

    /// Those that have this name, or else the one whose key starts so.
    pub async fn find_certificates(&self, word: &str) -> Result<Vec<ClientCertificate>> {
        let (named, mut others): (Vec<_>, Vec<_>) =
            self.certificates().await?.into_iter().partition(|it| it.name == word);
        others.retain(|it| word.len() >= SHORTEST_ID && it.key.starts_with(word));
        match (named.len(), others.len()) {
            (1.., _) => Ok(named),
            (0, 1) => Ok(others),
            _ => Err(Refusal::absent(format!(
                "{word:?} names no one certificate; see `rackboot cert list`, or pass its --file"
            ))),
        }
    }

    pub async fn revoke_certificates(
        self: &Arc<Self>,
        mut certificates: Vec<ClientCertificate>,
        actor: &Actor,
    ) -> Result<Vec<ClientCertificate>> {
        let own = actor.certificate.as_ref().map(|it| &it.key);
        if certificates.iter().any(|it| Some(&it.key) == own) {
            return Err(Refusal::invalid(
                "that includes the certificate of this call; give an id, or use another certificate or the control socket",
            ));
        }
        let (now, access, actor) = (Timestamp::now(), self.clone(), actor.clone());
        certificates.iter_mut().for_each(|it| _ = it.revoked.get_or_insert(now));
        // In a task, so that a caller who leaves cannot part the disk's list from the one in use.
        let revoke = tokio::spawn(async move {
            let saved = certificates.clone();
            let save = access
                .state
                .store()?
                .write(move |tx| saved.iter().try_for_each(|it| tx.put_certificate(it, now)));
            save.await?;
            for ClientCertificate { key, name, .. } in &certificates {
                access.revoked.send_modify(|keys| _ = keys.insert(key.clone()));
                tracing::info!("{actor} revoked the certificate of {name:?}, with the key {key}");
            }
            Ok(certificates)
        });
        revoke.await.map_err(Refusal::broken)?
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_gives_a_certificate_no_more_time() {
        const DAY: Duration = Duration::from_secs(86_400);
        let dir = tempfile::tempdir().unwrap();
        let catalog = Arc::new(Catalog::open(dir.path(), None).unwrap());
        let access = Access::load(&State::default(), &catalog).unwrap();
        let [old, current, lasting] =
            [Timestamp(0), Timestamp::now() + 2 * DAY, Timestamp(i64::MAX)].map(|expires| {
                let (key, name) = Default::default();
                let certificate =
                    ClientCertificate { key, name, role: Role::Admin, expires, revoked: None };
                access.remote_actor(certificate, [192, 0, 2, 1].into())
            });
        assert!(access.allow(&old, Role::ReadOnly).unwrap_err().message.contains("expired"));
        assert_eq!(access.allow(&current, Role::Admin), Ok(()));
        for (actor, days, ends) in [(&current, 1, false), (&current, 3, true), (&lasting, 3, false)]
        {
            assert_eq!(timeout(days * DAY, access.cut_off(actor)).await.is_ok(), ends);
        }
    }
}
