//! `database`: filling the PostgreSQL database that replicas share.

mod git;
mod moving;
mod sync;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};

use super::{Output, Server, output};
use crate::{
    catalog::{Catalog, Key},
    service::{SECRET_KEY_FILE, read_secret_key},
    snapshot::Snapshot,
    state::{CatalogRow, Database},
    token::SealingKey,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move this host's catalog, state and keys into an empty database, with the server stopped
    #[command(after_help = "Example:
  rackboot database move --database postgres://rackboot@db1,db2/rackboot")]
    Move(moving::Move),
    /// Load a data directory from git, whole or not at all; the replicas go on serving
    #[command(after_help = "Examples:
  rackboot database sync https://git.example.com/racks.git --ref main --dir hall-2 \\
      --database postgres://rackboot@db1,db2/rackboot
  rackboot database sync . --dry-run --database postgres://rackboot@db1,db2/rackboot")]
    Sync(sync::Sync),
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        match self {
            Self::Move(command) => command.run(server, output),
            Self::Sync(command) => command.run(output).await,
        }
    }
}

#[derive(clap::Args)]
pub struct KeyFile {
    /// The key that encrypts secrets [default: secret.key in the state directory]
    #[arg(long, env = "RACKBOOT_SECRET_KEY_FILE", value_name = "FILE")]
    secret_key_file: Option<PathBuf>,
}

impl KeyFile {
    pub fn read(&self, state: &Path) -> anyhow::Result<(PathBuf, Arc<SealingKey>)> {
        let path = self.secret_key_file.clone().unwrap_or_else(|| state.join(SECRET_KEY_FILE));
        let key = read_secret_key(&path)?.with_context(|| {
            format!("the secret key {} is missing; pass --secret-key-file", path.display())
        })?;
        Ok((path, Arc::new(key)))
    }
}

/// clap would quote a URL that it refuses, password and all, so it is parsed here.
pub fn connect(url: &str) -> anyhow::Result<Database> {
    let url = url.parse().map_err(|cause| anyhow!("--database will not do: {cause}"))?;
    Ok(Database::connect(url)?)
}

fn read_directory(dir: &Path, synced: bool) -> anyhow::Result<Vec<CatalogRow>> {
    let files = Catalog::files(dir).map_err(anyhow::Error::msg)?.into_iter();
    let row = |(path, file): (String, _)| {
        let key = Key::of_path(&path)?.to_string();
        Some(CatalogRow { key, path, file, synced, deleted_until: None })
    };
    Ok(files.filter_map(row).collect())
}

fn warn_of_passwords(snapshot: &Snapshot) {
    let mut machines = snapshot.machines.iter();
    if let Some(machine) =
        machines.find(|it| it.bmc.as_ref().is_some_and(|it| it.password.is_some()))
    {
        output::note(format_args!(
            "warning: the database holds a BMC password as the file of {} has it, in the clear; use password_file",
            machine.name
        ));
    }
}
