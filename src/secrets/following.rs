//! Following changes to the catalog, and moving a renamed group's secrets.

use tokio::sync::watch;

use super::{
    MAX_EACH, Secrets,
    groups::{Choice, Definition, remember, remembered},
    of_group, sealed,
};
use crate::{
    boot::Result,
    model::Timestamp,
    state::{Owner, StoredSecret, Tx},
    token::SealingKey,
};

/// A secret whose name the new group has already stays where it is. Returns how many moved.
fn move_secrets(tx: &Tx<'_>, key: &SealingKey, from: &str, to: &str) -> Result<usize> {
    let (held, mut moved) = (of_group(tx, to)?, 0);
    for (name, old) in of_group(tx, from)? {
        let has_room = !held.contains_key(&name) && held.len() + moved < MAX_EACH;
        if let Some(value) = key.open(&old.place(), &old.sealed).filter(|_| has_room) {
            tx.delete_secrets(&old.owner, Some(&name))?;
            let new = StoredSecret { owner: Owner::Group(to.into()), ..old };
            tx.put_secret(&sealed(key, new, &value)?)?;
            moved += 1;
        }
    }
    Ok(moved)
}

impl Secrets {
    /// Tells of each change that may give a machine another group.
    pub fn catalog_changes(&self) -> watch::Receiver<()> {
        self.groups.changes.subscribe()
    }

    /// Moves the secrets of groups that were renamed, and has waiting agents look at their groups.
    pub async fn follow_catalog(&self) -> Result<()> {
        let store = self.records.store()?;
        let (names, renames): (Vec<_>, Vec<_>) = self
            .groups
            .with_view(&self.records, |view| view.settled(Timestamp::now()))?
            .into_iter()
            .unzip();
        for (from, to) in names.iter().zip(renames).filter_map(|(from, to)| Some((from, to?))) {
            if store.read(|tx| of_group(tx, from))?.is_empty() {
                continue;
            }
            let (key, pair) = (self.keys.loaded()?.sealing.clone(), (from.clone(), to.clone()));
            let moved = store.write(move |tx| move_secrets(tx, &key, &pair.0, &pair.1)).await?;
            tracing::info!("group {from:?} is now {to:?}, and {moved} of its secrets follow it");
        }
        let choice = self.groups.with_view(&self.records, |view| {
            view.forget(&names);
            view.choice()
        })?;
        if self.groups.announced.lock().as_ref().is_some_and(|last| last.is_same(&choice)) {
            return Ok(());
        }
        self.groups.changes.send_replace(());
        self.store_definitions(&choice).await?;
        *self.groups.announced.lock() = Some(choice);
        Ok(())
    }

    async fn store_definitions(&self, choice: &Choice) -> Result<()> {
        let (store, snapshot) = (self.records.store()?, choice.snapshot.clone());
        let mut stored = store.read(remembered)?;
        let mut stale = store.read(|tx| tx.groups_with_secrets())?;
        stale.retain(|name| {
            stored.remove(name) != snapshot.groups.get(name).map(|entry| Definition::of(entry))
                && !choice.is_absent(name)
        });
        if stale.is_empty() && stored.is_empty() {
            return Ok(());
        }
        let written = store.write(move |tx| {
            // These have no secrets any more.
            stored.keys().try_for_each(|name| tx.put_group_definition(name, None))?;
            stale.iter().try_for_each(|name| remember(tx, &snapshot, name))
        });
        written.await
    }
}
