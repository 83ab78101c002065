//! Moving an embedded installation into an empty shared database.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};

use super::{
    database::{connect, read_directory, take_passwords},
    directories::{Directories, secret_key},
};
use crate::{
    access::Actor,
    catalog::{Catalog, Key, Kind},
    host::require_directory,
    keys::{AUTHORITY, AuthorityFile, unlock},
    model::{AuditEntry, AuditResult, Timestamp},
    secrets::seal_bmc_passwords,
    snapshot::Severity,
    state::{DATABASE, StateDir, Store},
};

pub struct Moved {
    pub catalog_files: usize,
    pub key_file: PathBuf,
}

pub fn run(
    Directories { data, state }: Directories,
    url: &str,
    key_file: Option<&Path>,
) -> anyhow::Result<Moved> {
    require_directory("--data-path", &data)?;
    ensure!(
        !StateDir::is_replica(&state),
        "{} is a replica's already, and has nothing to move",
        state.display()
    );
    ensure!(
        state.join(DATABASE).exists(),
        "{} holds no database; pass --state-path, or for a new installation use `rackboot database sync`",
        state.display()
    );
    let store = Store::open(StateDir::lock(&state)?)?;
    let (key_file, key) = secret_key(key_file, &state)?;
    ensure!(
        store.read(|tx| tx.opens_with(Some(&key)))?,
        "the secret key {} is not the one that sealed the secrets; pass --secret-key-file",
        key_file.display()
    );
    futures_executor::block_on(unlock(&store, Some(&key_file), false))?;
    let mut rows = read_directory(&data, false)?;
    let with_passwords = take_passwords(&mut rows);
    let keys: HashSet<_> = rows.iter().map(|row| &row.key).collect();
    let served =
        store.read(|tx| tx.last_good())?.into_iter().filter(|it| it.deleted_until.is_none());
    let missing: Vec<_> = served.filter(|it| !keys.contains(&it.key)).collect();
    if let Some(first) = missing.first() {
        bail!(
            "the server last had {}, which is not in {}; correct --data-path, or if you removed it, serve once more",
            first.file,
            data.display()
        );
    }
    // Such a file may be standing on its last good version, which does not come along.
    let snapshot = Catalog::of_rows(rows.clone()).snapshot();
    let must_load = |key: Key| key.kind.is_document() || key.kind == Kind::Stray;
    let documents = rows.iter().filter(|row| Key::of_path(&row.path).is_some_and(must_load));
    let mut faults = documents.flat_map(|row| snapshot.faults.get(&row.key)).flatten();
    if let Some(fault) = faults.find(|it| it.severity == Severity::Error) {
        bail!("nothing was moved, since a file does not load: {}", fault.message);
    }

    let (authority, database) = (AuthorityFile::of(&store)?.read()?, connect(url)?);
    database.use_key(key.clone());
    let (who, now) = (Actor::local(nix::unistd::Uid::current()).to_string(), Timestamp::now());
    if !database.has_tables()? {
        database.migrate()?;
    }
    // Kept here first, so that a second run can tell that the first arrived.
    let id = futures_executor::block_on(store.write(|tx| tx.installation()))?;
    let mut is_sent = false;
    let moved = database.write(|to| {
        if to.is_in_use()? {
            ensure!(to.installation()? == id, "that database is in use; create an empty one");
            return Ok(());
        }
        store.read(|from| to.copy_state(from))?;
        // The first release kept it only in its file.
        if let Some(pem) = &authority {
            to.private_key_or(AUTHORITY, pem.as_bytes())?;
        }
        to.put_catalog(&rows, now)?;
        seal_bmc_passwords(to, &key, &snapshot, &with_passwords)?;
        to.add_audit(&AuditEntry::new(now, &who, "move", "to PostgreSQL", AuditResult::Done))?;
        is_sent = true;
        Ok(())
    });
    let unsure = "the move is not finished; run this again before you serve";
    moved.context(if is_sent { unsure } else { "nothing was moved" })?;
    store.retire(&id).context(unsure)?;
    Ok(Moved { catalog_files: rows.len(), key_file })
}
