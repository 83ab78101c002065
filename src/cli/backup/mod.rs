//! `backup`, which works on the directories themselves.

mod restore;

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
pub use restore::Restore;
use serde_json::json;

use super::{
    Output, Server,
    connect::require_directory,
    database::{self, KeyFile},
};
use crate::{
    catalog::{Catalog, Kind},
    model::Timestamp,
    render::LocalFile,
    service::SECRET_KEY_FILE,
    state::{DATABASE, StateDir, copy_database},
};

const KEY_FILES: [&str; 2] = ["authority.pem", SECRET_KEY_FILE];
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
    /// On a replica: its database. The backup restores as an embedded installation
    #[arg(long, env = "RACKBOOT_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
    #[command(flatten)]
    key: KeyFile,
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

impl Backup {
    /// Writes the shared state as an embedded database, and returns the catalog of the same moment.
    fn export(
        &self,
        url: &str,
        state: &Path,
        to: &Path,
    ) -> anyhow::Result<Vec<(String, LocalFile)>> {
        let database = database::connect(url)?;
        database.require_owner(state)?;
        database.use_key(self.key.read(state)?.1);
        let rows =
            database.read(|tx| tx.export(to).and_then(|()| tx.catalog_since(0)))?.into_iter();
        Ok(rows.filter(|it| it.deleted_until.is_none()).map(|it| (it.path, it.file)).collect())
    }

    pub fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let (data, state) = server.directories()?;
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
            anyhow::Ok((files.len(), keys.contains(&SECRET_KEY_FILE)))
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
