//! What the commands that fill a shared database have in common.

use std::path::Path;

use anyhow::anyhow;

use crate::{
    catalog::{Catalog, Key},
    snapshot::Snapshot,
    state::{CatalogRow, Database, DatabaseUrl},
};

/// clap would quote a URL that it refuses, password and all, so it is parsed here.
pub fn parse_url(url: &str) -> anyhow::Result<DatabaseUrl> {
    url.parse().map_err(|cause| anyhow!("--database will not do: {cause}"))
}

pub fn connect(url: &str) -> anyhow::Result<Database> {
    Ok(Database::connect(parse_url(url)?)?)
}

pub fn read_directory(dir: &Path, synced: bool) -> anyhow::Result<Vec<CatalogRow>> {
    let files = Catalog::files(dir).map_err(anyhow::Error::msg)?.into_iter();
    let row = |(path, file): (String, _)| {
        let key = Key::of_path(&path)?.to_string();
        Some(CatalogRow { key, path, file, synced, deleted_until: None })
    };
    Ok(files.filter_map(row).collect())
}

/// The first machine whose file holds its BMC's password.
pub fn machine_with_password(snapshot: &Snapshot) -> Option<String> {
    let mut machines = snapshot.machines.iter();
    let found =
        machines.find(|machine| machine.bmc.as_ref().is_some_and(|bmc| bmc.password.is_some()));
    found.map(|machine| machine.name.clone())
}
