//! Loads, watches and writes what the operator declares, and publishes snapshots of it.

mod disk;
mod drift;
mod edit;
mod errors;
mod key;
mod kind;
mod loader;
mod open;
mod parse;
mod passwords;
mod rename;
mod replace;
mod rewrite;
mod rows;
mod shared;
mod staging;
mod stray;
mod strictness;
mod watch;
mod write;

use std::sync::Arc;

use arc_swap::ArcSwap;
use disk::Disk;
pub use edit::{MachineEdit, MachineEdits};
pub use key::Key;
pub use kind::Kind;
use loader::Loader;
use parking_lot::Mutex;
pub use parse::{Parsed, check_machine, parse};
pub use passwords::{has_password, machine_in, take_password, without_password};
use shared::Shared;
pub use shared::Transaction;
pub use stray::intended_kind;

use crate::{
    model::{Hardware, MacAddr, Timestamp},
    snapshot::Snapshot,
    state::Store,
};

/// Where the catalog is kept.
enum Home {
    Directory(Disk),
    Database(Shared),
    /// It is only being tried.
    Nowhere,
}

pub struct Catalog {
    home: Home,
    /// Held from reading a file to publishing it, so that an older version never follows a newer.
    loader: Mutex<Loader>,
    /// Held from checking a machine against the others to publishing it.
    machine_puts: Mutex<()>,
    current: ArcSwap<Snapshot>,
    /// Remembers the last good version of each file.
    store: Option<Store>,
}

impl Catalog {
    fn new(home: Home, loader: Loader, store: Option<Store>) -> Self {
        let catalog = Self {
            home,
            loader: Mutex::new(loader),
            machine_puts: Mutex::default(),
            current: ArcSwap::default(),
            store,
        };
        catalog.publish(&mut catalog.loader.lock());
        catalog
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// Stops waiting for what was deleted and has not returned.
    pub fn expire(&self) {
        let mut loader = self.loader.lock();
        if loader.expire(Timestamp::now()) {
            self.publish(&mut loader);
        }
    }

    /// Gives machines the labels of their hardware. If these are `all`, no other machine keeps any.
    pub fn note_inspections<'a>(
        &self,
        machines: impl IntoIterator<Item = (&'a [MacAddr], Option<&'a Hardware>)>,
        all: bool,
    ) {
        let mut loader = self.loader.lock();
        let mut inspected = if all { Default::default() } else { loader.next.inspected.clone() };
        for (macs, hardware) in machines {
            let labels = Arc::new(hardware.map(Hardware::labels).unwrap_or_default());
            inspected.extend(macs.iter().map(|mac| (*mac, labels.clone())));
        }
        if inspected != loader.next.inspected {
            loader.next.inspected = inspected;
            self.publish(&mut loader);
        }
    }

    fn publish(&self, loader: &mut Loader) {
        loader.review_bmcs();
        self.current.store(Arc::new(loader.next.clone()));
        loader.save(self.store.as_ref());
    }
}
