//! Loading a shared database's catalog from git.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use serde::Serialize;

use super::{
    database::{connect, read_directory, take_passwords},
    directories::secret_key,
    git::Checkout,
};
use crate::{
    access::Actor,
    catalog::Catalog,
    model::{AuditEntry, AuditResult, Timestamp},
    parts::Parts,
    secrets::seal_bmc_passwords,
    settings::Settings,
    snapshot::{Fault, Severity},
    state::{CatalogRow, StateError, Tx},
};

/// Each is lost only if someone changes the catalog during its check.
const TRIES: usize = 5;

pub struct Sync {
    /// The repository's URL or path.
    pub source: String,
    pub reference: String,
    /// The data directory's place in the repository.
    pub dir: PathBuf,
    pub dry_run: bool,
    pub database: String,
    /// Where the secret key is looked for, if a machine's file holds a password.
    pub state: PathBuf,
    pub secret_key_file: Option<PathBuf>,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub commit: String,
    added: Vec<String>,
    changed: Vec<String>,
    deleted: Vec<String>,
}

type Rows = BTreeMap<String, CatalogRow>;

fn by_key(rows: Vec<CatalogRow>) -> Rows {
    let live = rows.into_iter().filter(|row| row.deleted_until.is_none());
    live.map(|row| (row.key.clone(), row)).collect()
}

/// The rows to store. What was put through the API, and was never in git, is left alone. `moved`
/// are the groups that came from a data directory, whose place the repository takes.
fn compare(stored: &Rows, wanted: &Rows, moved: &[String]) -> (Vec<CatalogRow>, Report) {
    let (mut changes, mut report) = (Vec::new(), Report::default());
    for (key, row) in wanted.iter().filter(|(key, row)| stored.get(*key) != Some(row)) {
        match stored.get(key) {
            None => report.added.push(key.clone()),
            Some(old) if (&old.path, &old.file) == (&row.path, &row.file) => {}
            Some(_) => report.changed.push(key.clone()),
        }
        changes.push(row.clone());
    }
    let is_ours = |row: &CatalogRow| row.synced || moved.contains(&row.key);
    for row in stored.values().filter(|row| is_ours(row) && !wanted.contains_key(&row.key)) {
        report.deleted.push(row.key.clone());
        changes.push(CatalogRow { deleted_until: Some(Timestamp(0)), ..row.clone() });
    }
    (changes, report)
}

/// The rows as they would be with the changes.
fn after<'a>(stored: &'a Rows, changes: &'a [CatalogRow]) -> impl Iterator<Item = &'a CatalogRow> {
    let mut next: BTreeMap<_, _> = stored.iter().collect();
    next.extend(changes.iter().map(|row| (&row.key, row)));
    next.into_values()
}

async fn errors(rows: impl Iterator<Item = &CatalogRow>) -> anyhow::Result<Vec<Fault>> {
    let catalog = Arc::new(Catalog::of_rows(rows.cloned()));
    let faults = Parts::new(Settings::offline(None), catalog, None).await?.checker.check();
    Ok(faults.into_iter().filter(|it| it.severity == Severity::Error).collect())
}

/// A fault that is there already must not keep its own cure out, so only new ones count.
async fn check(stored: &Rows, changes: &[CatalogRow]) -> anyhow::Result<()> {
    let (before, mut new) = (errors(stored.values()).await?, errors(after(stored, changes)).await?);
    new.retain(|fault| before.binary_search(fault).is_err());
    match &new[..] {
        [] => Ok(()),
        [only] => bail!("nothing was changed: {}", only.message),
        [first, rest @ ..] => {
            bail!(
                "nothing was changed: {}; `rackboot check` lists the {} other errors",
                first.message,
                rest.len()
            )
        }
    }
}

impl Sync {
    fn read(&self, checkout: &Checkout) -> anyhow::Result<Rows> {
        let (dir, shown) = (checkout.root().join(&self.dir), self.dir.display());
        ensure!(checkout.holds(&dir), "the repository has no directory {shown}; change --dir");
        let rows = read_directory(&dir, true)?;
        ensure!(!rows.is_empty(), "the repository has no catalog in {shown}; change --dir");
        for row in &rows {
            let path = dir.join(&row.path);
            // In `files`, a link is stored as one, and is not followed out.
            let place = path.parent().filter(|_| row.file.link.is_some()).unwrap_or(&path);
            ensure!(
                checkout.holds(place),
                "{} is a link out of the repository; remove it",
                row.path
            );
        }
        Ok(by_key(rows))
    }

    pub async fn run(self) -> anyhow::Result<Report> {
        let checkout = Checkout::fetch(&self.source, &self.reference)?;
        let (mut wanted, database) = (self.read(&checkout)?, connect(&self.database)?);
        let with_passwords = take_passwords(wanted.values_mut());
        let key = with_passwords.first().map(|machine| {
            secret_key(self.secret_key_file.as_deref(), &self.state).with_context(|| {
                format!("nothing was changed, since the file of {} holds a BMC password, which the database takes only sealed", machine.name)
            })
        });
        let key = key.transpose()?;
        let who = format!(
            "{}, from commit {:.12}",
            Actor::local(nix::unistd::Uid::current()),
            checkout.commit
        );
        for _ in 0..TRIES {
            let read = |tx: &Tx<'_>| {
                Ok::<_, StateError>((
                    tx.catalog_revision()?,
                    tx.catalog_since(0)?,
                    tx.moved_groups()?,
                ))
            };
            let is_blank = !database.has_tables()?;
            let (revision, stored, moved) =
                if is_blank { Default::default() } else { database.read(read)? };
            let stored = by_key(stored);
            let (changes, report) = compare(&stored, &wanted, &moved);
            if !changes.is_empty() {
                check(&stored, &changes).await?;
            }
            let store = || {
                if is_blank {
                    database.migrate()?;
                }
                let sealing = key.as_ref().map(|key| {
                    let next =
                        after(&stored, &changes).filter(|row| row.key.starts_with("machines/"));
                    (key, Catalog::of_rows(next.cloned()).snapshot())
                });
                database.write(|tx| {
                    if tx.catalog_revision()? != revision {
                        return Ok(false);
                    }
                    if let Some(((path, key), snapshot)) = &sealing {
                        let path = path.display();
                        ensure!(
                            tx.opens_with(Some(key))?,
                            "the secret key {path} is not the replicas'; pass --secret-key-file"
                        );
                        seal_bmc_passwords(tx, key, snapshot, &with_passwords)?;
                    }
                    if !changes.is_empty() {
                        let now = Timestamp::now();
                        let entry =
                            AuditEntry::new(now, &who, "sync", "the catalog", AuditResult::Done);
                        let detail = AuditEntry::field(&Vec::from_iter(report.lines()).join(", "));
                        tx.put_catalog(&changes, now)?;
                        tx.add_audit(&AuditEntry { detail, ..entry })?;
                    }
                    anyhow::Ok(true)
                })
            };
            if (changes.is_empty() && key.is_none()) || self.dry_run || store()? {
                return Ok(Report { commit: checkout.commit, ..report });
            }
        }
        bail!("nothing was changed, since someone else keeps changing the catalog; try again")
    }
}

impl Report {
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let lists = [("add", &self.added), ("change", &self.changed), ("delete", &self.deleted)];
        lists
            .into_iter()
            .flat_map(|(verb, keys)| keys.iter().map(move |key| format!("{verb} {key}")))
    }
}
