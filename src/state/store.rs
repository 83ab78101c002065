//! Reads, and writes with group commit.
//!
//! One thread writes. It runs every waiting job in one transaction and syncs once, so a thousand
//! machines that boot together share a few syncs, and each still has its answer only after one.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    Database, DatabaseUrl, LastKnown, Lock, Result, StateDir, StateError, Tx,
    deferred::Deferred,
    embedded,
    health::{Health, disk_fault},
    locks::Locks,
    sealing::SharedKey,
};
use crate::{model::Timestamp, token::SealingKey};

/// Writes that may wait at once. Beyond it, callers are refused and not queued.
const QUEUE: usize = 16_384;
const BATCH: usize = 1024;
/// Other replicas wait for a batch, and PostgreSQL slows down past 64 savepoints in a transaction.
const SHARED_BATCH: usize = 60;
/// While writes come together, the least time between two commits. A sync costs the CPU as much as
/// dozens of leases do.
const PACE: Duration = Duration::from_millis(3);
/// Fewer may be one caller's own: the end of its last call, and the start of its next.
const CROWD: usize = 4;

struct Job {
    run: Run,
    /// Whether it can be undone alone.
    is_guarded: bool,
}
/// Runs one caller's work, if there is a transaction for it. Returns what became of it, and what to
/// do once the batch's fate is known.
type Run = Box<dyn FnOnce(Result<&Tx<'_>>) -> (Fate, Reply) + Send>;
enum Fate {
    Keep,
    Undo,
    FailBatch(StateError),
}
type Reply = Box<dyn FnOnce(Result<()>) + Send>;
type Batch<'a> = &'a mut dyn FnMut(&Tx<'_>) -> Result<()>;

enum Engine {
    Embedded(embedded::Reader),
    Shared(Arc<Database>, Arc<LastKnown>),
}

#[derive(Clone)]
pub struct Store {
    jobs: mpsc::SyncSender<Job>,
    engine: Arc<Engine>,
    dir: Arc<StateDir>,
    locks: Locks,
    key: SharedKey,
    deferred: Arc<Deferred>,
    health: Arc<Health>,
    /// The thread that is starting a replica. Its reads fall back on what was last known.
    starter: Arc<Mutex<Option<ThreadId>>>,
    /// Each waiting write holds a clone.
    waiting: Arc<()>,
}

impl Store {
    pub fn open(dir: StateDir) -> Result<Self> {
        let dir = Arc::new(dir);
        let (mut writer, reader) = embedded::open(&dir)?;
        let deferred = Arc::new(Deferred::open(dir.path()));
        Self::start((dir, deferred), Engine::Embedded(reader), BATCH, move |batch| {
            writer.write(batch)
        })
    }

    /// Becomes one of the replicas that share a database.
    pub fn join(dir: StateDir, database: Database) -> Result<Self> {
        let is_away = database.is_away();
        if !is_away {
            database.admit(&dir)?;
        }
        let (database, deferred) = (Arc::new(database), Arc::new(Deferred::open(dir.path())));
        let copy = Arc::new(LastKnown::open(dir.path(), deferred.clone())?);
        if !is_away || !copy.is_filled() {
            database.has_seen(copy.revision()?);
            database.write_after(|tx| copy.mend(tx), |_| Ok::<_, StateError>(()))?;
            copy.copy_all(&database)?;
        }
        database.has_seen(copy.revision()?);
        let engine = Engine::Shared(database.clone(), copy.clone());
        Self::start((Arc::new(dir), deferred), engine, SHARED_BATCH, move |batch| {
            database.write_after(|tx| copy.mend(tx), batch)
        })
    }

    /// The same for a server, which starts from what it last knew if the database is away. It must
    /// call [`Self::started`].
    pub fn join_to_serve(dir: StateDir, url: DatabaseUrl) -> Result<Self> {
        let installation =
            StateDir::replica_of(dir.path())?.filter(|_| LastKnown::is_saved(dir.path()));
        let store = Self::join(dir, Database::connect_or_wait(url, installation)?)?;
        *store.starter.lock() = Some(thread::current().id());
        Ok(store)
    }

    pub fn started(&self) {
        self.starter.lock().take();
    }

    fn start(
        (dir, deferred): (Arc<StateDir>, Arc<Deferred>),
        engine: Engine,
        batch: usize,
        mut transact: impl FnMut(Batch<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (jobs, queue) = mpsc::sync_channel(QUEUE);
        let (locks, waiting, key, health, starter) = Default::default();
        let store = Self {
            jobs,
            engine: Arc::new(engine),
            dir,
            locks,
            waiting,
            key,
            deferred,
            health,
            starter,
        };
        let (key, deferred, health) =
            (store.key.clone(), store.deferred.clone(), store.health.clone());
        let mut transact = move |batch: Batch<'_>| {
            let mut taken = Default::default();
            let committed = transact(&mut |tx| {
                taken = tx.store_deferred(&deferred)?;
                tx.with_key(key.get().map(Arc::as_ref), &mut *batch)
            });
            committed.inspect(|()| deferred.forget(taken)).inspect_err(|error| health.failed(error))
        };
        let spawned = thread::Builder::new().name("state".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                let began = Instant::now();
                let count = commit(&mut transact, first, queue.try_iter().take(batch));
                if (CROWD..=batch).contains(&count) {
                    thread::sleep(PACE.saturating_sub(began.elapsed()));
                }
            }
        });
        spawned.map(|_| store).map_err(|error| StateError::Database(error.to_string()))
    }

    /// Why the state takes no write, if it does not.
    pub fn fault(&self) -> Option<StateError> {
        let failure =
            self.health.last_failure().filter(|error| !matches!(error, StateError::Away(_)));
        match self.shared() {
            Some(database) => database.outage().or(failure),
            None => disk_fault(self.dir()).or(failure),
        }
    }

    /// Whether a write has failed since the last [`Self::probe`] that succeeded.
    pub fn is_failing(&self) -> bool {
        self.health.last_failure().is_some()
    }

    /// Makes a write that cannot be empty, to learn whether the state takes any.
    pub async fn probe(&self) -> Result<()> {
        let written = self.write(|tx| tx.put_last_written(Timestamp::now())).await;
        written.inspect(|()| self.health.recovered()).inspect_err(|error| self.health.failed(error))
    }

    pub fn deferred(&self) -> &Deferred {
        &self.deferred
    }

    /// What whoever cancels must know while that is not stored.
    pub fn deferral_warning(&self) -> Option<&'static str> {
        match (self.deferred.is_in_memory_only()?, self.shared()) {
            (false, None) => None,
            (true, None) => Some(
                "the state takes no write, so this is in memory only; if the server's host or container restarts before the disk is mended, cancel again",
            ),
            (_, Some(_)) => Some(
                "the database is away, so only this replica knows; if another can still reach the database, cancel there too",
            ),
        }
    }

    /// The copies from before the first release's upgrade hold its keys in the clear.
    pub fn drop_old_copies(&self) {
        const KEPT_FOR: std::time::Duration = std::time::Duration::from_secs(7 * 24 * 3600);
        let copies =
            ["authority.pem.schema-1", "rackboot.db.schema-1"].map(|it| self.dir().join(it));
        let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        if copies.iter().any(|copy| age(copy) > Some(KEPT_FOR)) {
            for copy in copies.iter().filter(|copy| std::fs::remove_file(copy).is_ok()) {
                tracing::info!("deleted {}, a week after the upgrade", copy.display());
            }
        }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The key must open what is sealed here.
    pub fn use_key(&self, key: Arc<SealingKey>) {
        self.shared().iter().for_each(|database| database.use_key(key.clone()));
        self.key.get_or_init(|| key);
    }

    pub fn key(&self) -> Option<&Arc<SealingKey>> {
        self.key.get()
    }

    /// Makes this server's directory that of a replica, once its state has been moved.
    pub fn retire(&self, installation: &[u8]) -> Result<()> {
        self.dir.mark_replica(installation)
    }

    /// The database, if other replicas may be using it too.
    pub fn shared(&self) -> Option<&Database> {
        match &*self.engine {
            Engine::Embedded(_) => None,
            Engine::Shared(database, _) => Some(database),
        }
    }

    /// What a replica falls back on while its database is away.
    pub fn last_known(&self) -> Option<&LastKnown> {
        match &*self.engine {
            Engine::Embedded(_) => None,
            Engine::Shared(_, copy) => Some(copy),
        }
    }

    /// Whether what is left of the queue should be kept for machines that are known.
    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.waiting) > QUEUE / 4
    }

    /// `None` if this server or another replica has the lock of that name.
    pub async fn try_lock(&self, name: String) -> Result<Option<Lock>> {
        self.locks.try_lock(name, self.shared()).await
    }

    /// Reads committed state. It never waits for a write, so it is fit for a request's path.
    pub fn read<T, E: From<StateError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let work = |tx: &Tx<'_>| work(&self.view(tx));
        match &*self.engine {
            Engine::Embedded(reader) => reader.read(false, work),
            Engine::Shared(database, copy)
                if database.is_away() && *self.starter.lock() == Some(thread::current().id()) =>
            {
                copy.read(work)
            }
            Engine::Shared(database, _) => database.read(work),
        }
    }

    fn view<'a>(&'a self, tx: &'a Tx<'_>) -> Tx<'a> {
        tx.view(self.key().map(Arc::as_ref), &self.deferred)
    }

    /// The same, from a replica's own copy if its database does not answer.
    pub fn read_or_last_known<T, E: From<StateError>>(
        &self,
        work: impl Fn(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let answered = self.read(|tx| Ok::<_, StateError>(work(tx)));
        match (answered, self.last_known()) {
            (Ok(Err(_)), Some(copy)) if self.fault().is_some() => copy.read(work),
            (Ok(result), _) => result,
            (Err(_), Some(copy)) => copy.read(work),
            (Err(error), None) => Err(error.into()),
        }
    }

    /// The same as [`Self::read`], and quicker for a machine that has asked before. A commit may wait for it, so
    /// `work` must be short.
    pub fn recall<T, E: From<StateError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        match &*self.engine {
            Engine::Embedded(reader) => reader.read(true, |tx| work(&self.view(tx))),
            Engine::Shared(..) => self.read(work),
        }
    }

    /// Runs `work` atomically, and apart from every other write of any replica. What it wrote is on
    /// disk when the future resolves, and is undone if it fails. The work is queued at once, in the
    /// order of the calls, and runs even if the future is dropped.
    pub fn write<T, E, F>(
        &self,
        work: F,
    ) -> impl Future<Output = std::result::Result<T, E>> + use<T, E, F>
    where
        T: Send + 'static,
        E: From<StateError> + Send + 'static,
        F: FnOnce(&Tx<'_>) -> std::result::Result<T, E> + Send + 'static,
    {
        self.queue(true, |_| Fate::Undo, work)
    }

    /// The same, for work that only the database can fail. Then its whole batch fails, which spares
    /// SQLite a copy of each page that it changes.
    pub fn write_plainly<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
    {
        self.queue(self.shared().is_some(), |error| Fate::FailBatch(StateError::clone(error)), work)
    }

    fn queue<T, E, F>(
        &self,
        is_guarded: bool,
        on_error: fn(&E) -> Fate,
        work: F,
    ) -> impl Future<Output = std::result::Result<T, E>> + use<T, E, F>
    where
        T: Send + 'static,
        E: From<StateError> + Send + 'static,
        F: FnOnce(&Tx<'_>) -> std::result::Result<T, E> + Send + 'static,
    {
        let ((answer, answered), place) = (oneshot::channel(), self.waiting.clone());
        let run: Run = Box::new(move |tx| {
            drop(place);
            let result = tx.map_err(E::from).and_then(work);
            let fate = result.as_ref().err().map_or(Fate::Keep, on_error);
            let reply = move |committed: Result<()>| {
                let _ = answer.send(committed.map_err(E::from).and(result));
            };
            (fate, Box::new(reply))
        });
        let queued =
            self.jobs.try_send(Job { run, is_guarded }).map_err(|_| StateError::Overloaded);
        async move {
            queued?;
            answered.await.map_err(|_| abandoned())?
        }
    }

    /// Queues a write that nobody waits for. It is lost under overload or in a crash.
    pub fn write_behind(&self, work: impl FnOnce(&Tx<'_>) -> Result<()> + Send + 'static) {
        drop(self.write(|tx| work(tx).inspect_err(|error| tracing::debug!("{error}"))));
    }
}

/// Returns how many jobs it took.
fn commit(
    transact: &mut impl FnMut(Batch<'_>) -> Result<()>,
    first: Job,
    rest: impl Iterator<Item = Job>,
) -> usize {
    let (mut jobs, mut replies) = ([first].into_iter().chain(rest), Vec::new());
    let committed = transact(&mut |tx| jobs.try_for_each(|job| job.run_in(tx, &mut replies)));
    if let Err(error) = &committed {
        replies.extend(jobs.map(|job| (job.run)(Err(error.clone())).1));
    }
    let count = replies.len();
    replies.into_iter().for_each(|reply| reply(committed.clone()));
    count
}

impl Job {
    /// An error fails the batch.
    fn run_in(self, tx: &Tx<'_>, replies: &mut Vec<Reply>) -> Result<()> {
        let mut waiting = Some(self.run);
        let mut run = || {
            // A job that panics loses its own work, and not the thread that everyone needs.
            let caught = |run: Run| catch_unwind(AssertUnwindSafe(|| run(Ok(tx)))).ok();
            let Some((fate, reply)) = waiting.take().and_then(caught) else { return Fate::Undo };
            replies.push(reply);
            fate
        };
        if !self.is_guarded {
            return match run() {
                Fate::Keep => Ok(()),
                Fate::Undo => Err(abandoned()),
                Fate::FailBatch(error) => Err(error),
            };
        }
        let attempted = tx.attempt(|| matches!(run(), Fate::Keep));
        attempted.inspect_err(|error| replies.extend(waiting.map(|it| it(Err(error.clone())).1)))
    }
}

fn abandoned() -> StateError {
    StateError::Database("a write was abandoned".into())
}

#[cfg(test)]
mod tests {
    use futures_executor::block_on;

    use super::*;

    #[test]
    fn while_the_disk_stalls_a_write_past_the_queue_is_refused_at_once() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(StateDir::lock(dir.path()).unwrap()).unwrap();
        let ((begin, begun), (end, ended)) = (mpsc::channel(), mpsc::channel::<()>());
        store.write_behind(move |_| {
            begin.send(()).unwrap();
            let _ = ended.recv();
            Ok(())
        });
        begun.recv().unwrap();

        let write = || store.write_plainly(|_| Ok(()));
        let (busy, waiting): (Vec<_>, Vec<_>) =
            (0..QUEUE).map(|_| (store.is_busy(), write())).unzip();
        assert_eq!(busy.iter().position(|it| *it), Some(QUEUE / 4));
        assert!(matches!(block_on(write()), Err(StateError::Overloaded)));

        drop(end);
        assert!(waiting.into_iter().all(|it| block_on(it).is_ok()));
        assert!(!store.is_busy() && block_on(write()).is_ok());
    }
}
