//! Writing a backup, from the directories themselves.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::{
    archive::{CATALOG, KEY_FILES, STATE, parent_of},
    database::connect,
    directories::{Directories, secret_key},
};
use crate::{
    catalog::{Catalog, Kind},
    host::require_directory,
    keys::SECRET_KEY_FILE,
    model::Timestamp,
    render::LocalFile,
    state::{DATABASE, StateDir, copy_database},
};

pub struct Backup {
    pub file: PathBuf,
    pub no_secret_key: bool,
    /// A replica's database.
    pub database: Option<String>,
    pub secret_key_file: Option<PathBuf>,
}

pub struct Written {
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
        database.use_key(secret_key(self.secret_key_file.as_deref(), state)?.1);
        let rows =
            database.read(|tx| tx.export(to).and_then(|()| tx.catalog_since(0)))?.into_iter();
        Ok(rows.filter(|it| it.deleted_until.is_none()).map(|it| (it.path, it.file)).collect())
    }

    pub fn write(&self, Directories { data, state }: Directories) -> anyhow::Result<Written> {
        require_directory("--data-path", &data)?;
        let shared = self.database.as_deref().filter(|url| !url.is_empty());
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
            let files = match shared {
                Some(url) => self.export(url, &state, copy.path())?,
                None => {
                    copy_database(&database, copy.path())?;
                    Catalog::files(&data).map_err(anyhow::Error::msg)?
                }
            };
            let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
            archive.append_path_with_name(copy.path(), format!("{STATE}/{DATABASE}"))?;
            let keys = KEY_FILES.into_iter().filter(|name| {
                state.join(name).exists() && !(self.no_secret_key && *name == SECRET_KEY_FILE)
            });
            let keys: Vec<_> = keys.collect();
            keys.iter().try_for_each(|name| {
                archive.append_path_with_name(state.join(name), format!("{STATE}/{name}"))
            })?;
            ensure!(
                !files.is_empty() || shared.is_some(),
                "{} holds no catalog; pass --data-path",
                data.display()
            );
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
                catalog_files: files.len(),
                has_secret_key: keys.contains(&SECRET_KEY_FILE),
            })
        };
        write().with_context(|| format!("cannot write {}", self.file.display()))
    }
}
