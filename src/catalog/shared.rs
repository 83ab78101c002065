//! The catalog in the database that replicas share.

use std::{
    collections::HashMap,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::atomic::AtomicI64,
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{
    Key,
    disk::{Found, Stamp},
    errors::refusal,
};
use crate::{
    boot::Refusal,
    model::Timestamp,
    render::LocalFile,
    state::{CatalogRow, StateError, Store, Tx},
};

pub struct Shared {
    pub store: Store,
    /// That of the published snapshot.
    pub revision: AtomicI64,
    /// The data directory, which is only compared.
    pub root: PathBuf,
    /// What was last compared, and what was found.
    pub drift: Mutex<(Compared, Option<String>)>,
}

/// A revision of the database, and the files of the directory.
type Compared = (i64, HashMap<Key, Stamp>);

/// A file's new contents, and those that it must still have.
pub struct Replacement {
    pub key: Key,
    pub path: String,
    pub old: Option<Bytes>,
    pub new: Bytes,
}

/// What makes an edit of the catalog count.
pub type Commit = Box<dyn FnOnce(&Tx<'_>) -> Result<(), Refusal> + Send>;
/// Stores what goes with an edit, and runs its commit in the same transaction. It blocks.
pub type Transaction<'a> = Box<dyn FnOnce(Commit) -> Result<(), Refusal> + 'a>;

pub fn found(row: CatalogRow) -> Found {
    Found { path: row.path, file: Ok(row.file), shadowed: Vec::new() }
}

impl Shared {
    pub fn new(store: &Store, root: &Path) -> Self {
        Self {
            store: store.clone(),
            revision: 0.into(),
            root: root.into(),
            drift: Mutex::default(),
        }
    }

    pub fn read(&self, key: &Key) -> Result<Option<Found>, Refusal> {
        Ok(self.store.read(|tx| tx.catalog_row(&key.to_string()))?.map(found))
    }

    pub fn is_synced(&self, key: &Key) -> Result<bool, Refusal> {
        Ok(self.store.read(|tx| tx.catalog_row(&key.to_string()))?.is_some_and(|row| row.synced))
    }

    fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, Refusal> {
        Ok(futures_executor::block_on(self.store.write(work))?)
    }

    pub fn put(&self, key: &Key, path: String, bytes: &[u8]) -> Result<(), Refusal> {
        let (key, contents) = (key.to_string(), Bytes::copy_from_slice(bytes));
        let obstructed = refusal(&path, &ErrorKind::AlreadyExists.into());
        let is_stored = self.write(move |tx| {
            // A backup of it could not be restored.
            if tx.catalog_obstructs(&path)? {
                return Ok(false);
            }
            let old = tx.catalog_row(&key)?;
            let executable = old.as_ref().is_some_and(|old| old.file.executable);
            let file = LocalFile { contents, executable, link: None };
            let synced = old.is_some_and(|old| old.synced);
            let row = CatalogRow { key, path, file, synced, deleted_until: None };
            tx.put_catalog(&[row], Timestamp::now()).map(|()| true)
        })?;
        is_stored.then_some(()).ok_or(obstructed)
    }

    /// Stores them all, or none if another replica has changed one.
    pub fn replace(
        &self,
        files: Vec<Replacement>,
        transaction: Option<Transaction<'_>>,
    ) -> Result<(), Refusal> {
        let commit: Commit = Box::new(move |tx| {
            let mut rows = Vec::new();
            for Replacement { key, path, old, new } in files {
                let key = key.to_string();
                let stored = tx.catalog_row(&key)?;
                if stored.as_ref().map(|row| &row.file.contents) != old.as_ref()
                    || tx.catalog_obstructs(&path)?
                {
                    return Err(Refusal::unavailable(format!(
                        "{path} has just been changed by someone else; try again"
                    )));
                }
                let file = LocalFile { contents: new, executable: false, link: None };
                let synced = stored.is_some_and(|row| row.synced);
                rows.push(CatalogRow { key, path, file, synced, deleted_until: None });
            }
            Ok(tx.put_catalog(&rows, Timestamp::now())?)
        });
        match transaction {
            Some(transaction) => transaction(commit),
            None => futures_executor::block_on(self.store.write(commit)),
        }
    }

    /// Returns `false`, and changes nothing, if a sync owns it.
    pub fn rename(&self, from: &Key, to: &Key, path: String) -> Result<bool, Refusal> {
        let (from, key) = (from.to_string(), to.to_string());
        self.write(move |tx| {
            let Some(old) = tx.catalog_row(&from)?.filter(|old| !old.synced) else {
                return Ok(false);
            };
            let new = CatalogRow { key, path, ..old.clone() };
            let old = CatalogRow { deleted_until: Some(Timestamp(0)), ..old };
            tx.put_catalog(&[old, new], Timestamp::now()).map(|()| true)
        })
    }

    pub fn delete(&self, key: &Key, until: Option<Timestamp>) -> Result<bool, Refusal> {
        let (key, deleted_until) = (key.to_string(), until.or(Some(Timestamp(0))));
        self.write(move |tx| {
            let Some(row) = tx.catalog_row(&key)? else { return Ok(false) };
            tx.put_catalog(&[CatalogRow { deleted_until, ..row }], Timestamp::now()).map(|()| true)
        })
    }
}
