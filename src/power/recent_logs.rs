//! The latest reading of each stalled machine's log.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{bmc::LogEvent, model::Machine, snapshot::Snapshot};

/// A follower of a timeline asks every two seconds, and a BMC is not asked so often.
const FRESH: Duration = Duration::from_secs(15);

/// It gives `None` if the login was refused.
type Read = BoxFuture<'static, Option<Vec<LogEvent>>>;

struct Reading {
    machine: Arc<Machine>,
    begun: Instant,
    read: Shared<Read>,
}

#[derive(Default)]
pub struct RecentLogs(Mutex<HashMap<String, Reading>>);

impl RecentLogs {
    /// One that is fresh or under way, or else a new one; and when it began.
    pub fn reading(
        &self,
        snapshot: &Snapshot,
        machine: &Arc<Machine>,
        begin: impl FnOnce() -> Read,
    ) -> (Instant, Shared<Read>) {
        let mut all = self.0.lock();
        all.retain(|name, it| match it.read.clone().now_or_never() {
            Some(Some(_)) => it.begun.elapsed() < FRESH,
            // A refused login is not tried again until the machine is edited.
            _ => snapshot.machines.get(name).is_some_and(|now| Arc::ptr_eq(now, &it.machine)),
        });
        let new =
            || Reading { machine: machine.clone(), begun: Instant::now(), read: begin().shared() };
        let reading = all.entry(machine.name.clone()).or_insert_with(new);
        (reading.begun, reading.read.clone())
    }
}
