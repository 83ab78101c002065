//! The first load.

use std::path::Path;

use super::{Catalog, Home, disk::Disk, loader::Loader, shared::Shared, staging::Staging};
use crate::{boot::Refusal, model::Timestamp, state::Store};

impl Catalog {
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
