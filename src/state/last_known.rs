//! A replica's own copy of what a boot that needs no write depends on.
//!
//! DHCP reads it, and so does the rest while the database is away. An install needs a write, so a copy
//! that is behind cannot begin one. It is also saved in the state directory, from where a replica can
//! start, and can tell that its database has gone back in time.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rusqlite::{Connection, types::Value};

use super::{
    ChangeNotification, Database, Owner, Result, StateDir, StateError, Tx, deferred::Deferred,
    embedded, postgres::INSTALLATION, schema, sealing::SEALED, transfer::Rows,
    undeclared::Undeclared,
};
use crate::{boot::MachineState, model::Timestamp};

const PAGE: u32 = 1000;
const FILE: &str = "last-known.db";
const REVISION: &str = "revision";
const KEYS: [&str; 3] = ["settings", "private_keys", "signing_keys"];

pub struct LastKnown {
    db: Mutex<Connection>,
    path: PathBuf,
    /// `None` while it cannot be written.
    saved: Mutex<Option<Connection>>,
    deferred: Arc<Deferred>,
}

/// A machine, and every MAC that leads to it.
type Record = (MachineState, Vec<String>);
type Hardware = [String; 3];

fn blank() -> Result<Connection> {
    let mut db = embedded::connect(Path::new(""))?;
    schema::migrate(&mut db).map(|()| db)
}

/// `None` unless it is sound, of this release, and of the directory's installation.
fn open_saved(dir: &Path) -> Option<Connection> {
    let mut db = embedded::connect(Some(&dir.join(FILE)).filter(|path| path.exists())?).ok()?;
    let is_sound =
        schema::outdated(&db).ok()?.is_none() && schema::damage(&db, true).ok()?.is_none();
    let installation = embedded::read(&mut db, None, |copy| copy.setting(INSTALLATION)).ok()??;
    let is_ours = StateDir::replica_of(dir).ok()? == Some(installation);
    (is_sound && is_ours && schema::migrate(&mut db).is_ok()).then_some(db)
}

impl LastKnown {
    pub(super) fn is_saved(dir: &Path) -> bool {
        open_saved(dir).is_some()
    }

    pub(super) fn open(dir: &Path, deferred: Arc<Deferred>) -> Result<Self> {
        let db = Mutex::new(open_saved(dir).map_or_else(blank, Ok)?);
        Ok(Self { db, path: dir.join(FILE), saved: Mutex::default(), deferred })
    }

    pub(super) fn is_filled(&self) -> bool {
        self.read(|copy| copy.setting(INSTALLATION)).is_ok_and(|id| id.is_some())
    }

    /// It holds no boots, no events, and no secrets but BMCs' passwords.
    pub fn read<T, E: From<StateError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        embedded::read(&mut self.db.lock(), None, |copy| work(&copy.view(None, &self.deferred)))
    }

    /// The latest revision of the database that it holds.
    pub(super) fn revision(&self) -> Result<i64> {
        let bytes =
            self.read(|copy| copy.setting(REVISION))?.and_then(|bytes| bytes.try_into().ok());
        Ok(bytes.map_or(0, i64::from_be_bytes))
    }

    /// Gives a database that has gone back in time what this copy knows and it does not.
    pub(super) fn mend(&self, tx: &Tx<'_>) -> Result<()> {
        let now = Timestamp::now();
        self.read(|copy| {
            let lost = copy.catalog_since(tx.catalog_revision()?)?;
            if !lost.is_empty() {
                tx.put_catalog(&lost, now)?;
            }
            tx.go_on_from_copy(copy, now)
        })
    }

    pub(super) fn copy_all(&self, database: &Database) -> Result<()> {
        let mut db = blank()?;
        database.read(|tx| embedded::write(&mut db, |copy| copy.fill_from(tx)))?;
        let mut saved = self.saved.lock();
        *saved = None;
        let draft = self.path.with_extension("new");
        drop(fs::remove_file(&draft));
        let drafted = embedded::copy_to(&db, &draft);
        // The one that it replaces may be the file itself.
        *self.db.lock() = db;
        self.remove_file();
        let save = || {
            drafted?;
            fs::rename(&draft, &self.path)
                .map_err(|cause| StateError::Database(cause.to_string()))?;
            let db = embedded::connect(&self.path)?;
            db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
            Ok(db)
        };
        *saved = save().inspect_err(|error| self.give_up_saving(error)).ok();
        Ok(())
    }

    fn remove_file(&self) {
        for extension in ["db", "db-wal", "db-shm"] {
            drop(fs::remove_file(self.path.with_extension(extension)));
        }
    }

    fn give_up_saving(&self, error: &StateError) {
        tracing::warn!(
            "cannot save {FILE}, so this replica could not start while the database is away: {error}"
        );
        self.remove_file();
    }

    fn change(&self, work: impl Fn(&Tx<'_>) -> Result<()>) -> Result<()> {
        embedded::write(&mut self.db.lock(), &work)?;
        let mut saved = self.saved.lock();
        if let Some(Err(error)) = saved.as_mut().map(|db| embedded::write(db, &work)) {
            *saved = None;
            self.give_up_saving(&error);
        }
        Ok(())
    }

    /// Notes that the database has just taken a write.
    pub fn put_last_written(&self) -> Result<()> {
        self.change(|copy| copy.put_last_written(Timestamp::now()))
    }

    /// It blocks. Calls must take turns.
    pub fn handle_notification(
        &self,
        database: &Database,
        notification: &ChangeNotification,
    ) -> Result<()> {
        let copy_rows = |table, filter, value: Option<Value>| {
            let rows = database.read(|tx| Rows::read(tx, table, filter, Vec::from_iter(value)))?;
            self.change(|copy| rows.replace_in(copy))
        };
        match notification {
            ChangeNotification::Missed => self.copy_all(database),
            ChangeNotification::Machine(id) => {
                let owner = Owner::Bmc(*id).columns().map(Value::Text).to_vec();
                let (records, passwords) = database.read(|tx| {
                    let passwords = Rows::read(tx, "secrets", "scope = ? AND owner = ?", owner)?;
                    Ok::<_, StateError>((tx.records(*id, *id)?, passwords))
                })?;
                self.change(|copy| {
                    copy.delete_record(*id)?;
                    passwords.replace_in(copy)?;
                    copy.put_records(&records)
                })
            }
            // The machine's record has a notification of its own.
            ChangeNotification::Inspections => Ok(()),
            ChangeNotification::Hardware(machine) => {
                let hardware = database.read(|tx| tx.hardware_rows(Some(machine)))?;
                self.change(|copy| copy.put_hardware_rows(&hardware))
            }
            ChangeNotification::Automation => {
                let automation = database.read(|tx| tx.automation())?;
                self.change(|copy| copy.put_automation(&automation))
            }
            ChangeNotification::Catalog => {
                let known = self.read(|copy| copy.catalog_revision())?;
                copy_rows("catalog", "revision > ?", Some(known.into()))
            }
            ChangeNotification::Lease(address) => {
                copy_rows("leases", "address = ?", Some(address.to_string().into()))
            }
            ChangeNotification::Revocations => copy_rows("certificates", "true", None),
            ChangeNotification::SigningKeys => {
                let all = database.read(|tx| Rows::read_whole(tx, KEYS))?;
                self.change(|copy| {
                    let revision = copy.setting(REVISION)?.unwrap_or_default();
                    all.iter().try_for_each(|rows| rows.replace_in(copy))?;
                    copy.put_own_settings(&revision)
                })
            }
            ChangeNotification::Revision(revision) => {
                self.change(|copy| copy.put_setting(REVISION, &revision.to_be_bytes()))
            }
            ChangeNotification::Events | ChangeNotification::Message(_) => Ok(()),
        }
    }
}

impl Tx<'_> {
    fn fill_from(&self, tx: &Tx<'_>) -> Result<()> {
        let mut first = 0;
        while let records = tx.records(first, i64::MAX)?
            && let Some((last, _)) = records.last()
        {
            first = last.id + 1;
            self.put_records(&records)?;
        }
        let whole = KEYS.into_iter().chain(["catalog", "leases", "certificates"]);
        Rows::read_whole(tx, whole)?.iter().try_for_each(|rows| rows.replace_in(self))?;
        Rows::read(tx, "secrets", "scope = 'bmc'", Vec::new())?.replace_in(self)?;
        self.put_own_settings(&schema::revision(tx)?.to_be_bytes())?;
        self.put_hardware_rows(&tx.hardware_rows(None)?)
    }

    fn put_own_settings(&self, revision: &[u8]) -> Result<()> {
        self.put_setting(SEALED, b"").and_then(|()| self.put_setting(REVISION, revision))
    }

    fn records(&self, first: i64, last: i64) -> Result<Vec<Record>> {
        let sql = "SELECT id, record, name, (SELECT string_agg(mac, ' ') FROM macs WHERE machine = id) \
                   FROM machines WHERE id BETWEEN ? AND ? AND stray IN (0, ?) ORDER BY id LIMIT ?";
        self.rows(sql, (first, last, Undeclared::Written as i64, PAGE), |row| {
            let macs = row.get::<Option<String>>(3)?.unwrap_or_default();
            Ok((super::machines::machine(row)?, macs.split_whitespace().map(Into::into).collect()))
        })
    }

    fn put_records(&self, records: &[Record]) -> Result<()> {
        records.iter().try_for_each(|(machine, macs)| {
            self.free_name(&machine.name, machine.id)?;
            self.save_record(machine)?;
            machine.operation.iter().try_for_each(|live| self.put_operation(machine.id, live))?;
            self.point_macs(macs.clone(), machine.id)
        })
    }

    fn hardware_rows(&self, machine: Option<&str>) -> Result<Vec<Hardware>> {
        let read = |row: &super::tx::Row<'_>| Ok([row.get(0)?, row.get(1)?, row.get(2)?]);
        match machine {
            Some(name) => self.rows("SELECT * FROM hardware WHERE machine = ?", [name], read),
            None => self.rows("SELECT * FROM hardware", (), read),
        }
    }

    fn put_hardware_rows(&self, rows: &[Hardware]) -> Result<()> {
        rows.iter().try_for_each(|[machine, label, value]| self.put_hardware(machine, label, value))
    }
}
