//! Loading the catalog from a database's rows.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::atomic::Ordering,
};

use super::{Catalog, Home, Key, loader::Loader, shared::found};
use crate::{
    boot::Refusal,
    model::Timestamp,
    render::LocalFile,
    state::{CatalogRow, StateError, aside},
};

pub(super) fn stamp_of(path: &str, file: &LocalFile) -> u64 {
    let mut hasher = DefaultHasher::new();
    (path, &file.contents, file.executable, &file.link).hash(&mut hasher);
    hasher.finish()
}

impl Loader {
    fn apply_row(&mut self, row: CatalogRow, now: Timestamp) {
        let Some(key) = Key::of_path(&row.path) else { return };
        let (stamp, until) = (stamp_of(&row.path, &row.file), row.deleted_until);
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
