//! `rackboot.v1.Fleet`.

use std::time::Duration;

use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Api, Caller};
use crate::{
    boot::Subject,
    model::{BootDevice, PowerAction, Stage},
    proto::v1::{self, *},
    service::{self, Behalf, ConsoleKeys, ConsoleOutput, FIRST_REQUEST, Order, Task, Wait},
};

const DEFAULT_WAIT: Duration = Duration::from_secs(1800);
const DEFAULT_PARALLEL: u32 = 64;
/// Reading harms nothing, and a dead BMC holds its place for seconds.
const DEFAULT_PARALLEL_READS: u32 = 1024;
const DEFAULT_STAGGER_MS: u32 = 1000;
/// How long a leaving viewer's last keys get to reach the BMC.
const FLUSH: Duration = Duration::from_secs(10);

type Flow<T> = BoxStream<'static, Result<T, Status>>;

impl From<service::Progress> for Progress {
    fn from(progress: service::Progress) -> Self {
        let kind = match progress {
            service::Progress::Event(event) => progress::Kind::Event(event.into()),
            service::Progress::Result(machine, Ok(done)) => progress::Kind::Result(MachineResult {
                machine,
                ok: true,
                power: done.power.map_or("", |state| state.name()).into(),
                changed: done.changed,
                detail: done.detail,
                unclean: done.unclean,
            }),
            service::Progress::Result(machine, Err(refusal)) => {
                progress::Kind::Result(MachineResult {
                    machine,
                    detail: refusal.message,
                    ..Default::default()
                })
            }
        };
        Self { kind: Some(kind) }
    }
}

fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, Status> {
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> =
            choices.iter().map(|choice| choice.0).filter(|it| !it.is_empty()).collect();
        Status::invalid_argument(format!(
            "there is no {what} called {word:?}; choose from {}",
            names.join(", ")
        ))
    })
}

/// `none` is the word for no device.
fn device(word: &str, none: &str) -> Result<Option<BootDevice>, Status> {
    choose(
        "boot device",
        word,
        &[
            ("pxe", Some(BootDevice::Network)),
            ("disk", Some(BootDevice::Disk)),
            ("cdrom", Some(BootDevice::Cd)),
            (none, None),
        ],
    )
}

fn seconds(count: u32) -> Option<Duration> {
    (count != 0).then(|| Duration::from_secs(count.into()))
}

impl Api {
    fn subjects(&self, targets: Option<Targets>) -> Result<Vec<Subject>, Status> {
        let Targets { names, selector } = targets.unwrap_or_default();
        Ok(self.0.find_machines(&names, &selector)?)
    }

    fn order(
        &self,
        caller: Caller,
        targets: Option<Targets>,
        pace: Option<Pace>,
        task: Task,
    ) -> Answer<Flow<Progress>> {
        let (subjects, Pace { parallel, stagger_ms }) =
            (self.subjects(targets)?, pace.unwrap_or_default());
        let parallel = match (parallel, &task) {
            (0, Task::Status { .. }) => DEFAULT_PARALLEL_READS,
            (0, _) => DEFAULT_PARALLEL,
            _ => parallel,
        };
        let parallel = subjects.len().min(parallel as usize);
        let stagger = Duration::from_millis(stagger_ms.unwrap_or(DEFAULT_STAGGER_MS).into());
        let progress =
            self.0.order(subjects, Order { task, caller: caller.to_string(), parallel, stagger });
        Ok(Response::new(ReceiverStream::new(progress).map(|it| Ok(it.into())).boxed()))
    }
}

#[tonic::async_trait]
impl v1::fleet_server::Fleet for Api {
    type PowerStream = Flow<Progress>;
    type SetMediaStream = Flow<Progress>;
    type SetBootDeviceStream = Flow<Progress>;
    type ProvisionStream = Flow<Progress>;
    type ReleaseStream = Flow<Progress>;
    type ConsoleStream = Flow<ConsoleResponse>;

    async fn find_machines(&self, request: Request<Targets>) -> Answer<FindMachinesResponse> {
        let names =
            self.subjects(Some(request.into_inner()))?.into_iter().map(|it| it.name).collect();
        Ok(Response::new(FindMachinesResponse { names }))
    }

    async fn power(&self, request: Request<PowerRequest>) -> Answer<Flow<Progress>> {
        use PowerAction::*;
        let (caller, request) = (Caller::of(&request), request.into_inner());
        let actions = [
            ("status", None),
            ("on", Some(On)),
            ("off", Some(Off)),
            ("cycle", Some(Cycle)),
            ("soft", Some(Soft)),
        ];
        let action = choose("power action", &request.action, &actions)?;
        let (boot, timeout) = (device(&request.boot_device, "")?, seconds(request.timeout_seconds));
        if boot.is_some() && !matches!(action, Some(On | Cycle)) {
            return Err(Status::invalid_argument(
                "a boot device goes only with on or cycle; leave it out",
            ));
        }
        let status = Task::Status { max_age: Duration::from_secs(request.max_age_seconds.into()) };
        let task = action.map_or(status, |action| Task::Power { action, boot, timeout });
        self.order(caller, request.targets, request.pace, task)
    }

    async fn set_media(&self, request: Request<SetMediaRequest>) -> Answer<Flow<Progress>> {
        let (caller, request) = (Caller::of(&request), request.into_inner());
        self.order(caller, request.targets, request.pace, Task::Media(request.image))
    }

    async fn set_boot_device(
        &self,
        request: Request<SetBootDeviceRequest>,
    ) -> Answer<Flow<Progress>> {
        let (caller, request) = (Caller::of(&request), request.into_inner());
        let task = Task::BootDevice {
            device: device(&request.device, "clear")?,
            persistent: request.persistent,
        };
        self.order(caller, request.targets, request.pace, task)
    }

    async fn provision(&self, request: Request<ProvisionRequest>) -> Answer<Flow<Progress>> {
        let (caller, request) = (Caller::of(&request), request.into_inner());
        let stages = Stage::ALL.map(|stage| (stage.name(), Some(stage)));
        let until = choose("stage", &request.until, &[&stages[..], &[("", None)]].concat())?;
        let wait = match request.wait || until.is_some() {
            true => Some(Wait { until, timeout: DEFAULT_WAIT, without_bmc: true, ..FIRST_REQUEST }),
            false => request.wait_for_request.then_some(FIRST_REQUEST),
        };
        let timeout = seconds(request.timeout_seconds);
        let wait = wait.map(|it| Wait { timeout: timeout.unwrap_or(it.timeout), ..it });
        let task = Task::Provision(wait, Behalf { key: request.key, owner: request.owner });
        self.order(caller, request.targets, request.pace, task)
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Answer<Flow<Progress>> {
        let (caller, ReleaseRequest { targets, pace, power_on, skip_hooks, owner, keep_secrets }) =
            (Caller::of(&request), request.into_inner());
        if keep_secrets && !owner.is_empty() {
            return Err(Status::invalid_argument(
                "an owner's secrets cannot be kept for the next owner; leave that out",
            ));
        }
        self.order(
            caller,
            targets,
            pace,
            Task::Release { power_on, skip_hooks, owner, keep_secrets },
        )
    }

    async fn console(
        &self,
        request: Request<Streaming<ConsoleRequest>>,
    ) -> Answer<Flow<ConsoleResponse>> {
        use console_response::Kind;
        let (caller, mut requests) = (Caller::of(&request), request.into_inner());
        let first = requests.message().await?.unwrap_or_default();
        let viewer = self.0.open_console(&first.name, first.force, &caller.to_string())?;
        let typing =
            pass_keys(stream::iter([Ok(first)]).chain(requests).boxed(), viewer.keys.clone());
        let stopping = self.0.stopping();
        let end = Box::pin(async {
            tokio::select! {
                () = typing => None,
                () = stopping => Some(Status::unavailable("the server is stopping; open the console again once it is back")),
            }
        });
        let responses = stream::unfold(Some((viewer, end)), |state| async {
            let (mut viewer, mut end) = state?;
            let kind = tokio::select! {
                output = viewer.next() => match output {
                    ConsoleOutput::Text(text) => Kind::Text(text.into()),
                    ConsoleOutput::Connected => Kind::Connected(true),
                    ConsoleOutput::Notice(notice) => Kind::Notice(notice),
                    ConsoleOutput::Failed(refusal) => return Some((Err(refusal.into()), None)),
                },
                status = &mut end => return Some((Err(status?), None)),
            };
            Some((Ok(ConsoleResponse { kind: Some(kind) }), Some((viewer, end))))
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn get_console_log(
        &self,
        request: Request<GetConsoleLogRequest>,
    ) -> Answer<GetConsoleLogResponse> {
        Ok(Response::new(GetConsoleLogResponse {
            text: self.0.console_log(&request.get_ref().name).await?,
        }))
    }
}

/// Returns once the viewer has left, and the BMC has its last keys.
async fn pass_keys(mut requests: Flow<ConsoleRequest>, console: mpsc::Sender<ConsoleKeys>) {
    // A console that has ended says why on the other stream.
    while let Some(Ok(ConsoleRequest { keys, send_break, .. })) = requests.next().await {
        let text = (!keys.is_empty()).then_some(ConsoleKeys::Text(keys));
        for keys in text.into_iter().chain(send_break.then_some(ConsoleKeys::Break)) {
            drop(console.send(keys).await);
        }
    }
    let (done, flushed) = oneshot::channel();
    let flush = async {
        drop(console.send(ConsoleKeys::Flush(done)).await);
        flushed.await
    };
    drop(timeout(FLUSH, flush).await);
}
