//! The catalog in the database that replicas share.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    io::ErrorKind,
    sync::atomic::{AtomicI64, Ordering},
};

use bytes::Bytes;

use super::{Catalog, Home, Key, disk::Found, loader::Loader, replace::refusal};
use crate::{
    boot::Refusal,
    model::Timestamp,
    render::LocalFile,
    state::{CatalogRow, StateError, Store, Tx, aside},
};

pub struct Shared {
    store: Store,
    /// That of the published snapshot.
    revision: AtomicI64,
}

fn found(row: CatalogRow) -> Found {
    Found { path: row.path, file: Ok(row.file), shadowed: Vec::new() }
}

impl Shared {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), revision: 0.into() }
    }

    pub fn read(&self, key: &Key) -> Result<Option<Found>, Refusal> {
        Ok(self.store.read(|tx| tx.catalog_row(&key.to_string()))?.map(found))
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

    pub fn delete(&self, key: &Key, until: Option<Timestamp>) -> Result<bool, Refusal> {
        let (key, deleted_until) = (key.to_string(), until.or(Some(Timestamp(0))));
        self.write(move |tx| {
            let Some(row) = tx.catalog_row(&key)? else { return Ok(false) };
            tx.put_catalog(&[CatalogRow { deleted_until, ..row }], Timestamp::now()).map(|()| true)
        })
    }
}

impl Loader {
    fn apply_row(&mut self, row: CatalogRow, now: Timestamp) {
        let Some(key) = Key::of_path(&row.path) else { return };
        let mut hasher = DefaultHasher::new();
        (&row.path, &row.file.contents, row.file.executable, &row.file.link).hash(&mut hasher);
        let (stamp, until) = (hasher.finish(), row.deleted_until);
        if until.is_none_or(|until| now < until) && self.stamps.get(&key) != Some(&stamp) {
            self.apply(&key, stamp, Some(found(row)));
        }
        if let Some(until) = until {
            if now < until {
                self.retire(&key, until);
            }
            self.apply(&key, 0, None);
        }
    }
}

impl Catalog {
    /// What these rows would give, were they stored.
    pub fn of_rows(rows: impl IntoIterator<Item = CatalogRow>) -> Self {
        let (mut loader, now) = (Loader::default(), Timestamp::now());
        rows.into_iter().for_each(|row| loader.apply_row(row, now));
        Self::new(Home::Nowhere, loader, None)
    }

    /// Takes in what any replica has stored. It blocks.
    pub fn refresh(&self) -> Result<(), Refusal> {
        let Home::Database(shared) = &self.home else { return Ok(()) };
        let latest = shared.store.read(|tx| tx.catalog_revision())?;
        if latest == shared.revision.load(Ordering::Acquire) { Ok(()) } else { self.load(false) }
    }

    /// The same, where a catalog that is behind will do while the database is away.
    pub fn catch_up(&self) {
        drop(self.refresh());
    }

    /// Reads it all again, since a database that was away may have been restored from a backup.
    pub fn reload(&self) -> Result<(), Refusal> {
        self.load(true)
    }

    fn load(&self, whole: bool) -> Result<(), Refusal> {
        let Home::Database(shared) = &self.home else { return Ok(()) };
        let mut loader = aside(|| self.loader.lock());
        let since = if whole { 0 } else { shared.revision.load(Ordering::Acquire) };
        let (rows, revision) = shared
            .store
            .read(|tx| Ok::<_, StateError>((tx.catalog_since(since)?, tx.catalog_revision()?)))?;
        if whole {
            let stored: HashSet<_> = rows.iter().flat_map(|row| Key::of_path(&row.path)).collect();
            let gone: Vec<_> =
                loader.stamps.keys().filter(|it| !stored.contains(it)).cloned().collect();
            gone.iter().for_each(|key| loader.apply(key, 0, None));
        }
        let now = Timestamp::now();
        rows.into_iter().for_each(|row| loader.apply_row(row, now));
        self.publish(&mut loader);
        shared.revision.store(revision, Ordering::Release);
        Ok(())
    }
}
