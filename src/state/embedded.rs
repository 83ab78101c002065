//! The embedded database: SQLite, in the state directory.

use std::{
    fmt::Display,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};

use super::{
    Result, StateDir, StateError, Tx, copy_database,
    memo::{self, Memo},
    schema,
    tx::Db,
};

/// A cache of 12 MiB holds the index that a storm's events are spread over. A longer log lets one
/// checkpoint write a page that many commits changed.
const WRITING: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
                       PRAGMA cache_size = -12288; PRAGMA wal_autocheckpoint = 4000";

pub struct Writer {
    db: Connection,
    outdates_memo: Arc<AtomicBool>,
    memo: SharedMemo,
}

pub struct Reader {
    db: Mutex<Connection>,
    /// Locked after `db`.
    memo: SharedMemo,
}

/// `None` while a commit outdates it.
type SharedMemo = Arc<Mutex<Option<Memo>>>;

pub fn open(dir: &StateDir) -> Result<(Writer, Reader)> {
    if StateDir::is_replica(dir.path()) {
        return Err(StateError::IsReplica(dir.path().to_owned()));
    }
    let path = dir.database()?;
    let mut db = connect(&path)?;
    if let Some(cause) = schema::damage(&db, dir.was_used())? {
        return Err(StateError::Damaged { path, cause });
    }
    if let Some(version) = schema::outdated(&db)? {
        keep_copy(&path, version)?;
    }
    // Before anything else, so that state from a newer release is left untouched.
    schema::migrate(&mut db)?;
    db.execute_batch(WRITING)?;
    if !dir.was_used() {
        dir.mark_used()?;
    }
    let outdates_memo = Arc::new(AtomicBool::new(false));
    let flag = outdates_memo.clone();
    db.update_hook(Some(move |_, _: &str, table: &str, _| {
        flag.fetch_or(memo::TABLES.contains(&table), Ordering::Relaxed);
    }))?;
    let reader = connect(&path)?;
    reader.pragma_update(None, "query_only", true)?;
    let memo = Arc::new(Mutex::new(Some(Memo::default())));
    Ok((Writer { db, outdates_memo, memo: memo.clone() }, Reader { db: Mutex::new(reader), memo }))
}

/// An upgrade goes one way, and this copy is what an earlier release can still open.
fn keep_copy(path: &Path, version: i64) -> Result<()> {
    let copy = path.with_extension(format!("db.schema-{version}"));
    let failed = |cause: &dyn Display| {
        StateError::Database(format!(
            "cannot copy it to {} before its upgrade: {cause}",
            copy.display()
        ))
    };
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path));
    let draft = draft.map_err(|error| failed(&error))?;
    copy_database(path, draft.path()).map_err(|error| failed(&error))?;
    draft.as_file().sync_all().map_err(|error| failed(&error))?;
    draft.persist(&copy).map_err(|error| failed(&error))?;
    tracing::info!(
        "upgrading the state from schema {version}; {} is a copy from before",
        copy.display()
    );
    Ok(())
}

impl Writer {
    pub fn write(&mut self, work: impl FnOnce(&Tx<'_>) -> Result<()>) -> Result<()> {
        let mut outdated = None;
        let written = write(&mut self.db, |tx| {
            work(tx)?;
            if self.outdates_memo.swap(false, Ordering::Relaxed) {
                outdated = self.memo.lock().take();
            }
            Ok(())
        });
        if outdated.is_some() {
            *self.memo.lock() = Some(Memo::default());
        }
        written
    }
}

impl Reader {
    pub fn read<T, E: From<StateError>>(
        &self,
        uses_memo: bool,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let mut db = self.db.lock();
        let memo = uses_memo.then(|| self.memo.lock());
        read(&mut db, memo.as_deref().and_then(Option::as_ref), work)
    }
}

/// An empty path gives a private database, which goes when it is closed.
pub fn connect(path: &Path) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(5))?;
    db.set_prepared_statement_cache_capacity(64);
    db.pragma_update(None, "foreign_keys", true)?;
    Ok(db)
}

/// A transaction that only reads. rusqlite's own would parse its two statements every time.
struct View<'a>(&'a Connection);

impl View<'_> {
    fn run(&self, sql: &str) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute([])?)
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        // If it stays open, the next BEGIN fails, so nothing old is read.
        let _ = self.run("ROLLBACK");
    }
}

pub fn read<T, E: From<StateError>>(
    db: &mut Connection,
    memo: Option<&Memo>,
    work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
) -> std::result::Result<T, E> {
    let view = View(db);
    view.run("BEGIN")?;
    work(&Tx { memo, ..Tx::new(Db::Embedded(view.0)) })
}

pub fn write<T>(db: &mut Connection, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
    let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let result = work(&Tx::new(Db::Embedded(&change)))?;
    change.commit()?;
    Ok(result)
}
