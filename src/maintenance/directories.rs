//! Where an installation keeps its files.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    host::{self, IfThere},
    keys::{SECRET_KEY_FILE, read_secret_key},
    state::StateDir,
    token::SealingKey,
};

const SERVED: &str = "served.json";

pub struct Directories {
    pub data: PathBuf,
    pub state: PathBuf,
}

/// Where the last server on a state directory had its other files.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Served {
    state: PathBuf,
    data: PathBuf,
    /// The data directory's device and inode, which are the same inside and outside a container.
    data_id: (u64, u64),
    key_file: Option<PathBuf>,
}

fn id_of(dir: &Path) -> Option<(u64, u64)> {
    fs::metadata(dir).ok().map(|found| (found.dev(), found.ino()))
}

impl Served {
    /// On a disk that takes no write, the commands that read it need their flags.
    pub fn record(state: &Path, data: &Path, key_file: Option<&Path>) {
        let record = || {
            let now = Self {
                state: state.canonicalize()?,
                data: std::path::absolute(data)?,
                data_id: id_of(data).unwrap_or_default(),
                key_file: key_file.map(std::path::absolute).transpose()?,
            };
            if Self::read(state).as_ref() == Some(&now) {
                return Ok(());
            }
            host::write_private(&state.join(SERVED), &serde_json::to_vec(&now)?, IfThere::Replace)
        };
        record().unwrap_or_else(|error| tracing::debug!("cannot write {SERVED}: {error}"));
    }

    fn read(state: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(state.join(SERVED)).ok()?).ok()
    }

    /// The data directory that belongs with a state, wherever a command is typed. `None` if no server
    /// has said, and then only `given` can be it.
    pub(super) fn data_path(
        Directories { data: given, state }: &Directories,
    ) -> anyhow::Result<Option<PathBuf>> {
        let Some(served) = Self::read(state) else { return Ok(None) };
        if !StateDir::is_in_use(state) {
            return Ok((served.is_of(state) && served.data.is_dir()).then_some(served.data));
        }
        // It may have been replaced under the server, which goes by its path.
        let is_it = |dir: &&PathBuf| id_of(dir) == Some(served.data_id);
        let by_path = Some(&served.data).filter(|dir| served.is_of(state) && dir.is_dir());
        let found = by_path.or([given, &served.data].into_iter().find(is_it));
        ensure!(
            found.is_some(),
            "the running server's catalog is in what it calls {}, which is not {}; pass --data-path",
            served.data.display(),
            given.display()
        );
        Ok(found.cloned())
    }

    /// Whether its paths hold here, as they do not for a copy of the directory.
    fn is_of(&self, state: &Path) -> bool {
        state.canonicalize().is_ok_and(|state| state == self.state)
    }
}

/// `given`, or else the file that the server last used, or else the one in the state directory.
pub fn secret_key_path(given: Option<&Path>, state: &Path) -> PathBuf {
    let served = || Served::read(state).filter(|served| served.is_of(state))?.key_file;
    given.map(Path::to_owned).or_else(served).unwrap_or_else(|| state.join(SECRET_KEY_FILE))
}

/// That key, with its path.
pub fn secret_key(
    given: Option<&Path>,
    state: &Path,
) -> anyhow::Result<(PathBuf, Arc<SealingKey>)> {
    let path = secret_key_path(given, state);
    let key = read_secret_key(&path)?.with_context(|| {
        format!("the secret key {} is missing; pass --secret-key-file", path.display())
    })?;
    Ok((path, Arc::new(key)))
}
