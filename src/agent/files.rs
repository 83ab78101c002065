//! What the agent writes: its key, and the directory of tokens and secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
use parking_lot::Mutex;
use prost::Message;

use super::Paths;
use crate::{
    client::v1::{Assignment, Hooks},
    host::{self, IfThere},
    model::{Identifier, Sensitive},
    transport::pinned,
};

pub const STARTED: &str = "started";
pub const STOPPED: &str = "stopped";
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

/// Whether another process would find the same one.
pub fn is_session_kept(run_dir: &Path, session: &str) -> bool {
    fs::read_to_string(run_dir.join(SESSION)).is_ok_and(|kept| kept == session)
}

/// Kept so that an agent that has not reached the server since its boot can run its stop hooks.
pub fn save_hooks(path: &Path, hooks: &Hooks) -> anyhow::Result<()> {
    if load_hooks(path) == *hooks { Ok(()) } else { write_private(path, &hooks.encode_to_vec()) }
}

pub fn load_hooks(path: &Path) -> Hooks {
    Hooks::decode(&fs::read(path).unwrap_or_default()[..]).unwrap_or_default()
}

pub struct RunDir {
    path: PathBuf,
    may_hold_secrets: bool,
    /// In memory too, since a full tmpfs may take no file.
    marks: Mutex<BTreeSet<&'static str>>,
}

impl RunDir {
    pub fn open(Paths { run_dir, secrets_on_disk, .. }: &Paths) -> anyhow::Result<Self> {
        let mut dir = Self {
            path: std::path::absolute(run_dir)?,
            may_hold_secrets: false,
            marks: Mutex::default(),
        };
        match dir.make() {
            Err(error) if error.kind() == ErrorKind::StorageFull => {}
            made => made.with_context(|| {
                format!("cannot create {}; run as root, or change --run-dir", run_dir.display())
            })?,
        }
        let found = dir.path.ancestors().find_map(|path| statfs(path).ok());
        dir.may_hold_secrets = *secrets_on_disk
            || found
                .is_some_and(|found| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&found.filesystem_type()));
        Ok(dir)
    }

    fn make(&self) -> std::io::Result<()> {
        let make =
            |name| DirBuilder::new().recursive(true).mode(0o700).create(self.path.join(name));
        [TOKENS, SECRETS].into_iter().try_for_each(make)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds to `restarts` the unit of each secret that it changed.
    pub fn write(
        &self,
        it: &Assignment,
        with_secrets: bool,
        restarts: &mut BTreeSet<String>,
    ) -> anyhow::Result<()> {
        ensure!(
            self.may_hold_secrets,
            "{} is not on tmpfs, so no token or secret is written; change the agent's --run-dir, or pass it --secrets-on-disk",
            self.path.display()
        );
        self.make().with_context(|| format!("cannot write {}", self.path.display()))?;
        let tokens = it.tokens.iter().map(|(name, token)| (name.as_str(), token.as_bytes()));
        self.mirror(TOKENS, tokens.collect(), |_| ())?;
        self.mirror_one(&self.path.join("machine"), it.machine.as_bytes())?;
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
        for dir in [TOKENS, SECRETS].map(|name| self.path.join(name)) {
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
        let dir = self.path.join(dir);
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
        let entries =
            [TOKENS, SECRETS].into_iter().flat_map(|dir| fs::read_dir(self.path.join(dir)));
        entries.flatten().flatten().flat_map(|entry| fs::read(entry.path())).collect()
    }

    pub fn is_marked(&self, mark: &str) -> bool {
        self.marks.lock().contains(mark) || self.path.join(mark).exists()
    }

    pub fn unmark(&self, mark: &str) {
        self.marks.lock().remove(mark);
        let _ = fs::remove_file(self.path.join(mark));
    }

    pub fn mark(&self, mark: &'static str) {
        self.marks.lock().insert(mark);
        if let Err(error) = write_private(&self.path.join(mark), b"") {
            tracing::warn!("{error:#}");
        }
    }
}
