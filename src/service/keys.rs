//! The keys that make tokens and tickets, held in memory.

use arc_swap::ArcSwap;
use ring::rand::{SystemRandom, generate};

use super::Result;
use crate::{
    boot::Refusal,
    model::Timestamp,
    state::Store,
    token::{Keyring, TicketKey},
};

pub struct Keys {
    pub issuer: String,
    pub tickets: TicketKey,
    pub signing: ArcSwap<Keyring>,
}

impl Keys {
    /// Reads them from the state, and makes those that it lacks.
    pub async fn load(store: &Store, default_issuer: &str) -> Result<Self> {
        let (issuer, secret, seed) = (default_issuer.to_owned(), random::<32>()?, random::<32>()?);
        let load = store.write(move |tx| {
            if tx.keyring()?.is_none() {
                tx.add_signing_key(&seed, Timestamp::now())?;
            }
            let keyring =
                tx.keyring()?.ok_or_else(|| Refusal::broken("the state has no signing key"))?;
            Ok(Self {
                issuer: String::from_utf8_lossy(&tx.setting_or("issuer", issuer.as_bytes())?)
                    .into(),
                tickets: TicketKey::new(&tx.setting_or("ticket_key", &secret)?),
                signing: ArcSwap::from_pointee(keyring),
            })
        });
        load.await
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    let bytes = generate(&SystemRandom::new());
    bytes.map(|it| it.expose()).map_err(|_| Refusal::unavailable("the system gave no random bytes"))
}
