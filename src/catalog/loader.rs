//! Takes changed files into the next snapshot. A file that stops loading changes nothing.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io::{self, ErrorKind},
    mem,
    sync::Arc,
};

use super::{
    disk::{Found, Stamp},
    key::Key,
    kind::Kind,
    parse::{Parsed, parse},
    stray::{self, is_editors_copy},
};
use crate::{
    document::Format,
    model::{ProfileOptions, TemplateKind, Timestamp},
    render::{LocalFile, RenderError, Template},
    snapshot::{
        BmcIdentity, Fault, GroupEntry, ProfileEntry, Severity, Snapshot, TemplateEntry, Unread,
    },
    state::{LastGood, Store},
};

#[derive(Default)]
pub struct Loader {
    pub next: Snapshot,
    pub stamps: HashMap<Key, Stamp>,
    /// Our additions to profiles that were just deleted, for the put that may follow.
    pub deleted_profiles: HashMap<String, (ProfileOptions, Timestamp)>,
    /// What the state held at start, until the first load has used it.
    pub remembered: HashMap<String, LastGood>,
    /// What the state has yet to hear. `None` forgets a key.
    unsaved: Vec<(String, Option<LastGood>)>,
    /// What [`Self::review_bmcs`] has yet to look at.
    changed_machines: BTreeSet<String>,
    changed_bmcs: HashSet<BmcIdentity>,
}

impl Loader {
    pub fn apply(&mut self, key: &Key, stamp: Stamp, found: Option<Found>) {
        self.note_bmc(key);
        self.load(key, stamp, found);
        self.note_bmc(key);
    }

    fn note_bmc(&mut self, key: &Key) {
        let machine = self.next.machines.get(&key.name).filter(|_| key.kind == Kind::Machine);
        if let Some(bmc) = machine.and_then(|machine| BmcIdentity::of(machine)) {
            self.changed_machines.insert(key.name.clone());
            self.changed_bmcs.insert(bmc);
        }
    }

    /// Reports each machine that shares its BMC, since one file's change can fault or cure another.
    pub fn review_bmcs(&mut self) {
        let mut names = mem::take(&mut self.changed_machines);
        for bmc in mem::take(&mut self.changed_bmcs) {
            names.extend(self.next.machines.claiming_bmc(&bmc).map(String::from));
        }
        for name in names {
            let machines = &self.next.machines;
            let shared = machines.get(&name).and_then(|machine| machines.check_bmc(machine).err());
            self.report(format!("bmc/{name}"), Vec::from_iter(shared.map(Fault::error)));
        }
    }

    /// Replaces the faults under `id`, and logs the new ones.
    fn report(&mut self, id: String, faults: Vec<Fault>) {
        let before = self.next.faults.remove(&id).unwrap_or_default();
        for fault in faults.iter().filter(|fault| !before.contains(fault)) {
            match fault.severity {
                Severity::Error => tracing::error!("{}", fault.message),
                Severity::Warning => tracing::warn!("{}", fault.message),
            }
        }
        if !faults.is_empty() {
            self.next.faults.insert(id, faults);
        }
    }

    fn load(&mut self, key: &Key, stamp: Stamp, found: Option<Found>) {
        let id = key.to_string();
        let remembered = self.remembered.remove(&id);
        self.next.unread.remove(&id);
        for rank in 0.. {
            if self.next.unread.remove(&shadowed_id(key, rank)).is_none() {
                break;
            }
        }
        let Some(found) = found else {
            self.stamps.remove(key);
            self.next.faults.remove(&id);
            return self.remove(key);
        };
        self.next.returning.remove(&id);
        // Under another stamp, the next poll reads it again: the file may be sound, and the host not.
        let is_host_fault = |error: &io::Error| {
            error.raw_os_error().is_some()
                && error.kind() != ErrorKind::PermissionDenied
                && error.kind() != ErrorKind::NotFound
        };
        self.stamps.insert(
            key.clone(),
            if found.file.as_ref().is_err_and(is_host_fault) { !stamp } else { stamp },
        );
        let faults = match key.kind {
            Kind::Template(kind) => self.template(kind, &key.name, found),
            Kind::File => self.file(&key.name, found),
            Kind::Stray => self.stray(key, found),
            _ => self.document(key, found, remembered),
        };
        self.report(id, faults);
    }

    fn template(&mut self, kind: TemplateKind, name: &str, found: Found) -> Vec<Fault> {
        let entry = match found.file {
            Ok(LocalFile { contents, .. }) => TemplateEntry {
                compiled: Template::compile(kind, name, &contents),
                source: Some(contents),
            },
            Err(error) => {
                let error = RenderError::unreadable(kind, name, &error);
                TemplateEntry { compiled: Err(error), source: None }
            }
        };
        let fault =
            entry.compiled.as_ref().err().filter(|_| !is_editors_copy(name)).map(Fault::error);
        self.next.templates[kind].insert(name.to_owned(), Arc::new(entry));
        fault.into_iter().collect()
    }

    fn file(&mut self, name: &str, found: Found) -> Vec<Fault> {
        self.next.files.remove(name);
        match found.file {
            Ok(_) if is_editors_copy(name) => {}
            Ok(file) => _ = self.next.files.insert(name.to_owned(), Arc::new(file)),
            Err(error) => {
                return vec![Fault::error(format!("cannot read {}: {error}", found.path))];
            }
        }
        Vec::new()
    }

    fn stray(&mut self, key: &Key, Found { path, file, .. }: Found) -> Vec<Fault> {
        let Some(kind) = stray::intended_kind(&path) else { return Vec::new() };
        if matches!(kind, Kind::Group | Kind::Machine) {
            let unread = Unread::new(&path, file.as_ref().ok().map(|file| &*file.contents));
            let unread = unread.only_installs(stray::may_be_matchboxs(&path));
            self.next.unread.insert(key.to_string(), Arc::new(unread));
        }
        vec![Fault::error(stray::complaint(&path, kind))]
    }

    fn document(&mut self, key: &Key, found: Found, remembered: Option<LastGood>) -> Vec<Fault> {
        let Found { path, file, shadowed } = found;
        let bytes = file.as_ref().map(|file| file.contents.clone()).unwrap_or_default();
        let parsed = match &file {
            Ok(_) => parse(key, &path, &bytes).map_err(|problem| format!("{path}, {problem}")),
            Err(error) => Err(format!("cannot read {path}: {error}")),
        };
        let mut faults = match parsed {
            Ok((parsed, warnings)) => {
                self.insert(key, &path, parsed);
                let same = |old: LastGood| {
                    old.file == path && old.contents == bytes && old.deleted_until.is_none()
                };
                if !remembered.is_some_and(same) {
                    self.remember(key, &path, bytes.to_vec(), None);
                }
                warnings
                    .iter()
                    .map(|problem| Fault::warning(format!("{path}, {problem}")))
                    .collect()
            }
            Err(cause) => {
                let kept = self.holds(key) || remembered.is_some_and(|old| self.restore(key, &old));
                if !kept && key.kind != Kind::Profile {
                    let unread = Unread::new(&path, file.is_ok().then_some(&bytes));
                    self.next.unread.insert(key.to_string(), Arc::new(unread));
                }
                vec![Fault::error(if kept {
                    format!("{cause} (its last good version stays in use)")
                } else {
                    cause
                })]
            }
        };
        for (rank, (other, bytes)) in shadowed.iter().enumerate() {
            faults.push(Fault::warning(format!(
                "{other} is ignored, because {path} exists; remove one"
            )));
            if key.kind != Kind::Profile {
                let unread = Unread::new(other, bytes.as_deref()).only_installs(true);
                self.next.unread.insert(shadowed_id(key, rank), Arc::new(unread));
            }
        }
        faults
    }

    fn holds(&self, key: &Key) -> bool {
        match key.kind {
            Kind::Group => self.next.groups.get(&key.name).is_some(),
            Kind::Profile => self.next.profiles.contains_key(&key.name),
            _ => self.next.machines.get(&key.name).is_some(),
        }
    }

    /// Returns whether the key is now live.
    fn restore(&mut self, key: &Key, old: &LastGood) -> bool {
        if let Kind::Template(_) = key.kind {
            self.next.returning.extend(old.deleted_until.map(|until| (key.to_string(), until)));
            return false;
        }
        let Ok((parsed, _)) = parse(key, &old.file, &old.contents) else { return false };
        match (parsed, old.deleted_until) {
            (parsed, None) => self.insert(key, &old.file, parsed),
            (Parsed::Group(group), Some(until)) => {
                self.next
                    .groups
                    .insert(GroupEntry::new(&key.name, &old.file, group).deleted(until));
            }
            (Parsed::Profile(profile), Some(until)) => {
                self.deleted_profiles.insert(key.name.clone(), (profile.rackboot, until));
                self.next.returning.insert(key.to_string(), until);
            }
            (Parsed::Machine(_), Some(_)) => {}
        }
        old.deleted_until.is_none()
    }

    fn insert(&mut self, key: &Key, path: &str, parsed: Parsed) {
        match parsed {
            Parsed::Group(group) => {
                self.next.groups.insert(GroupEntry::new(&key.name, path, group))
            }
            Parsed::Machine(machine) => self.next.machines.insert(machine),
            Parsed::Profile(profile) => {
                let profile = crate::boot::as_served(profile);
                let entry = ProfileEntry { key: key.name.clone(), file: path.to_owned(), profile };
                self.next.profiles.insert(key.name.clone(), Arc::new(entry));
            }
        }
    }

    fn remove(&mut self, key: &Key) {
        let name = &key.name;
        let was_live = key.kind.is_document() && self.holds(key);
        match key.kind {
            Kind::Template(kind) => _ = self.next.templates[kind].remove(name),
            Kind::File => _ = self.next.files.remove(name),
            Kind::Profile => _ = self.next.profiles.remove(name),
            Kind::Machine => self.next.machines.remove(name),
            Kind::Group if was_live => self.next.groups.remove(name),
            Kind::Group | Kind::Stray => {}
        }
        if was_live {
            self.unsaved.push((key.to_string(), None));
        }
    }

    /// Takes a group, profile or template out, on the chance that it is being replaced. Until `until`,
    /// its machines are told to ask again, and a successor gets its `rackboot` section.
    pub fn retire(&mut self, key: &Key, until: Timestamp) {
        let json = match key.kind {
            Kind::Group => self.next.groups.get(&key.name).cloned().map(|entry| {
                self.next.groups.insert(entry.deleted(until));
                serde_json::to_vec(&entry.group.as_file())
            }),
            Kind::Profile => self.next.profiles.remove(&key.name).map(|entry| {
                let options = entry.profile.rackboot.clone();
                self.deleted_profiles.insert(key.name.clone(), (options, until));
                self.next.returning.insert(key.to_string(), until);
                serde_json::to_vec(&entry.profile)
            }),
            Kind::Template(kind) if self.next.templates[kind].contains_key(&key.name) => {
                self.next.returning.insert(key.to_string(), until);
                Some(Ok(Vec::new()))
            }
            _ => None,
        };
        if let Some(Ok(json)) = json {
            self.remember(key, &key.path(Format::Json), json, Some(until));
        }
    }

    /// Drops what [`Self::retire`] kept, once its time is up. Returns whether the snapshot changed.
    pub fn expire(&mut self, now: Timestamp) -> bool {
        self.deleted_profiles.retain(|_, (_, until)| now < *until);
        let (returning, has_lost_group) = (&mut self.next.returning, self.next.groups.expire(now));
        let due = returning.iter().filter(|(_, until)| **until <= now).map(|(id, _)| id.clone());
        let due = Vec::from_iter(due);
        due.iter().for_each(|id| _ = returning.remove(id));
        has_lost_group || !due.is_empty()
    }

    /// Deals with what the state remembers of files that are gone.
    pub fn finish_first_load(&mut self, now: Timestamp) {
        for (id, old) in mem::take(&mut self.remembered) {
            match Key::of_path(&old.file)
                .filter(|_| old.deleted_until.is_some_and(|until| now < until))
            {
                Some(key) => _ = self.restore(&key, &old),
                None => self.unsaved.push((id, None)),
            }
        }
    }

    fn remember(
        &mut self,
        key: &Key,
        file: &str,
        contents: Vec<u8>,
        deleted_until: Option<Timestamp>,
    ) {
        let entry =
            LastGood { key: key.to_string(), file: file.to_owned(), contents, deleted_until };
        self.unsaved.push((key.to_string(), Some(entry)));
    }

    pub fn save(&mut self, store: Option<&Store>) {
        let unsaved = mem::take(&mut self.unsaved);
        let Some(store) = store.filter(|_| !unsaved.is_empty()) else { return };
        store.write_behind(move |tx| {
            unsaved.iter().try_for_each(|(key, entry)| match entry {
                Some(entry) => tx.put_last_good(entry),
                None => tx.forget_last_good(key),
            })
        });
    }
}

fn shadowed_id(key: &Key, rank: usize) -> String {
    format!("shadowed/{key}/{rank}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_template_is_waited_for_only_until_its_time_is_up() {
        let (mut loader, key) = (Loader::default(), Key::of_path("generic/a").unwrap());
        loader.retire(&key, Timestamp(60));
        assert!(loader.next.returning.is_empty(), "it never existed");
        let file = LocalFile { contents: "text".into(), executable: false, link: None };
        let found = Found { path: key.to_string(), file: Ok(file), shadowed: Vec::new() };
        loader.apply(&key, 1, Some(found));
        loader.retire(&key, Timestamp(60));
        loader.apply(&key, 0, None);
        assert!(!loader.expire(Timestamp(59)) && loader.next.returning.contains_key("generic/a"));
        assert!(loader.expire(Timestamp(60)) && loader.next.returning.is_empty());
    }
}
