//! Replacing the secret key.
//!
//! The new key is on disk before anything is sealed with it, and the old one until nothing is, so a
//! second run finishes one that was cut short.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use super::{archive::parent_of, database::connect, directories::secret_key};
use crate::{
    access::Actor,
    host::IfThere,
    keys::{AuthorityFile, pending_key_path, secret_key_or_new},
    model::{AuditEntry, AuditResult, Timestamp},
    state::{StateDir, Store},
};

pub struct Rotation<'a> {
    pub state: &'a Path,
    pub database: Option<&'a str>,
    pub key_file: Option<&'a Path>,
    /// With it, the old key's file is left alone.
    pub new_key_file: Option<&'a Path>,
}

pub struct Rotated {
    pub key_file: PathBuf,
    pub old_key_file: PathBuf,
}

impl Rotation<'_> {
    fn open(&self) -> anyhow::Result<Store> {
        let shown = self.state.display();
        ensure!(StateDir::may_hold_state(self.state), "{shown} holds no state; pass --state-path");
        ensure!(!StateDir::is_in_use(self.state), "a server is running on {shown}; stop it first");
        let dir = StateDir::lock(self.state)?;
        Ok(match self.database.filter(|url| !url.is_empty()) {
            Some(url) => Store::join(dir, connect(url)?)?,
            None => Store::open(dir)?,
        })
    }

    pub async fn run(self) -> anyhow::Result<Rotated> {
        let (store, (path, old)) = (self.open()?, secret_key(self.key_file, self.state)?);
        let pending = self.new_key_file.map_or_else(|| pending_key_path(&path), Path::to_owned);
        let is_due = store.read(|tx| tx.opens_with(Some(&old)))?;
        let wrong = format!(
            "the secret key {} is not the one that sealed the secrets; pass --secret-key-file",
            path.display()
        );
        ensure!(is_due || pending.exists(), wrong);
        let new = std::sync::Arc::new(secret_key_or_new(&pending)?);
        let is_same =
            old.seal("", [0; 12], b"").is_some_and(|sealed| new.open("", &sealed).is_some());
        ensure!(!is_same, "{} holds the old key; name another file", pending.display());

        let (from, to) = (old.clone(), new.clone());
        let resealed = store.write(move |tx| {
            ensure!(tx.replicas()? == 1, "a replica is running; stop them all, and run this again");
            if !is_due {
                ensure!(tx.opens_with(Some(&to))?, wrong);
                return Ok(());
            }
            tx.reseal(&from, &to)?;
            let who = Actor::local(nix::unistd::Uid::current()).to_string();
            tx.add_audit(&AuditEntry::new(
                Timestamp::now(),
                &who,
                "rotate",
                "the secret key",
                AuditResult::Done,
            ))?;
            Ok(())
        });
        resealed.await?;
        let finish = || {
            let [before, after] = [&old, &new].map(|key| AuthorityFile::new(self.state, key));
            if let Some(pem) = after.read().or_else(|_| before.read())? {
                after.write(&pem, IfThere::Replace)?;
            }
            if self.new_key_file.is_some() {
                return Ok(Rotated { key_file: pending.clone(), old_key_file: path.clone() });
            }
            let old_key_file = path.with_added_extension(format!("before-{}", Timestamp::now().0));
            fs::copy(&path, &old_key_file)?;
            fs::rename(&pending, &path)?;
            File::open(parent_of(&path)?)?.sync_all()?;
            anyhow::Ok(Rotated { key_file: path.clone(), old_key_file })
        };
        finish().context("the key is not yet replaced everywhere; run this again before you serve")
    }
}
