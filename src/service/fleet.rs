//! One action on many machines: a limited number at once, and never powered on together.

use std::{fmt::Display, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    time::{Instant, sleep_until},
};

use super::{Behalf, Result, Service, Wait};
use crate::{
    boot::{Refusal, Subject},
    model::{BootDevice, Event, Mark, Outcome, PowerAction, PowerState, Stage, Timestamp, Topic},
};

/// Events that may wait for a slow caller. More are left to the timeline.
const BACKLOG: usize = 4096;

#[derive(Clone)]
pub enum Task {
    /// A state that was read within `max_age` will do.
    Status {
        max_age: Duration,
    },
    /// `timeout` replaces the usual limit of each wait.
    Power {
        action: PowerAction,
        boot: Option<BootDevice>,
        timeout: Option<Duration>,
    },
    /// The URL of an image for the virtual CD drive. With none, the drive is emptied.
    Media(Option<String>),
    /// With no device, the override is cleared.
    BootDevice {
        device: Option<BootDevice>,
        persistent: bool,
    },
    Provision(Option<Wait>, Behalf),
    Release {
        power_on: bool,
        skip_hooks: bool,
        owner: String,
        keep_secrets: bool,
    },
}

impl Task {
    fn name(&self) -> &'static str {
        match self {
            Self::Status { .. } => "status",
            Self::Power { .. } => "power",
            Self::Media(_) => "media",
            Self::BootDevice { .. } => "bootdev",
            Self::Provision(..) => "provision",
            Self::Release { .. } => "release",
        }
    }

    /// The words for "cannot … node1", and for "asked for …".
    fn words(&self) -> (&'static str, &'static str) {
        match self {
            Self::Status { .. } => ("read the power state of", "the power state"),
            Self::Power { action: PowerAction::On, .. } => ("power on", "power on"),
            Self::Power { action: PowerAction::Off, .. } => ("power off", "power off"),
            Self::Power { action: PowerAction::Cycle, .. } => ("power cycle", "a power cycle"),
            Self::Power { action: PowerAction::Soft, .. } => ("shut down", "a shutdown"),
            Self::Media(_) => ("change the virtual CD of", "a change of virtual CD"),
            Self::BootDevice { .. } => ("set the boot device of", "a change of boot device"),
            Self::Provision(..) => ("provision", "a provision"),
            Self::Release { .. } => ("release", "a release"),
        }
    }
}

pub struct Order {
    pub task: Task,
    /// Who asked.
    pub caller: String,
    pub parallel: usize,
    pub stagger: Duration,
}

/// What became of one machine.
pub struct Done {
    pub power: Option<PowerState>,
    pub changed: bool,
    pub detail: String,
    /// A shutdown was forced, or its hooks are not known to have run.
    pub unclean: bool,
}

impl Done {
    pub fn new(power: Option<PowerState>, changed: bool, detail: impl Into<String>) -> Self {
        Self { power, changed, detail: detail.into(), unclean: false }
    }
}

pub enum Progress {
    Event(Event),
    Result(String, Result<Done>),
}

/// Lets callers through in order, with a gap between them.
pub(super) struct Stagger {
    gap: Duration,
    next: Mutex<Instant>,
}

impl Stagger {
    fn new(gap: Duration) -> Self {
        Self { gap, next: Mutex::new(Instant::now()) }
    }

    pub async fn wait(&self) {
        let turn = {
            let mut next = self.next.lock();
            let turn = Instant::now().max(*next);
            *next = turn + self.gap;
            turn
        };
        sleep_until(turn).await;
    }
}

/// One machine's part in an order.
pub(super) struct Job {
    pub service: Arc<Service>,
    pub subject: Subject,
    pub progress: mpsc::Sender<Progress>,
    /// Waited for before the power goes on.
    pub inrush: Arc<Stagger>,
    order: Arc<Order>,
}

impl Service {
    /// Carries an order out in the background, with one result for each machine.
    ///
    /// Once the receiver is dropped no more machines are begun. Those that were are finished,
    /// since stopping half way could leave one switched off.
    pub fn order(
        self: &Arc<Self>,
        subjects: Vec<Subject>,
        order: Order,
    ) -> mpsc::Receiver<Progress> {
        let (progress, receiver) = mpsc::channel(BACKLOG);
        tokio::spawn(self.clone().begin_each(subjects, Arc::new(order), progress));
        receiver
    }

    async fn begin_each(
        self: Arc<Self>,
        subjects: Vec<Subject>,
        order: Arc<Order>,
        progress: mpsc::Sender<Progress>,
    ) {
        let places = Arc::new(Semaphore::new(order.parallel));
        let inrush = Arc::new(Stagger::new(order.stagger));
        // Restarts begin apart too, so that no machine sits switched off in a long queue.
        let restarts = matches!(
            order.task,
            Task::Provision(..)
                | Task::Power { action: PowerAction::Cycle, .. }
                | Task::Power { boot: Some(_), .. }
        );
        let starts = Stagger::new(if restarts { order.stagger } else { Duration::ZERO });
        for subject in subjects {
            let turn = async {
                let place = places.clone().acquire_owned().await;
                starts.wait().await;
                place.map_err(Refusal::broken)
            };
            let place = tokio::select! {
                biased;
                () = progress.closed() => return,
                () = self.stopping() => Err(Refusal::unavailable("the server is stopping; try again once it is back")),
                place = turn => place,
            };
            let job = Job {
                service: self.clone(),
                subject,
                progress: progress.clone(),
                inrush: inrush.clone(),
                order: order.clone(),
            };
            tokio::spawn(async move {
                let result = match &place {
                    Ok(_) => job.run().await,
                    Err(refusal) => Err(job.cannot(refusal.clone())),
                };
                job.service.metrics.task(job.order.task.name(), result.is_ok());
                drop(job.progress.send(Progress::Result(job.subject.name, result)).await);
            });
        }
    }
}

impl Job {
    async fn run(&self) -> Result<Done> {
        let task = self.order.task.clone();
        if !matches!(task, Task::Status { .. }) {
            let asked = format!("{} asked for {}", self.order.caller, task.words().1);
            self.service.record_for(&self.subject.name, Mark::Asked, Outcome::Done, asked);
            self.service.flush().await;
        }
        match task {
            Task::Status { max_age } => {
                self.power_status(max_age).await.map_err(|it| self.cannot(it))
            }
            Task::Power { action, boot, timeout } => self.power(action, boot, timeout).await,
            Task::Media(image) => self.media(image.as_deref()).await.map_err(|it| self.failed(it)),
            Task::BootDevice { device, persistent } => {
                self.boot_device(device, persistent).await.map_err(|it| self.failed(it))
            }
            Task::Provision(wait, behalf) => self.provision(wait, &behalf).await,
            Task::Release { power_on, skip_hooks, owner, keep_secrets } => {
                self.service.check_owner(&self.subject, &owner).map_err(|it| self.cannot(it))?;
                let released = self.release(power_on, skip_hooks, owner, keep_secrets);
                released.await.map_err(|it| self.failed(it))
            }
        }
    }

    /// Tells the machine's timeline, and whoever asked.
    pub fn note(&self, outcome: Outcome, detail: impl Display) {
        self.note_as(Stage::Power, outcome, detail);
    }

    pub fn note_as(&self, topic: impl Into<Topic>, outcome: Outcome, detail: impl Display) {
        let (machine, detail, topic) =
            (self.subject.name.clone(), detail.to_string(), topic.into());
        self.service.record_for(&machine, topic, outcome, &detail);
        let event =
            Event { at: Timestamp::now(), machine, stage: topic.0, mark: topic.1, outcome, detail };
        drop(self.progress.try_send(Progress::Event(event)));
    }

    /// Records a failure, and words it as the job's result.
    pub fn failed(&self, refusal: Refusal) -> Refusal {
        self.service.record_for(&self.subject.name, Stage::Power, Outcome::Failed, &refusal);
        self.cannot(refusal)
    }

    pub fn cannot(&self, refusal: Refusal) -> Refusal {
        Refusal::new(
            refusal.kind,
            format!("cannot {} {}: {refusal}", self.order.task.words().0, self.subject.name),
        )
    }
}
