//! The last version of each catalog file that loaded, for when the next does not.

use super::{Result, StateError, Tx};
use crate::model::Timestamp;

pub struct LastGood {
    /// The file's path less its extension.
    pub key: String,
    pub file: String,
    pub contents: Vec<u8>,
    pub deleted_until: Option<Timestamp>,
}

/// A machine's file may hold the password of its BMC.
fn is_sealed(key: &str) -> bool {
    key.starts_with("machines/")
}

impl Tx<'_> {
    /// Without the secret key, it leaves machines out.
    pub fn last_good(&self) -> Result<Vec<LastGood>> {
        let all =
            self.rows("SELECT key, file, contents, deleted_until FROM last_good", (), |row| {
                let (key, stored): (String, Vec<u8>) = (row.get(0)?, row.get(2)?);
                let contents =
                    match if is_sealed(&key) { self.unseal(&key, &stored) } else { Ok(stored) } {
                        Err(StateError::Sealed) => return Ok(None),
                        opened => opened?,
                    };
                let deleted_until = row.get::<Option<i64>>(3)?.map(Timestamp);
                Ok(Some(LastGood { key, file: row.get(1)?, contents, deleted_until }))
            });
        Ok(all?.into_iter().flatten().collect())
    }

    pub fn put_last_good(&self, entry: &LastGood) -> Result<()> {
        let LastGood { key, file, contents, deleted_until } = entry;
        let sealed = is_sealed(key).then(|| self.seal(key, contents)).transpose()?;
        let sql = "INSERT INTO last_good VALUES (?1, ?2, ?3, ?4) \
                   ON CONFLICT (key) DO UPDATE SET file = ?2, contents = ?3, deleted_until = ?4";
        let until = deleted_until.map(|until| until.0);
        self.execute(sql, (key, file, sealed.as_ref().unwrap_or(contents), until)).map(drop)
    }

    pub fn forget_last_good(&self, key: &str) -> Result<()> {
        self.execute("DELETE FROM last_good WHERE key = ?", [key]).map(drop)
    }
}
