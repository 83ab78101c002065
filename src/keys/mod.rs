//! The keys that make tokens and tickets, and the one that seals secrets.

mod signing;

use std::{fs, io::ErrorKind, path::Path, sync::Arc};

use self::signing::SigningKeys;
use crate::{
    boot::{NewBoot, Refusal, Result},
    host::{self, IfThere},
    presence::Presence,
    settings::Settings,
    state::{State, Store, Tx},
    token::{Purpose, SealingKey, TicketKey, issuer},
    transport::Authority,
};

pub const SECRET_KEY_FILE: &str = "secret.key";
/// The name under which replicas share the certificate authority.
pub const AUTHORITY: &str = "authority";
const LEAST_KEY_BYTES: usize = 16;
const ISSUER: &str = "issuer";
/// Set once `--issuer` has named the issuer.
const ISSUER_WAS_CHOSEN: &str = "issuer_was_chosen";

pub struct KeySet {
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
        let sealing = Arc::new(sealing_key(store, settings).await?);
        if let Some(database) = store.shared() {
            database.use_key(sealing.clone());
            share_authority(store).await?;
        }
        let (secret, settings, own) = (host::random_bytes::<32>(), settings.clone(), store.clone());
        let load = store.write(move |tx| {
            tx.forget_move()?;
            Ok(Self {
                issuer: settle_issuer(tx, &settings)?,
                tickets: TicketKey::new(&tx.private_key_or("ticket_key", &secret)?),
                signing: SigningKeys::load(own, tx, settings.token_lifetime)?,
                sealing,
            })
        });
        load.await
    }
}

/// The first replica's authority becomes every replica's.
async fn share_authority(store: &Store) -> Result<()> {
    let broken = |error| Refusal::broken(format!("{error:#}"));
    let shared = match store.read(|tx| tx.private_key(AUTHORITY))? {
        Some(shared) => shared,
        None => {
            let own = Authority::export(store.dir()).map_err(broken)?;
            store.write(move |tx| tx.private_key_or(AUTHORITY, &own)).await?
        }
    };
    Authority::import(store.dir(), &shared).map_err(broken)
}

fn refuse_key(path: &Path, cause: &str) -> Refusal {
    Refusal::broken(format!("the secret key {} {cause}", path.display()))
}

/// `None` if there is no such file.
pub fn read_secret_key(path: &Path) -> Result<Option<SealingKey>> {
    let material = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| {
            refuse_key(path, &format!("cannot be read: {error}; check --secret-key-file"))
        })?,
    };
    let key = Some(material.trim_ascii()).filter(|it| it.len() >= LEAST_KEY_BYTES);
    let short = || refuse_key(path, "is too short; fill it from `openssl rand -hex 32`");
    key.and_then(SealingKey::derive).map(Some).ok_or_else(short)
}

/// A key that does not open the secrets stops the start, or two keys' secrets would be mixed.
async fn sealing_key(store: &Store, settings: &Settings) -> Result<SealingKey> {
    let path =
        settings.secret_key_file.clone().unwrap_or_else(|| store.dir().join(SECRET_KEY_FILE));
    let key = read_secret_key(&path)?;
    if let Some((place, sealed)) = store.read(|tx| tx.any_sealed())?
        && key.as_ref().is_none_or(|key| key.open(&place, &sealed).is_none())
    {
        let cause =
            if key.is_some() { "is not the one that sealed the secrets" } else { "is missing" };
        let cure =
            if store.shared().is_some() { "copy it from another replica" } else { "restore it" };
        let refusal = refuse_key(
            &path,
            &format!(
                "{cause}; {cure} or change --secret-key-file, or if it is lost, pass --discard-secrets"
            ),
        );
        if !settings.discard_secrets {
            return Err(refusal);
        }
        let in_use =
            refuse_key(&path, &format!("{cause}, and a replica that has it is running; {cure}"));
        let discarded = store
            .write(|tx| if tx.replicas()? > 1 { Err(in_use) } else { Ok(tx.discard_sealed()?) });
        let (count, cause) = (discarded.await?, refuse_key(&path, cause));
        tracing::warn!("{cause}, so {count} secrets and BMC passwords were discarded");
    }
    if let Some(key) = key {
        return Ok(key);
    }
    let material = hex::encode(host::random_bytes::<32>()) + "\n";
    host::write_private(&path, material.as_bytes(), IfThere::Keep).map_err(|error| {
        refuse_key(&path, &format!("cannot be made: {error}; check --secret-key-file"))
    })?;
    read_secret_key(&path)?.ok_or_else(|| refuse_key(&path, "is missing"))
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
