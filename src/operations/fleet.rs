//! Commands to many machines' BMCs. They write no disk, so none is stored.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    Operations,
    batch::{self, Work},
    job::{Done, Job, Progress},
    watch::FIRST_REQUEST,
};
use crate::{
    boot::{Batch, Cancellation, MachineEvent, MachineRef, OrderedHardware, Refusal, Result, Wait},
    model::{BootDevice, EventKind, MachineAction, Outcome, PowerAction, Stage},
};

/// How many BMCs are asked at once whether they answer.
const PROBES: usize = 1024;
/// A BMC that takes longer to answer loses its machine's turn in the order.
const PROMPT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Task {
    /// A state that was read within `max_age` will do.
    Status { max_age: Duration },
    /// `timeout` replaces the usual limit of each wait.
    Power { action: PowerAction, boot: Option<BootDevice>, timeout: Option<Duration> },
    /// The URL of an image for the virtual CD drive. With none, the drive is emptied.
    Media(Option<String>),
    /// With no device, the override is cleared.
    BootDevice { device: Option<BootDevice>, persistent: bool },
}

impl Task {
    fn restarts(&self) -> bool {
        matches!(
            self,
            Self::Power { action: PowerAction::Cycle, .. } | Self::Power { boot: Some(_), .. }
        )
    }

    fn action(&self) -> MachineAction {
        match self {
            Self::Status { .. } => MachineAction::Status,
            Self::Power { action, .. } => (*action).into(),
            Self::Media(_) => MachineAction::Media,
            Self::BootDevice { .. } => MachineAction::BootDevice,
        }
    }
}

struct Command {
    task: Task,
    caller: Arc<str>,
    turn: Option<Turn>,
}

/// A machine's turn for one of the places, which it takes only once its BMC has answered.
struct Turn {
    places: Arc<Semaphore>,
    frees_place_at_power_on: bool,
    restarts: bool,
    /// Closed once the machine before it has a place, or has lost its turn.
    previous: oneshot::Receiver<()>,
    next: oneshot::Sender<()>,
}

/// `None` if the job holds it.
type Place = Option<OwnedSemaphorePermit>;

impl Turn {
    async fn wait(self, job: &Job) -> Result<Place> {
        let Self { places, frees_place_at_power_on, restarts, previous, next } = self;
        let (deadline, mut next) = (Instant::now() + PROMPT, Some(next));
        let (answered, mut answer) = oneshot::channel::<Result<()>>();
        let probe = async {
            let outcome = match job.connect(None).await {
                Ok(bmc) => {
                    bmc.close().await;
                    Ok(())
                }
                Err(refusal) => Err(refusal),
            };
            drop(answered.send(outcome));
        };
        let place = async {
            let _ = previous.await;
            let outcome = tokio::select! {
                biased;
                outcome = &mut answer => outcome,
                () = sleep_until(deadline) => {
                    drop(next.take());
                    answer.await
                }
            };
            outcome.map_err(Refusal::broken)??;
            let place = places.acquire_owned().await.map_err(Refusal::broken)?;
            if restarts {
                job.operations.staggers.restart.wait(job.stagger).await;
            }
            Ok(job.hold(place, frees_place_at_power_on))
        };
        tokio::join!(probe, place).1
    }
}

/// Gives the BMC's failure in place of a place. It fails itself if the machine is to be left alone.
async fn queue(job: &Job, turn: Turn) -> Result<Result<Place>> {
    let left = |why| Err(job.cannot(Refusal::unavailable(why)));
    tokio::select! {
        biased;
        () = job.progress.closed() => left("its caller has left"),
        () = job.operations.shutdown.begun() => left("the server is stopping; try again once it is back"),
        place = turn.wait(job) => Ok(place),
    }
}

impl Work for Command {
    fn operation(&self) -> Option<String> {
        None
    }

    fn hardware(&self) -> Option<OrderedHardware> {
        None
    }

    /// One with a turn is spaced by that, so that a dead BMC leaves no gap.
    fn restarts(&self, _: &Operations) -> bool {
        self.task.restarts() && self.turn.is_none()
    }

    async fn run(self, job: &Job) -> Result<Done> {
        let (Self { task, caller, turn }, operations) = (self, &job.operations);
        let place = match turn {
            Some(turn) => Some(queue(job, turn).await?),
            None => None,
        };
        if !matches!(task, Task::Status { .. }) {
            let asked = format!("{caller} asked for {}", job.action.noun());
            operations.timeline.record_for(&job.name(), EventKind::Asked, Outcome::Done, asked);
            operations.timeline.flush().await;
        }
        let failed = |refusal| job.failed(refusal);
        match task {
            Task::Status { max_age } => {
                job.power_status(max_age).await.map_err(|refusal| job.cannot(refusal))
            }
            Task::Media(image) => job.media(image.as_deref()).await.map_err(failed),
            Task::BootDevice { device, persistent } => {
                job.boot_device(device, persistent).await.map_err(failed)
            }
            Task::Power { action, boot, timeout } => {
                // Whoever switches a machine off does not expect it to be wiped when it next starts.
                // It comes first, so that it holds even if the BMC fails, or there is none.
                let is_cancelled = action == PowerAction::Off && {
                    let reason = format!("{caller} asked for power off");
                    let how = Cancellation::PowerOff;
                    job.amend(MachineEvent::Cancelled { operation: None, how, reason })
                        .await
                        .map_err(failed)?
                };
                let switched = match &place {
                    Some(Err(refusal)) => Err(refusal.clone()),
                    _ => job.power(action, boot, timeout).await,
                };
                let (done, events) =
                    switched.map_err(|refusal| match is_cancelled {
                        true => failed(refusal.reworded(format_args!(
                            "{refusal}. Its order is cancelled all the same"
                        ))),
                        false => failed(refusal),
                    })?;
                let store = operations.records.store().ok().filter(|_| is_cancelled);
                if let Some(warning) = store.and_then(|store| store.deferral_warning()) {
                    let detail =
                        format!("{}, and its order is cancelled, but {warning}", done.detail);
                    return Ok(Done { detail, ..done });
                }
                let Some(events) = events.filter(|_| boot == Some(BootDevice::Network)) else {
                    return Ok(done);
                };
                let wait =
                    Wait { timeout: timeout.unwrap_or(FIRST_REQUEST.timeout), ..FIRST_REQUEST };
                job.wait(events, (Stage::Power, wait), None).await
            }
        }
    }
}

impl Operations {
    /// Carries a command out in the background, with one result for each machine.
    ///
    /// Once the receiver is dropped no more machines are begun. Those that were are finished,
    /// since stopping half way could leave one switched off.
    pub fn command(
        self: &Arc<Self>,
        subjects: Vec<MachineRef>,
        task: Task,
        (caller, mut pace): (&str, Batch),
    ) -> mpsc::Receiver<Progress> {
        let ((progress, receiver), caller) = (batch::channel(), Arc::<str>::from(caller));
        // No change of power queues behind BMCs that will never answer.
        let (restarts, frees_place_at_power_on) = (task.restarts(), pace.frees_place_at_power_on);
        let queues =
            subjects.len() > if restarts && !pace.stagger.is_zero() { 1 } else { pace.parallel };
        let places = (queues && matches!(task, Task::Power { .. }))
            .then(|| Arc::new(Semaphore::new(pace.parallel.max(1))));
        if places.is_some() {
            pace.parallel += PROBES;
        }
        let mut last = oneshot::channel().1;
        let command = |subject| {
            let turn = places.clone().map(|places| {
                let (next, following) = oneshot::channel();
                let previous = std::mem::replace(&mut last, following);
                Turn { places, frees_place_at_power_on, restarts, previous, next }
            });
            (subject, Command { task: task.clone(), caller: caller.clone(), turn })
        };
        let all = subjects.into_iter().map(command).collect();
        tokio::spawn(batch::run_all(self.clone(), (task.action(), pace), all, progress));
        receiver
    }
}
