//! One queue for each BMC, and what is remembered about it between logins.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Mutex as Queue, OwnedMutexGuard},
    time::{Instant, sleep_until},
};

use super::{Cause, rmcp::Suite, sdr_cache::SdrCache};
use crate::model::PowerState;

/// Past this many BMCs, idle ones are forgotten.
const REMEMBERED: usize = 1 << 18;
/// Leisurely work lets the queue go ahead this often.
const STINT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Memory {
    pub suite: Option<Suite>,
    /// The maker's IANA enterprise number.
    pub vendor: Option<u32>,
    /// Where to log in, on a Redfish service that takes only sessions.
    pub sessions: Option<String>,
    /// The path of a Redfish service's only system.
    pub system: Option<String>,
    pub sdr: SdrCache,
    /// By Redfish system, since one BMC may have several.
    pub power: HashMap<Option<String>, (PowerState, Instant)>,
    last_command: Option<Instant>,
}

#[derive(Default)]
pub struct Entry {
    queue: Arc<Queue<()>>,
    /// Leisurely work keeps its login while others go ahead, so only one may take a slot.
    leisurely: Arc<Queue<()>>,
    pub memory: Mutex<Memory>,
}

#[derive(Default)]
pub struct Queues(Mutex<HashMap<(String, u16), Arc<Entry>>>);

impl Queues {
    pub fn get(&self, host: &str, port: u16) -> Option<Arc<Entry>> {
        self.0.lock().get(&(host.to_ascii_lowercase(), port)).cloned()
    }

    pub fn entry(&self, host: &str, port: u16) -> Arc<Entry> {
        let mut entries = self.0.lock();
        if entries.len() >= REMEMBERED {
            entries.retain(|_, entry| Arc::strong_count(entry) > 1);
        }
        entries.entry((host.to_ascii_lowercase(), port)).or_default().clone()
    }
}

/// Says whether a claim on a BMC still holds. To drop it gives the BMC up.
pub type Hold = Box<dyn Fn() -> bool + Send + Sync>;
/// Waits until no other replica has the BMC of this name.
pub type Arbiter = Arc<dyn Fn(String) -> BoxFuture<'static, Result<Hold, Cause>> + Send + Sync>;

/// The right to talk to one BMC. The default belongs to no queue.
#[derive(Default)]
pub struct BmcLock {
    entry: Arc<Entry>,
    pacing: Duration,
    arbiter: Option<(Arbiter, String)>,
    place: Mutex<Option<Place>>,
    leisurely: Option<OwnedMutexGuard<()>>,
}

struct Place {
    claim: Option<Hold>,
    since: Instant,
    _head: OwnedMutexGuard<()>,
}

impl BmcLock {
    pub async fn wait(
        entry: Arc<Entry>,
        pacing: Duration,
        arbiter: Option<(Arbiter, String)>,
        is_leisurely: bool,
    ) -> Result<Arc<Self>, Cause> {
        let leisurely = match is_leisurely {
            true => Some(entry.leisurely.clone().lock_owned().await),
            false => None,
        };
        let lock = Self { entry, pacing, arbiter, place: Mutex::default(), leisurely };
        lock.queue().await.map(|()| Arc::new(lock))
    }

    async fn queue(&self) -> Result<(), Cause> {
        let head = self.entry.queue.clone().lock_owned().await;
        let claim = match &self.arbiter {
            Some((arbiter, name)) => Some(arbiter(name.clone()).await?),
            None => None,
        };
        *self.place.lock() = Some(Place { claim, since: Instant::now(), _head: head });
        Ok(())
    }

    /// Asked before each change, so that two replicas never drive one BMC.
    pub fn check(&self) -> Result<(), Cause> {
        match &*self.place.lock() {
            Some(Place { claim: Some(holds), .. }) if !holds() => Err(Cause::Other(
                "this replica lost the database, and so its turn; check the machine's power, and try again".into(),
            )),
            _ => Ok(()),
        }
    }

    /// Lets the next in the queue go ahead.
    pub fn release(&self) {
        self.place.lock().take();
    }

    /// Lets the queue go ahead during a wait, and then joins its end.
    pub async fn stand_aside<T>(&self, wait: impl Future<Output = T>) -> Result<T, Cause> {
        self.release();
        let outcome = wait.await;
        self.queue().await.map(|()| outcome)
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.entry.memory.lock()
    }

    /// Waits until the BMC may be sent another command.
    pub async fn pace(&self) {
        let is_long = self.place.lock().as_ref().is_some_and(|it| it.since.elapsed() > STINT);
        if is_long && self.leisurely.is_some() {
            // Without the database it goes on out of turn, which does a reader no harm.
            drop(self.stand_aside(async {}).await);
        }
        let last = self.memory().last_command;
        if let Some(last) = last.filter(|_| !self.pacing.is_zero()) {
            sleep_until(last + self.pacing).await;
        }
        self.memory().last_command = Some(Instant::now());
    }
}
