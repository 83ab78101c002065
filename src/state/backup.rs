//! Copying the embedded database.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::{Result, StateError, directory::private_file};

/// A consistent copy, while a server may be writing. `to` must be absent or empty.
pub fn copy_database(from: &Path, to: &Path) -> Result<()> {
    let db = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    db.busy_timeout(std::time::Duration::from_secs(30))?;
    let to =
        to.to_str().ok_or_else(|| StateError::Database("the copy's path is not UTF-8".into()))?;
    // It holds signing keys, so it must never be readable by others.
    private_file(to.as_ref()).map_err(|cause| StateError::Database(cause.to_string()))?;
    db.execute("VACUUM INTO ?", [to])?;
    Ok(())
}
