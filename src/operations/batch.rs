//! Running many jobs: a limited number at once, and never powered on together.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};

use super::{
    Operations,
    job::{Done, Job, Progress},
};
use crate::{
    boot::{Batch, MachineRef, OrderedHardware, Refusal, Result},
    model::MachineAction,
};

/// Events that may wait for a slow caller. More are left to the timeline.
const BACKLOG: usize = 4096;
/// How soon an order that is cancelled gives back its turn to restart.
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub fn channel() -> (mpsc::Sender<Progress>, mpsc::Receiver<Progress>) {
    mpsc::channel(BACKLOG)
}

/// What one job does.
pub trait Work: Send + Sync + 'static {
    /// The id of its operation. Such work goes on when its caller leaves, and other work does not
    /// begin.
    fn operation(&self) -> Option<String>;
    /// The server that it was stored for, if it was.
    fn hardware(&self) -> Option<OrderedHardware>;
    /// Whether it is to restart the machine, if that has a BMC.
    fn restarts(&self, operations: &Operations) -> bool;
    fn run(self, job: &Job) -> impl Future<Output = Result<Done>> + Send;
}

/// Returns once every job that began has ended.
pub async fn run_all<W: Work>(
    operations: Arc<Operations>,
    (action, batch): (MachineAction, Batch),
    all: Vec<(MachineRef, W)>,
    progress: mpsc::Sender<Progress>,
) {
    let places = Arc::new(Semaphore::new(batch.parallel.clamp(1, all.len().max(1))));
    let mut jobs = tokio::task::JoinSet::new();
    for (subject, work) in all {
        let operation = work.operation();
        let turn = async {
            let place = places.clone().acquire_owned().await;
            let restarts = || subject.has_bmc() && work.restarts(&operations);
            let mut turn = pin!(operations.staggers.restart.wait(batch.stagger));
            while restarts() && timeout(LOOK_EVERY, &mut turn).await.is_err() {}
            place.map_err(Refusal::broken)
        };
        let place = tokio::select! {
            biased;
            () = progress.closed(), if operation.is_none() => break,
            () = operations.shutdown.begun() => Err(Refusal::unavailable(match operation {
                None => "the server is stopping; try again once it is back",
                Some(_) => "the server is stopping; the operation is queued, and goes on once it is back, unless you run `rackboot operation cancel`",
            })),
            place = turn => place,
        };
        let (operations, progress, stagger) = (operations.clone(), progress.clone(), batch.stagger);
        let (hardware, places) =
            (work.hardware().unwrap_or_else(|| subject.hardware()), Default::default());
        let job = Job { operations, subject, hardware, action, progress, stagger, places };
        let (frees, is_command) = (batch.frees_place_at_power_on, operation.is_none());
        jobs.spawn(async move {
            let place = place.map(|place| job.hold(place, frees));
            let result = match &place {
                Ok(_) => work.run(&job).await,
                Err(refusal) => Err(job.cannot(refusal.clone())),
            };
            job.operations.metrics.task(action.metric(), result.is_ok());
            drop(job.progress.send(Progress::Result(job.subject.name, operation, result)).await);
        });
        while jobs.try_join_next().is_some() {}
        if is_command {
            // The first BMCs are already at work while the rest are begun.
            tokio::task::yield_now().await;
        }
    }
    while jobs.join_next().await.is_some() {}
}
