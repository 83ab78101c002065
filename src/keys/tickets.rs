//! The key of tickets, enrolment tokens and join tokens, and those that it replaced.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::{
    boot::{Refusal, Result},
    host,
    model::Timestamp,
    state::{Store, Tx},
    token::TicketKey,
};

const CURRENT: &str = "ticket_key";
const FORMER: &str = "former_ticket_keys";
/// An install may take a day, and its disk's enrolment token lasts another.
const GRACE: Duration = Duration::from_secs(48 * 3600);

/// Each key with the time at which it stops counting.
type Former = Vec<(Timestamp, Vec<u8>)>;

fn former(tx: &Tx<'_>) -> Result<Former> {
    let stored = tx.private_key(FORMER)?.map(|json| serde_json::from_slice(&json));
    let mut all: Former = stored.transpose().map_err(Refusal::broken)?.unwrap_or_default();
    all.retain(|(until, _)| Timestamp::now() < *until);
    Ok(all)
}

pub struct TicketKeys {
    key: ArcSwap<TicketKey>,
    /// When a former key next stops counting. Held during a reload, so that no older one follows.
    next_expiry: Mutex<Option<Timestamp>>,
}

impl TicketKeys {
    pub(super) fn make(tx: &Tx<'_>) -> Result<()> {
        Ok(tx.private_key_or(CURRENT, &host::random_bytes::<32>()).map(drop)?)
    }

    fn read(tx: &Tx<'_>) -> Result<(TicketKey, Option<Timestamp>)> {
        let current = tx.private_key(CURRENT)?;
        let current = current.ok_or_else(|| Refusal::broken("the state has no ticket key"))?;
        let former = former(tx)?;
        let key = TicketKey::new(&current).with_former(former.iter().map(|(_, key)| &key[..]));
        Ok((key, former.iter().map(|(until, _)| *until).min()))
    }

    pub(super) fn load(tx: &Tx<'_>) -> Result<Self> {
        let (key, next_expiry) = Self::read(tx)?;
        Ok(Self { key: ArcSwap::from_pointee(key), next_expiry: Mutex::new(next_expiry) })
    }

    pub fn current(&self) -> Arc<TicketKey> {
        self.key.load_full()
    }

    pub(super) fn reload(&self, store: &Store) -> Result<()> {
        let mut next_expiry = self.next_expiry.lock();
        let (key, next) = store.read(Self::read)?;
        *next_expiry = next;
        self.key.store(key.into());
        Ok(())
    }

    pub(super) fn drop_old(&self, store: &Store) -> Result<()> {
        let is_due = self.next_expiry.lock().is_some_and(|until| until <= Timestamp::now());
        if is_due { self.reload(store) } else { Ok(()) }
    }

    /// Returns until when what the old key issued counts.
    pub(super) async fn rotate(&self, store: &Store, at_once: bool) -> Result<Timestamp> {
        let until = Timestamp::now() + if at_once { Duration::ZERO } else { GRACE };
        let rotated = store.write(move |tx| {
            let mut all = former(tx)?;
            all.extend(tx.private_key(CURRENT)?.map(|key| (until, key)));
            all.retain(|_| !at_once);
            tx.put_private_key(FORMER, &serde_json::to_vec(&all).map_err(Refusal::broken)?)?;
            Ok::<_, Refusal>(tx.put_private_key(CURRENT, &host::random_bytes::<32>())?)
        });
        rotated.await?;
        self.reload(store).map(|()| until)
    }
}
