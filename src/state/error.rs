//! How reading or writing the state can fail.

use std::{io, path::PathBuf, sync::Arc};

use crate::boot::Refusal;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StateError {
    #[error("cannot use the state directory {}: {cause}; pass a writable --state-path", path.display())]
    Directory { path: PathBuf, cause: Arc<io::Error> },
    #[error("another server is using the state in {}; stop it, or pass another --state-path", .0.display())]
    Locked(PathBuf),
    #[error(
        "the state has schema version {found}, and this release knows up to {known}; run a newer \
         rackboot"
    )]
    TooNew { found: i64, known: i64 },
    #[error("the database has the tables of an earlier release; upgrade its replicas first")]
    TooOld,
    #[error("the state database failed: {0}; check the disk that holds --state-path")]
    Database(String),
    #[error(
        "{} {cause}, so the server cannot know which disks are installed; run `rackboot restore --force` with a backup, or remove the whole state directory to start afresh",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "cannot upgrade the state, since the record of {machine} is damaged ({cause}). Nothing was changed; restore a backup, or go on with the earlier release"
    )]
    Upgrade { machine: String, cause: String },
    #[error("the state database is too busy; try again")]
    Overloaded,
    #[error(
        "cannot use PostgreSQL ({0}); check --database, and that one of its hosts is a running primary"
    )]
    Unreachable(String),
    #[error("the database is away ({0}); try again once it is back")]
    Away(String),
    #[error("PostgreSQL refused a statement ({0}); see its log")]
    Refused(String),
    #[error("{} is a replica's state directory; pass --database, or another --state-path", .0.display())]
    IsReplica(PathBuf),
    #[error("{} holds an embedded database; take it along with `rackboot database move`, or pass another --state-path", .0.display())]
    IsEmbedded(PathBuf),
    #[error(
        "the database is empty or is another installation's, and not the one that {} belongs to, so it does not know which disks are installed; correct --database, or remove that directory to start afresh",
        .0.display()
    )]
    Foreign(PathBuf),
    #[error("the secret key does not open the keys in the state; check --secret-key-file")]
    Sealed,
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

pub type Result<T> = std::result::Result<T, StateError>;
