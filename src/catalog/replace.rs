//! Changing the files of the data directory, atomically and durably.

use std::{
    fs::{self, DirBuilder, File, Metadata, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown},
    path::Path,
};

use super::{
    Catalog,
    disk::Disk,
    errors::refusal,
    key::{Key, TEMP_PREFIX},
    kind::Kind,
};
use crate::{boot::Refusal, model::Timestamp};

impl Catalog {
    pub(super) fn replace_file(
        &self,
        disk: &Disk,
        key: &Key,
        path: &str,
        bytes: &[u8],
    ) -> io::Result<()> {
        let existing = disk.paths(key);
        let spelt = existing.iter().find(|other| other.eq_ignore_ascii_case(path));
        let path = spelt.map_or(path, String::as_str);
        let target = disk.root.join(path);
        let dir = target.parent().unwrap_or(&disk.root);
        create_dir_durably(dir)?;
        // A machine's file may hold the password of its BMC.
        let mode = if key.kind == Kind::Machine { 0o600 } else { 0o644 };
        let mut temp = tempfile::Builder::new()
            .prefix(TEMP_PREFIX)
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(dir)?;
        let old = existing.first().and_then(|old| fs::metadata(disk.root.join(old)).ok());
        own_like(temp.path(), &old.clone().map_or_else(|| fs::metadata(dir), Ok)?);
        old.iter().try_for_each(|old| temp.as_file().set_permissions(old.permissions()))?;
        temp.write_all(bytes)?;
        temp.as_file().sync_all()?;
        // Closed before the rename, so that the watcher hears of one change.
        let temp = temp.into_temp_path();

        let mut loader = self.loader.lock();
        temp.persist(&target)?;
        let removed = remove_files(disk, existing.iter().filter(|other| *other != path));
        loader.apply(key, disk.stamp(key), disk.read(key));
        self.publish(&mut loader);
        drop(loader);
        removed.and(File::open(dir)?.sync_all())
    }

    pub(super) fn delete_file(
        &self,
        disk: &Disk,
        key: &Key,
        until: Option<Timestamp>,
    ) -> Result<bool, Refusal> {
        let fail = |error| refusal(&key.to_string(), &error);
        let mut loader = self.loader.lock();
        let existed = disk.stamp(key) != 0;
        if existed {
            remove_files(disk, disk.paths(key).iter().rev()).map_err(fail)?;
        }
        if let Some(until) = until {
            loader.retire(key, until);
        }
        loader.apply(key, 0, None);
        self.publish(&mut loader);
        drop(loader);
        if let Some(dir) = disk.root.join(key.to_string()).parent().filter(|_| existed) {
            File::open(dir).and_then(|dir| dir.sync_all()).map_err(fail)?;
        }
        Ok(existed)
    }
}

fn remove_files<'a>(disk: &Disk, mut paths: impl Iterator<Item = &'a String>) -> io::Result<()> {
    paths.try_for_each(|path| match fs::remove_file(disk.root.join(path)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    })
}

pub fn create_dir_durably(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    create_dir_durably(parent)?;
    DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    own_like(dir, &fs::metadata(parent)?);
    File::open(parent)?.sync_all()
}

/// What root writes must stay readable by the server's user. Any other user can give only a group.
pub fn own_like(path: &Path, model: &Metadata) {
    drop(chown(path, None, Some(model.gid())));
    drop(chown(path, Some(model.uid()), None));
}
