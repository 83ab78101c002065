//! The keys that make tokens and tickets, and the one that seals secrets.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::Path,
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use ring::rand::{SecureRandom, SystemRandom};

use super::{Result, Service, Settings, secrets::place};
use crate::{
    boot::Refusal,
    model::Timestamp,
    state::{Store, Tx},
    token::{Keyring, SealingKey, TicketKey},
};

const SECRET_KEY_FILE: &str = "secret.key";
const LEAST_KEY_BYTES: usize = 16;
/// The longest that any token of this state has been made to live, in seconds.
const LONGEST_LIFETIME: &str = "longest_token_lifetime";
/// Lets a verifier say "expired" of a retired key's last tokens, and not "invalid".
const RETIRED_MARGIN: Duration = Duration::from_secs(3600);

pub struct Keys {
    pub issuer: String,
    pub tickets: TicketKey,
    pub signing: ArcSwap<Keyring>,
    pub sealing: Arc<SealingKey>,
    longest_lifetime: Duration,
}

fn keyring(tx: &Tx<'_>) -> Result<Keyring> {
    tx.keyring()?.ok_or_else(|| Refusal::broken("the state has no signing key"))
}

impl Keys {
    /// Reads them from the state, and makes those that it lacks.
    pub async fn load(store: &Store, settings: &Settings) -> Result<Self> {
        let sealing = Arc::new(sealing_key(store, settings).await?);
        let (issuer, lifetime) =
            (settings.default_issuer.clone(), settings.token_lifetime.as_secs());
        let (secret, seed) = (random::<32>()?, random::<32>()?);
        let chosen = settings.issuer.clone();
        let load = store.write(move |tx| {
            chosen.iter().try_for_each(|issuer| tx.put_setting("issuer", issuer.as_bytes()))?;
            if tx.keyring()?.is_none() {
                tx.add_signing_key(&seed, Timestamp::now())?;
            }
            let before = tx.setting(LONGEST_LIFETIME)?.and_then(|it| it.try_into().ok());
            let longest = lifetime.max(before.map_or(0, u64::from_be_bytes));
            tx.put_setting(LONGEST_LIFETIME, &longest.to_be_bytes())?;
            Ok(Self {
                issuer: String::from_utf8_lossy(&tx.setting_or("issuer", issuer.as_bytes())?)
                    .into(),
                tickets: TicketKey::new(&tx.setting_or("ticket_key", &secret)?),
                signing: ArcSwap::from_pointee(keyring(tx)?),
                sealing,
                longest_lifetime: Duration::from_secs(longest),
            })
        });
        load.await
    }
}

/// A key that does not open the secrets stops the start, or two keys' secrets would be mixed.
async fn sealing_key(store: &Store, settings: &Settings) -> Result<SealingKey> {
    let path =
        settings.secret_key_file.clone().unwrap_or_else(|| store.dir().join(SECRET_KEY_FILE));
    let refuse = |cause: &dyn std::fmt::Display| {
        Refusal::broken(format!("the secret key {} {cause}", path.display()))
    };
    let derive = |material: &[u8]| {
        let key = Some(material.trim_ascii()).filter(|it| it.len() >= LEAST_KEY_BYTES);
        key.and_then(SealingKey::derive)
            .ok_or_else(|| refuse(&"is too short; fill it from `openssl rand -hex 32`"))
    };
    let key = match fs::read(&path) {
        Ok(material) => Some(derive(&material)?),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => {
            return Err(refuse(&format!("cannot be read: {error}; check --secret-key-file")));
        }
    };
    if let Some(secret) = store.read(|tx| tx.any_secret())?
        && key.as_ref().is_none_or(|key| key.open(&place(&secret), &secret.sealed).is_none())
    {
        let cause =
            if key.is_some() { "is not the one that sealed the secrets" } else { "is missing" };
        if !settings.discard_secrets {
            return Err(refuse(&format!(
                "{cause}; restore it or change --secret-key-file, or if it is lost, pass --discard-secrets"
            )));
        }
        let count = store.write(|tx| tx.delete_all_secrets()).await?;
        tracing::warn!("{}, so {count} secrets and BMC passwords were discarded", refuse(&cause));
    }
    key.map_or_else(
        || {
            let material = hex::encode(random::<32>()?) + "\n";
            create(&path, &material).map_err(|error| {
                refuse(&format!("cannot be made: {error}; check --secret-key-file"))
            })?;
            derive(material.as_bytes())
        },
        Ok,
    )
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().ok_or(ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(&path)?;
    fs::File::open(dir)?.sync_all()
}

impl Service {
    /// Returns the new key's id.
    pub async fn rotate_key(&self) -> Result<String> {
        let seed = random::<32>()?;
        self.store()?.write(move |tx| tx.add_signing_key(&seed, Timestamp::now())).await?;
        self.reload_keyring()?;
        self.presence.wake_all();
        Ok(self.keys()?.signing.load().current.id.clone())
    }

    /// Forgets the keys whose every token has expired.
    pub(super) async fn drop_old_keys(&self) -> Result<()> {
        let keys = self.keys()?;
        let before = Timestamp::now() - keys.longest_lifetime - RETIRED_MARGIN;
        if !keys.signing.load().retired.is_empty()
            && self.store()?.write(move |tx| tx.drop_keys_retired_before(before)).await? > 0
        {
            self.reload_keyring()?;
        }
        Ok(())
    }

    fn reload_keyring(&self) -> Result<()> {
        // Reads take turns, so an older ring cannot replace a newer one.
        let signing = &self.keys()?.signing;
        self.store()?.read(|tx| keyring(tx).map(|ring| signing.store(ring.into())))
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map(|()| bytes).map_err(|_| Refusal::unavailable("the system gave no random bytes"))
}
