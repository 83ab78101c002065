//! Whether the state takes writes.

use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};
use parking_lot::Mutex;

use super::StateError;

/// Ends each message about a state that takes no write.
pub const MEANWHILE: &str = "Meanwhile machines keep their addresses, installed ones boot, and power off and cancel work; new leases, installs, tokens and changes wait";

/// Why the last write failed, until one is known to have succeeded.
#[derive(Default)]
pub(super) struct Health(Mutex<Option<StateError>>);

impl Health {
    pub fn last_failure(&self) -> Option<StateError> {
        self.0.lock().clone()
    }

    /// Logs a failure once. An outage of PostgreSQL is logged where it is noticed.
    pub fn failed(&self, error: &StateError) {
        let before = self.0.lock().replace(error.clone());
        let is_outage = |error: &StateError| matches!(error, StateError::Away(_));
        if !is_outage(error) && before.as_ref().is_none_or(is_outage) {
            tracing::error!("cannot write to the state: {error}. {MEANWHILE}");
        }
    }

    pub fn recovered(&self) {
        if self.0.lock().take().is_some_and(|error| !matches!(error, StateError::Away(_))) {
            tracing::info!("the state takes writes again");
        }
    }
}

/// What the file system says, which is known before any write has failed.
pub(super) fn disk_fault(dir: &Path) -> Option<StateError> {
    let found = statvfs(dir).ok()?;
    let is_root = nix::unistd::geteuid().is_root();
    let free = if is_root { found.blocks_free() } else { found.blocks_available() };
    let cause = match found.flags().contains(FsFlags::ST_RDONLY) {
        true => "the disk is read-only",
        false if free == 0 && found.blocks() > 0 => "the disk is full",
        false => return None,
    };
    Some(StateError::Database(cause.into()))
}
