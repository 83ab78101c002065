//! Following changes to the catalog, and moving a renamed group's secrets.

use tokio::sync::watch;

use super::{
    MAX_EACH, Secrets,
    groups::{Choice, Definition, Fate, remember, remembered},
    of_group, sealed,
};
use crate::{
    boot::Result,
    model::Timestamp,
    snapshot::Snapshot,
    state::{Owner, StoredSecret, Tx},
    token::SealingKey,
};

/// A secret whose name the new group has already stays where it is. Returns what it did, for the log.
fn move_secrets(
    tx: &Tx<'_>,
    key: &SealingKey,
    snapshot: &Snapshot,
    mut renames: Vec<Fate>,
) -> Result<Vec<String>> {
    // Another replica may have moved them, and the name then holds its new group's.
    let stored = remembered(tx)?;
    renames.retain(|fate| !fate.is_displaced || stored.get(&fate.name) == Some(&fate.definition));
    let mut taken = Vec::new();
    for Fate { name, new_name, .. } in renames {
        let secrets = of_group(tx, &name)?;
        tx.delete_secrets(&Owner::Group(name.clone()), None)?;
        taken.extend(new_name.filter(|_| !secrets.is_empty()).map(|to| (name, to, secrets)));
    }
    let (mut said, mut left) = (Vec::new(), Vec::new());
    for (from, to, secrets) in taken {
        let (held, mut moved) = (of_group(tx, &to)?, 0);
        for (name, old) in secrets {
            let has_room = !held.contains_key(&name) && held.len() + moved < MAX_EACH;
            match key.open(&old.place(), &old.sealed).filter(|_| has_room) {
                Some(value) => {
                    let new = StoredSecret { owner: Owner::Group(to.clone()), ..old };
                    tx.put_secret(&sealed(key, new, &value)?)?;
                    moved += 1;
                }
                None => left.push((from.clone(), old)),
            }
        }
        [&from, &to].into_iter().try_for_each(|name| remember(tx, snapshot, name))?;
        said.push(format!("group {from:?} is now {to:?}, and {moved} of its secrets follow it"));
    }
    for (from, old) in left {
        if !of_group(tx, &from)?.contains_key(&old.name) {
            tx.put_secret(&old)?;
        }
    }
    Ok(said)
}

impl Secrets {
    /// Tells of each change that may give a machine another group.
    pub fn catalog_changes(&self) -> watch::Receiver<()> {
        self.groups.changes.subscribe()
    }

    /// Moves the secrets of groups that were renamed, and has waiting agents look at their groups.
    pub async fn follow_catalog(&self) -> Result<()> {
        let store = self.records.store()?;
        let (mut fates, before) = (self.groups)
            .with_view(&self.records, |view| (view.settled(Timestamp::now()), view.choice()))?;
        let names = Vec::from_iter(fates.iter().map(|fate| fate.name.clone()));
        fates.retain(|fate| fate.new_name.is_some());
        if !fates.is_empty() {
            let key = self.keys.loaded()?.sealing.clone();
            let moved = store.write(move |tx| move_secrets(tx, &key, &before.snapshot, fates));
            moved.await?.iter().for_each(|said| tracing::info!("{said}"));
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
                && choice.check_settled(name).is_ok()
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
