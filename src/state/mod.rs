//! What the server learns or issues, in SQLite.
//!
//! Callers pass a closure over a [`Tx`]. All SQL is in this module, as methods of `Tx`.

mod access;
mod backup;
mod directory;
mod events;
mod keys;
mod last_good;
mod leases;
mod machines;
mod roll;
mod schema;
mod secrets;
mod store;
mod strays;

use std::{io, path::PathBuf};

pub use backup::copy_database;
pub use directory::{DATABASE, StateDir};
pub use last_good::LastGood;
pub use secrets::StoredSecret;
pub use store::{Store, Tx};

use crate::boot::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("cannot use the state directory {}: {cause}; pass a writable --state-path", path.display())]
    Directory { path: PathBuf, cause: io::Error },
    #[error("another server is using the state in {}; stop it, or pass another --state-path", .0.display())]
    Locked(PathBuf),
    #[error(
        "the state has schema version {found}, and this release knows up to {known}; run a newer \
         rackboot"
    )]
    TooNew { found: i64, known: i64 },
    #[error("the state database failed: {0}; check the disk that holds --state-path")]
    Database(String),
    #[error(
        "{} {cause}, so the server cannot know which disks are installed; run `rackboot restore --force` with a backup, or remove the whole state directory to start afresh",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("the state database is too busy; try again")]
    Overloaded,
}

impl From<rusqlite::Error> for StateError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

impl From<serde_json::Error> for StateError {
    fn from(error: serde_json::Error) -> Self {
        Self::Database(format!("a record is damaged: {error}"))
    }
}

impl From<StateError> for Refusal {
    fn from(error: StateError) -> Self {
        Self::unavailable(error)
    }
}

type Result<T> = std::result::Result<T, StateError>;
