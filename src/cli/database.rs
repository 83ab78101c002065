//! `database`: filling the PostgreSQL database that replicas share.

use std::path::PathBuf;

use serde_json::json;

use super::{Output, Server, output};
use crate::maintenance::{
    moving::{self, Moved},
    sync,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move this host's catalog, state and keys into an empty database, with the server stopped
    #[command(after_help = "Example:
  rackboot database move --database postgres://rackboot@db1,db2/rackboot")]
    Move(Move),
    /// Load a data directory from git, atomically; the replicas keep serving
    #[command(after_help = "Examples:
  rackboot database sync https://git.example.com/racks.git --ref main --dir hall-2 \\
      --database postgres://rackboot@db1,db2/rackboot
  rackboot database sync . --dry-run --database postgres://rackboot@db1,db2/rackboot")]
    Sync(Sync),
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        match self {
            Self::Move(command) => command.run(server, output),
            Self::Sync(command) => command.run(server, output).await,
        }
    }
}

#[derive(clap::Args)]
pub struct KeyFile {
    /// The key that encrypts secrets and the server's keys [default: the one that the server last used]
    #[arg(long, env = "RACKBOOT_SECRET_KEY_FILE", value_name = "FILE")]
    pub secret_key_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Move {
    /// The PostgreSQL URL, as for `serve`
    #[arg(long, env = "RACKBOOT_DATABASE", hide_env_values = true, value_name = "URL")]
    database: String,
    #[command(flatten)]
    key: KeyFile,
}

impl Move {
    fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Moved { catalog_files, key_file } = moving::run(
            server.directories()?,
            &self.database,
            self.key.secret_key_file.as_deref(),
        )?;
        output.done(
            &json!({"catalog_files": catalog_files, "secret_key_file": key_file}),
            format_args!(
                "moved the state and {} files of the catalog; serve with --database, and copy {} and the assets to each other replica",
                catalog_files,
                key_file.display()
            ),
        )
    }
}

#[derive(clap::Args)]
pub struct Sync {
    /// The repository's URL or path
    source: String,
    /// A branch, a tag or a commit
    #[arg(long = "ref", value_name = "REF", default_value = "HEAD")]
    reference: String,
    /// The data directory's path in the repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The PostgreSQL URL, as for `serve`
    #[arg(long, env = "RACKBOOT_DATABASE", hide_env_values = true, value_name = "URL")]
    database: String,
    #[command(flatten)]
    key: KeyFile,
}

impl Sync {
    async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self { source, reference, dir, dry_run, database, key } = self;
        let (state, secret_key_file) = (server.state_path(), key.secret_key_file);
        let report =
            sync::Sync { source, reference, dir, dry_run, database, state, secret_key_file }
                .run()
                .await?;
        output.either(&report, || {
            report.lines().try_for_each(output::line)?;
            let verb = if dry_run { "would be at" } else { "is at" };
            output::line(format_args!("the catalog {verb} commit {:.12}", report.commit))
        })
    }
}
