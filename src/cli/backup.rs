//! `backup` and `restore`.

use std::path::{self, PathBuf};

use serde_json::json;

use super::{Output, Server, database::KeyFile, output};
use crate::maintenance::{
    backup::{self, Written},
    restore::{self, Restored},
};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rackboot backup /backups/rackboot-$(date +%F).tar.gz")]
pub struct Backup {
    /// The file to write, with mode 0600: a backup that includes the secret key exposes every secret and key
    file: PathBuf,
    /// Leave out the secret key, which is needed to decrypt the backup's secrets and keys
    #[arg(long)]
    no_secret_key: bool,
    /// On a replica: the PostgreSQL URL. The backup restores to an embedded database
    #[arg(long, env = "RACKBOOT_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
    #[command(flatten)]
    key: KeyFile,
}

impl Backup {
    pub fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self { file, no_secret_key, database, key: KeyFile { secret_key_file } } = self;
        let backup = backup::Backup { file, no_secret_key, database, secret_key_file };
        let Written { data, catalog_files: files, has_secret_key: has_key } =
            backup.write(server.directories()?)?;
        let key = match has_key {
            true => {
                "the secret key, so whoever reads it has every secret and BMC password, and can act as the server"
            }
            false => "not the secret key, which you must keep too",
        };
        let source = data.map_or("the database".into(), |data| data.display().to_string());
        output.done(
            &json!({"file": backup.file, "catalog_files": files, "secret_key": has_key}),
            format_args!(
                "wrote {}: {files} files of the catalog in {source}, the state, and {key}",
                backup.file.display()
            ),
        )
    }
}

#[derive(clap::Args)]
pub struct Restore {
    file: PathBuf,
    /// Replace an existing catalog and state; they are moved aside, not deleted
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    key: KeyFile,
}

impl Restore {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let restore = restore::Restore {
            file: self.file,
            force: self.force,
            secret_key_file: self.key.secret_key_file,
        };
        let Restored { called_off, aside, warnings } = restore.run(server.directories()?).await?;
        warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
        if !called_off.is_empty() {
            output::note(format_args!(
                "note: the provisions that were under way are called off: {}",
                called_off.join(", ")
            ));
        }
        let kept = aside.map(|aside| format!("; what was there is in {aside} beside it"));
        output.done(
            &json!({"called_off": called_off}),
            format_args!(
                "restored the catalog to {} and the state to {}{}",
                path::absolute(server.data_path())?.display(),
                path::absolute(server.state_path())?.display(),
                kept.unwrap_or_default()
            ),
        )
    }
}
