//! Copies of the embedded database that no server uses.

use std::{fs, path::Path};

use rusqlite::Connection;

use super::{DATABASE, Result, StateError, Tx, embedded, schema};
use crate::token::SealingKey;

pub fn is_copy_sealed(path: &Path) -> Result<bool> {
    embedded::read(&mut embedded::connect(path)?, None, |tx| tx.is_sealed())
}

/// Upgrades a copy of the first release's database, and leaves no key in the clear in it.
pub fn seal_copy(path: &Path, key: &SealingKey) -> Result<()> {
    let mut db = embedded::connect(path)?;
    schema::migrate(&mut db)?;
    embedded::write(&mut db, |tx| match tx.opens_with(Some(key))? {
        true => tx.reseal(key, key),
        false => Err(StateError::Sealed),
    })?;
    Ok(db.execute_batch("VACUUM")?)
}

/// The state that a restore replaces. Any part of it may be damaged.
pub struct Replaced(Connection);

impl Replaced {
    /// Works on a copy in `scratch`. `None` if nothing of it can be read.
    pub fn open(state: &Path, scratch: &Path) -> Option<Self> {
        let copy = scratch.join("replaced.db");
        fs::copy(state.join(DATABASE), &copy).ok()?;
        drop(fs::copy(
            state.join(DATABASE).with_extension("db-wal"),
            copy.with_extension("db-wal"),
        ));
        let mut db = embedded::connect(&copy).ok()?;
        // With this, SQLite reads what is left of a file that was cut short.
        db.pragma_update(None, "writable_schema", true).ok()?;
        schema::migrate(&mut db).ok().map(|()| Self(db))
    }

    pub fn read<T, E: From<StateError>>(
        &mut self,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        embedded::read(&mut self.0, None, work)
    }
}
