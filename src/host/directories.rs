//! Where the data directory is, and the user's own.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::ensure;

const SYSTEM_DATA_PATH: &str = "/var/lib/rackboot";

pub fn default_data_path() -> PathBuf {
    let is_here = ["groups", "profiles"].iter().any(|dir| Path::new(dir).is_dir());
    if is_here { "." } else { SYSTEM_DATA_PATH }.into()
}

/// One of XDG's base directories: the variable's, or else the usual one under `HOME`.
pub fn user_directory(variable: &str, under_home: &str) -> Option<PathBuf> {
    let read = |name| env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    read(variable).or_else(|| Some(read("HOME")?.join(under_home)))
}

pub fn require_directory(flag: &str, path: &Path) -> anyhow::Result<()> {
    ensure!(path.is_dir(), "{} is not a directory; create it, or change {flag}", path.display());
    Ok(())
}
