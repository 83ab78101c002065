//! The state directory, and the lock that keeps a second server out of it.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use super::{Result, StateError};
use crate::host::{self, IfThere};

pub const DATABASE: &str = "rackboot.db";
/// In a replica's directory, it holds the id of the installation.
const REPLICA: &str = "replica";
const LOCK: &str = "lock";
/// What SQLite needs to open a database, and more.
const LEAST_ROOM: usize = 64 << 10;

pub struct StateDir {
    path: PathBuf,
    /// It is not empty once the directory has had a database.
    lock: File,
}

impl StateDir {
    pub fn lock(path: &Path) -> Result<Self> {
        let fail = |cause| unusable(path, cause);
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(fail)?;
        // A directory that has held state can still be read, and locked, once it takes no write.
        let lock =
            private_file(&path.join(LOCK)).or_else(|cause| match Self::may_hold_state(path) {
                true => File::open(path.join(LOCK)).map_err(|_| cause),
                false => Err(cause),
            });
        let lock = lock.map_err(fail)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().map_err(fail)?, lock }),
            Err(TryLockError::WouldBlock) => Err(StateError::Locked(path.to_owned())),
            Err(TryLockError::Error(cause)) => Err(fail(cause)),
        }
    }

    pub fn is_in_use(path: &Path) -> bool {
        let tried = File::open(path.join(LOCK)).map(|lock| lock.try_lock_shared());
        matches!(tried, Ok(Err(TryLockError::WouldBlock)))
    }

    /// No connection to the database may be open, since closing a file frees its locks.
    pub(super) fn try_write(&self) -> Result<()> {
        let opened = OpenOptions::new().write(true).open(self.path.join(DATABASE));
        let written =
            opened.and_then(|_| tempfile::tempfile_in(&self.path)?.write_all(&[0; LEAST_ROOM]));
        written.map_err(|cause| StateError::Database(cause.to_string()))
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
        marked.map_err(|cause| unusable(&self.path, cause))
    }

    /// Whether a directory holds state, or cannot be seen not to.
    pub fn may_hold_state(path: &Path) -> bool {
        [DATABASE, REPLICA].iter().any(|name| path.join(name).try_exists().unwrap_or(true))
    }

    /// Whether the state that belongs with a directory is in PostgreSQL.
    pub fn is_replica(path: &Path) -> bool {
        path.join(REPLICA).exists()
    }

    pub(super) fn replica_of(path: &Path) -> Result<Option<Vec<u8>>> {
        match fs::read(path.join(REPLICA)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|cause| unusable(path, cause)),
        }
    }

    /// From then on, its embedded database is not opened.
    pub(super) fn mark_replica(&self, installation: &[u8]) -> Result<()> {
        let marked = host::write_private(&self.path.join(REPLICA), installation, IfThere::Replace);
        marked.map_err(|cause| unusable(&self.path, cause))
    }

    /// The database holds signing keys, so it is private even in a directory that is not.
    /// SQLite gives its other files the same mode.
    pub(super) fn database(&self) -> Result<PathBuf> {
        let path = self.path.join(DATABASE);
        // Before SQLite sees it, which would discard the log beside an empty database.
        let is_lost = fs::metadata(&path)
            .map_or_else(|error| error.kind() == ErrorKind::NotFound, |it| it.len() == 0);
        if is_lost && self.was_used() {
            return Err(StateError::Damaged { path, cause: "is missing or empty".into() });
        }
        let made = private_file(&path)
            .and_then(|_| fs::set_permissions(&path, Permissions::from_mode(0o600)));
        made.map_err(|cause| unusable(&self.path, cause))?;
        Ok(path)
    }
}

fn unusable(path: &Path, cause: io::Error) -> StateError {
    StateError::Directory { path: path.to_owned(), cause: cause.into() }
}

pub(super) fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}
