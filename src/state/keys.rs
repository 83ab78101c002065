//! Private keys and signing keys.

use super::{ChangeNotification, Result, StateError, Tx};
use crate::{
    model::Timestamp,
    token::{KeptKey, Keyring, SigningKey},
};

impl Tx<'_> {
    pub fn private_key(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT value FROM private_keys WHERE name = ?";
        self.row(sql, [name], |row| self.unseal(name, &row.get::<Vec<u8>>(0)?))
    }

    pub fn put_private_key(&self, name: &str, key: &[u8]) -> Result<()> {
        let sql =
            "INSERT INTO private_keys VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
        self.announce(ChangeNotification::SigningKeys);
        self.execute(sql, (name, self.seal(name, key)?)).map(drop)
    }

    /// The key of this name, which is `first` if there was none.
    pub fn private_key_or(&self, name: &str, first: &[u8]) -> Result<Vec<u8>> {
        match self.private_key(name)? {
            Some(key) => Ok(key),
            None => self.put_private_key(name, first).map(|()| first.to_vec()),
        }
    }

    /// Reading a key is slow, so those that `known` has are taken from there.
    pub fn keyring(&self, known: &Keyring) -> Result<Keyring> {
        let keys = self.rows("SELECT id, seed, retired FROM signing_keys", (), |row| {
            let id = row.get::<String>(0)?;
            let key = match known.get(&id) {
                Some(key) => key.clone(),
                None => signing_key(&self.unseal(&id, &row.get::<Vec<u8>>(1)?)?)?.into(),
            };
            Ok(KeptKey { key, retired: row.get::<Option<i64>>(2)?.map(Timestamp) })
        });
        keys.map(Keyring::new)
    }

    /// Adds a current key. Its algorithm must have none.
    pub fn add_signing_key(&self, stored: &[u8]) -> Result<()> {
        let id = signing_key(stored)?.id;
        self.announce(ChangeNotification::SigningKeys);
        let sql = "INSERT INTO signing_keys (id, seed) VALUES (?, ?)";
        self.execute(sql, (&id, self.seal(&id, stored)?)).map(drop)
    }

    /// Retires every current key, later than any before it, whatever the clock says.
    pub fn retire_signing_keys(&self, now: Timestamp) -> Result<()> {
        let sql = "SELECT max(retired) FROM signing_keys";
        let last = self.row(sql, (), |row| row.get::<Option<i64>>(0))?.flatten();
        let time = last.map_or(now.0, |last| now.0.max(last + 1));
        self.announce(ChangeNotification::SigningKeys);
        self.execute("UPDATE signing_keys SET retired = ? WHERE retired IS NULL", [time]).map(drop)
    }

    /// Returns how many there were.
    pub fn drop_keys_retired_before(&self, time: Timestamp) -> Result<usize> {
        let dropped = self.execute("DELETE FROM signing_keys WHERE retired < ?", [time.0])?;
        if dropped > 0 {
            self.announce(ChangeNotification::SigningKeys);
        }
        Ok(dropped)
    }
}

fn signing_key(stored: &[u8]) -> Result<SigningKey> {
    SigningKey::from_stored(stored)
        .ok_or_else(|| StateError::Database("a signing key is damaged".into()))
}
