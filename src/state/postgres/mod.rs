//! PostgreSQL, which replicas share.
//!
//! Every write of every replica takes one advisory lock. So writes run one at a time, as they do in
//! SQLite, and the code above is the same on both. A thread of its own drives the connections.

mod connection;
mod error;
mod libpq;
mod link;
mod names;
mod readers;
mod tls;
mod url;

use std::{
    path::Path,
    sync::{Arc, OnceLock, atomic::Ordering, mpsc},
    thread,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD as BASE64};
pub(super) use connection::{Connection, bind};
use error::cause;
use link::{Epoch, Link};
pub(super) use names::INSTALLATION;
use names::{CHANNEL, LOCK_CLASS, PRESENT, WRITING};
use parking_lot::Mutex;
use readers::Readers;
use ring::digest::{SHA256, digest};
use tokio::{
    runtime::{Builder, Handle, RuntimeFlavor},
    task::{block_in_place, unconstrained},
};
use tokio_postgres::types::Type;
use tokio_util::sync::{CancellationToken, DropGuard};
pub use url::DatabaseUrl;

use super::{
    ChangeNotification, Result, StateDir, StateError, Tx, notifications::pack, restore::WENT_BACK,
    schema, tx::Db,
};
use crate::{host, model::Timestamp, token::SealingKey};

const READ_TIME: Duration = Duration::from_secs(5);
/// Beyond the session's `lock_timeout`, so that the database gives up first where it can.
const WRITE_TIME: Duration = Duration::from_secs(10);

pub struct Database {
    link: Arc<Link>,
    runtime: Handle,
    readers: Readers,
    writer: Mutex<Option<Connection>>,
    key: Arc<OnceLock<Arc<SealingKey>>>,
    _stop: DropGuard,
}

/// Lets other tasks go on while this thread waits for the network.
pub fn aside<T>(wait: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|it| it.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => block_in_place(wait),
        _ => wait(),
    }
}

impl Database {
    /// Connects, and changes nothing. From then on it reconnects by itself.
    pub fn connect(url: DatabaseUrl) -> Result<Self> {
        Self::connect_or_wait(url, None)
    }

    /// With the id of the installation that it must hold, an outage is no error.
    pub(super) fn connect_or_wait(url: DatabaseUrl, installation: Option<Vec<u8>>) -> Result<Self> {
        let (link, stop) = (Link::new(url), CancellationToken::new());
        let ((tell, told), kept, stopped) = (mpsc::channel(), link.clone(), stop.clone());
        let drive = move || {
            Builder::new_current_thread().enable_all().build().map(|runtime| {
                runtime.block_on(async {
                    let first = kept.find_primary(0).await;
                    let may_wait = installation.filter(|_| first.is_err() && !kept.was_refused());
                    let first = match (first, may_wait) {
                        (Err(error), Some(id)) => {
                            tracing::error!("{error}; starting from what this replica last knew");
                            kept.installation.get_or_init(|| id);
                            Ok(None)
                        }
                        (first, _) => first.map(Some),
                    };
                    drop(tell.send(first.clone().map(|_| Handle::current())));
                    stopped.run_until_cancelled(kept.keep(first.ok()?)).await
                })
            })
        };
        let spawned = thread::Builder::new().name("postgres".into()).spawn(drive);
        spawned.map_err(|error| StateError::Away(error.to_string()))?;
        let runtime = aside(|| told.recv()).unwrap_or(Err(StateError::Away("no thread".into())));
        let runtime = runtime.map_err(|error| match error {
            StateError::Away(cause) => StateError::Unreachable(cause),
            other => other,
        })?;
        Ok(Self {
            link,
            runtime,
            readers: Readers::default(),
            writer: Mutex::default(),
            key: Arc::default(),
            _stop: stop.drop_guard(),
        })
    }

    /// Makes or upgrades the tables. Replicas of an earlier release then stop using them.
    pub fn migrate(&self) -> Result<()> {
        self.transact(schema::migrate_shared)
    }

    /// Whether it has tables. It is an error if they are another release's.
    pub fn has_tables(&self) -> Result<bool> {
        self.read(|tx| {
            if schema::is_blank(tx)? {
                Ok(false)
            } else {
                schema::require_current(tx).map(|()| true)
            }
        })
    }

    /// Refuses any database but the one that a replica's state directory belongs to.
    pub fn require_owner(&self, dir: &Path) -> Result<()> {
        let found = match self.has_tables()? {
            true => self.read(|tx| tx.setting(INSTALLATION))?,
            false => None,
        };
        match found.is_some() && found == StateDir::replica_of(dir)? {
            true => Ok(()),
            false => Err(StateError::Foreign(dir.to_owned())),
        }
    }

    /// The key that seals the signing keys here. It is never stored here.
    pub fn use_key(&self, key: Arc<SealingKey>) {
        self.key.get_or_init(|| key);
    }

    pub fn is_away(&self) -> bool {
        self.link.epoch().is_err()
    }

    pub(super) fn outage(&self) -> Option<StateError> {
        self.link.epoch().err()
    }

    /// Notes a revision that the database once had.
    pub(super) fn has_seen(&self, revision: i64) {
        self.link.inbox.revision.fetch_max(revision, Ordering::Relaxed);
    }

    /// Waits for news from any replica, this one included. Cancel safe.
    pub async fn notifications(&self) -> Vec<ChangeNotification> {
        let open = |notification| match notification {
            ChangeNotification::Message(sealed) => {
                let word = self.key.get()?.open(CHANNEL, &BASE64.decode(sealed).ok()?)?;
                String::from_utf8(word).ok().map(ChangeNotification::Message)
            }
            other => Some(other),
        };
        self.link.inbox.take().await.into_iter().filter_map(open).collect()
    }

    /// Tells the other replicas up to 5 KB, soon and with no promise. It is sealed, since it may be
    /// what someone typed on a console.
    pub fn say(&self, word: &str) {
        let key = self.key.get().filter(|_| !self.is_away());
        let sealed = key.and_then(|key| key.seal(CHANNEL, host::random_bytes(), word.as_bytes()));
        self.link.outbox.put(sealed.map(|it| ChangeNotification::Message(BASE64.encode(it))));
    }

    /// Ties a state directory to this database, so that neither is ever mistaken for a new one.
    pub(super) fn admit(&self, dir: &StateDir) -> Result<()> {
        let mark = StateDir::replica_of(dir.path())?;
        if mark.is_none() && dir.was_used() {
            return Err(StateError::IsEmbedded(dir.path().to_owned()));
        }
        let foreign = || StateError::Foreign(dir.path().to_owned());
        if mark.is_some() && self.read(schema::is_blank)? {
            return Err(foreign());
        }
        let id = self.transact(|tx| {
            schema::migrate_shared(tx)?;
            let id = tx.installation()?;
            if mark.as_ref().is_none_or(|mark| *mark == id) { Ok(id) } else { Err(foreign()) }
        })?;
        if mark.is_none() {
            dir.mark_replica(&id)?;
        }
        self.link.installation.get_or_init(|| id);
        Ok(())
    }

    /// The connection in `place`, or a new one if that is no longer sound.
    fn connected<'a>(
        &self,
        place: &'a mut Option<Connection>,
        patience: Duration,
    ) -> Result<&'a Connection> {
        if let Some(sound) = place.take().filter(Connection::is_sound) {
            return Ok(place.insert(sound));
        }
        let epoch = self.link.epoch()?;
        let open = self.runtime.spawn(self.link.clone().open(epoch.host, CancellationToken::new()));
        let opened =
            futures_executor::block_on(unconstrained(epoch.ended.run_until_cancelled(open)));
        let opened = opened.and_then(std::result::Result::ok);
        Ok(place.insert(Connection {
            session: opened
                .unwrap_or(Err("the connection ended".into()))
                .map_err(StateError::Away)?,
            epoch,
            runtime: self.runtime.clone(),
            patience,
            statements: Default::default(),
            is_broken: false.into(),
            link: self.link.clone(),
            key: self.key.clone(),
        }))
    }

    /// It blocks.
    pub fn read<T, E: From<StateError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.link.epoch()?;
        aside(|| {
            let mut reader = self.readers.take()?;
            let db = self.connected(&mut reader.place, READ_TIME)?;
            // A read keeps nobody waiting, so it may take as long as a backup needs.
            db.batch(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
                 SET LOCAL idle_in_transaction_session_timeout = '10min'",
            )?;
            let result = work(&Tx::new(Db::Shared(db)));
            db.is_broken.set(db.batch("ROLLBACK").is_err());
            result
        })
    }

    /// One transaction, while no other replica writes. It blocks.
    pub fn write<T, E: From<StateError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.write_after(|tx| tx.stop_trusting(WENT_BACK, Timestamp::now()).map(drop), work)
    }

    /// The same. `mend` runs first if the database has gone back in time.
    pub(super) fn write_after<T, E: From<StateError>>(
        &self,
        mend: impl FnOnce(&Tx<'_>) -> Result<()>,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let highest = &self.link.inbox.revision;
        let (result, revision) = self.transact(|tx| {
            // This also fails if a newer replica has upgraded the tables since.
            let (stored, seen) = (schema::revision(tx)?, highest.load(Ordering::Relaxed));
            if stored < seen {
                mend(tx)?;
                tracing::error!("{WENT_BACK}, so automation is paused and every operation is cancelled; check the machines, then run `rackboot automation resume`");
            }
            let result = work(tx)?;
            let counts = |notification: &ChangeNotification| matches!(notification, ChangeNotification::Machine(_) | ChangeNotification::Automation | ChangeNotification::Catalog | ChangeNotification::Revocations | ChangeNotification::Lease(_));
            if !tx.notifications.borrow().iter().any(counts) {
                return Ok((result, stored));
            }
            let revision = stored.max(seen) + 1;
            tx.execute("UPDATE rackboot_schema SET revision = ?", [revision])?;
            tx.announce(ChangeNotification::Revision(revision));
            Ok::<_, E>((result, revision))
        })?;
        highest.fetch_max(revision, Ordering::Relaxed);
        Ok(result)
    }

    fn transact<T, E: From<StateError>>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        aside(|| {
            let mut place = self.writer.lock();
            let db = self.connected(&mut place, WRITE_TIME)?;
            let run = || {
                db.batch(&format!("BEGIN; SELECT pg_advisory_xact_lock({LOCK_CLASS}, {WRITING})"))?;
                let tx = Tx::new(Db::Shared(db));
                let result = work(&tx)?;
                let payloads = pack(self.link.id, &tx.notifications.borrow());
                tx.execute_each("SELECT pg_notify(?, ?)", payloads.iter().map(|it| (CHANNEL, it)))?;
                // A COMMIT alone reports no error when it rolls a failed transaction back.
                db.batch("SELECT 1; COMMIT")?;
                Ok(result)
            };
            run().inspect_err(|_| {
                if db.batch("ROLLBACK").is_err() {
                    db.epoch.ended.cancel();
                }
            })
        })
    }

    pub(super) async fn try_lock(&self, name: &str) -> Result<Option<AdvisoryLock>> {
        let hash = digest(&SHA256, name.as_bytes());
        let key = hash.as_ref().first_chunk().copied().map_or(0, i64::from_be_bytes);
        let (epoch, runtime) = (self.link.epoch()?, self.runtime.clone());
        // In a task, so that a lock which is granted to a caller who has left is still freed.
        let lock = self.runtime.spawn(async move {
            let (sql, values) =
                ("SELECT 1 WHERE pg_try_advisory_lock($1)", [(&key as _, Type::INT8)]);
            let rows = epoch.session.client.query_typed(sql, &values).await;
            let is_granted = !rows.map_err(|error| cause(&error))?.is_empty();
            Ok(is_granted.then(|| AdvisoryLock { key, epoch, runtime }))
        });
        lock.await.unwrap_or_else(|it| Err(it.to_string())).map_err(StateError::Away)
    }
}

pub(super) struct AdvisoryLock {
    key: i64,
    epoch: Arc<Epoch>,
    runtime: Handle,
}

impl AdvisoryLock {
    pub fn is_held(&self) -> bool {
        self.epoch.holds_its_locks()
    }
}

impl Drop for AdvisoryLock {
    fn drop(&mut self) {
        let (key, epoch) = (self.key, self.epoch.clone());
        self.runtime.spawn(async move {
            let values = [(&key as _, Type::INT8)];
            let freed = epoch.session.client.query_typed("SELECT pg_advisory_unlock($1)", &values);
            if freed.await.is_err() {
                epoch.ended.cancel();
            }
        });
    }
}

impl Tx<'_> {
    /// This installation's id, which is made if there is none.
    pub fn installation(&self) -> Result<Vec<u8>> {
        self.setting_or(INSTALLATION, hex::encode(host::random_bytes::<16>()).as_bytes())
    }

    /// A move that was cut short can be finished only while the state is as it was then.
    pub fn forget_move(&self) -> Result<()> {
        if self.is_shared() { Ok(()) } else { self.delete_setting(INSTALLATION).map(drop) }
    }

    /// Whether a server has ever started on this database, or a catalog was put in it.
    pub fn is_in_use(&self) -> Result<bool> {
        Ok(self.setting(INSTALLATION)?.is_some() || self.catalog_revision()? > 0)
    }

    /// Whether it has standbys, and commits without them.
    pub fn has_only_lagging_standbys(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM pg_stat_replication WHERE current_setting('synchronous_standby_names') = ''";
        Ok(self.is_shared() && self.row(sql, (), |_| Ok(()))?.is_some())
    }

    /// How many processes are connected, this one included.
    pub fn replicas(&self) -> Result<i64> {
        if !self.is_shared() {
            return Ok(1);
        }
        let sql = "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database \
                   WHERE datname = current_database() AND locktype = 'advisory' \
                   AND (classid::bigint, objid::bigint, objsubid) = (?, ?, 2)";
        Ok(self.row(sql, [LOCK_CLASS, PRESENT], |row| row.get(0))?.unwrap_or(1))
    }
}
