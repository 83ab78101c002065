//! Commands to many machines' BMCs. They write no disk, so none is stored.

use std::{sync::Arc, time::Duration};

use tokio::sync::mpsc;

use super::{
    Operations,
    batch::{self, Work},
    job::{Done, Job, Progress},
    watch::FIRST_REQUEST,
};
use crate::{
    boot::{Batch, Cancellation, MachineEvent, MachineRef, OrderedHardware, Result, Wait},
    model::{BootDevice, EventKind, MachineAction, Outcome, PowerAction, Stage},
};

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
}

impl Work for Command {
    fn operation(&self) -> Option<String> {
        None
    }

    fn hardware(&self) -> Option<OrderedHardware> {
        None
    }

    fn restarts(&self) -> bool {
        matches!(
            self.task,
            Task::Power { action: PowerAction::Cycle, .. } | Task::Power { boot: Some(_), .. }
        )
    }

    async fn run(self, job: &Job) -> Result<Done> {
        let (Self { task, caller }, operations) = (self, &job.operations);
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
                let switched = job.power(action, boot, timeout).await;
                let (done, events) =
                    switched.map_err(|refusal| match is_cancelled {
                        true => failed(refusal.reworded(format_args!(
                            "{refusal}. Its order is cancelled all the same"
                        ))),
                        false => failed(refusal),
                    })?;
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
        (caller, pace): (&str, Batch),
    ) -> mpsc::Receiver<Progress> {
        let ((progress, receiver), caller) = (batch::channel(), Arc::<str>::from(caller));
        let command = |subject| (subject, Command { task: task.clone(), caller: caller.clone() });
        let all = subjects.into_iter().map(command).collect();
        tokio::spawn(batch::run_all(self.clone(), (task.action(), pace), all, progress));
        receiver
    }
}
