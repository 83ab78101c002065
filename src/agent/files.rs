//! What the agent writes: its key, and the directory of tokens and secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
use prost::Message;

use crate::{
    client::v1::{Assignment, Hooks},
    host::{self, IfThere},
    model::{Identifier, Sensitive},
    transport::pinned,
};

pub const STARTED: &str = "started";
pub const STOPPED: &str = "stopped";
/// Kept so that a restarted agent can run its stop hooks with no server.
const HOOKS: &str = "hooks";
const SESSION: &str = "session";
const TOKENS: &str = "tokens";
const SECRETS: &str = "secrets";
const RAMFS_MAGIC: FsType = FsType(0x8584_58f6);

/// Replaces a file whole and durably, with mode 0600.
pub fn write_private(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    let written = made.and_then(|()| host::write_private(path, contents, IfThere::Replace));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// A new key is on disk before the server hears of it, since it can be enrolled only once.
pub fn load_key(path: &Path) -> anyhow::Result<Sensitive> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let key = pinned::new_agent_key()?;
            write_private(path, key.expose().as_bytes()).map(|()| key)
        }
        read => read.map(Into::into).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// A random value that outlasts a restart of the agent, and that a copy of the disk lacks. If it
/// cannot be kept, the server takes the next start of the agent for a new one, and no more.
pub fn load_session(run_dir: &Path) -> String {
    let path = run_dir.join(SESSION);
    fs::read_to_string(&path).ok().filter(|session| !session.is_empty()).unwrap_or_else(|| {
        let session = hex::encode(host::random_bytes::<16>());
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(run_dir);
        let _ = write_private(&path, session.as_bytes());
        session
    })
}

pub struct RunDir(PathBuf);

impl RunDir {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        for name in [TOKENS, SECRETS] {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path.join(name));
            made.with_context(|| {
                format!("cannot create {}; run as root, or change --run-dir", path.display())
            })?;
        }
        if !statfs(path).is_ok_and(|it| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&it.filesystem_type()))
        {
            tracing::warn!(
                "{} is not on tmpfs, so tokens and secrets will reach a disk",
                path.display()
            );
        }
        Ok(Self(std::path::absolute(path)?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Adds to `restarts` the unit of each secret that it changed.
    pub fn write(
        &self,
        it: &Assignment,
        with_secrets: bool,
        restarts: &mut BTreeSet<String>,
    ) -> anyhow::Result<()> {
        let tokens = it.tokens.iter().map(|(name, token)| (name.as_str(), token.as_bytes()));
        self.mirror(TOKENS, tokens.collect(), |_| ())?;
        self.mirror_one(&self.0.join("machine"), it.machine.as_bytes())?;
        self.mirror_one(
            &self.0.join(HOOKS),
            &it.hooks.clone().unwrap_or_default().encode_to_vec(),
        )?;
        if !with_secrets {
            return Ok(());
        }
        let secrets = it.secrets.iter().map(|secret| (secret.name.as_str(), &secret.value[..]));
        self.mirror(SECRETS, secrets.collect(), |name| {
            let changed = it.secrets.iter().filter(|it| it.name == name && !it.restart.is_empty());
            restarts.extend(changed.map(|secret| secret.restart.clone()));
        })
    }

    /// Deletes every token and secret.
    pub fn empty(&self) -> anyhow::Result<()> {
        for dir in [TOKENS, SECRETS].map(|name| self.0.join(name)) {
            for entry in fs::read_dir(&dir).into_iter().flatten().flatten() {
                let path = entry.path();
                fs::remove_file(&path)
                    .with_context(|| format!("cannot delete {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Makes a directory hold these files and no others.
    fn mirror(
        &self,
        dir: &str,
        files: BTreeMap<&str, &[u8]>,
        mut changed: impl FnMut(&str),
    ) -> anyhow::Result<()> {
        let dir = self.0.join(dir);
        for (name, contents) in &files {
            let word = Identifier::try_from(name.to_string()).map_err(|cause| anyhow!(cause))?;
            if self.mirror_one(&dir.join(word.as_str()), contents)? {
                changed(name);
            }
        }
        for entry in fs::read_dir(&dir).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_none_or(|name| !files.contains_key(name)) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }

    /// Returns whether it changed.
    fn mirror_one(&self, path: &Path, contents: &[u8]) -> anyhow::Result<bool> {
        if fs::read(path).is_ok_and(|old| old == contents) {
            return Ok(false);
        }
        write_private(path, contents).map(|()| true)
    }

    /// The tokens and secrets that are there now.
    pub fn credentials(&self) -> Vec<Vec<u8>> {
        let entries = [TOKENS, SECRETS].into_iter().flat_map(|dir| fs::read_dir(self.0.join(dir)));
        entries.flatten().flatten().flat_map(|entry| fs::read(entry.path())).collect()
    }

    pub fn hooks(&self) -> Hooks {
        Hooks::decode(&fs::read(self.0.join(HOOKS)).unwrap_or_default()[..]).unwrap_or_default()
    }

    pub fn is_marked(&self, mark: &str) -> bool {
        self.0.join(mark).exists()
    }

    pub fn unmark(&self, mark: &str) {
        let _ = fs::remove_file(self.0.join(mark));
    }

    pub fn mark(&self, mark: &str) {
        if let Err(error) = write_private(&self.0.join(mark), b"") {
            tracing::warn!("{error:#}");
        }
    }
}
