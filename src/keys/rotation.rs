//! The authority that the server uses. The database holds it, and its file is a copy for the commands
//! that need no server. Each agent knows it by a hash, so it never changes unasked.

use std::sync::Arc;

use super::{authority::AuthorityFile, secret_key::broken};
use crate::{
    boot::{Refusal, Result},
    host::IfThere,
    state::{Store, Tx},
    transport::{Authority, LiveAuthority},
};

/// Its name among the private keys.
pub const AUTHORITY: &str = "authority";

pub struct KeptAuthority {
    store: Store,
    pub live: LiveAuthority,
    /// So that the file and `live` follow the database in its order.
    reloading: parking_lot::Mutex<()>,
}

fn stored(tx: &Tx<'_>) -> Result<Option<Authority>> {
    let pem = tx.private_key(AUTHORITY)?;
    pem.map(|pem| Authority::from_pem(&String::from_utf8_lossy(&pem)).map_err(broken)).transpose()
}

/// What is to be stored, if the file says something that the database does not.
fn news(store: &Store, kept: Option<&Authority>, may_discard: bool) -> Result<Option<Authority>> {
    let (file, dir) = (AuthorityFile::of(store).map_err(broken)?, store.dir().display());
    let has_agents = || Result::Ok(store.read(|tx| tx.has_agents())? && !may_discard);
    let own = file.read().and_then(|pem| pem.as_deref().map(Authority::from_pem).transpose());
    match (kept, own) {
        (None, Err(error)) => Err(broken(error.context(format!("cannot use {dir}/authority.pem")))),
        (None, Ok(Some(own))) => Ok(Some(own)),
        (None, Ok(None)) if has_agents()? => Err(Refusal::broken(format!(
            "{dir}/authority.pem is missing, and agents would refuse another; restore it from a backup, or pass --discard-secrets and have each agent join again"
        ))),
        (None, Ok(None)) => {
            if store.read(|tx| Result::Ok(tx.has_agents()? || !tx.certificates()?.is_empty()))? {
                tracing::warn!(
                    "{dir} has no certificate authority, so a new one is made; agents and clients of an earlier one cannot connect"
                );
            }
            Authority::generate()
                .and_then(|pem| Authority::from_pem(&pem))
                .map(Some)
                .map_err(broken)
        }
        // The first replica's authority is every replica's.
        (Some(_), _) if store.shared().is_some() => Ok(None),
        (Some(kept), Ok(Some(own))) if kept.follows(&own) => Ok(None),
        (Some(kept), Ok(Some(own))) if kept.has_key_of(&own) => {
            kept.with_certificate(own.certificate()).map(Some).map_err(broken)
        }
        (Some(_), Ok(Some(_))) if has_agents()? => Err(Refusal::broken(format!(
            "{dir}/authority.pem is not the authority that agents know; remove it, and the server puts theirs back. `rackboot cert replace-authority` changes it safely"
        ))),
        (Some(_), Ok(Some(own))) => {
            tracing::warn!(
                "{dir}/authority.pem is another authority, so clients need new certificates"
            );
            Ok(Some(own))
        }
        (Some(_), _) => {
            tracing::warn!(
                "{dir}/authority.pem is missing or unusable, so it is written anew from the database"
            );
            Ok(None)
        }
    }
}

impl KeptAuthority {
    /// With `may_discard`, agents may be shut out.
    pub async fn load(store: &Store, may_discard: bool) -> Result<Self> {
        let mut kept = store.read(stored)?;
        if let Some(new) = news(store, kept.as_ref(), may_discard)? {
            let (is_first, pem) = (kept.is_none(), new.pem());
            let save = store.write(move |tx| {
                // Another replica may have been quicker.
                if !is_first || tx.private_key(AUTHORITY)?.is_none() {
                    tx.put_private_key(AUTHORITY, pem.as_bytes())?;
                }
                stored(tx)
            });
            kept = save.await?;
        }
        let kept =
            kept.ok_or_else(|| Refusal::broken("the certificate authority was not stored"))?;
        AuthorityFile::of(store).and_then(|file| file.import(&kept.pem())).map_err(broken)?;
        let live = Arc::new(Arc::new(kept).into());
        Ok(Self { store: store.clone(), live, reloading: Default::default() })
    }

    /// Returns whether it has changed.
    pub fn reload(&self) -> Result<bool> {
        let _turn = self.reloading.lock();
        let known = self.live.load().pem();
        let Some(new) = self.store.read(stored)?.filter(|new| new.pem() != known) else {
            return Ok(false);
        };
        let written = AuthorityFile::of(&self.store)
            .and_then(|file| file.write(&new.pem(), IfThere::Replace));
        if let Err(error) = written {
            tracing::error!("{error:#}; restart the server before you issue a certificate");
        }
        self.live.store(Arc::new(new));
        Ok(true)
    }

    pub async fn change(
        &self,
        change: impl FnOnce(&Tx<'_>, &Authority) -> Result<Authority> + Send + 'static,
    ) -> Result<()> {
        let save = self.store.write(move |tx| {
            let old =
                stored(tx)?.ok_or_else(|| Refusal::broken("there is no certificate authority"))?;
            Result::Ok(tx.put_private_key(AUTHORITY, change(tx, &old)?.pem().as_bytes())?)
        });
        save.await?;
        self.reload().map(drop)
    }
}
