//! What a backup holds, and where.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use crate::keys::{AUTHORITY_FILE, SECRET_KEY_FILE};

pub const KEY_FILES: [&str; 2] = [AUTHORITY_FILE, SECRET_KEY_FILE];
/// The archive's two directories.
pub const CATALOG: &str = "catalog";
pub const STATE: &str = "state";

pub fn parent_of(path: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().ok_or(ErrorKind::InvalidInput)?.to_owned())
}
