//! The keys that make tokens and tickets, and the one that seals secrets.

mod authority;
mod rotation;
mod secret_key;
mod signing;

use std::sync::Arc;

pub use authority::{AUTHORITY_FILE, AuthorityFile};
pub use rotation::AUTHORITY;
pub use secret_key::{SECRET_KEY_FILE, read_secret_key, unlock};

use self::{rotation::KeptAuthority, signing::SigningKeys};
use crate::{
    boot::{NewBoot, Result},
    host,
    presence::{Presence, Signal},
    settings::Settings,
    state::{State, Store, Tx},
    token::{Purpose, SealingKey, TicketKey, issuer},
};

const ISSUER: &str = "issuer";
/// Set once `--issuer` has named the issuer.
const ISSUER_WAS_CHOSEN: &str = "issuer_was_chosen";

pub struct KeySet {
    pub authority: KeptAuthority,
    pub issuer: String,
    pub tickets: TicketKey,
    pub signing: SigningKeys,
    pub sealing: Arc<SealingKey>,
}

/// The issuer that `--issuer` names, or else the one that was kept, or else the server's URL.
fn settle_issuer(tx: &Tx<'_>, settings: &Settings) -> Result<String> {
    let kept = tx.setting(ISSUER)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let (server_url, was_chosen) =
        (&settings.default_issuer, tx.setting(ISSUER_WAS_CHOSEN)?.is_some());
    let stays = |kept: &String| {
        was_chosen || !issuer::gives_way(kept, server_url, settings.public_url.is_some())
    };
    if settings.issuer.is_some() {
        tx.put_setting(ISSUER_WAS_CHOSEN, b"")?;
    }
    let issuer =
        settings.issuer.clone().or(kept.filter(stays)).unwrap_or_else(|| server_url.clone());
    tx.put_setting(ISSUER, issuer.as_bytes())?;
    Ok(issuer)
}

impl KeySet {
    /// Reads them from the state, and makes those that it lacks.
    async fn load(store: &Store, settings: &Arc<Settings>) -> Result<Self> {
        let file = settings.secret_key_file.as_deref();
        let sealing = unlock(store, file, settings.discard_secrets).await?;
        let authority = KeptAuthority::load(store, settings.discard_secrets).await?;
        let (secret, settings, own) = (host::random_bytes::<32>(), settings.clone(), store.clone());
        let load = store.write(move |tx| {
            tx.forget_move()?;
            Ok(Self {
                authority,
                issuer: settle_issuer(tx, &settings)?,
                tickets: TicketKey::new(&tx.private_key_or("ticket_key", &secret)?),
                signing: SigningKeys::load(own, tx, settings.token_lifetime)?,
                sealing,
            })
        });
        load.await
    }
}

pub struct Keys {
    settings: Arc<Settings>,
    presence: Arc<Presence>,
    /// `None` on a server that keeps no state.
    set: Option<KeySet>,
}

impl Keys {
    pub async fn load(
        settings: &Arc<Settings>,
        state: &State,
        presence: &Arc<Presence>,
    ) -> Result<Arc<Self>> {
        let set = match state.store() {
            Ok(store) => Some(KeySet::load(store, settings).await?),
            Err(_) => None,
        };
        Ok(Arc::new(Self { settings: settings.clone(), presence: presence.clone(), set }))
    }

    pub fn loaded(&self) -> Result<&KeySet> {
        self.set.as_ref().ok_or_else(State::absent)
    }

    /// Returns the new Ed25519 key's id.
    pub async fn rotate_key(&self) -> Result<String> {
        let signing = &self.loaded()?.signing;
        signing.rotate().await?;
        self.presence.wake_all();
        signing.current_id()
    }

    pub async fn drop_old_keys(&self) -> Result<()> {
        self.loaded()?.signing.drop_old().await
    }

    pub fn reload_keyring(&self) -> Result<()> {
        if self.loaded()?.authority.reload()? {
            self.presence.hear(Signal::WakeAll);
        }
        self.loaded()?.signing.reload()
    }

    pub fn new_boot(&self) -> Result<NewBoot> {
        Ok(NewBoot {
            id: hex::encode(host::random_bytes::<8>()),
            key_id: self.loaded()?.signing.current_id()?,
            token_lifetime: self.settings.token_lifetime,
        })
    }

    pub fn boot_url(&self, base_url: &str, boot_id: &str) -> Result<String> {
        let ticket = self.loaded()?.tickets.issue(Purpose::Config, boot_id);
        Ok(format!("{base_url}/boot/{}", ticket.expose()))
    }
}
