//! Replacing many machines' files so that a crash leaves all of them changed, or none.
//!
//! They are written to a directory of their own, and synced. The edit counts once that directory has
//! been renamed, or, if the state changes with it, once the state holds its id. Then the files are moved
//! into place, by whoever next opens the catalog if need be.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use ring::digest::{SHA256, digest};

use super::{
    disk::Disk,
    errors::refusal,
    kind::Kind,
    replace::{create_dir_durably, own_like},
    shared::{Replacement, Transaction},
};
use crate::{boot::Refusal, host, state::Store};

const STAGED: &str = ".rackboot-staged";
const COMMITTED: &str = ".rackboot-committed";
/// A file among the staged ones, and a setting of the state.
const EDIT_ID: &str = ".rackboot-edit";
/// Among the staged files: by name, the digest of each file that is being replaced.
const REPLACED: &str = ".rackboot-replaced";
const INTERRUPTED: &str = "an edit of several machines was interrupted; start or restart the server, which finishes or undoes it";
/// Up to this many files are synced one by one, since to sync a filesystem waits for other programs' too.
const FEW: usize = 16;

/// The machines' directory, which no other process edits meanwhile.
pub struct Staging {
    dir: PathBuf,
    open: File,
}

fn failed(error: io::Error) -> Refusal {
    refusal(Kind::Machine.dir(), &error)
}

fn digest_of(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

fn name_of(file: &Replacement) -> &str {
    file.path.rsplit('/').next().unwrap_or_default()
}

impl Staging {
    /// Keeps edits from beginning until the result is dropped, and refuses while one is half done.
    pub fn hold_still(root: &Path) -> Result<Option<File>, String> {
        let dir = root.join(Kind::Machine.dir());
        let open = File::open(&dir).ok().inspect(|open| drop(open.lock_shared()));
        match [STAGED, COMMITTED].iter().any(|name| dir.join(name).exists()) {
            true => Err(INTERRUPTED.into()),
            false => Ok(open),
        }
    }

    fn lock(dir: PathBuf) -> io::Result<Self> {
        let open = File::open(&dir)?;
        // NFS cannot lock a directory.
        drop(open.lock());
        Ok(Self { dir, open })
    }

    /// Finishes or drops an edit that was interrupted. Returns whether there was one. Only with the
    /// `store` can it tell what became of one that changes the state too.
    pub fn recover(disk: &Disk, store: Option<&Store>) -> Result<bool, Refusal> {
        let dir = disk.root.join(Kind::Machine.dir());
        let [staged, committed] = [STAGED, COMMITTED].map(|name| dir.join(name));
        if !staged.exists() && !committed.exists() {
            return Ok(false);
        }
        let staging = Self::lock(dir).map_err(failed)?;
        match (fs::read(staged.join(EDIT_ID)), store) {
            (Ok(id), Some(store)) if store.read(|tx| tx.setting(EDIT_ID))? == Some(id.clone()) => {
                staging.commit().map_err(failed)?
            }
            (Ok(_), None) => return Err(Refusal::broken(INTERRUPTED)),
            (Err(error), _) if error.kind() != ErrorKind::NotFound => return Err(failed(error)),
            _ if staged.exists() => fs::remove_dir_all(staged).map_err(failed)?,
            _ => {}
        }
        if committed.exists() {
            // It is missing only once every file has been moved.
            let replaced = fs::read(committed.join(REPLACED)).unwrap_or_default();
            let replaced: HashMap<PathBuf, _> =
                serde_json::from_slice(&replaced).unwrap_or_default();
            let is_untouched =
                |name: &Path| is_untouched(&staging.dir.join(name), replaced.get(name));
            staging.move_into_place(is_untouched).map_err(failed)?;
        }
        Ok(true)
    }

    /// Once this has returned, the edit counts, together with whatever the `transaction` stores.
    pub fn store(
        disk: &Disk,
        files: &[Replacement],
        transaction: Option<Transaction<'_>>,
    ) -> Result<Self, Refusal> {
        let dir = disk.root.join(Kind::Machine.dir());
        let staging = create_dir_durably(&dir).and_then(|()| Self::lock(dir)).map_err(failed)?;
        let (staged, id) = (staging.dir.join(STAGED), host::random_bytes::<16>());
        DirBuilder::new().mode(0o700).create(&staged).map_err(failed)?;
        let written = staging.write(files, transaction.is_some().then_some(&id));
        let stored = written.map_err(failed).and_then(|()| match transaction {
            Some(transaction) => transaction(Box::new(move |tx| Ok(tx.put_setting(EDIT_ID, &id)?))),
            None => Ok(()),
        });
        stored.inspect_err(|_| drop(fs::remove_dir_all(staged))).map(|()| staging)
    }

    fn write(&self, files: &[Replacement], id: Option<&[u8; 16]>) -> io::Result<()> {
        let (staged, owner) = (self.dir.join(STAGED), self.open.metadata()?);
        let made = fs::metadata(&staged)?;
        own_like(&staged, &owner);
        let old = |file| Some((name_of(file), digest_of(file.old.as_ref()?)));
        let replaced =
            serde_json::to_vec(&HashMap::<_, _>::from_iter(files.iter().filter_map(old)))?;
        let named = files.iter().map(|file| (name_of(file), &file.new[..], file.old.is_some()));
        let named = named.chain([(REPLACED, &replaced[..], false)]);
        for (name, bytes, exists) in named.chain(id.map(|id| (EDIT_ID, &id[..], false))) {
            let path = staged.join(name);
            // A machine's file may hold the password of its BMC.
            let mut file =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
            if exists {
                let old = fs::metadata(self.dir.join(name))?;
                own_like(&path, &old);
                file.set_permissions(old.permissions())?;
            } else if self.dir.join(name).is_dir() {
                return Err(ErrorKind::IsADirectory.into());
            } else if (made.uid(), made.gid()) != (owner.uid(), owner.gid()) {
                own_like(&path, &owner);
            }
            file.write_all(bytes)?;
            if files.len() <= FEW {
                file.sync_all()?;
            }
        }
        if files.len() > FEW {
            nix::unistd::syncfs(&self.open)?;
        }
        File::open(staged)?.sync_all().and_then(|()| self.open.sync_all())
    }

    fn commit(&self) -> io::Result<()> {
        fs::rename(self.dir.join(STAGED), self.dir.join(COMMITTED))?;
        self.open.sync_all()
    }

    pub fn finish(self) -> Result<(), Refusal> {
        let finished = self.commit().and_then(|()| self.move_into_place(|_| true));
        finished.map_err(failed).map_err(|cause| {
            cause.reworded(format_args!("{cause}. Then run this again, which finishes it"))
        })
    }

    fn move_into_place(&self, may_replace: impl Fn(&Path) -> bool) -> io::Result<()> {
        let committed = self.dir.join(COMMITTED);
        let names = fs::read_dir(&committed)?.map(|entry| Ok(entry?.file_name()));
        for name in names.collect::<io::Result<Vec<_>>>()? {
            if name != EDIT_ID && name != REPLACED && may_replace(name.as_ref()) {
                fs::rename(committed.join(&name), self.dir.join(&name))?;
            }
        }
        self.open.sync_all()?;
        fs::remove_dir_all(committed)
    }
}

/// Someone may have edited or deleted a file since the crash. Its times would not tell, as a copy or a
/// `chmod` changes them too.
fn is_untouched(target: &Path, old_digest: Option<&String>) -> bool {
    let is_untouched = fs::read(target).ok().map(|bytes| digest_of(&bytes)).as_ref() == old_digest;
    if !is_untouched {
        tracing::warn!(
            "{} has changed since the edit that was interrupted, and is left as it is",
            target.display()
        );
    }
    is_untouched
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        catalog::{Catalog, Key},
        state::StateDir,
    };

    #[test]
    fn an_interrupted_edit_counts_only_if_the_state_has_its_id() {
        let (root, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (disk, store) =
            (Disk::new(root.path()), Store::open(StateDir::lock(state.path()).unwrap()).unwrap());
        let files = ["a", "b"].map(|name| Replacement {
            key: Key { kind: Kind::Machine, name: name.into() },
            path: format!("machines/{name}.json"),
            old: None,
            new: format!(r#"{{"macs": ["02:00:00:00:00:0{name}"]}}"#).into(),
        });
        let macs = |store| {
            let snapshot = Catalog::open(root.path(), store).unwrap().snapshot();
            Vec::from_iter(snapshot.machines.iter().map(|machine| machine.macs[0].0[5]))
        };
        drop(Staging::store(&disk, &files, Some(Box::new(|_| Ok(())))).unwrap());
        assert!(macs(Some(store.clone())).is_empty());

        let commits: Transaction<'_> =
            Box::new(|commit| futures_executor::block_on(store.write(commit)));
        drop(Staging::store(&disk, &files, Some(commits)).unwrap());
        assert!(macs(None).is_empty() && Staging::recover(&disk, None).is_err());
        assert_eq!(Catalog::files(root.path()).err().as_deref(), Some(INTERRUPTED));
        fs::write(root.path().join("machines/b.json"), r#"{"macs": ["02:00:00:00:00:0c"]}"#)
            .unwrap();
        assert_eq!(macs(Some(store.clone())), [0xa, 0xc]);
        assert_eq!(fs::read_dir(root.path().join("machines")).unwrap().count(), 2);
    }

    #[test]
    fn only_a_change_of_contents_keeps_a_file_from_being_replaced() {
        let root = tempfile::tempdir().unwrap();
        let (disk, path) = (Disk::new(root.path()), |name| root.path().join("machines").join(name));
        fs::create_dir(path("")).unwrap();
        let files = ["copied", "edited", "deleted"].map(|name| {
            fs::write(path(name), "old").unwrap();
            let key = Key { kind: Kind::Machine, name: name.into() };
            let path = format!("machines/{name}");
            Replacement { key, path, old: Some("old".into()), new: "new".into() }
        });
        Staging::store(&disk, &files, None).unwrap().commit().unwrap();
        fs::write(path("copied"), "old").unwrap();
        fs::write(path("edited"), "by hand").unwrap();
        fs::remove_file(path("deleted")).unwrap();
        assert!(Staging::recover(&disk, None).unwrap());
        let left = ["copied", "edited", "deleted"].map(|name| fs::read_to_string(path(name)).ok());
        assert_eq!(left, [Some("new".into()), Some("by hand".into()), None]);
    }
}
