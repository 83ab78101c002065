//! A replica's data directory, which it does not read, against the database, which it does.

use std::{collections::HashMap, sync::atomic::Ordering};

use super::{Catalog, Home, Key, disk::Disk, rows::stamp_of, take_password};

/// Files that a message names.
const NAMED: usize = 3;

impl Catalog {
    /// Says which files differ, and logs that when it is new. It blocks.
    pub fn drift(&self) -> Option<String> {
        let Home::Database(shared) = &self.home else { return None };
        let mut last = shared.drift.lock();
        let stamps = Disk::new(&shared.root).list().ok()?.stamps;
        let examined = (shared.revision.load(Ordering::Acquire), stamps);
        if last.0 == examined {
            return last.1.clone();
        }
        let mut files = Self::files(&shared.root).ok()?;
        // The database keeps those apart.
        files.iter_mut().for_each(|(path, file)| drop(take_password(path, file)));
        let own = files
            .iter()
            .filter_map(|(path, file)| Some((Key::of_path(path)?, stamp_of(path, file))));
        let (own, stored): (HashMap<_, _>, _) = (own.collect(), self.loader.lock().stamps.clone());
        let differing =
            own.keys().chain(stored.keys()).filter(|key| own.get(key) != stored.get(key));
        let mut names: Vec<_> = differing.map(Key::to_string).collect();
        names.sort();
        names.dedup();
        let message = (!own.is_empty() && !names.is_empty()).then(|| {
            let more = names.len().checked_sub(NAMED).filter(|more| *more > 0);
            format!(
                "{} differs from the database in {}{}, and a replica serves only the database; load it with `rackboot database sync`, or remove the catalog from that directory",
                shared.root.display(),
                names[..names.len().min(NAMED)].join(", "),
                more.map(|more| format!(" and {more} more")).unwrap_or_default()
            )
        });
        message
            .iter()
            .filter(|_| message != last.1)
            .for_each(|message| tracing::warn!("{message}"));
        *last = (examined, message.clone());
        message
    }
}
