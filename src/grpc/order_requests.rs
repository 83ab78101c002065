//! Reading the requests that create operations, for a real order and a dry run alike.

use std::time::Duration;

use tonic::Status;

use crate::{
    boot::{Batch, OperationKind, OrderOptions, Wait},
    model::Stage,
    operations::{FIRST_REQUEST, Order},
    proto::v1::{
        BootRequest, EraseRequest, InspectRequest, Pace, PowerRequest, ProvisionRequest,
        ReleaseRequest, Targets,
    },
};

const DEFAULT_WAIT: Duration = Duration::from_secs(1800);
const FIRMWARE_ERASE_SECONDS: u32 = 48 * 3600;
const USUAL_PARALLEL: u32 = 64;
/// For reads, which harm nothing, and for a short stagger.
pub const MOST_PARALLEL: u32 = 1024;
/// A slow board takes about this long to switch off and on.
const RESTART_MS: u128 = 60_000;

/// Who gives an order, and the stagger that it has unless it names one.
pub struct Origin {
    pub caller: String,
    pub stagger: Duration,
}

pub fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, Status> {
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> =
            choices.iter().map(|choice| choice.0).filter(|name| !name.is_empty()).collect();
        Status::invalid_argument(format!(
            "there is no {what} called {word:?}; choose from {}",
            names.join(", ")
        ))
    })
}

pub fn seconds(count: u32) -> Option<Duration> {
    (count != 0).then(|| Duration::from_secs(count.into()))
}

pub fn batch(pace: Option<Pace>, stagger: Duration) -> Batch {
    let Pace { parallel, stagger_ms } = pace.unwrap_or_default();
    let stagger = stagger_ms.map_or(stagger, |ms| Duration::from_millis(ms.into()));
    // Enough that the stagger sets the pace, and not the boards.
    let usual = (RESTART_MS / stagger.as_millis().max(1)) as u32;
    let usual = usual.clamp(USUAL_PARALLEL, MOST_PARALLEL);
    Batch {
        parallel: if parallel == 0 { usual } else { parallel } as usize,
        frees_place_at_power_on: parallel == 0,
        stagger,
        ..Batch::default()
    }
}

pub trait IntoOrder {
    fn into_order(self, origin: Origin) -> Result<(Option<Targets>, Order), Status>;
}

impl IntoOrder for ProvisionRequest {
    fn into_order(self, origin: Origin) -> Result<(Option<Targets>, Order), Status> {
        let stages = Stage::ALL.map(|stage| (stage.name(), Some(stage)));
        let until = choose("stage", &self.until, &[&stages[..], &[("", None)]].concat())?;
        let wait = match self.wait || until.is_some() {
            true => Some(Wait {
                until: until.unwrap_or(Stage::Config),
                timeout: DEFAULT_WAIT,
                without_bmc: true,
            }),
            false => self.wait_for_request.then_some(FIRST_REQUEST),
        };
        let timeout = seconds(self.timeout_seconds);
        let options = OrderOptions {
            wait: wait.map(|wait| Wait { timeout: timeout.unwrap_or(wait.timeout), ..wait }),
            key: self.key,
            owner: self.owner,
            force: self.force,
            batch: batch(self.pace, origin.stagger),
            ..OrderOptions::default()
        };
        let order = Order::new(OperationKind::Provision, origin.caller, options);
        Ok((
            self.targets,
            Order {
                waits_for_last_stage: self.wait && until.is_none(),
                seen: self.approvals,
                ..order
            },
        ))
    }
}

/// An order that starts machines as a provision does.
fn started(
    kind: OperationKind,
    start: Option<ProvisionRequest>,
    origin: Origin,
) -> Result<(Option<Targets>, Order), Status> {
    let (targets, order) = start.unwrap_or_default().into_order(origin)?;
    if !order.options.key.is_empty() {
        return Err(Status::invalid_argument("only a provision has a key; leave it out"));
    }
    Ok((targets, Order { kind, ..order }))
}

impl IntoOrder for BootRequest {
    fn into_order(self, origin: Origin) -> Result<(Option<Targets>, Order), Status> {
        let (targets, order) = started(OperationKind::Boot, self.start, origin)?;
        Ok((targets, Order { profile: self.profile, ..order }))
    }
}

impl IntoOrder for InspectRequest {
    fn into_order(self, origin: Origin) -> Result<(Option<Targets>, Order), Status> {
        started(OperationKind::Inspect, self.start, origin)
    }
}

impl IntoOrder for EraseRequest {
    fn into_order(mut self, origin: Origin) -> Result<(Option<Targets>, Order), Status> {
        if let Some(start) =
            self.start.as_mut().filter(|start| start.wait && start.timeout_seconds == 0)
        {
            start.timeout_seconds = if self.secure { FIRMWARE_ERASE_SECONDS } else { 0 };
        }
        let disks: Result<_, String> = self.disks.iter().map(|disk| disk.parse()).collect();
        let disks = disks.map_err(Status::invalid_argument)?;
        let (targets, order) = started(OperationKind::Erase, self.start, origin)?;
        Ok((targets, Order { disks, secure: self.secure, ..order }))
    }
}

impl IntoOrder for ReleaseRequest {
    fn into_order(self, origin: Origin) -> Result<(Option<Targets>, Order), Status> {
        let Self {
            targets,
            pace,
            power_on,
            skip_hooks,
            owner,
            keep_secrets,
            force,
            wipe,
            timeout_seconds,
            approvals,
        } = self;
        if keep_secrets && !owner.is_empty() {
            return Err(Status::invalid_argument(
                "an owner's secrets cannot be kept for the next owner; leave that out",
            ));
        }
        let kind = if wipe { OperationKind::Erase } else { OperationKind::Release };
        let start = ProvisionRequest {
            targets,
            pace,
            owner,
            force,
            wait: wipe,
            timeout_seconds,
            approvals,
            ..Default::default()
        };
        let (targets, order) = started(kind, Some(start), origin)?;
        let options =
            OrderOptions { power_on, skip_hooks, keep_secrets, releases: wipe, ..order.options };
        Ok((targets, Order { options, ..order }))
    }
}

impl IntoOrder for PowerRequest {
    fn into_order(self, origin: Origin) -> Result<(Option<Targets>, Order), Status> {
        if self.action != "soft" {
            return Err(Status::invalid_argument("of the power actions, only soft has a dry run"));
        }
        let (grace, batch) = (seconds(self.timeout_seconds), batch(self.pace, origin.stagger));
        let options = OrderOptions { force: self.force, grace, batch, ..OrderOptions::default() };
        Ok((self.targets, Order::new(OperationKind::Stop, origin.caller, options)))
    }
}
