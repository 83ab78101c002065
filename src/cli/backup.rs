//! `backup` and `restore`, which work on the directories themselves.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde_json::json;

use super::{Output, Server, connect::require_directory, output};
use crate::{
    boot::{Lifecycle, MachineState},
    catalog::{Catalog, Kind},
    model::Timestamp,
    state::{DATABASE, StateDir, Store, copy_database},
};

const SECRET_KEY: &str = "secret.key";
const KEY_FILES: [&str; 2] = ["authority.pem", SECRET_KEY];
/// The archive's two directories.
const CATALOG: &str = "catalog";
const STATE: &str = "state";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rackboot backup /backups/rackboot-$(date +%F).tar.gz")]
pub struct Backup {
    /// It holds the server's keys, and gets mode 0600
    file: PathBuf,
    /// Leave out the key that encrypts secrets, to keep it apart
    #[arg(long)]
    no_secret_key: bool,
}

fn local(server: &Server) -> anyhow::Result<(PathBuf, PathBuf)> {
    ensure!(
        !server.is_remote(),
        "this works on the server's own directories; run it there, without --endpoint"
    );
    Ok((server.data_path(), server.state_path()))
}

fn parent_of(path: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().ok_or(ErrorKind::InvalidInput)?.to_owned())
}

fn is_backup(path: &Path) -> bool {
    let first = || {
        let mut archive = tar::Archive::new(GzDecoder::new(File::open(path).ok()?));
        Some(archive.entries().ok()?.next()?.ok()?.path().ok()?.into_owned())
    };
    first().is_some_and(|name| name == Path::new(STATE).join(DATABASE))
}

/// What the state that is being replaced knows to be installed, if it can still be read.
fn installed_since(state: &Path, scratch: &Path) -> Option<Vec<MachineState>> {
    let dir = StateDir::lock(&scratch.join("old")).ok()?;
    copy_database(&state.join(DATABASE), &dir.path().join(DATABASE)).ok()?;
    let all = Store::open(dir).ok()?.read(|tx| tx.machines()).ok()?;
    Some(all.into_iter().filter(|it| it.lifecycle == Lifecycle::Installed).collect())
}

impl Backup {
    pub fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let (data, state) = local(server)?;
        require_directory("--data-path", &data)?;
        let database = state.join(DATABASE);
        File::open(&database).with_context(|| {
            format!(
                "cannot read {}; run this as the server's user, or pass --state-path",
                database.display()
            )
        })?;
        let write = || {
            let dir = parent_of(&self.file)?.canonicalize()?;
            let own = Kind::all()
                .map(|kind| data.join(kind.dir()))
                .chain([state.clone()])
                .flat_map(fs::canonicalize);
            ensure!(
                !own.into_iter().any(|own| dir.starts_with(own)),
                "that is among what is backed up; choose another directory"
            );
            ensure!(
                !self.file.exists() || is_backup(&self.file),
                "it exists, and is not a backup; choose another name"
            );
            let (copy, file) =
                (tempfile::NamedTempFile::new_in(&dir)?, tempfile::NamedTempFile::new_in(&dir)?);
            copy_database(&database, copy.path())?;
            let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
            archive.append_path_with_name(copy.path(), format!("{STATE}/{DATABASE}"))?;
            let keys = KEY_FILES.into_iter().filter(|name| {
                state.join(name).exists() && !(self.no_secret_key && *name == SECRET_KEY)
            });
            let keys: Vec<_> = keys.collect();
            keys.iter().try_for_each(|name| {
                archive.append_path_with_name(state.join(name), format!("{STATE}/{name}"))
            })?;
            let files = Catalog::files(&data).map_err(anyhow::Error::msg)?;
            ensure!(!files.is_empty(), "{} holds no catalog; pass --data-path", data.display());
            for (path, file) in &files {
                let (mut header, name) = (tar::Header::new_gnu(), format!("{CATALOG}/{path}"));
                header.set_mtime(Timestamp::now().seconds().unsigned_abs());
                header
                    .set_mode(fs::metadata(data.join(path)).map_or(0o600, |it| it.mode() & 0o777));
                header.set_size(if file.link.is_some() { 0 } else { file.contents.len() as u64 });
                match &file.link {
                    Some(target) => {
                        header.set_entry_type(tar::EntryType::Symlink);
                        archive.append_link(&mut header, name, target)
                    }
                    None => archive.append_data(&mut header, name, &file.contents[..]),
                }?;
            }
            let file = archive.into_inner()?.finish()?;
            file.as_file().sync_all()?;
            file.persist(&self.file)?;
            File::open(dir)?.sync_all()?;
            anyhow::Ok((files.len(), keys.contains(&SECRET_KEY)))
        };
        let (files, has_key) =
            write().with_context(|| format!("cannot write {}", self.file.display()))?;
        let key = if has_key {
            "the key of its secrets"
        } else {
            "not the key of its secrets, which you must keep too"
        };
        output.done(
            &json!({"file": self.file, "catalog_files": files, "secret_key": has_key}),
            format_args!(
                "wrote {}: {files} files of the catalog, the state, and {key}",
                self.file.display()
            ),
        )
    }
}

#[derive(clap::Args)]
pub struct Restore {
    file: PathBuf,
    /// Replace a catalog and a state that are there; they are moved aside, and not deleted
    #[arg(long)]
    force: bool,
}

impl Restore {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let (data, state) = local(server)?;
        fs::create_dir_all(&data).with_context(|| format!("cannot create {}", data.display()))?;
        let owner = fs::metadata(&state).or(fs::metadata(&data))?.uid();
        ensure!(
            owner == nix::unistd::geteuid().as_raw(),
            "{} is another user's; run this as the server's user",
            data.display()
        );
        let _lock = StateDir::lock(&state)?;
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
            let installed = installed_since(&state, new_state.path()).unwrap_or_default();
            store.write(move |tx| tx.keep_installed(&installed, Timestamp::now())).await?;
            let called_off = store.write(|tx| tx.call_off_installs(Timestamp::now())).await?;
            copy_database(&keys.join(DATABASE), &new_state.path().join(DATABASE))?;
            Ok(called_off)
        };
        let called_off = unpack
            .await
            .with_context(|| format!("nothing was restored from {}", self.file.display()))?;

        // The old database goes first and the new one comes last, so no server starts on a mixture.
        let journals = ["", "-wal", "-shm"].map(|end| (format!("{DATABASE}{end}"), &state));
        let key_files = KEY_FILES
            .into_iter()
            .filter(|name| keys.join(name).exists())
            .map(|name| (name.to_owned(), &state));
        let in_the_way = journals
            .into_iter()
            .chain(key_files)
            .chain(Kind::all().map(|kind| (kind.dir().to_owned(), &data)));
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
        moves.extend(Kind::all().map(|kind| (catalog.join(kind.dir()), data.join(kind.dir()))));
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

        let snapshot = Catalog::open(&data, None)?.snapshot();
        for group in snapshot.groups.list().iter().filter(|it| it.group.rackboot.auto_install) {
            output::note(format_args!(
                "warning: group {:?} has auto_install, and would wipe a machine that this state does not know as installed; turn that off before you serve",
                group.key
            ));
        }
        if snapshot
            .groups
            .list()
            .iter()
            .any(|it| it.selector.get("os").is_some_and(|os| os == "installed"))
        {
            output::note(
                "warning: even with --track-installs, a machine that this state does not know as installed gets its installer at its next network boot",
            );
        }
        if !called_off.is_empty() {
            output::note(format_args!(
                "note: the provisions that were under way are called off: {}",
                called_off.join(", ")
            ));
        }
        let kept = if in_the_way.is_empty() {
            String::new()
        } else {
            format!("; what was there is in {aside} beside it")
        };
        output.done(
            &json!({"called_off": called_off}),
            format_args!("restored {} and {}{kept}", data.display(), state.display()),
        )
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
