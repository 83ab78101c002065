//! Loads, watches and writes what the operator declares, and publishes snapshots of it.

mod disk;
mod key;
mod loader;
mod parse;
mod watch;
mod write;

use std::{path::Path, sync::Arc};

use arc_swap::ArcSwap;
use disk::Disk;
pub use key::{Key, Kind};
use loader::Loader;
use parking_lot::Mutex;
pub use parse::check_machine;
pub use parse::{Parsed, parse};

use crate::{boot::Refusal, model::Timestamp, render::LocalFile, snapshot::Snapshot, state::Store};

pub struct Catalog {
    disk: Disk,
    /// Held from reading a file to publishing it, so that an older version never follows a newer.
    loader: Mutex<Loader>,
    current: ArcSwap<Snapshot>,
    store: Option<Store>,
}

impl Catalog {
    /// Loads the whole directory. With a store, a broken file falls back on its last good version.
    pub fn open(root: &Path, store: Option<Store>) -> Result<Self, Refusal> {
        let disk = Disk::new(root);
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
        let catalog = Self { disk, loader: Mutex::new(loader), current: ArcSwap::default(), store };
        catalog.publish(&mut catalog.loader.lock());
        Ok(catalog)
    }

    /// Every file that a load would read, by its path. It fails on one that cannot be read.
    pub fn files(root: &Path) -> Result<Vec<(String, LocalFile)>, String> {
        let disk = Disk::new(root);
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

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    fn publish(&self, loader: &mut Loader) {
        self.current.store(Arc::new(loader.next.clone()));
        loader.save(self.store.as_ref());
    }
}
