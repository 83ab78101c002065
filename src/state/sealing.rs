//! What the secret key seals in the state, so that no copy of the state opens anything.

use std::sync::{Arc, OnceLock};

use super::{Result, StateError, Tx, tx::Db};
use crate::{host, token::SealingKey};

/// Set in an embedded database once its keys are sealed. PostgreSQL's always are.
pub(super) const SEALED: &str = "sealed";
/// Each table with its primary key, its sealed column, and the rows in which that is sealed.
const COLUMNS: [[&str; 4]; 3] = [
    ["private_keys", "name", "value", "true"],
    ["signing_keys", "id", "seed", "true"],
    // A machine's file may hold the password of its BMC.
    ["last_good", "key", "contents", "key LIKE 'machines/%'"],
];

/// The secret key, once it is known to be the right one.
pub(super) type SharedKey = Arc<OnceLock<Arc<SealingKey>>>;

fn seal_with(key: &SealingKey, place: &str, value: &[u8]) -> Result<Vec<u8>> {
    key.seal(place, host::random_bytes(), value).ok_or(StateError::Sealed)
}

impl Tx<'_> {
    /// The first release left the embedded database's keys in the clear.
    pub fn is_sealed(&self) -> Result<bool> {
        Ok(self.is_shared() || self.setting(SEALED)?.is_some())
    }

    fn sealing_key(&self) -> Result<&SealingKey> {
        let key = if let Db::Shared(db) = self.db { db.key() } else { self.key };
        key.ok_or(StateError::Sealed)
    }

    pub(super) fn seal(&self, place: &str, value: &[u8]) -> Result<Vec<u8>> {
        if self.is_sealed()? {
            seal_with(self.sealing_key()?, place, value)
        } else {
            Ok(value.into())
        }
    }

    pub(super) fn unseal(&self, place: &str, stored: &[u8]) -> Result<Vec<u8>> {
        match self.is_sealed()? {
            true => self.sealing_key()?.open(place, stored).ok_or(StateError::Sealed),
            false => Ok(stored.into()),
        }
    }

    /// Whether a key opens what is sealed here. With nothing sealed, even no key does.
    pub fn opens_with(&self, key: Option<&SealingKey>) -> Result<bool> {
        let sql = "SELECT name, value FROM private_keys LIMIT 1";
        let sample: Option<(String, Vec<u8>)> = match self.is_sealed()? {
            true => self.row(sql, (), |row| Ok((row.get(0)?, row.get(1)?)))?,
            false => None,
        };
        let sample = sample.or(self.any_secret()?.map(|secret| (secret.place(), secret.sealed)));
        Ok(sample
            .is_none_or(|(place, sealed)| key.and_then(|key| key.open(&place, &sealed)).is_some()))
    }

    /// Seals with `to` all that `from` sealed, and whatever is still in the clear.
    pub fn reseal(&self, from: &SealingKey, to: &SealingKey) -> Result<()> {
        let was_sealed = self.is_sealed()?;
        self.overwrite_deleted(true)?;
        for [table, name, column, filter] in COLUMNS {
            let select = format!("SELECT {name}, {column} FROM {table} WHERE {filter}");
            let rows = self.rows(&select, (), |row| {
                let (place, stored): (String, Vec<u8>) = (row.get(0)?, row.get(1)?);
                let value = if was_sealed { from.open(&place, &stored) } else { Some(stored) };
                Ok((seal_with(to, &place, &value.ok_or(StateError::Sealed)?)?, place))
            })?;
            self.execute_each(&format!("UPDATE {table} SET {column} = ? WHERE {name} = ?"), rows)?;
        }
        for mut secret in self.secrets()? {
            // One that is damaged says so when it is next delivered.
            let Some(value) = from.open(&secret.place(), &secret.sealed) else { continue };
            secret.sealed = seal_with(to, &secret.place(), &value)?;
            self.put_secret(&secret)?;
        }
        self.overwrite_deleted(false)?;
        self.put_setting(SEALED, b"")
    }

    /// SQLite otherwise leaves a row's old bytes in its page.
    fn overwrite_deleted(&self, is_on: bool) -> Result<()> {
        let Db::Embedded(db) = self.db else { return Ok(()) };
        Ok(db.pragma_update(None, "secure_delete", is_on)?)
    }

    /// Deletes all that the secret key sealed. Returns how many secrets there were.
    pub fn discard_sealed(&self) -> Result<usize> {
        if self.is_sealed()? {
            for [table, _, _, filter] in COLUMNS {
                self.execute(&format!("DELETE FROM {table} WHERE {filter}"), ())?;
            }
        }
        self.execute("DELETE FROM secrets", ())
    }
}
