//! Changing machines' files in place, and only if they are still what the change was planned from.

use std::{collections::BTreeSet, fs, sync::Arc};

use bytes::Bytes;
use serde_json::json;

use super::{
    Catalog, Home, Key, Kind, Parsed,
    disk::Disk,
    errors::refusal,
    parse,
    rewrite::with_keys,
    shared::{Replacement, Transaction},
    staging::Staging,
};
use crate::{
    boot::Refusal,
    document::Format,
    model::{MacAddr, Machine, text},
    snapshot::Snapshot,
};

pub struct MachineEdit {
    /// `None` for a new machine.
    pub before: Option<Arc<Machine>>,
    pub after: Machine,
}

pub struct MachineEdits<'a> {
    pub edits: Vec<MachineEdit>,
    /// What the state must store with them, if anything.
    pub transaction: Option<Transaction<'a>>,
}

fn read(key: &Key, path: &str, bytes: &[u8]) -> Option<Machine> {
    match parse(key, path, bytes) {
        Ok((Parsed::Machine(machine), _)) => Some(machine),
        _ => None,
    }
}

/// The texts that may give `after`, the one that keeps the most first.
fn rewritten(old: &[u8], before: &Machine, after: &Machine) -> Vec<String> {
    let (text, before, after) =
        (text::decode(old).unwrap_or_default(), json!(before), json!(after));
    let keys = [&before, &after].into_iter().flat_map(|it| it.as_object()).flat_map(|it| it.keys());
    let keys =
        BTreeSet::from_iter(keys).into_iter().filter(|key| before.get(key) != after.get(key));
    let keys = Vec::from_iter(keys.map(|key| (key, after.get(key))));
    // JSON is also YAML, but holds no comment.
    let whole = (!text.contains('#')).then(|| format!("{after:#}\n"));
    [with_keys(&text, &keys)].into_iter().chain(whole).collect()
}

impl Catalog {
    /// Runs `plan` on a snapshot that no other edit changes meanwhile, and stores all of its edits or
    /// none, even through a crash. It blocks.
    pub fn edit_machines<'a, T>(
        &self,
        dry_run: bool,
        plan: impl FnOnce(&Snapshot) -> Result<(MachineEdits<'a>, T), Refusal>,
    ) -> Result<T, Refusal> {
        let _exclusive = self.machine_puts.lock();
        self.catch_up();
        if let Home::Directory(disk) = &self.home
            && Staging::recover(disk, self.store.as_ref())?
        {
            let stamps = disk.list().map_err(Refusal::broken)?.stamps;
            self.load_now(disk, stamps.keys().filter(|key| key.kind == Kind::Machine), || ());
        }
        let (MachineEdits { edits, transaction }, outcome) = plan(&self.snapshot())?;
        let files = edits.iter().map(|edit| self.replacement(edit));
        let files: Vec<_> = files.collect::<Result<_, _>>()?;
        match (&self.home, &files[..], transaction) {
            _ if dry_run => {}
            (_, [], None) => {}
            (_, [], Some(transaction)) => transaction(Box::new(|_| Ok(())))?,
            (Home::Database(shared), _, transaction) => {
                shared.replace(files, transaction).inspect(|()| self.catch_up())?
            }
            (Home::Directory(disk), [_, _, ..], transaction)
            | (Home::Directory(disk), _, transaction @ Some(_)) => {
                let staging = Staging::store(disk, &files, transaction)?;
                self.load_now(disk, files.iter().map(|file| &file.key), || staging.finish())?
            }
            (_, [Replacement { key, path, new, .. }, ..], _) => {
                self.store(key, path.clone(), new)?
            }
        }
        Ok(outcome)
    }

    /// Publishes all that `change` does to these files in one snapshot.
    fn load_now<'a, T>(
        &self,
        disk: &Disk,
        keys: impl Iterator<Item = &'a Key>,
        change: impl FnOnce() -> T,
    ) -> T {
        let mut loader = self.loader.lock();
        let outcome = change();
        keys.for_each(|key| loader.apply(key, disk.stamp(key), disk.read(key)));
        self.publish(&mut loader);
        outcome
    }

    fn replacement(&self, edit: &MachineEdit) -> Result<Replacement, Refusal> {
        let MachineEdit { before, after } = edit;
        let key = Key::new(Kind::Machine, &after.name).map_err(Refusal::invalid)?;
        let Some(before) = before else {
            if let Ok((path, _)) = self.source(&key) {
                return Err(Refusal::unavailable(format!("{path} has just been made; try again")));
            }
            let new = serde_json::to_vec_pretty(after).map_err(Refusal::invalid)?.into();
            return Ok(Replacement { path: key.path(Format::Json), key, old: None, new });
        };
        let (path, old) = self.source(&key)?;
        let by_hand =
            |why: &str| Refusal::broken(format!("{path} {why}; edit that file where it is kept"));
        match &self.home {
            Home::Directory(disk) => {
                let found = fs::symlink_metadata(disk.root.join(&path))
                    .map_err(|error| refusal(&path, &error))?;
                if found.is_symlink() || found.permissions().readonly() {
                    return Err(by_hand("is read-only, or a link"));
                }
            }
            Home::Database(shared) if shared.is_synced(&key)? => {
                return Err(by_hand("belongs to `rackboot database sync`"));
            }
            _ => {}
        }
        if read(&key, &path, &old).as_ref() != Some(before) {
            return Err(Refusal::broken(format!(
                "{path} has changed, or does not load; run `rackboot check`, and try again"
            )));
        }
        let new = rewritten(&old, before, after)
            .into_iter()
            .find(|text| read(&key, &path, text.as_bytes()).as_ref() == Some(after))
            .ok_or_else(|| by_hand("is written in a way that cannot be changed here"))?;
        Ok(Replacement { key, path, old: Some(old), new: Bytes::from(new) })
    }

    /// For a machine that has none. It blocks.
    pub fn add_macs(&self, name: &str, macs: &[MacAddr]) -> Result<(), Refusal> {
        let edited = self.edit_machines(false, |snapshot| {
            let before = snapshot.machines.get(name).filter(|machine| machine.macs.is_empty());
            let before = before.ok_or_else(|| Refusal::broken(format!("{name} has changed")))?;
            let after = Machine { macs: macs.into(), ..Machine::clone(before) };
            let edits = vec![MachineEdit { before: Some(before.clone()), after }];
            Ok((MachineEdits { edits, transaction: None }, ()))
        });
        let advice = format!("put `macs: {}` in that file", json!(macs));
        edited.map_err(|cause| Refusal::broken(format!("{cause}: {advice}")))
    }
}
