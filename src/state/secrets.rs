//! Sealed secrets. Nothing here can open one.

use super::{Result, Tx, tx::Row};
use crate::model::Timestamp;

#[derive(Clone)]
pub struct StoredSecret {
    pub scope: String,
    pub owner: String,
    pub name: String,
    pub sealed: Vec<u8>,
    /// The unit to restart when it changes, or empty.
    pub restart: String,
    pub changed: Timestamp,
}

impl StoredSecret {
    /// What binds a sealed value to its row.
    pub fn place(&self) -> String {
        [&*self.scope, &self.owner, &self.name].join("\0")
    }
}

fn secret(row: &Row<'_>) -> Result<StoredSecret> {
    Ok(StoredSecret {
        scope: row.get(0)?,
        owner: row.get(1)?,
        name: row.get(2)?,
        sealed: row.get(3)?,
        restart: row.get(4)?,
        changed: Timestamp(row.get(5)?),
    })
}

impl Tx<'_> {
    pub fn secrets_of(&self, scope: &str, owner: &str) -> Result<Vec<StoredSecret>> {
        self.rows("SELECT * FROM secrets WHERE scope = ? AND owner = ?", [scope, owner], secret)
    }

    pub fn secrets(&self) -> Result<Vec<StoredSecret>> {
        self.rows("SELECT * FROM secrets ORDER BY scope, owner, name", (), secret)
    }

    pub(super) fn any_secret(&self) -> Result<Option<StoredSecret>> {
        self.row("SELECT * FROM secrets LIMIT 1", (), secret)
    }

    pub fn put_secret(&self, it: &StoredSecret) -> Result<()> {
        let sql = "INSERT INTO secrets VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
                   ON CONFLICT (scope, owner, name) DO UPDATE SET sealed = ?4, restart = ?5, changed = ?6";
        let values = (&it.scope, &it.owner, &it.name, &it.sealed, &it.restart, it.changed.0);
        self.execute(sql, values).map(drop)
    }

    /// With no name, all of the owner's. Returns how many there were.
    pub fn delete_secrets(&self, scope: &str, owner: &str, name: Option<&str>) -> Result<usize> {
        let sql = "DELETE FROM secrets WHERE scope = ? AND owner = ? AND name = coalesce(?, name)";
        self.execute(sql, (scope, owner, name))
    }
}
