//! Reads every BMC's power state now and then, but only while someone is looking.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::{
    bmc::Manner,
    boot::MachineRef,
    catalog::Catalog,
    model::{Machine, PowerState, Timestamp},
    power::Power,
};

const PARALLEL: usize = 32;
/// A round stops once nobody has looked for this long.
const UNWATCHED: Duration = Duration::from_secs(30);
/// How often to see whose reading has grown old.
const ROUNDS_APART: Duration = Duration::from_secs(5);

struct Failure {
    machine: Arc<Machine>,
    at: Instant,
    cause: String,
    /// Such as a wrong password, which would lock the account if it were tried every minute.
    is_lasting: bool,
}

pub struct PowerPoll {
    catalog: Arc<Catalog>,
    power: Arc<Power>,
    /// `None` asks no BMC.
    every: Option<Duration>,
    failures: Mutex<HashMap<String, Failure>>,
    wanted: Mutex<Instant>,
    round: Mutex<Option<JoinHandle<()>>>,
}

impl PowerPoll {
    pub fn new(catalog: Arc<Catalog>, power: Arc<Power>, every: Option<Duration>) -> Arc<Self> {
        let (failures, round) = Default::default();
        Arc::new(Self {
            catalog,
            power,
            every,
            failures,
            round,
            wanted: Mutex::new(Instant::now()),
        })
    }

    /// Says that someone is looking.
    pub fn want(self: &Arc<Self>) {
        *self.wanted.lock() = Instant::now();
        let mut round = self.round.lock();
        if let Some(every) = self.every
            && round.as_ref().is_none_or(JoinHandle::is_finished)
        {
            *round = Some(tokio::spawn(self.clone().read_all(every)));
        }
    }

    /// The last reading, unless the BMC has failed since. A machine that was `heard` after it is on.
    pub fn power(&self, subject: &MachineRef, heard: Option<Timestamp>) -> Option<PowerState> {
        let (state, age) = self.reading(subject.declared.as_ref()?)?;
        if heard.is_some_and(|at| Timestamp::now().since(at) < age) {
            return Some(PowerState::On);
        }
        self.failure(subject).is_none().then_some(state)
    }

    pub fn has_answered_since(&self, subject: &MachineRef, time: Timestamp) -> bool {
        let reading = subject.declared.as_ref().and_then(|machine| self.reading(machine));
        reading.is_some_and(|(_, age)| age < Timestamp::now().since(time))
    }

    /// Why its power cannot be read.
    pub fn failure(&self, subject: &MachineRef) -> Option<String> {
        self.with_failure(subject.declared.as_ref()?, |it| it.cause.clone())
    }

    fn reading(&self, machine: &Machine) -> Option<(PowerState, Duration)> {
        self.power.bmcs.last_power_state(machine.bmc.as_ref()?)
    }

    /// A failure stands until the machine is edited, or someone else's command reaches its BMC.
    fn with_failure<T>(
        &self,
        machine: &Arc<Machine>,
        read: impl FnOnce(&Failure) -> T,
    ) -> Option<T> {
        let failures = self.failures.lock();
        let failure = failures.get(&machine.name).filter(|it| Arc::ptr_eq(&it.machine, machine))?;
        let since = failure.at.elapsed();
        self.reading(machine).is_none_or(|(_, age)| age >= since).then(|| read(failure))
    }

    async fn read_all(self: Arc<Self>, every: Duration) {
        let snapshot = self.catalog.snapshot();
        self.failures.lock().retain(|name, _| snapshot.machines.get(name).is_some());
        let machines: Vec<_> =
            snapshot.machines.iter().filter(|it| it.bmc.is_some()).cloned().collect();
        let reads = stream::iter(machines).for_each_concurrent(PARALLEL, |machine| {
            let poll = self.clone();
            async move { poll.read_if_due(machine, every).await }
        });
        reads.await;
        tokio::time::sleep(ROUNDS_APART.min(every)).await;
    }

    async fn read_if_due(&self, machine: Arc<Machine>, every: Duration) {
        tokio::task::consume_budget().await;
        let is_held = self.with_failure(&machine, |it| it.is_lasting || it.at.elapsed() < every);
        if is_held == Some(true)
            || self.reading(&machine).is_some_and(|(_, age)| age < every)
            || self.wanted.lock().elapsed() > UNWATCHED
        {
            return;
        }
        let subject = MachineRef::of_machine(&machine);
        let Ok(config) = self.power.bmc_of(&subject) else { return };
        let read = async {
            let mut bmc = self.power.connect(&subject, &config, Manner::InTurn).await?;
            let state = bmc.power_state().await;
            bmc.close().await;
            state
        };
        if let Err(error) = read.await {
            let (cause, is_lasting) = (error.to_string(), error.cause.is_lasting());
            let failure = Failure { machine, at: Instant::now(), cause, is_lasting };
            self.failures.lock().insert(failure.machine.name.clone(), failure);
        }
    }
}
