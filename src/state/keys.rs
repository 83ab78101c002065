//! Settings that are fixed in state, and signing keys.

use super::{Result, StateError, Tx};
use crate::{
    model::Timestamp,
    token::{Keyring, SigningKey},
};

impl Tx<'_> {
    pub fn setting(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.row("SELECT value FROM settings WHERE name = ?", [name], |row| row.get(0))
    }

    pub fn put_setting(&self, name: &str, value: &[u8]) -> Result<()> {
        let sql =
            "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
        self.execute(sql, (name, value)).map(drop)
    }

    pub fn delete_setting(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM settings WHERE name = ?", [name]).map(drop)
    }

    /// What follows `prefix` in the names that start with it.
    pub fn settings_under(&self, prefix: &str) -> Result<Vec<String>> {
        let sql = "SELECT substr(name, length(?1) + 1) FROM settings WHERE substr(name, 1, length(?1)) = ?1";
        self.rows(sql, [prefix], |row| row.get(0))
    }

    /// The setting's value, which is `first` if it had none.
    pub fn setting_or(&self, name: &str, first: &[u8]) -> Result<Vec<u8>> {
        match self.setting(name)? {
            Some(value) => Ok(value),
            None => self.put_setting(name, first).map(|()| first.to_vec()),
        }
    }

    pub fn keyring(&self) -> Result<Option<Keyring>> {
        let sql = "SELECT seed FROM signing_keys ORDER BY retired IS NULL DESC, retired DESC";
        let seeds: Vec<Vec<u8>> = self.rows(sql, [], |row| row.get(0))?;
        let mut keys =
            seeds.iter().map(|seed| signing_key(seed)).collect::<Result<Vec<_>>>()?.into_iter();
        Ok(keys.next().map(|current| Keyring { current, retired: keys.collect() }))
    }

    /// Makes a key the current one, and retires the one before.
    pub fn add_signing_key(&self, seed: &[u8], now: Timestamp) -> Result<()> {
        self.execute("UPDATE signing_keys SET retired = ? WHERE retired IS NULL", [now.0])?;
        let id = signing_key(seed)?.id;
        self.execute("INSERT INTO signing_keys (id, seed) VALUES (?, ?)", (id, seed)).map(drop)
    }

    /// Returns how many there were.
    pub fn drop_keys_retired_before(&self, time: Timestamp) -> Result<usize> {
        self.execute("DELETE FROM signing_keys WHERE retired < ?", [time.0])
    }
}

fn signing_key(seed: &[u8]) -> Result<SigningKey> {
    SigningKey::from_seed(seed)
        .ok_or_else(|| StateError::Database("a signing key is damaged".into()))
}
