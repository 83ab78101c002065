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

impl Backup {
    pub fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self { file, no_secret_key, database, key: KeyFile { secret_key_file } } = self;
        let backup = backup::Backup { file, no_secret_key, database, secret_key_file };
        let Written { catalog_files: files, has_secret_key: has_key } =
            backup.write(server.directories()?)?;
        let key = if has_key {
            "the key of its secrets"
        } else {
            "not the key of its secrets, which you must keep too"
        };
        output.done(
            &json!({"file": backup.file, "catalog_files": files, "secret_key": has_key}),
            format_args!(
                "wrote {}: {files} files of the catalog, the state, and {key}",
                backup.file.display()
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
        let restore = restore::Restore { file: self.file, force: self.force };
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
