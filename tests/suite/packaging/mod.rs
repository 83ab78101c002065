//! The ways to install: cargo, the Debian package, and a cluster.

mod cargo;
mod cluster;
mod debian;
mod manual;
mod provider;

use std::path::{Path, PathBuf};

fn packaged(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging").join(name)
}
