//! `rackboot.v1.Fleet`.

use std::time::Duration;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Answer, Api, Caller,
    order_requests::{IntoOrder, MOST_PARALLEL, Origin, batch, choose, seconds},
};
use crate::{
    boot::{self, MachineRef},
    console::{ConsoleKeys, ConsoleOutput},
    model::{BootDevice, PowerAction},
    operations::{self, Task},
    proto::v1::{self, *},
};

/// A server's self-test can take minutes, and its start hooks more.
const READY_TIME: Duration = Duration::from_secs(900);
/// How long a leaving viewer's last keys get to reach the BMC.
const FLUSH: Duration = Duration::from_secs(10);

type Flow<T> = BoxStream<'static, Result<T, Status>>;

impl MachineResult {
    pub(super) fn new(
        machine: String,
        operation: Option<String>,
        result: boot::Result<operations::Done>,
    ) -> Self {
        let operation = operation.unwrap_or_default();
        match result {
            Ok(operations::Done { power, changed, detail, unclean, stop_hook_failed }) => {
                let power = power.map_or("", |state| state.name()).into();
                Self {
                    machine,
                    ok: true,
                    power,
                    changed,
                    detail,
                    unclean,
                    operation,
                    stop_hook_failed,
                }
            }
            Err(refusal) => Self { machine, detail: refusal.message, operation, ..Self::default() },
        }
    }
}

fn flow(progress: mpsc::Receiver<operations::Progress>) -> Answer<Flow<Progress>> {
    let convert = |progress| match progress {
        operations::Progress::Event(event) => progress::Kind::Event(event.into()),
        operations::Progress::Result(machine, operation, result) => {
            progress::Kind::Result(MachineResult::new(machine, operation, result))
        }
    };
    let all =
        ReceiverStream::new(progress).map(convert).map(|kind| Ok(Progress { kind: Some(kind) }));
    Ok(Response::new(all.boxed()))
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

impl Api {
    pub(super) fn subjects(&self, targets: Option<Targets>) -> Result<Vec<MachineRef>, Status> {
        let Targets { names, selector } = targets.unwrap_or_default();
        Ok(self.records.find_machines(&names, &selector)?)
    }

    pub(super) fn origin(&self, caller: &Caller) -> Origin {
        Origin { caller: caller.to_string(), stagger: self.records.settings.stagger }
    }

    /// For a command that means nothing to a MAC that is neither declared nor seen.
    async fn known_subjects(&self, targets: Option<Targets>) -> Result<Vec<MachineRef>, Status> {
        let subjects = self.subjects(targets)?;
        for subject in subjects.iter().filter(|subject| subject.declared.is_none()) {
            self.records.known(&subject.name).await?;
        }
        Ok(subjects)
    }

    async fn command(
        &self,
        caller: Caller,
        targets: Option<Targets>,
        pace: Option<Pace>,
        task: Task,
    ) -> Answer<Flow<Progress>> {
        let mut pace = pace.unwrap_or_default();
        // A dead BMC holds its place for seconds.
        if pace.parallel == 0 && matches!(task, Task::Status { .. }) {
            pace.parallel = MOST_PARALLEL;
        }
        let pace = batch(Some(pace), self.records.settings.stagger);
        let subjects = self.known_subjects(targets).await?;
        flow(self.operations.command(subjects, task, (&caller.to_string(), pace)))
    }

    async fn order(&self, caller: Caller, request: impl IntoOrder) -> Answer<Flow<Progress>> {
        let (targets, order) = request.into_order(self.origin(&caller))?;
        flow(
            self.operations
                .order(self.subjects(targets)?, order, self.access.cut_off(&caller.0))
                .await?,
        )
    }
}

#[tonic::async_trait]
impl v1::fleet_server::Fleet for Api {
    type PowerStream = Flow<Progress>;
    type WaitUntilReadyStream = Flow<Progress>;
    type SetMediaStream = Flow<Progress>;
    type SetBootDeviceStream = Flow<Progress>;
    type ProvisionStream = Flow<Progress>;
    type BootStream = Flow<Progress>;
    type InspectStream = Flow<Progress>;
    type EraseStream = Flow<Progress>;
    type ReleaseStream = Flow<Progress>;
    type UpgradeAgentsStream = Flow<Progress>;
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
        if action == Some(Soft) {
            return self.order(caller, request).await;
        }
        if request.force && matches!(action, Some(Off | Cycle)) {
            let subjects = self.subjects(request.targets.clone())?;
            self.operations.end_firmware_erases(&subjects, &caller.to_string()).await?;
        }
        let status = Task::Status { max_age: Duration::from_secs(request.max_age_seconds.into()) };
        let task = action.map_or(status, |action| Task::Power { action, boot, timeout });
        self.command(caller, request.targets, request.pace, task).await
    }

    async fn wait_until_ready(
        &self,
        request: Request<WaitUntilReadyRequest>,
    ) -> Answer<Flow<Progress>> {
        let WaitUntilReadyRequest { targets, timeout_seconds } = request.into_inner();
        let (subjects, timeout) = (self.known_subjects(targets).await?, seconds(timeout_seconds));
        let outcomes = self.status.wait_until_ready(subjects, timeout.unwrap_or(READY_TIME));
        let results = ReceiverStream::new(outcomes).map(|(machine, outcome)| {
            let done = outcome.map(|()| operations::Done::new(None, false, "ready"));
            let result = MachineResult::new(machine, None, done);
            Ok(Progress { kind: Some(progress::Kind::Result(result)) })
        });
        Ok(Response::new(results.take_until(self.shutdown.begun()).boxed()))
    }

    async fn set_media(&self, request: Request<SetMediaRequest>) -> Answer<Flow<Progress>> {
        let (caller, request) = (Caller::of(&request), request.into_inner());
        self.command(caller, request.targets, request.pace, Task::Media(request.image)).await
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
        self.command(caller, request.targets, request.pace, task).await
    }

    async fn provision(&self, request: Request<ProvisionRequest>) -> Answer<Flow<Progress>> {
        self.order(Caller::of(&request), request.into_inner()).await
    }

    async fn boot(&self, request: Request<BootRequest>) -> Answer<Flow<Progress>> {
        self.order(Caller::of(&request), request.into_inner()).await
    }

    async fn inspect(&self, request: Request<InspectRequest>) -> Answer<Flow<Progress>> {
        self.order(Caller::of(&request), request.into_inner()).await
    }

    async fn erase(&self, request: Request<EraseRequest>) -> Answer<Flow<Progress>> {
        self.order(Caller::of(&request), request.into_inner()).await
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Answer<Flow<Progress>> {
        self.order(Caller::of(&request), request.into_inner()).await
    }

    async fn upgrade_agents(
        &self,
        request: Request<UpgradeAgentsRequest>,
    ) -> Answer<Flow<Progress>> {
        let (caller, request) = (Caller::of(&request).to_string(), request.into_inner());
        let (subjects, wave) = (self.subjects(request.targets)?, request.parallel.max(1) as usize);
        let results = ReceiverStream::new(self.identity.upgrade_agents(subjects, wave, caller));
        let progress = results.map(|(machine, result)| {
            let done = result.map(|(changed, detail)| operations::Done::new(None, changed, detail));
            Ok(Progress {
                kind: Some(progress::Kind::Result(MachineResult::new(machine, None, done))),
            })
        });
        Ok(Response::new(progress.boxed()))
    }

    async fn console(
        &self,
        request: Request<Streaming<ConsoleRequest>>,
    ) -> Answer<Flow<ConsoleResponse>> {
        use console_response::Kind;
        let (caller, mut requests) = (Caller::of(&request), request.into_inner());
        let first = requests.message().await?.unwrap_or_default();
        let viewer = self.consoles.open_console(&first.name, first.force, &caller.to_string())?;
        let typing =
            pass_keys(stream::iter([Ok(first)]).chain(requests).boxed(), viewer.keys.clone());
        let stopping = self.shutdown.begun();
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
            text: self.consoles.console_log(&request.get_ref().name).await?,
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
