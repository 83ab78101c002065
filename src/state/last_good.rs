//! The last version of each catalog file that loaded, for when the next does not.

use super::{Result, Tx};
use crate::model::Timestamp;

pub struct LastGood {
    /// The file's path less its extension.
    pub key: String,
    pub file: String,
    pub contents: Vec<u8>,
    pub deleted_until: Option<Timestamp>,
}

impl Tx<'_> {
    pub fn last_good(&self) -> Result<Vec<LastGood>> {
        self.rows("SELECT key, file, contents, deleted_until FROM last_good", (), |row| {
            Ok(LastGood {
                key: row.get(0)?,
                file: row.get(1)?,
                contents: row.get(2)?,
                deleted_until: row.get::<Option<i64>>(3)?.map(Timestamp),
            })
        })
    }

    pub fn put_last_good(&self, entry: &LastGood) -> Result<()> {
        let sql = "INSERT INTO last_good VALUES (?1, ?2, ?3, ?4) \
                   ON CONFLICT (key) DO UPDATE SET file = ?2, contents = ?3, deleted_until = ?4";
        let until = entry.deleted_until.map(|until| until.0);
        self.execute(sql, (&entry.key, &entry.file, &entry.contents, until)).map(drop)
    }

    pub fn forget_last_good(&self, key: &str) -> Result<()> {
        self.execute("DELETE FROM last_good WHERE key = ?", [key]).map(drop)
    }
}
