//! Transactions, with group commit.
//!
//! One thread writes. It runs every waiting job in one transaction and syncs once, so a thousand
//! machines that boot together share a few syncs, and each still has its answer only after one.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior};
use tokio::sync::oneshot;

use super::{Result, StateDir, StateError, schema};

/// Writes that may wait at once. Beyond it, callers are refused and not queued.
const QUEUE: usize = 16_384;
const BATCH: usize = 1024;

/// A consistent view of the database, inside a transaction.
pub struct Tx<'a> {
    db: &'a Connection,
}

impl Tx<'_> {
    /// Returns how many rows changed.
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .db
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect::<rusqlite::Result<_>>()?)
    }
}

/// Runs one caller's work. Returns whether to keep it, and what to do once the batch's fate is known.
type Job = Box<dyn FnOnce(&Tx<'_>) -> (bool, Reply) + Send>;
type Reply = Box<dyn FnOnce(std::result::Result<(), String>) + Send>;

#[derive(Clone)]
pub struct Store {
    jobs: mpsc::SyncSender<Job>,
    reader: Arc<Mutex<Connection>>,
    dir: Arc<StateDir>,
    /// Each waiting write holds a clone.
    waiting: Arc<()>,
}

impl Store {
    pub fn open(dir: StateDir) -> Result<Self> {
        let path = dir.database()?;
        let mut writer = connect(&path)?;
        schema::examine(&writer, dir.was_used())
            .map_err(|cause| StateError::Damaged { path: path.clone(), cause })?;
        // Before anything else, so that state from a newer release is left untouched.
        schema::migrate(&mut writer)?;
        writer.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        if !dir.was_used() {
            dir.mark_used()?;
        }
        let reader = connect(&path)?;
        reader.pragma_update(None, "query_only", true)?;

        let (jobs, queue) = mpsc::sync_channel(QUEUE);
        let spawned = thread::Builder::new().name("state".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                commit(&mut writer, [first].into_iter().chain(queue.try_iter().take(BATCH)));
            }
        });
        spawned.map_err(|error| StateError::Database(error.to_string()))?;
        Ok(Self {
            jobs,
            reader: Arc::new(Mutex::new(reader)),
            dir: Arc::new(dir),
            waiting: Arc::default(),
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Whether what is left of the queue should be kept for machines that are known.
    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.waiting) > QUEUE / 4
    }

    /// Reads committed state. It never waits for a write, so it is fit for a request's path.
    pub fn read<T, E: From<StateError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let mut db = self.reader.lock();
        let view = db.transaction().map_err(StateError::from)?;
        work(&Tx { db: &view })
    }

    /// Runs `work` atomically. What it wrote is on disk when the future resolves, and is undone if
    /// it fails. The work is queued at once, in the order of the calls, and runs even if the
    /// future is dropped.
    pub fn write<T, E, F>(
        &self,
        work: F,
    ) -> impl Future<Output = std::result::Result<T, E>> + use<T, E, F>
    where
        T: Send + 'static,
        E: From<StateError> + Send + 'static,
        F: FnOnce(&Tx<'_>) -> std::result::Result<T, E> + Send + 'static,
    {
        let ((answer, answered), place) = (oneshot::channel(), self.waiting.clone());
        let queued = self.jobs.try_send(Box::new(move |tx| {
            drop(place);
            let result = work(tx);
            let keep = result.is_ok();
            let reply = move |committed: std::result::Result<(), String>| {
                let committed = committed.map_err(|cause| StateError::Database(cause).into());
                let _ = answer.send(committed.and(result));
            };
            (keep, Box::new(reply))
        }));
        let queued = queued.map_err(|_| StateError::Overloaded);
        async move {
            queued?;
            answered.await.map_err(|_| StateError::Database("a write was abandoned".into()))?
        }
    }

    /// Queues a write that nobody waits for. It is lost under overload or in a crash.
    pub fn write_behind(&self, work: impl FnOnce(&Tx<'_>) -> Result<()> + Send + 'static) {
        drop(self.write(|tx| work(tx).inspect_err(|error| tracing::debug!("{error}"))));
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(5))?;
    db.set_prepared_statement_cache_capacity(64);
    db.pragma_update(None, "foreign_keys", true)?;
    Ok(db)
}

fn commit(db: &mut Connection, jobs: impl Iterator<Item = Job>) {
    let mut replies = Vec::new();
    let run = || -> rusqlite::Result<()> {
        let mut batch = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for job in jobs {
            let step = batch.savepoint()?;
            // A job that panics loses its own work, and not the thread that everyone needs.
            let outcome = catch_unwind(AssertUnwindSafe(|| job(&Tx { db: &step })));
            let keep = outcome.is_ok_and(|(keep, reply)| {
                replies.push(reply);
                keep
            });
            // A full disk can roll the whole transaction back. Then this fails, and so do all.
            if keep {
                step.commit()?
            } else {
                step.finish()?
            }
            if batch.is_autocommit() {
                break;
            }
        }
        batch.commit()
    };
    let committed = run().map_err(|error| error.to_string());
    if let Err(cause) = &committed {
        tracing::error!("cannot write to the state database: {cause}");
    }
    replies.into_iter().for_each(|reply| reply(committed.clone()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(dir: &Path) -> Store {
        Store::open(StateDir::lock(dir).unwrap()).unwrap()
    }

    #[tokio::test]
    async fn a_failed_job_loses_only_its_own_writes() {
        let dir = tempfile::tempdir().unwrap();
        let store = open(dir.path());
        let job = |name: &'static str| {
            store.write(move |tx| {
                tx.put_setting(name, b"x")?;
                assert_ne!(name, "panics");
                if name == "fails" { Err(StateError::Overloaded) } else { Ok(()) }
            })
        };
        let names = ["first", "fails", "panics", "last"];
        let results = futures_util::future::join_all(names.map(job)).await;
        assert_eq!(
            results.iter().map(Result::is_ok).collect::<Vec<_>>(),
            [true, false, false, true]
        );

        drop(store);
        let store = open(dir.path());
        let kept = names.map(|name| store.read(|tx| tx.setting(name)).unwrap().is_some());
        assert_eq!(kept, [true, false, false, true]);
    }

    #[test]
    fn a_second_server_is_kept_out() {
        let dir = tempfile::tempdir().unwrap();
        let _first = open(dir.path());
        assert!(matches!(StateDir::lock(dir.path()), Err(StateError::Locked(_))));
    }
}
