//! Settings that are fixed in state, and keys.

use super::{ChangeNotification, Result, StateError, Tx, tx::Db};
use crate::{
    host,
    model::Timestamp,
    token::{KeptKey, Keyring, SigningKey},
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

    /// Returns whether it existed.
    pub fn delete_setting(&self, name: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM settings WHERE name = ?", [name])? > 0)
    }

    /// The setting's value, which is `first` if it had none.
    pub fn setting_or(&self, name: &str, first: &[u8]) -> Result<Vec<u8>> {
        match self.setting(name)? {
            Some(value) => Ok(value),
            None => self.put_setting(name, first).map(|()| first.to_vec()),
        }
    }

    /// A database on another host, and its backups, get no key that can be read.
    pub(super) fn seal(&self, name: &str, key: &[u8]) -> Result<Vec<u8>> {
        let Db::Shared(db) = self.db else { return Ok(key.into()) };
        db.key().and_then(|it| it.seal(name, host::random_bytes(), key)).ok_or(StateError::Sealed)
    }

    pub(super) fn unseal(&self, name: &str, stored: &[u8]) -> Result<Vec<u8>> {
        let Db::Shared(db) = self.db else { return Ok(stored.into()) };
        db.key().and_then(|it| it.open(name, stored)).ok_or(StateError::Sealed)
    }

    pub fn private_key(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT value FROM private_keys WHERE name = ?";
        self.row(sql, [name], |row| self.unseal(name, &row.get::<Vec<u8>>(0)?))
    }

    pub fn put_private_key(&self, name: &str, key: &[u8]) -> Result<()> {
        let sql =
            "INSERT INTO private_keys VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
        self.execute(sql, (name, self.seal(name, key)?)).map(drop)
    }

    /// The key of this name, which is `first` if there was none.
    pub fn private_key_or(&self, name: &str, first: &[u8]) -> Result<Vec<u8>> {
        match self.private_key(name)? {
            Some(key) => Ok(key),
            None => self.put_private_key(name, first).map(|()| first.to_vec()),
        }
    }

    /// Something that the secret key must open, and its place.
    pub fn any_sealed(&self) -> Result<Option<(String, Vec<u8>)>> {
        if self.is_shared() {
            let sql = "SELECT name, value FROM private_keys LIMIT 1";
            return self.row(sql, (), |row| Ok((row.get(0)?, row.get(1)?)));
        }
        Ok(self.any_secret()?.map(|secret| (secret.place(), secret.sealed)))
    }

    /// Deletes all that the secret key sealed. Returns how many secrets there were.
    pub fn discard_sealed(&self) -> Result<usize> {
        if self.is_shared() {
            self.execute("DELETE FROM private_keys", ())?;
            self.execute("DELETE FROM signing_keys", ())?;
        }
        self.execute("DELETE FROM secrets", ())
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
