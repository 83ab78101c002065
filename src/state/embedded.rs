//! The embedded database: SQLite, in the state directory.

use std::{
    fmt::Display,
    path::Path,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, TransactionBehavior, config::DbConfig};

use super::{
    DATABASE, Result, StateDir, StateError, Tx,
    directory::private_file,
    memo::{self, Memo},
    schema,
    tx::Db,
};

/// A cache of 12 MiB holds the index that a storm's events are spread over. A longer log lets one
/// checkpoint write a page that many commits changed.
const WRITING: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
                       PRAGMA cache_size = -12288; PRAGMA wal_autocheckpoint = 4000";

pub struct Writer {
    /// Weak, so that the directory is free as soon as the store is dropped, and not when this thread ends.
    dir: Weak<StateDir>,
    /// `None` until the disk takes writes.
    db: Option<Connection>,
    reader: Arc<Mutex<Connection>>,
    outdates_memo: Arc<AtomicBool>,
    memo: SharedMemo,
}

pub struct Reader {
    db: Arc<Mutex<Connection>>,
    /// Locked after `db`.
    memo: SharedMemo,
}

/// `None` while a commit outdates it.
type SharedMemo = Arc<Mutex<Option<Memo>>>;

pub fn open(dir: &Arc<StateDir>) -> Result<(Writer, Reader)> {
    if StateDir::is_replica(dir.path()) {
        return Err(StateError::IsReplica(dir.path().to_owned()));
    }
    let outdates_memo = Arc::new(AtomicBool::new(false));
    let (db, reader) = match connect_both(dir, &outdates_memo) {
        Ok((db, reader)) => (Some(db), reader),
        Err(error @ (StateError::Directory { .. } | StateError::Database(_)))
            if dir.was_used() && dir.try_write().is_err() =>
        {
            (None, connect_unwritable(dir).map_err(|_| error)?)
        }
        Err(error) => return Err(error),
    };
    let (reader, memo) =
        (Arc::new(Mutex::new(reader)), Arc::new(Mutex::new(Some(Memo::default()))));
    let writer = Writer {
        dir: Arc::downgrade(dir),
        db,
        reader: reader.clone(),
        outdates_memo,
        memo: memo.clone(),
    };
    Ok((writer, Reader { db: reader, memo }))
}

/// The writer's connection, and the reader's.
fn connect_both(
    dir: &StateDir,
    outdates_memo: &Arc<AtomicBool>,
) -> Result<(Connection, Connection)> {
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
    let flag = outdates_memo.clone();
    db.update_hook(Some(move |_, _: &str, table: &str, _| {
        flag.fetch_or(memo::TABLES.contains(&table), Ordering::Relaxed);
    }))?;
    let reader = connect(&path)?;
    reader.pragma_update(None, "query_only", true)?;
    Ok((db, reader))
}

fn connect_unwritable(dir: &StateDir) -> Result<Connection> {
    let path = dir.path().join(DATABASE);
    let mut db = connect_at_rest(&path)?;
    if let Some(cause) = schema::damage(&db, true)? {
        return Err(StateError::Damaged { path, cause });
    }
    schema::migrate(&mut db).map(|()| db)
}

/// Reads a database that nobody is writing, and needs no write itself, not even of the log's index.
fn connect_at_rest(path: &Path) -> Result<Connection> {
    let has_log = path.with_extension("db-wal").metadata().is_ok_and(|log| log.len() > 0);
    let url = std::path::absolute(path).ok().and_then(|path| url::Url::from_file_path(path).ok());
    let url = url.ok_or_else(|| StateError::Database("its path has no URL".into()))?;
    let url = format!("{url}?{}", if has_log { "vfs=unix-none" } else { "immutable=1" });
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let db = Connection::open_with_flags(url, flags)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    Ok(db)
}

/// A consistent copy, while a server may be writing. `to` must be absent or empty.
pub fn copy_database(from: &Path, to: &Path) -> Result<()> {
    let mut db = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    db.busy_timeout(Duration::from_secs(30))?;
    let tried = db.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0));
    if tried
        .is_err_and(|error| error.sqlite_error_code() != Some(rusqlite::ErrorCode::DatabaseBusy))
    {
        db = connect_at_rest(from)?;
    }
    copy_to(&db, to)
}

pub fn copy_to(db: &Connection, to: &Path) -> Result<()> {
    let to =
        to.to_str().ok_or_else(|| StateError::Database("the copy's path is not UTF-8".into()))?;
    private_file(to.as_ref()).map_err(|cause| StateError::Database(cause.to_string()))?;
    db.execute("VACUUM INTO ?", [to])?;
    Ok(())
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
    fn reconnect(&self) -> Result<Connection> {
        let dir = self.dir.upgrade().ok_or_else(|| StateError::Database("it is closed".into()))?;
        dir.try_write()?;
        let mut reader = self.reader.lock();
        // It takes no lock, so it must be closed before anything is written.
        *reader = Connection::open_in_memory()?;
        match connect_both(&dir, &self.outdates_memo) {
            Ok((db, new)) => {
                *reader = new;
                Ok(db)
            }
            Err(error) => {
                *reader = connect_unwritable(&dir)?;
                Err(error)
            }
        }
    }

    pub fn write(&mut self, work: impl FnOnce(&Tx<'_>) -> Result<()>) -> Result<()> {
        let mut outdated = None;
        let db = self.db.take().map_or_else(|| self.reconnect(), Ok)?;
        let written = write(self.db.insert(db), |tx| {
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
