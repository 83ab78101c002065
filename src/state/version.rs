//! The schema versions that this release knows.

use super::{Result, StateError};

/// The latest, which is also the number of migrations.
pub const VERSION: usize = 2;

/// Refuses a version from a newer release.
pub fn known(found: i64) -> Result<usize> {
    let known = VERSION as i64;
    match (0..=known).contains(&found) {
        true => Ok(found as usize),
        false => Err(StateError::TooNew { found, known }),
    }
}
