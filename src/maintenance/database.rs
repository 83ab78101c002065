//! What the commands that fill a shared database have in common.

use std::{path::Path, sync::Arc};

use anyhow::anyhow;

use crate::{
    catalog::{Catalog, Key, take_password},
    model::Machine,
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

/// Leaves no BMC password in the rows. Returns the machines that had one, to be stored sealed.
pub fn take_passwords<'a>(rows: impl IntoIterator<Item = &'a mut CatalogRow>) -> Vec<Arc<Machine>> {
    rows.into_iter()
        .filter_map(|row| take_password(&row.path, &mut row.file))
        .map(Arc::new)
        .collect()
}
