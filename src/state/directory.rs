//! The state directory, and the lock that keeps a second server out of it.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use super::{Result, StateError};

pub const DATABASE: &str = "rackboot.db";

pub struct StateDir {
    path: PathBuf,
    /// It is not empty once the directory has had a database.
    lock: File,
}

impl StateDir {
    pub fn lock(path: &Path) -> Result<Self> {
        let fail = |cause| StateError::Directory { path: path.to_owned(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(fail)?;
        let lock = private_file(&path.join("lock")).map_err(fail)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().map_err(fail)?, lock }),
            Err(TryLockError::WouldBlock) => Err(StateError::Locked(path.to_owned())),
            Err(TryLockError::Error(cause)) => Err(fail(cause)),
        }
    }

    /// Absolute, with no symbolic link in it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn was_used(&self) -> bool {
        self.lock.metadata().is_ok_and(|it| it.len() > 0)
    }

    /// The length alone is the mark, so a full disk can take it.
    pub(super) fn mark_used(&self) -> Result<()> {
        let marked = self.lock.set_len(1).and_then(|()| self.lock.sync_all());
        marked.map_err(|cause| StateError::Directory { path: self.path.clone(), cause })
    }

    /// The database holds signing keys, so it is private even in a directory that is not.
    /// SQLite gives its other files the same mode.
    pub(super) fn database(&self) -> Result<PathBuf> {
        let path = self.path.join(DATABASE);
        let made = private_file(&path)
            .and_then(|_| fs::set_permissions(&path, Permissions::from_mode(0o600)));
        made.map_err(|cause| StateError::Directory { path: self.path.clone(), cause })?;
        Ok(path)
    }
}

pub(super) fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}
