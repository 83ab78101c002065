//! The keys that sign tokens: making, rotating and forgetting them.
//!
//! There is always an Ed25519 key. One of another algorithm is made when it is first needed, so a
//! server that has no use for RSA spends no time on it, and publishes no key but Ed25519's.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    boot::{Refusal, Result},
    model::{Algorithm, Timestamp},
    snapshot::Snapshot,
    state::{self, Store, Tx},
    token::{Claims, Keyring, Rejection, SigningKey},
};

/// The longest that any token of this state has been made to live, in seconds.
const LONGEST_LIFETIME: &str = "longest_token_lifetime";
/// Lets a verifier say "expired" of a retired key's last tokens, and not "invalid".
const RETIRED_MARGIN: Duration = Duration::from_secs(3600);

pub struct SigningKeys {
    store: Store,
    ring: ArcSwap<Keyring>,
    longest_lifetime: Duration,
    /// The last reload that began, and the last that was stored, so that an older ring replaces no newer one.
    reloads: Mutex<(u64, u64)>,
    /// Held while a key is made, so that many requests at once make one.
    making: Mutex<()>,
    /// The algorithms that a snapshot's agents name.
    named: Mutex<(Weak<Snapshot>, BTreeSet<Algorithm>)>,
}

fn generate(algorithm: Algorithm) -> Result<Vec<u8>> {
    SigningKey::generate(algorithm, &mut rand::rngs::OsRng)
        .ok_or_else(|| Refusal::broken(format!("cannot make a key for {}", algorithm.name())))
}

fn missing(algorithm: Algorithm) -> Refusal {
    Refusal::broken(format!("the state has no signing key for {}", algorithm.name()))
}

fn add_unless_there(tx: &Tx<'_>, algorithm: Algorithm, key: &[u8]) -> Result<()> {
    if tx.keyring(&Keyring::default())?.current(algorithm).is_none() {
        tx.add_signing_key(key)?;
    }
    Ok(())
}

fn longest_lifetime(tx: &Tx<'_>, token_lifetime: Duration) -> Result<u64> {
    let before = tx.setting(LONGEST_LIFETIME)?.and_then(|bytes| bytes.try_into().ok());
    Ok(token_lifetime.as_secs().max(before.map_or(0, u64::from_be_bytes)))
}

impl SigningKeys {
    pub(super) fn make(tx: &Tx<'_>, token_lifetime: Duration) -> Result<()> {
        add_unless_there(tx, Algorithm::EdDsa, &generate(Algorithm::EdDsa)?)?;
        Ok(tx.put_setting(LONGEST_LIFETIME, &longest_lifetime(tx, token_lifetime)?.to_be_bytes())?)
    }

    pub(super) fn load(store: Store, tx: &Tx<'_>, token_lifetime: Duration) -> Result<Self> {
        let longest = longest_lifetime(tx, token_lifetime)?;
        Ok(Self {
            store,
            ring: ArcSwap::from_pointee(tx.keyring(&Keyring::default())?),
            longest_lifetime: Duration::from_secs(longest),
            reloads: Mutex::default(),
            making: Mutex::default(),
            named: Mutex::default(),
        })
    }

    /// The id of the current Ed25519 key, which stands for every key that is current beside it.
    pub fn current_id(&self) -> Result<String> {
        let current = self.ring.load().current(Algorithm::EdDsa).map(|key| key.id.clone());
        current.ok_or_else(|| missing(Algorithm::EdDsa))
    }

    /// The key to sign with: the one that goes with the key `alongside`, or else the current one.
    /// It is stored, and so published, before it is returned.
    pub fn key(&self, algorithm: Algorithm, alongside: Option<&str>) -> Result<Arc<SigningKey>> {
        // Another replica may have only just rotated.
        if self.is_shared() && alongside.is_some_and(|id| self.ring.load().get(id).is_none()) {
            self.reload()?;
        }
        let find = || match alongside {
            Some(id) => self.ring.load().alongside(id, algorithm).cloned(),
            None => self.ring.load().current(algorithm).cloned(),
        };
        if let Some(key) = find() {
            return Ok(key);
        }
        state::aside(|| {
            let _making = self.making.lock();
            self.reload()?;
            if find().is_none() {
                let key = generate(algorithm)?;
                let added = self.store.write(move |tx| add_unless_there(tx, algorithm, &key));
                futures_executor::block_on(added)?;
                self.reload()?;
            }
            find().ok_or_else(|| missing(algorithm))
        })
    }

    /// Checks a token's signature and dates.
    pub fn verify(&self, token: &str) -> Result<std::result::Result<Claims, Rejection>> {
        let verify = || self.ring.load().verify(token, Timestamp::now());
        match verify() {
            Err(Rejection::Invalid) if self.is_shared() => self.reload().map(|()| verify()),
            verdict => Ok(verdict),
        }
    }

    /// Makes the keys that the catalog will need, and learns of those that other replicas made.
    pub fn prepare(&self, snapshot: &Arc<Snapshot>) -> Result<()> {
        if self.is_shared() {
            self.reload()?;
        }
        let algorithms = {
            let (examined, algorithms) = &mut *self.named.lock();
            if examined.as_ptr() != Arc::as_ptr(snapshot) {
                (*examined, *algorithms) = (Arc::downgrade(snapshot), named_algorithms(snapshot));
            }
            algorithms.clone()
        };
        algorithms.into_iter().try_for_each(|algorithm| self.key(algorithm, None).map(drop))
    }

    pub fn jwks(&self) -> Value {
        self.ring.load().jwks()
    }

    /// Replaces the key of each algorithm that has one.
    pub(super) async fn rotate(&self) -> Result<()> {
        self.reload()?;
        let has_key = |algorithm: &Algorithm| self.ring.load().current(*algorithm).is_some();
        let algorithms = Algorithm::ALL.into_iter().filter(has_key);
        let keys = state::aside(|| algorithms.map(generate).collect::<Result<Vec<_>>>())?;
        let rotated = self.store.write(move |tx| {
            tx.retire_signing_keys(Timestamp::now())?;
            keys.iter().try_for_each(|key| tx.add_signing_key(key))
        });
        rotated.await?;
        self.reload()
    }

    /// Forgets the keys whose every token has expired.
    pub(super) async fn drop_old(&self) -> Result<()> {
        let before = Timestamp::now() - self.longest_lifetime - RETIRED_MARGIN;
        let has_retired_keys = self.ring.load().has_retired_keys();
        if has_retired_keys
            && self.store.write(move |tx| tx.drop_keys_retired_before(before)).await? > 0
        {
            self.reload()?;
        }
        Ok(())
    }

    pub(super) fn reload(&self) -> Result<()> {
        let number = {
            let (begun, _) = &mut *self.reloads.lock();
            *begun += 1;
            *begun
        };
        let known = self.ring.load_full();
        let ring = self.store.read(|tx| tx.keyring(&known))?;
        let (_, stored) = &mut *self.reloads.lock();
        if *stored < number {
            *stored = number;
            self.ring.store(ring.into());
        }
        Ok(())
    }

    fn is_shared(&self) -> bool {
        self.store.shared().is_some()
    }
}

fn named_algorithms(snapshot: &Snapshot) -> BTreeSet<Algorithm> {
    let profiles = snapshot.profiles.values().map(|entry| &entry.profile.rackboot.agents);
    let groups = snapshot.groups.list().into_iter().map(|entry| &entry.group.rackboot.agents);
    let lists =
        profiles.chain(groups).chain(snapshot.machines.iter().map(|machine| &machine.agents));
    lists.flat_map(|agents| agents.iter()).filter_map(|agent| agent.algorithm).collect()
}
