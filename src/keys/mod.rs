//! The keys that make tokens and tickets, and the one that seals secrets.

use std::{fs, io::ErrorKind, path::Path, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::{
    boot::{NewBoot, Refusal, Result},
    host::{self, IfThere},
    model::Timestamp,
    presence::Presence,
    settings::Settings,
    state::{State, Store, Tx},
    token::{Keyring, Purpose, SealingKey, TicketKey},
    transport::Authority,
};

pub const SECRET_KEY_FILE: &str = "secret.key";
/// The name under which replicas share the certificate authority.
pub const AUTHORITY: &str = "authority";
const LEAST_KEY_BYTES: usize = 16;
/// The longest that any token of this state has been made to live, in seconds.
const LONGEST_LIFETIME: &str = "longest_token_lifetime";
/// Lets a verifier say "expired" of a retired key's last tokens, and not "invalid".
const RETIRED_MARGIN: Duration = Duration::from_secs(3600);

pub struct KeySet {
    pub issuer: String,
    pub tickets: TicketKey,
    pub signing: ArcSwap<Keyring>,
    pub sealing: Arc<SealingKey>,
    longest_lifetime: Duration,
    /// The last reload that began, and the last that was stored, so that an older ring replaces no newer one.
    reloads: Mutex<(u64, u64)>,
}

fn keyring(tx: &Tx<'_>) -> Result<Keyring> {
    tx.keyring()?.ok_or_else(|| Refusal::broken("the state has no signing key"))
}

impl KeySet {
    /// Reads them from the state, and makes those that it lacks.
    async fn load(store: &Store, settings: &Settings) -> Result<Self> {
        let sealing = Arc::new(sealing_key(store, settings).await?);
        if let Some(database) = store.shared() {
            database.use_key(sealing.clone());
            share_authority(store).await?;
        }
        let (issuer, lifetime) =
            (settings.default_issuer.clone(), settings.token_lifetime.as_secs());
        let (secret, seed) = (host::random_bytes::<32>(), host::random_bytes::<32>());
        let chosen = settings.issuer.clone();
        let load = store.write(move |tx| {
            chosen.iter().try_for_each(|issuer| tx.put_setting("issuer", issuer.as_bytes()))?;
            tx.forget_move()?;
            if tx.keyring()?.is_none() {
                tx.add_signing_key(&seed, Timestamp::now())?;
            }
            let before = tx.setting(LONGEST_LIFETIME)?.and_then(|it| it.try_into().ok());
            let longest = lifetime.max(before.map_or(0, u64::from_be_bytes));
            tx.put_setting(LONGEST_LIFETIME, &longest.to_be_bytes())?;
            Ok(Self {
                issuer: String::from_utf8_lossy(&tx.setting_or("issuer", issuer.as_bytes())?)
                    .into(),
                tickets: TicketKey::new(&tx.private_key_or("ticket_key", &secret)?),
                signing: ArcSwap::from_pointee(keyring(tx)?),
                sealing,
                longest_lifetime: Duration::from_secs(longest),
                reloads: Mutex::default(),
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
    state: State,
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
        Ok(Arc::new(Self {
            settings: settings.clone(),
            state: state.clone(),
            presence: presence.clone(),
            set,
        }))
    }

    pub fn loaded(&self) -> Result<&KeySet> {
        self.set.as_ref().ok_or_else(State::absent)
    }

    /// Returns the new key's id.
    pub async fn rotate_key(&self) -> Result<String> {
        let seed = host::random_bytes::<32>();
        self.state.store()?.write(move |tx| tx.add_signing_key(&seed, Timestamp::now())).await?;
        self.reload_keyring()?;
        self.presence.wake_all();
        Ok(self.loaded()?.signing.load().current.id.clone())
    }

    /// Forgets the keys whose every token has expired.
    pub async fn drop_old_keys(&self) -> Result<()> {
        let keys = self.loaded()?;
        let before = Timestamp::now() - keys.longest_lifetime - RETIRED_MARGIN;
        if !keys.signing.load().retired.is_empty()
            && self.state.store()?.write(move |tx| tx.drop_keys_retired_before(before)).await? > 0
        {
            self.reload_keyring()?;
        }
        Ok(())
    }

    pub fn reload_keyring(&self) -> Result<()> {
        let keys = self.loaded()?;
        let number = {
            let (begun, _) = &mut *keys.reloads.lock();
            *begun += 1;
            *begun
        };
        let ring = self.state.store()?.read(keyring)?;
        let (_, stored) = &mut *keys.reloads.lock();
        if *stored < number {
            *stored = number;
            keys.signing.store(ring.into());
        }
        Ok(())
    }
}

impl Keys {
    pub fn new_boot(&self) -> Result<NewBoot> {
        Ok(NewBoot {
            id: hex::encode(host::random_bytes::<8>()),
            key_id: self.loaded()?.signing.load().current.id.clone(),
            token_lifetime: self.settings.token_lifetime,
        })
    }

    pub fn boot_url(&self, base_url: &str, boot_id: &str) -> Result<String> {
        let ticket = self.loaded()?.tickets.issue(Purpose::Config, boot_id);
        Ok(format!("{base_url}/boot/{}", ticket.expose()))
    }
}
