//! The first load.

use std::path::Path;

use super::{Catalog, Home, disk::Disk, loader::Loader, shared::Shared, staging::Staging};
use crate::{boot::Refusal, model::Timestamp, render::LocalFile, state::Store};

impl Catalog {
    /// No edit of several machines begins until the result is dropped.
    pub fn hold_still(root: &Path) -> Result<impl Sized + use<>, String> {
        Staging::hold_still(root)
    }

    /// Every file that a load would read or report, by its path. It fails on one that cannot be read.
    pub fn files(root: &Path) -> Result<Vec<(String, LocalFile)>, String> {
        let (disk, _still) = (Disk::new(root), Self::hold_still(root)?);
        let mut keys: Vec<_> = disk.list()?.stamps.into_keys().collect();
        keys.sort();
        let found = keys.iter().filter_map(|key| disk.read(key));
        found
            .map(|it| {
                Ok((
                    it.path.clone(),
                    it.file.map_err(|error| format!("cannot read {}: {error}", it.path))?,
                ))
            })
            .collect()
    }

    /// Loads the whole directory, or a replica's database in its place. With a store, a broken file
    /// falls back on its last good version.
    pub fn open(root: &Path, store: Option<Store>) -> Result<Self, Refusal> {
        if let Some(store) = store.as_ref().filter(|store| store.shared().is_some()) {
            let catalog =
                Self::new(Home::Database(Shared::new(store, root)), Loader::default(), None);
            return catalog.reload().map(|()| catalog);
        }
        let disk = Disk::new(root);
        if let Err(refusal) = Staging::recover(&disk, store.as_ref()) {
            tracing::error!("{refusal}");
        }
        let mut loader = Loader::default();
        if let Some(store) = &store {
            let remembered = store.read(|tx| tx.last_good())?;
            loader.remembered = remembered.into_iter().map(|old| (old.key.clone(), old)).collect();
        }
        let mut files: Vec<_> = disk.list().map_err(Refusal::broken)?.stamps.into_iter().collect();
        files.sort();
        for (key, stamp) in files {
            loader.apply(&key, stamp, disk.read(&key));
        }
        loader.finish_first_load(Timestamp::now());
        Ok(Self::new(Home::Directory(disk), loader, store))
    }
}
