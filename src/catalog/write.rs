//! Changes through the API. Each is atomic, is on disk before it returns, and shows in the next
//! snapshot. These calls block.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::{
    Catalog,
    key::{Key, Kind, TEMP_PREFIX},
    parse::parse,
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
        let path = match format {
            _ if !key.kind.is_document() => key.to_string(),
            Format::Json => format!("{key}.json"),
            Format::Yaml => format!("{key}.yaml"),
        };
        if key.kind.is_document() {
            let Key { kind, name } = key;
            let refuse = |problem| Refusal::invalid(format!("{kind} {name:?}, {problem}"));
            parse(key, &path, bytes).map_err(refuse)?;
        }
        self.replace(key, &path, bytes).map_err(|error| refusal(&path, &error))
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
        self.put(key, Format::Json, &to_json(&group)?)
    }

    pub fn put_matchbox_profile(&self, key: &Key, mut profile: Profile) -> Result<(), Refusal> {
        let loader = self.loader.lock();
        let live = loader.next.profiles.get(&key.name).map(|old| &old.profile.rackboot);
        let deleted = loader.deleted_profiles.get(&key.name).map(|(options, _)| options);
        profile.rackboot = live.or(deleted).cloned().unwrap_or_default();
        drop(loader);
        self.put(key, Format::Json, &to_json(&profile)?)
    }

    fn replace(&self, key: &Key, path: &str, bytes: &[u8]) -> io::Result<()> {
        let target = self.disk.root.join(path);
        let dir = target.parent().unwrap_or(&self.disk.root);
        create_dir_durably(dir)?;
        // A machine's file may hold the password of its BMC.
        let mode = if key.kind == Kind::Machine { 0o600 } else { 0o644 };
        let old = fs::metadata(&target).ok().filter(|_| key.kind != Kind::Machine);
        let permissions = old.map_or(Permissions::from_mode(mode), |old| old.permissions());
        let mut temp = tempfile::Builder::new()
            .prefix(TEMP_PREFIX)
            .permissions(permissions)
            .tempfile_in(dir)?;
        temp.write_all(bytes)?;
        temp.as_file().sync_all()?;
        // Closed before the rename, so that the watcher hears of one change.
        let temp = temp.into_temp_path();

        let mut loader = self.loader.lock();
        temp.persist(&target)?;
        let removed = self.remove_files(key.paths().iter().filter(|other| *other != path));
        loader.apply(key, self.disk.stamp(key), self.disk.read(key));
        self.publish(&mut loader);
        drop(loader);
        removed.and(File::open(dir)?.sync_all())
    }

    /// Returns whether it existed. With `may_return`, machines are held back for a minute from
    /// what they would otherwise boot in its absence.
    pub fn delete(&self, key: &Key, may_return: bool) -> Result<bool, Refusal> {
        let fail = |error| refusal(&key.to_string(), &error);
        let mut loader = self.loader.lock();
        let existed = self.disk.stamp(key) != 0;
        if existed {
            self.remove_files(key.paths().iter().rev()).map_err(fail)?;
        }
        if may_return {
            loader.retire(key, Timestamp::now() + REPLACEMENT_TIME);
        }
        loader.apply(key, 0, None);
        self.publish(&mut loader);
        drop(loader);
        if let Some(dir) = self.disk.root.join(key.to_string()).parent().filter(|_| existed) {
            File::open(dir).and_then(|dir| dir.sync_all()).map_err(fail)?;
        }
        Ok(existed)
    }

    fn remove_files<'a>(&self, mut paths: impl Iterator<Item = &'a String>) -> io::Result<()> {
        paths.try_for_each(|path| match fs::remove_file(self.disk.root.join(path)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        })
    }

    /// A file's path and bytes, as they are on disk.
    pub fn source(&self, key: &Key) -> Result<(String, Bytes), Refusal> {
        let Key { kind, name } = key;
        let found = self
            .disk
            .read(key)
            .ok_or_else(|| Refusal::absent(format!("there is no {kind} named {name:?}")))?;
        let file = found
            .file
            .map_err(|error| Refusal::broken(format!("cannot read {}: {error}", found.path)))?;
        Ok((found.path, file.contents))
    }
}

fn create_dir_durably(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    create_dir_durably(parent)?;
    DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    File::open(parent)?.sync_all()
}

/// Names the file by its place in the data directory, and never by the server's own path.
fn refusal(path: &str, error: &io::Error) -> Refusal {
    match error.kind() {
        ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => Refusal::broken(format!(
            "cannot change {path}: the server may not write to its data directory"
        )),
        ErrorKind::IsADirectory | ErrorKind::NotADirectory | ErrorKind::AlreadyExists => {
            Refusal::invalid(format!(
                "cannot change {path}: a directory or file of that name is in the way"
            ))
        }
        kind => {
            Refusal::unavailable(format!("cannot change {path}: {kind}; check the server's disk"))
        }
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
