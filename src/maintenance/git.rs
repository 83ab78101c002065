//! One commit of a repository, in a scratch directory.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use tempfile::TempDir;

pub struct Checkout {
    scratch: TempDir,
    pub commit: String,
}

impl Checkout {
    pub fn fetch(source: &str, reference: &str) -> anyhow::Result<Self> {
        let mut checkout = Self { scratch: TempDir::new()?, commit: String::new() };
        fs::create_dir(checkout.root())?;
        checkout.git(&["init", "--quiet"])?;
        checkout.git(&["fetch", "--quiet", "--depth=1", "--", source, reference]).with_context(
            || format!("cannot fetch {reference:?}; check the repository's address and --ref"),
        )?;
        checkout.git(&["checkout", "--quiet", "--detach", "FETCH_HEAD"])?;
        checkout.commit = checkout.git(&["rev-parse", "HEAD"])?;
        Ok(checkout)
    }

    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("tree")
    }

    /// A link in the repository must not bring in a file of this host.
    pub fn holds(&self, path: &Path) -> bool {
        let found = path.canonicalize().ok().zip(self.root().canonicalize().ok());
        found.is_some_and(|(path, root)| path.starts_with(root))
    }

    fn git(&self, args: &[&str]) -> anyhow::Result<String> {
        let mut git = Command::new("git");
        // A hook of the repository runs with its own in these.
        for name in ["GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH"] {
            git.env_remove(name);
        }
        git.env("GIT_DIR", self.scratch.path().join("git")).env("GIT_WORK_TREE", self.root());
        let ran = git.args(["-c", "core.autocrlf=false"]).args(args).stdin(Stdio::null()).output();
        let ran = ran.context("cannot run git; install it")?;
        let said = String::from_utf8_lossy(&ran.stderr);
        ensure!(ran.status.success(), "git says: {}", said.lines().next().unwrap_or("nothing"));
        Ok(String::from_utf8_lossy(&ran.stdout).trim().into())
    }
}
