//! Where the data directory is.

use std::path::{Path, PathBuf};

use anyhow::ensure;

const SYSTEM_DATA_PATH: &str = "/var/lib/rackboot";

pub fn default_data_path() -> PathBuf {
    let is_here = ["groups", "profiles"].iter().any(|dir| Path::new(dir).is_dir());
    if is_here { "." } else { SYSTEM_DATA_PATH }.into()
}

pub fn require_directory(flag: &str, path: &Path) -> anyhow::Result<()> {
    ensure!(path.is_dir(), "{} is not a directory; create it, or change {flag}", path.display());
    Ok(())
}
