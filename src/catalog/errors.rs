//! Why a file could not be changed.

use std::io::{self, ErrorKind};

use crate::boot::Refusal;

/// Names the file by its place in the data directory, and never by the server's own path.
pub fn refusal(path: &str, error: &io::Error) -> Refusal {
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
