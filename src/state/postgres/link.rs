//! Finding the primary, noticing when it has gone, and finding it again.

use std::{
    future::poll_fn,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Client, error::SqlState, types::Type};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    DatabaseUrl,
    error::{cause, is_outage},
    names::{CHANNEL, INSTALLATION, LOCK_CLASS, PRESENT},
    tls,
};
use crate::{
    model::Timestamp,
    state::{
        ChangeNotification, Result, StateError,
        notifications::{Mailbox, pack},
        version,
    },
};

const CONNECT_TIME: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(1);
const ANSWER_TIME: Duration = Duration::from_secs(5);
const NO_COMMIT: &str = "it does not answer, or cannot commit for want of its standby";
const RETRY: Duration = Duration::from_millis(250);
/// Well short of the `idle_session_timeout` after which the database frees a silent replica's locks.
const LOCKS_HOLD_FOR: Duration = Duration::from_secs(8);
/// Replicas judge each other's leases, tickets and tokens by their own clocks.
const SKEW: Duration = Duration::from_secs(10);

/// A replica that freezes or is cut off must not keep the others waiting. An answer must mean that
/// the write is on disk, and on a synchronous standby's if there is one.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '5s'; SET lock_timeout = '8s'; \
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = 'error'; \
    SET idle_session_timeout = 0; SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; \
    SET tcp_user_timeout = '15s'; \
    SELECT set_config('synchronous_commit', 'on', false) \
    WHERE current_setting('synchronous_commit') IN ('off', 'local')";

/// Only the primary that the standby follows can commit a row lock. One that was replaced, or whose
/// synchronous standby is gone, goes on answering reads.
const PROBE: &str = "SELECT version, (extract(epoch FROM clock_timestamp()) * 1000)::bigint \
    FROM rackboot_schema FOR KEY SHARE";

pub struct Link {
    url: DatabaseUrl,
    /// Tells this replica's news and events from the others'.
    pub id: i64,
    /// Or why there is none.
    epoch: Mutex<std::result::Result<Arc<Epoch>, String>>,
    /// What any host must hold, once the first was seen to.
    pub installation: OnceLock<Vec<u8>>,
    /// A host has answered, and one side would not have the other.
    was_refused: AtomicBool,
    pub inbox: Mailbox,
    pub outbox: Mailbox,
}

pub struct Session {
    pub client: Client,
    driver: AbortOnDropHandle<()>,
}

/// One unbroken stay on one host.
pub struct Epoch {
    pub host: usize,
    /// Holds this replica's locks.
    pub session: Session,
    /// Apart, since a session that has news for a frozen replica is not idle, and would keep its locks.
    listener: Session,
    pub ended: CancellationToken,
    /// When the last heartbeat that got its answer was sent.
    heard: Mutex<Instant>,
}

impl Epoch {
    pub fn holds_its_locks(&self) -> bool {
        !self.ended.is_cancelled() && self.heard.lock().elapsed() < LOCKS_HOLD_FOR
    }
}

impl Link {
    pub fn new(url: DatabaseUrl) -> Arc<Self> {
        let (installation, was_refused, inbox, outbox) = Default::default();
        let (id, epoch) = (fastrand::i64(..) | 1, Mutex::new(Err("not connected yet".into())));
        Arc::new(Self { url, id, epoch, installation, was_refused, inbox, outbox })
    }

    pub fn epoch(&self) -> Result<Arc<Epoch>> {
        self.epoch.lock().clone().map_err(StateError::Away)
    }

    pub fn was_refused(&self) -> bool {
        self.was_refused.load(Ordering::Relaxed)
    }

    fn refused(&self, cause: String) -> String {
        self.was_refused.store(true, Ordering::Relaxed);
        cause
    }

    /// `ended` is cancelled when the connection is.
    pub async fn open(
        self: Arc<Self>,
        host: usize,
        ended: CancellationToken,
    ) -> std::result::Result<Session, String> {
        let (name, config) = &self.url.hosts[host];
        let open = async {
            let tls = tls::connector(&self.url.tls)
                .map_err(|error| self.refused(format!("{error:#}")))?;
            let (client, mut connection) =
                config.connect(tls).await.map_err(|error| match is_outage(&error) {
                    true => cause(&error),
                    false if error.code().is_none() => {
                        self.refused(cause(&error) + self.url.tls.advice())
                    }
                    false => self.refused(cause(&error)),
                })?;
            let link = self.clone();
            let driver = AbortOnDropHandle::new(tokio::spawn(async move {
                let _ended = ended.drop_guard();
                while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                    if let AsyncMessage::Notification(it) = message {
                        link.inbox.unpack(link.id, it.payload());
                    }
                }
            }));
            client.batch_execute(SESSION).await.map_err(|error| match cause(&error) {
                old if old.contains("idle_session_timeout") => "it is older than version 14".into(),
                other => other,
            })?;
            Ok::<_, String>(Session { client, driver })
        };
        let opened = timeout(CONNECT_TIME, open).await.unwrap_or(Err("no answer".into()));
        opened.map_err(|cause| format!("{name}: {cause}"))
    }

    async fn begin(self: &Arc<Self>, host: usize) -> std::result::Result<Arc<Epoch>, String> {
        let (ended, heard) = (CancellationToken::new(), Mutex::new(Instant::now()));
        let open = || self.clone().open(host, ended.clone());
        let (session, listener) = tokio::try_join!(open(), open())?;
        let epoch = Epoch { host, session, listener, ended, heard };
        let prepared = timeout(ANSWER_TIME, self.prepare(&epoch)).await;
        let Err(cause) = prepared.unwrap_or(Err(NO_COMMIT.into())) else {
            return Ok(Arc::new(epoch));
        };
        self.leave(&epoch);
        Err(format!("{}: {cause}", self.url.hosts[host].0))
    }

    async fn prepare(&self, epoch: &Epoch) -> std::result::Result<(), String> {
        let client = &epoch.session.client;
        let present = format!("SELECT pg_advisory_lock_shared({LOCK_CLASS}, {PRESENT})");
        for (client, sql) in
            [(&epoch.listener.client, format!("LISTEN {CHANNEL}")), (client, present)]
        {
            let sql = format!("SET idle_session_timeout = '15s'; {sql}");
            client.batch_execute(&sql).await.map_err(|it| cause(&it))?;
        }
        if let Err(cause) = probe(epoch).await {
            return Err(if client.is_closed() { cause } else { self.refused(cause) });
        }
        // An empty database would have every machine as never installed.
        let Some(ours) = self.installation.get() else { return Ok(()) };
        let sql = "SELECT 1 FROM settings WHERE name = $1 AND value = $2";
        match client.query_opt(sql, &[&INSTALLATION, ours]).await {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err("it holds another installation".to_owned()),
            Err(error) => Err(cause(&error)),
        }
    }

    /// A probe that waits for a standby does not notice that we have gone, so it is cancelled.
    fn leave(&self, epoch: &Epoch) {
        epoch.ended.cancel();
        [&epoch.session, &epoch.listener].iter().for_each(|it| it.driver.abort());
        let (probe, tls) = (epoch.session.client.cancel_token(), tls::connector(&self.url.tls));
        tokio::spawn(timeout(
            CONNECT_TIME,
            async move { probe.cancel_query(tls.ok()?).await.ok() },
        ));
    }

    /// Tries each host once, from `first` on.
    pub async fn find_primary(self: &Arc<Self>, first: usize) -> Result<Arc<Epoch>> {
        let (count, mut causes) = (self.url.hosts.len(), Vec::new());
        for host in (first..first + count).map(|it| it % count) {
            match self.begin(host).await {
                Ok(epoch) => {
                    *self.epoch.lock() = Ok(epoch.clone());
                    return Ok(epoch);
                }
                Err(cause) => causes.push(cause),
            }
        }
        *self.epoch.lock() = Err(causes.join("; "));
        self.epoch()
    }

    /// It never returns.
    pub async fn keep(self: Arc<Self>, mut current: Option<Arc<Epoch>>) {
        loop {
            let mut next = 0;
            if let Some(epoch) = current {
                let why = tokio::select! {
                    why = beat(&epoch) => why,
                    why = self.send_words(&epoch) => why,
                    () = epoch.ended.cancelled() => "the connection ended".into(),
                };
                let why = format!("{}: {why}", self.url.hosts[epoch.host].0);
                tracing::error!("lost the database at {why}; serving only what needs no write");
                *self.epoch.lock() = Err(why);
                self.leave(&epoch);
                // The next host comes first: one that was replaced may still say that it is the primary.
                next = epoch.host + 1;
            }
            let mut said = String::new();
            let epoch = loop {
                sleep(RETRY).await;
                match self.find_primary(next).await.map_err(|it| it.to_string()) {
                    Ok(epoch) => break epoch,
                    Err(error) if error == said => {}
                    Err(error) => {
                        tracing::warn!("{error}");
                        said = error;
                    }
                }
            };
            tracing::info!("the database is back, at {}", self.url.hosts[epoch.host].0);
            self.inbox.put([ChangeNotification::Missed]);
            current = Some(epoch);
        }
    }

    /// Returns why it cannot go on.
    async fn send_words(&self, epoch: &Epoch) -> String {
        loop {
            for payload in pack(self.id, &self.outbox.take().await) {
                let values = [(&CHANNEL as _, Type::TEXT), (&payload as _, Type::TEXT)];
                let sent = epoch.listener.client.query_typed("SELECT pg_notify($1, $2)", &values);
                if let Err(error) = sent.await {
                    return cause(&error);
                }
            }
        }
    }
}

/// Returns the database's time, if it has tables yet.
async fn probe(epoch: &Epoch) -> std::result::Result<Option<Timestamp>, String> {
    epoch.listener.client.batch_execute("").await.map_err(|it| cause(&it))?;
    let rows = match epoch.session.client.query_typed(PROBE, &[]).await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => return Ok(None),
        rows => rows.map_err(|it| cause(&it))?,
    };
    let column = |at: usize| rows.first().and_then(|row| row.try_get(at).ok());
    version::known(column(0).unwrap_or(0)).map_err(|it| it.to_string())?;
    Ok(column(1).map(Timestamp))
}

/// Returns why the host no longer counts.
async fn beat(epoch: &Epoch) -> String {
    let mut was_skewed = false;
    loop {
        let (sent, before) = (Instant::now(), Timestamp::now());
        let theirs = match timeout(ANSWER_TIME, probe(epoch)).await {
            Ok(Ok(time)) => time.unwrap_or(before),
            Ok(Err(cause)) => return cause,
            Err(_) => return NO_COMMIT.into(),
        };
        *epoch.heard.lock() = sent;
        let skew = before.since(theirs).max(theirs.since(Timestamp::now()));
        if !std::mem::replace(&mut was_skewed, skew > SKEW) && was_skewed {
            tracing::warn!(
                "this host's clock is {} s from the database's, so leases may overlap; run NTP on both",
                skew.as_secs()
            );
        }
        sleep(HEARTBEAT).await;
    }
}
