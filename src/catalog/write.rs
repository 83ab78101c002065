//! Changes through the API. Each is atomic, is on disk before it returns, and shows in the next
//! snapshot. These calls block.

use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::{
    Catalog, Home,
    errors::refusal,
    key::Key,
    kind::Kind,
    parse::{Parsed, parse},
    stray::is_editors_copy,
};
use crate::{
    boot::Refusal,
    document::Format,
    model::{Group, Profile, Timestamp},
    render::Template,
};

/// Terraform replaces a resource by deleting it and then creating it.
const REPLACEMENT_TIME: Duration = Duration::from_secs(60);

impl Catalog {
    /// Stores a file as given. A group, profile or machine must load; a template need not.
    pub fn put(&self, key: &Key, format: Format, bytes: &[u8]) -> Result<(), Refusal> {
        let (path, Key { kind, name }) = (key.path(format), key);
        let mut with_bmc = None;
        if kind.is_document() {
            let refuse = |problem| Refusal::invalid(format!("{kind} {name:?}, {problem}"));
            if let (Parsed::Machine(machine), _) = parse(key, &path, bytes).map_err(refuse)? {
                with_bmc = Some(machine).filter(|machine| machine.bmc.is_some());
            }
        } else if *kind == Kind::File && is_editors_copy(name) {
            return Err(Refusal::invalid(format!(
                "the file name {name:?} is like an editor's backup, which never loads; choose another"
            )));
        }
        let _exclusive = with_bmc.is_some().then(|| self.machine_puts.lock());
        if let Some(machine) = &with_bmc {
            self.catch_up();
            self.snapshot().machines.check_bmc(machine).map_err(Refusal::invalid)?;
        }
        self.store(key, path, bytes)
    }

    pub(super) fn store(&self, key: &Key, path: String, bytes: &[u8]) -> Result<(), Refusal> {
        match &self.home {
            Home::Directory(disk) => {
                self.replace_file(disk, key, &path, bytes).map_err(|error| refusal(&path, &error))
            }
            Home::Database(shared) => shared.put(key, path, bytes).inspect(|()| self.catch_up()),
            Home::Nowhere => Err(Refusal::broken("this catalog is only being tried")),
        }
    }

    /// Like [`Self::put`], but a template must compile too.
    pub fn put_checked(&self, key: &Key, format: Format, bytes: &[u8]) -> Result<(), Refusal> {
        if let Kind::Template(kind) = key.kind {
            Template::compile(kind, &key.name, bytes).map_err(Refusal::invalid)?;
        }
        self.put(key, format, bytes)
    }

    /// A put through matchbox's API, which cannot carry our section and so keeps the one there was.
    pub fn put_matchbox_group(&self, key: &Key, mut group: Group) -> Result<(), Refusal> {
        if let Some(old) = self.snapshot().groups.get_even_if_deleted(&key.name) {
            group.rackboot = old.group.rackboot.clone();
        }
        self.put(key, Format::Json, &to_json(&group.as_file())?)
    }

    pub fn put_matchbox_profile(&self, key: &Key, mut profile: Profile) -> Result<(), Refusal> {
        let loader = self.loader.lock();
        let live = loader.next.profiles.get(&key.name).map(|old| &old.profile.rackboot);
        let deleted = loader.deleted_profiles.get(&key.name).map(|(options, _)| options);
        profile.rackboot = live.or(deleted).cloned().unwrap_or_default();
        drop(loader);
        self.put(key, Format::Json, &to_json(&profile)?)
    }

    /// Returns whether it existed. With `may_return`, machines are held back for a minute from
    /// what they would otherwise boot in its absence.
    pub fn delete(&self, key: &Key, may_return: bool) -> Result<bool, Refusal> {
        let until = may_return.then(|| Timestamp::now() + REPLACEMENT_TIME);
        match &self.home {
            Home::Directory(disk) => self.delete_file(disk, key, until),
            Home::Database(shared) => shared.delete(key, until).inspect(|_| self.catch_up()),
            Home::Nowhere => Ok(false),
        }
    }

    /// A file's path and bytes, as they are stored.
    pub fn source(&self, key: &Key) -> Result<(String, Bytes), Refusal> {
        let Key { kind, name } = key;
        let found = match &self.home {
            Home::Directory(disk) => disk.read(key),
            Home::Database(shared) => shared.read(key)?,
            Home::Nowhere => None,
        };
        let found =
            found.ok_or_else(|| Refusal::absent(format!("there is no {kind} named {name:?}")))?;
        let file = found
            .file
            .map_err(|error| Refusal::broken(format!("cannot read {}: {error}", found.path)))?;
        Ok((found.path, file.contents))
    }
}

/// JSON as matchbox writes it, so that a data directory under version control shows no change.
fn to_json(value: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    let mut serializer =
        Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(b"\t"));
    value.serialize(&mut serializer).map_err(Refusal::invalid)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026").into_bytes())
}
