//! Bringing a backup back.

use super::{
    archive::{CATALOG, KEY_FILES, SEALED_FILES, STATE, parent_of, unseal_files},
    directories::{Directories, Served, secret_key_path},
};
use crate::{
    catalog::{Catalog, Kind, intended_kind},
    host::IfThere,
    keys::{AUTHORITY_FILE, AuthorityFile, SECRET_KEY_FILE, read_secret_key},
    model::Timestamp,
    state::{DATABASE, Replaced, StateDir, Store, Tx, Unread, copy_database},
    token::SealingKey,
};
use anyhow::{Context, bail, ensure};
use flate2::read::GzDecoder;
use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

const KEYS_LOST: &str = "the keys and BMC passwords are the backup's. If you had replaced a key since, run `rackboot token rotate-key`, `rackboot token rotate-key --tickets --now` or `rackboot secret rotate-key` again. If you had changed a BMC's password, store it again with `rackboot machine import`";
const KEY_MISSING: &str =
    "no secret key here opens this backup, so the server will not start until it has that key";

/// What may have been lost with a part of the replaced state, each with its command.
fn losses(unread: Unread) -> &'static [&'static str] {
    match unread {
        Unread::Machines => &[
            "a machine that was installed or locked after the backup may pass for an empty one; run `rackboot machine lock NAME` for each",
            "a machine that was allocated after the backup will be free again, with its owner's data on it; compare `rackboot allocation list` with who has what, and lock it",
            "tokens and agents that were revoked after the backup count again; run `rackboot token revoke NAME` for each",
            "an agent that enrolled after the backup is refused; run `rackboot machine join-token NAME` for each",
        ],
        Unread::Certificates => &[
            "certificates that were revoked after the backup work again; see `rackboot cert list`, and run `rackboot cert revoke NAME` for each",
        ],
        Unread::Leases => &[
            "an address that was leased after the backup is unknown until its holder renews it, and may be offered again if that holder answers no probe; see `rackboot lease list`",
        ],
    }
}

/// The keys that may open a backup, or the state that it replaces.
struct Keyring {
    /// This host's come first.
    keys: Vec<SealingKey>,
    on_host: usize,
    /// The backup's state directory.
    unpacked: PathBuf,
}

impl Keyring {
    fn new(given: Option<&Path>, state: &Path, unpacked: &Path) -> anyhow::Result<Self> {
        let own = read_secret_key(&secret_key_path(None, state)).ok().flatten();
        let mut keys = Vec::from_iter(own);
        if let Some(path) = given {
            keys.push(
                read_secret_key(path)?
                    .with_context(|| format!("the secret key {} is missing", path.display()))?,
            );
        }
        let on_host = keys.len();
        keys.extend(read_secret_key(&unpacked.join(SECRET_KEY_FILE))?);
        Ok(Self { keys, on_host, unpacked: unpacked.into() })
    }

    fn opening(&self, tx: &Tx<'_>) -> Option<(usize, &SealingKey)> {
        self.keys.iter().enumerate().find(|(_, key)| tx.opens_with(Some(key)).unwrap_or(false))
    }

    /// Keeps the keys of the replaced state, the secret key and the authority included, so that none
    /// that was retired comes back. Returns whether it could.
    fn keep_later(&self, tx: &Tx<'_>, later: &Tx<'_>) -> anyhow::Result<bool> {
        let is_own = tx.is_ancestor_of(later) && later.is_sealed().unwrap_or(false);
        let found = self.opening(tx).zip(self.opening(later)).filter(|_| is_own);
        let Some(((_, from), (place, to))) = found else { return Ok(false) };
        tx.reseal(from, to)?;
        if place < self.on_host {
            drop(fs::remove_file(self.unpacked.join(SECRET_KEY_FILE)));
        }
        let has_passwords = tx.take_bmc_passwords_of(later)?;
        let has_keys = tx.take_keys_of(later)?;
        if has_keys {
            drop(fs::remove_file(self.unpacked.join(AUTHORITY_FILE)));
        } else if let Some(pem) = AuthorityFile::new(&self.unpacked, from).read()? {
            AuthorityFile::new(&self.unpacked, to).write(&pem, IfThere::Replace)?;
        }
        Ok(has_keys && has_passwords)
    }

    /// Returns whether the catalog is whole.
    fn unseal_catalog(&self, catalog: &Path) -> anyhow::Result<bool> {
        let Ok(sealed) = fs::read(self.unpacked.join(SEALED_FILES)) else { return Ok(true) };
        self.keys
            .iter()
            .try_fold(false, |is_done, key| Ok(is_done || unseal_files(&sealed, key, catalog)?))
    }
}

pub struct Restore {
    pub file: PathBuf,
    /// Whether to move aside a catalog and a state that are there.
    pub force: bool,
    pub secret_key_file: Option<PathBuf>,
}

pub struct Restored {
    /// The machines whose provisions were under way.
    pub called_off: Vec<String>,
    /// The name of the directories that hold what was replaced.
    pub aside: Option<String>,
    /// What may have been lost, and the command for each.
    pub warnings: Vec<String>,
}

impl Restore {
    pub async fn run(&self, directories: Directories) -> anyhow::Result<Restored> {
        let served = Served::data_path(&directories).ok().flatten();
        let Directories { data, state } = directories;
        if let Some(own) = served.filter(|own| own.canonicalize().ok() != data.canonicalize().ok())
        {
            bail!(
                "the catalog of the state in {} is in {own}; pass --data-path {own}, or restore to a new state directory",
                state.display(),
                own = own.display()
            );
        }
        fs::create_dir_all(&data).with_context(|| format!("cannot create {}", data.display()))?;
        let owner = fs::metadata(&state).or(fs::metadata(&data))?.uid();
        ensure!(
            owner == nix::unistd::geteuid().as_raw(),
            "{} is another user's; run this as the server's user",
            data.display()
        );
        let _lock = StateDir::lock(&state)?;
        ensure!(
            !StateDir::is_replica(&state),
            "{} is a replica's; restore to new directories, and then run `rackboot database move`",
            state.display()
        );
        // On the same file systems, so that each piece is put in place by a rename.
        let [new_data, new_state] = [&data, &state]
            .map(|dir| tempfile::Builder::new().prefix(".rackboot-").tempdir_in(dir));
        let (new_data, new_state) = (new_data?, new_state?);
        let (catalog, keys) = (new_data.path().join(CATALOG), new_state.path().join(STATE));
        let unpack = async {
            self.unpack(new_data.path(), new_state.path())?;
            ensure!(
                fs::metadata(keys.join(DATABASE)).is_ok_and(|it| it.len() > 0),
                "it holds no database"
            );
            let store = Store::open(StateDir::lock(&keys)?)?;
            let keyring = Keyring::new(self.secret_key_file.as_deref(), &state, &keys)?;
            let mut lost = Vec::new();
            if !keyring.unseal_catalog(&catalog)? {
                lost.push("machines' files are restored without their BMC passwords, and not at all if they did not load; restore again with --secret-key-file to have those");
            }
            // By the backup's own catalog, which may be edited before a server starts.
            if catalog.exists() && store.read(|tx| tx.has_names_to_pin())? {
                let snapshot = Catalog::open(&catalog, Some(store.clone()))?.snapshot();
                store.write(move |tx| tx.pin_names(&snapshot)).await?;
            }
            let mut replaced = Replaced::open(&state, new_state.path());
            let outcome = store.write(move |tx| {
                let mut go_on = |later: Option<&Tx<'_>>| {
                    let (called_off, unread) = tx.go_on_from_backup(later, Timestamp::now())?;
                    lost.extend(unread.into_iter().flat_map(losses));
                    lost.extend(keyring.opening(tx).is_none().then_some(KEY_MISSING));
                    let has_keys =
                        later.map_or(Ok(false), |later| keyring.keep_later(tx, later))?;
                    lost.extend((!has_keys).then_some(KEYS_LOST));
                    anyhow::Ok(called_off)
                };
                let called_off = match &mut replaced {
                    Some(replaced) => replaced.read(|later| go_on(Some(later)))?,
                    None => go_on(None)?,
                };
                anyhow::Ok((called_off, lost))
            });
            let outcome = outcome.await?;
            copy_database(&keys.join(DATABASE), &new_state.path().join(DATABASE))?;
            Ok(outcome)
        };
        let (called_off, lost) = unpack
            .await
            .with_context(|| format!("nothing was restored from {}", self.file.display()))?;

        // The old database goes first and the new one comes last, so no server starts on a mixture.
        let journals = ["", "-wal", "-shm"].map(|end| (format!("{DATABASE}{end}"), &state));
        let key_files = KEY_FILES
            .into_iter()
            // An authority that stayed beside another secret key could not be opened.
            .filter(|name| keys.join(name).exists() || keys.join(SECRET_KEY_FILE).exists())
            .map(|name| (name.to_owned(), &state));
        // A misnamed directory comes along, since what is in it holds installs back.
        let unpacked = fs::read_dir(&catalog).into_iter().flatten().flatten();
        let unpacked = unpacked.flat_map(|entry| entry.file_name().into_string());
        let mut dirs: BTreeSet<_> = Kind::all().map(|kind| kind.dir().to_owned()).collect();
        dirs.extend(unpacked.filter(|dir| intended_kind(dir).is_some()));
        let in_the_way = journals
            .into_iter()
            .chain(key_files)
            .chain(dirs.iter().map(|dir| (dir.clone(), &data)));
        let in_the_way: Vec<_> =
            in_the_way.filter(|(name, dir)| dir.join(name).symlink_metadata().is_ok()).collect();
        if let Some((name, dir)) = in_the_way.first().filter(|_| !self.force) {
            bail!(
                "{} exists; restore to an empty directory, or pass --force to move it aside",
                dir.join(name).display()
            );
        }
        let aside = format!("before-restore-{}", Timestamp::now().0);
        let mut moves: Vec<_> = in_the_way
            .iter()
            .map(|(name, dir)| (dir.join(name), dir.join(&aside).join(name)))
            .collect();
        moves.extend(dirs.iter().map(|dir| (catalog.join(dir), data.join(dir))));
        moves.extend(KEY_FILES.map(|name| (keys.join(name), state.join(name))));
        moves.push((new_state.path().join(DATABASE), state.join(DATABASE)));
        for (from, to) in moves.iter().filter(|(from, _)| from.symlink_metadata().is_ok()) {
            let moved = nix::unistd::syncfs(File::open(parent_of(from)?)?).map_err(io::Error::from);
            let moved = moved
                .and_then(|()| fs::create_dir_all(parent_of(to)?))
                .and_then(|()| fs::rename(from, to));
            moved.with_context(|| {
                format!(
                    "cannot move {} to {}; the restore is not whole",
                    from.display(),
                    to.display()
                )
            })?;
        }
        File::open(&state)?.sync_all()?;

        let mut warnings = Vec::new();
        let snapshot = Catalog::open(&data, None)?.snapshot();
        let mut groups = snapshot.groups.list();
        groups.retain(|entry| entry.group.rackboot.auto_install);
        let names: Vec<_> = groups.iter().map(|entry| format!("{:?}", entry.key)).collect();
        let automatic = match names.is_empty() {
            true => String::new(),
            false => format!(
                ", and the groups with auto_install ({}) would then wipe them",
                names.join(", ")
            ),
        };
        warnings.push(format!(
            "automation is paused, so nothing is installed or allocated by itself. Before you run `rackboot automation resume`, lock the machines that were installed after the backup: this state may not know of them{automatic}"
        ));
        warnings.extend(lost.into_iter().map(String::from));
        Ok(Restored { called_off, aside: (!in_the_way.is_empty()).then_some(aside), warnings })
    }

    fn unpack(&self, data: &Path, state: &Path) -> anyhow::Result<()> {
        let damaged = "it is damaged, or is not a backup";
        let mut archive = tar::Archive::new(GzDecoder::new(File::open(&self.file)?));
        for entry in archive.entries().context(damaged)? {
            let mut entry = entry.context(damaged)?;
            let is_state = entry.path()?.starts_with(STATE);
            ensure!(entry.header().entry_type().is_file() || !is_state, damaged);
            ensure!(
                entry.unpack_in(if is_state { state } else { data }).context(damaged)?,
                damaged
            );
        }
        // The checksum is at the very end.
        io::copy(&mut archive.into_inner(), &mut io::sink()).context(damaged).map(drop)
    }
}
