//! Bringing a backup back.

use super::{
    archive::{CATALOG, KEY_FILES, STATE, parent_of},
    directories::Directories,
};
use crate::{
    boot::MachineState,
    catalog::{Catalog, Kind, intended_kind},
    model::Timestamp,
    state::{DATABASE, StateDir, Store, copy_database},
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

/// What the state that is being replaced knows of disks, if it can still be read.
fn replaced_machines(state: &Path, scratch: &Path) -> Option<Vec<MachineState>> {
    let dir = StateDir::lock(&scratch.join("old")).ok()?;
    copy_database(&state.join(DATABASE), &dir.path().join(DATABASE)).ok()?;
    Store::open(dir).ok()?.read(|tx| tx.disks_at_stake()).ok()
}

pub struct Restore {
    pub file: PathBuf,
    /// Whether to move aside a catalog and a state that are there.
    pub force: bool,
}

pub struct Restored {
    /// The machines whose provisions were under way.
    pub called_off: Vec<String>,
    /// The name of the directories that hold what was replaced.
    pub aside: Option<String>,
    /// Each way in which the older state puts a disk at risk.
    pub warnings: Vec<String>,
}

impl Restore {
    pub async fn run(&self, Directories { data, state }: Directories) -> anyhow::Result<Restored> {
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
            // By the backup's own catalog, which may be edited before a server starts.
            if catalog.exists() && store.read(|tx| tx.has_names_to_pin())? {
                let snapshot = Catalog::open(&catalog, Some(store.clone()))?.snapshot();
                store.write(move |tx| tx.pin_names(&snapshot)).await?;
            }
            let replaced = replaced_machines(&state, new_state.path()).unwrap_or_default();
            let has_owners =
                |all: &[MachineState]| all.iter().any(|it| it.may_hold_an_owners_data());
            let may_free =
                has_owners(&store.read(|tx| tx.disks_at_stake())?) && !has_owners(&replaced);
            let called_off = store.write(move |tx| {
                let called_off = tx.stop_trusting("the state was restored", Timestamp::now())?;
                tx.keep_disks_safe(&replaced, Timestamp::now()).map(|()| called_off)
            });
            let called_off = called_off.await?;
            copy_database(&keys.join(DATABASE), &new_state.path().join(DATABASE))?;
            Ok((called_off, may_free))
        };
        let (called_off, may_free) = unpack
            .await
            .with_context(|| format!("nothing was restored from {}", self.file.display()))?;

        // The old database goes first and the new one comes last, so no server starts on a mixture.
        let journals = ["", "-wal", "-shm"].map(|end| (format!("{DATABASE}{end}"), &state));
        let key_files = KEY_FILES
            .into_iter()
            .filter(|name| keys.join(name).exists())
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
        if may_free {
            warnings.push(
                "a machine that was allocated after the backup will be free again, with its owner's data on it; compare `rackboot allocation list` with who has what".into(),
            );
        }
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
