//! Changing machines' files in place, and only if they are still what the change was planned from.

use std::{collections::BTreeSet, fs, sync::Arc};

use bytes::Bytes;
use serde_json::json;

use super::{
    Catalog, Home, Key, Kind, Parsed, errors::refusal, parse, rewrite::with_keys,
    shared::Replacement,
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
    /// Runs `plan` on a snapshot that no other edit changes meanwhile, and stores its edits once each has
    /// passed. It blocks.
    pub fn edit_machines<T>(
        &self,
        dry_run: bool,
        plan: impl FnOnce(&Snapshot) -> Result<(Vec<MachineEdit>, T), Refusal>,
    ) -> Result<T, Refusal> {
        let _exclusive = self.machine_puts.lock();
        self.catch_up();
        let (edits, outcome) = plan(&self.snapshot())?;
        let files = edits.iter().map(|edit| self.replacement(edit));
        let files: Vec<_> = files.collect::<Result<_, _>>()?;
        match &self.home {
            _ if dry_run || files.is_empty() => {}
            Home::Database(shared) => shared.replace(files).inspect(|()| self.catch_up())?,
            _ => {
                for (done, Replacement { key, path, new, .. }) in files.into_iter().enumerate() {
                    self.store(&key, path, &new).map_err(|cause| match done {
                        0 => cause,
                        _ => cause.reworded(format_args!(
                            "{cause}; {done} machines before it were changed, so run this again"
                        )),
                    })?;
                }
            }
        }
        Ok(outcome)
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
            Ok((vec![MachineEdit { before: Some(before.clone()), after }], ()))
        });
        let advice = format!("put `macs: {}` in that file", json!(macs));
        edited.map_err(|cause| Refusal::broken(format!("{cause}: {advice}")))
    }
}
