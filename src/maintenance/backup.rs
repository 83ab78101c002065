//! Writing a backup, from the directories themselves.

use std::{
    collections::HashSet,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::{
    archive::{CATALOG, SEALED_FILES, STATE, parent_of, seal_files, take_passwords},
    database::connect,
    directories::{Directories, Served, secret_key, secret_key_path},
};
use crate::{
    catalog::{Catalog, Key, Kind},
    host::require_directory,
    keys::{AUTHORITY_FILE, AuthorityFile, SECRET_KEY_FILE},
    model::Timestamp,
    render::LocalFile,
    state::{DATABASE, Replaced, StateDir, copy_database, is_copy_sealed, seal_copy},
};

pub struct Backup {
    pub file: PathBuf,
    pub no_secret_key: bool,
    /// A replica's database.
    pub database: Option<String>,
    pub secret_key_file: Option<PathBuf>,
}

pub struct Written {
    /// The data directory, unless the catalog came from a replica's database.
    pub data: Option<PathBuf>,
    pub catalog_files: usize,
    pub has_secret_key: bool,
}

fn is_backup(path: &Path) -> bool {
    let first = || {
        let mut archive = tar::Archive::new(GzDecoder::new(File::open(path).ok()?));
        Some(archive.entries().ok()?.next()?.ok()?.path().ok()?.into_owned())
    };
    first().is_some_and(|name| name == Path::new(STATE).join(DATABASE))
}

/// A running server that has not said where its catalog is must at least have loaded these files.
fn require_served(state: &Path, data: &Path, files: &[(String, LocalFile)]) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let copy = StateDir::is_in_use(state).then(|| Replaced::open(state, scratch.path()));
    let Some(mut copy) = copy.flatten() else { return Ok(()) };
    let keys: HashSet<_> =
        files.iter().flat_map(|(path, _)| Key::of_path(path)).map(|key| key.to_string()).collect();
    for served in copy.read(|tx| tx.last_good())?.iter().filter(|old| old.deleted_until.is_none()) {
        ensure!(
            keys.contains(&served.key),
            "the running server has {}, which is not in {}; pass --data-path",
            served.file,
            data.display()
        );
    }
    Ok(())
}

impl Backup {
    /// Writes the shared state as an embedded database, and returns the catalog of the same moment.
    fn export(
        &self,
        url: &str,
        state: &Path,
        to: &Path,
    ) -> anyhow::Result<Vec<(String, LocalFile)>> {
        let database = connect(url)?;
        database.require_owner(state)?;
        let rows =
            database.read(|tx| tx.export(to).and_then(|()| tx.catalog_since(0)))?.into_iter();
        Ok(rows.filter(|it| it.deleted_until.is_none()).map(|it| (it.path, it.file)).collect())
    }

    /// The files beside the database. Without the secret key, it seals whatever is in the clear.
    fn state_files(
        &self,
        (state, database): (&Path, &Path),
        catalog: &mut Vec<(String, LocalFile)>,
    ) -> anyhow::Result<Vec<(&'static str, Vec<u8>)>> {
        let given = self.secret_key_file.as_deref();
        let (own, key) =
            (state.join(SECRET_KEY_FILE), || secret_key(given, state).map(|(_, key)| key));
        let read = |path: &Path| {
            path.exists()
                .then(|| fs::read(path))
                .transpose()
                .with_context(|| format!("cannot read {}", path.display()))
        };
        let mut authority = read(&state.join(AUTHORITY_FILE))?;
        let is_in_use =
            secret_key_path(given, state).canonicalize().ok() == own.canonicalize().ok();
        let last = match read(&own)?.filter(|_| is_in_use && !self.no_secret_key) {
            Some(material) => Some((SECRET_KEY_FILE, material)),
            None => {
                if !is_copy_sealed(database)? {
                    let key = key()?;
                    seal_copy(database, &key)?;
                    let file = AuthorityFile::new(state, &key);
                    authority =
                        file.read()?.map(|pem| file.sealed(&pem)).transpose()?.map(Into::into);
                }
                let taken = Some(take_passwords(catalog)).filter(|taken| !taken.is_empty());
                taken
                    .map(|taken| seal_files(&taken, &*key()?))
                    .transpose()?
                    .map(|sealed| (SEALED_FILES, sealed))
            }
        };
        Ok(authority.map(|pem| (AUTHORITY_FILE, pem)).into_iter().chain(last).collect())
    }

    pub fn write(&self, directories: Directories) -> anyhow::Result<Written> {
        let shared = self.database.as_deref().filter(|url| !url.is_empty());
        let served = if shared.is_some() { None } else { Served::data_path(&directories)? };
        let (is_certain, state) = (served.is_some() || shared.is_some(), directories.state);
        let data = served.unwrap_or(directories.data);
        if shared.is_none() {
            require_directory("--data-path", &data)?;
        }
        ensure!(
            shared.is_some() || !StateDir::is_replica(&state),
            "{} is a replica's; pass --database",
            state.display()
        );
        ensure!(
            shared.is_none() || StateDir::is_replica(&state),
            "{} is not a replica's; run this on one, or without --database",
            state.display()
        );
        let database = state.join(if shared.is_some() { "" } else { DATABASE });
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
            let mut files = match shared {
                Some(url) => self.export(url, &state, copy.path())?,
                None => {
                    // An import changes the files and the passwords together.
                    let _still = Catalog::hold_still(&data).map_err(anyhow::Error::msg)?;
                    copy_database(&database, copy.path())?;
                    Catalog::files(&data).map_err(anyhow::Error::msg)?
                }
            };
            if !is_certain {
                ensure!(!files.is_empty(), "{} holds no catalog; pass --data-path", data.display());
                require_served(&state, &data, &files)?;
            }
            let state_files = self.state_files((&state, copy.path()), &mut files)?;
            let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
            archive.append_path_with_name(copy.path(), format!("{STATE}/{DATABASE}"))?;
            for (name, contents) in &state_files {
                let mut header = tar::Header::new_gnu();
                header.set_mtime(Timestamp::now().seconds().unsigned_abs());
                header.set_mode(0o600);
                header.set_size(contents.len() as u64);
                archive.append_data(&mut header, format!("{STATE}/{name}"), &contents[..])?;
            }
            for (path, file) in &files {
                let (mut header, name) = (tar::Header::new_gnu(), format!("{CATALOG}/{path}"));
                header.set_mtime(Timestamp::now().seconds().unsigned_abs());
                let on_disk = fs::metadata(data.join(path)).ok().filter(|_| shared.is_none());
                let private = if file.executable { 0o700 } else { 0o600 };
                header.set_mode(on_disk.map_or(private, |it| it.mode() & 0o777));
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
            anyhow::Ok(Written {
                data: shared.is_none().then(|| data.clone()),
                catalog_files: files.len(),
                has_secret_key: state_files.iter().any(|(name, _)| *name == SECRET_KEY_FILE),
            })
        };
        write().with_context(|| format!("cannot write {}", self.file.display()))
    }
}
