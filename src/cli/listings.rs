//! `machine inventory`.

use std::{
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};

use super::{failure::Usage, list::Filter, output};
use crate::client::{
    Client,
    listings::{self, Listing},
    v1::ListMachinesResponse,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Ansible,
    Prometheus,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot machine inventory --format ansible --state ready
  rackboot machine inventory --format prometheus --out /etc/prometheus/rackboot.json")]
pub struct Listings {
    /// The output format
    #[arg(long)]
    format: Format,
    #[command(flatten)]
    filter: Filter,
    /// For Prometheus: the port to scrape
    #[arg(long, default_value_t = 9100, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Write to this file, atomically; a failure leaves the file unchanged
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Ignored; accepted because Ansible passes it to inventory scripts
    #[arg(long)]
    list: bool,
    /// For Ansible: print only this host's variables
    #[arg(long, value_name = "NAME", conflicts_with = "list")]
    host: Option<String>,
}

impl Listings {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        ensure!(
            self.host.is_none() || self.format == Format::Ansible,
            Usage("--host goes only with --format ansible; name the machine without it".into())
        );
        let ListMachinesResponse { machines: all, unloaded } = self.filter.search(client).await?;
        if let Some(file) = unloaded.first() {
            bail!("{file} does not load, so its machine would be missing; run `rackboot check`");
        }
        let Listing { mut json, notes } = match self.format {
            Format::Ansible => listings::ansible(&all),
            Format::Prometheus => listings::prometheus(&all, self.port),
        };
        // Ansible shows whatever a script says on standard error as an error.
        if !self.list && self.host.is_none() {
            notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
        }
        if let Some(host) = &self.host {
            json = json["_meta"]["hostvars"][host].as_object().cloned().unwrap_or_default().into();
        }
        let text = format!("{json:#}\n");
        match &self.out {
            Some(path) => {
                replace(path, &text).with_context(|| format!("cannot write {}", path.display()))
            }
            None => Ok(io::stdout().write_all(text.as_bytes())?),
        }
    }
}

/// Prometheus reads the file as another user, whenever it changes.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    let mode = path.metadata().map_or(Permissions::from_mode(0o644), |old| old.permissions());
    file.as_file().set_permissions(mode)?;
    file.as_file().sync_all()?;
    Ok(file.persist(&path).map(drop)?)
}
