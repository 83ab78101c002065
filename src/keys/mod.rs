//! The keys that make tokens and tickets, and the one that seals secrets.

mod authority;
mod rotation;
mod secret_key;
mod signing;
mod tickets;

use std::sync::Arc;

pub use authority::{AUTHORITY_FILE, AuthorityFile};
pub use rotation::AUTHORITY;
pub use secret_key::{
    SECRET_KEY_FILE, pending_key_path, read_secret_key, secret_key_or_new, unlock,
};

use self::{rotation::KeptAuthority, signing::SigningKeys, tickets::TicketKeys};
use crate::{
    boot::{NewBoot, Refusal, Result},
    host,
    model::Timestamp,
    presence::{Presence, Signal},
    settings::Settings,
    state::{State, Store, Tx},
    token::{Purpose, SealingKey, issuer},
};

const ISSUER: &str = "issuer";
/// Set once `--issuer` has named the issuer.
const ISSUER_WAS_CHOSEN: &str = "issuer_was_chosen";

pub struct KeySet {
    pub authority: KeptAuthority,
    pub issuer: String,
    pub tickets: TicketKeys,
    pub signing: SigningKeys,
    pub sealing: Arc<SealingKey>,
}

/// The issuer that `--issuer` names, or else the one that was kept, or else the server's URL.
fn choose_issuer(tx: &Tx<'_>, settings: &Settings) -> Result<String> {
    let kept = tx.setting(ISSUER)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let (server_url, was_chosen) =
        (&settings.default_issuer, tx.setting(ISSUER_WAS_CHOSEN)?.is_some());
    let stays = |kept: &String| {
        was_chosen || !issuer::gives_way(kept, server_url, settings.public_url.is_some())
    };
    Ok(settings.issuer.clone().or(kept.filter(stays)).unwrap_or_else(|| server_url.clone()))
}

/// Makes the keys that the state lacks, and stores what must not change with the flags.
fn make(tx: &Tx<'_>, settings: &Settings) -> Result<()> {
    tx.forget_move()?;
    tx.mark_lineage()?;
    tx.put_setting(ISSUER, choose_issuer(tx, settings)?.as_bytes())?;
    if settings.issuer.is_some() {
        tx.put_setting(ISSUER_WAS_CHOSEN, b"")?;
    }
    TicketKeys::make(tx)?;
    SigningKeys::make(tx, settings.token_lifetime)
}

impl KeySet {
    /// Reads them from the state, and makes those that it lacks.
    async fn load(store: &Store, settings: &Arc<Settings>) -> Result<Self> {
        let file = settings.secret_key_file.as_deref();
        let sealing = unlock(store, file, settings.discard_secrets).await?;
        let authority = KeptAuthority::load(store, settings.discard_secrets).await?;
        let own = settings.clone();
        let made = store.write(move |tx| make(tx, &own)).await;
        let loaded = store.read(|tx| {
            Ok::<_, Refusal>(Self {
                authority,
                issuer: choose_issuer(tx, settings)?,
                tickets: TicketKeys::load(tx)?,
                signing: SigningKeys::load(store.clone(), tx, settings.token_lifetime)?,
                sealing,
            })
        });
        // A state that has its keys is served even if it takes no write.
        if loaded.is_ok() && store.is_failing() { loaded } else { made.and(loaded) }
    }
}

pub struct Keys {
    settings: Arc<Settings>,
    presence: Arc<Presence>,
    state: State,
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
        Ok(Arc::new(Self {
            settings: settings.clone(),
            presence: presence.clone(),
            state: state.clone(),
            set,
        }))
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

    /// Returns until when the old key's tickets count.
    pub async fn rotate_ticket_key(&self, at_once: bool) -> Result<Timestamp> {
        self.loaded()?.tickets.rotate(self.state.store()?, at_once).await
    }

    pub async fn drop_old_keys(&self) -> Result<()> {
        self.loaded()?.tickets.drop_old(self.state.store()?)?;
        self.loaded()?.signing.drop_old().await
    }

    pub fn reload_keyring(&self) -> Result<()> {
        if self.loaded()?.authority.reload()? {
            self.presence.hear(Signal::WakeAll);
        }
        self.loaded()?.tickets.reload(self.state.store()?)?;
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
        let ticket = self.loaded()?.tickets.current().issue(Purpose::Config, boot_id);
        Ok(format!("{base_url}/boot/{}", ticket.expose()))
    }
}
