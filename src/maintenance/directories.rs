//! Where an installation keeps its files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;

use crate::{
    keys::{SECRET_KEY_FILE, read_secret_key},
    token::SealingKey,
};

pub struct Directories {
    pub data: PathBuf,
    pub state: PathBuf,
}

/// The key in `given`, or else the one in the state directory, with its path.
pub fn secret_key(
    given: Option<&Path>,
    state: &Path,
) -> anyhow::Result<(PathBuf, Arc<SealingKey>)> {
    let path = given.map_or_else(|| state.join(SECRET_KEY_FILE), Path::to_owned);
    let key = read_secret_key(&path)?.with_context(|| {
        format!("the secret key {} is missing; pass --secret-key-file", path.display())
    })?;
    Ok((path, Arc::new(key)))
}
