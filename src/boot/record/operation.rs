//! One order for one machine.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Approval, DiskWork, Enrolment, Lifecycle};
use crate::{
    boot::boots_ramdisk,
    model::{PhysicalDisk, Stage, Timestamp},
};

const HOUR: Duration = Duration::from_secs(3600);
/// A ramdisk that writes reports every few seconds.
const RAMDISK_SILENCE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationKind {
    Provision,
    /// One boot of a profile that does not install.
    Boot,
    Inspect,
    Erase,
    Stop,
    Release,
}

impl OperationKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Provision => "provision",
            Self::Boot => "boot",
            Self::Inspect => "inspect",
            Self::Erase => "erase",
            Self::Stop => "stop",
            Self::Release => "release",
        }
    }

    pub fn boots(self) -> bool {
        !matches!(self, Self::Stop | Self::Release)
    }

    pub fn yields_to_lock(self) -> bool {
        matches!(self, Self::Provision | Self::Inspect | Self::Erase)
    }
}

/// In the order in which they come. Each is stored before it is carried out, and any may be skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Queued,
    Draining,
    /// The agent runs its delete hooks.
    Deleting,
    /// The agent runs its stop hooks, and the system shuts down.
    Stopping,
    PoweringOff,
    /// From here on the machine's next script belongs to the operation. The system that was
    /// running cannot have asked for it, since the power has been off.
    PoweringOn,
    AwaitingBoot,
    Booting,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Draining => "draining",
            Self::Deleting => "deleting",
            Self::Stopping => "stopping",
            Self::PoweringOff => "powering_off",
            Self::PoweringOn => "powering_on",
            Self::AwaitingBoot => "awaiting_boot",
            Self::Booting => "booting",
        }
    }

    /// Whether the server has something to do, and is not merely waiting for the machine.
    pub fn needs_runner(self) -> bool {
        self < Self::AwaitingBoot
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Succeeded,
    Failed,
    Cancelled,
    Replaced,
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Replaced => "replaced",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OperationOutcome {
    pub ending: Ending,
    pub at: Timestamp,
    pub reason: String,
}

/// How far a boot is followed before its caller has a result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub until: Stage,
    pub timeout: Duration,
    /// Whether a machine with no BMC, which someone must start, is waited for too.
    pub without_bmc: bool,
}

/// The operations that one command ordered, and the pace at which they begin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub id: String,
    /// This operation's place in it.
    pub position: usize,
    pub parallel: usize,
    /// A machine that is only being waited for does not count towards `parallel`.
    #[serde(default)]
    pub frees_place_at_power_on: bool,
    pub stagger: Duration,
}

/// All that is needed to go on with an order after a crash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OrderOptions {
    /// Names a provision, so that asking again does not repeat it.
    pub key: String,
    pub owner: String,
    /// Runs no hook, and does without a BMC that does not answer.
    pub force: bool,
    /// Drain hooks that cannot be run refuse the order, as if they had failed.
    pub must_drain: bool,
    pub wait: Option<Wait>,
    /// How long a shutdown may take.
    pub grace: Option<Duration>,
    /// A release starts a machine that is off, to run its delete hooks.
    pub power_on: bool,
    pub skip_hooks: bool,
    pub keep_secrets: bool,
    /// An erase has still to release its machine, before it restarts it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub releases: bool,
    pub batch: Batch,
}

/// What an install replaced in the record, to put back if it ends before it could write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Previous {
    pub lifecycle: Lifecycle,
    pub since: Timestamp,
    pub reason: String,
    pub unconfirmed: bool,
    pub instance: String,
    pub key: Option<Enrolment>,
    pub released: bool,
    pub reinstalled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub id: String,
    pub kind: OperationKind,
    /// Empty for an automatic install.
    pub ordered_by: String,
    pub created: Timestamp,
    pub options: OrderOptions,
    pub approval: Approval,
    pub step: Step,
    pub step_since: Timestamp,
    /// The scripts that it has served, less repeats within one boot.
    pub tries: u32,
    /// The installer of the latest try has said that it failed.
    pub try_failed: bool,
    /// Its caller was told of a fault, so it serves no further script.
    pub is_last_try: bool,
    /// The number of the first boot that it began.
    pub first_boot: Option<i64>,
    pub config_served: bool,
    pub templates_changed: bool,
    pub previous: Option<Box<Previous>>,
    #[serde(default)]
    pub work: DiskWork,
    /// `None` until it has ended.
    pub outcome: Option<OperationOutcome>,
}

impl Operation {
    pub fn new(
        id: String,
        kind: OperationKind,
        ordered_by: String,
        approval: Approval,
        options: OrderOptions,
        now: Timestamp,
    ) -> Self {
        Self {
            id,
            kind,
            ordered_by,
            created: now,
            options,
            approval,
            step: Step::Queued,
            step_since: now,
            tries: 0,
            try_failed: false,
            is_last_try: false,
            first_boot: None,
            config_served: false,
            templates_changed: false,
            previous: None,
            work: DiskWork::default(),
            outcome: None,
        }
    }

    pub fn is_automatic(&self) -> bool {
        self.ordered_by.is_empty()
    }

    /// Whether it has still to take the machine from its user.
    pub fn releases(&self) -> bool {
        self.kind == OperationKind::Release || self.options.releases
    }

    /// Whether it has served an installer.
    pub fn is_installing(&self) -> bool {
        self.step == Step::Booting && self.approval.may_install()
    }

    pub fn uses_ramdisk(&self) -> bool {
        self.has_script() && self.approval.profiles.values().any(|own| boots_ramdisk(&own.profile))
    }

    /// Whether a cut in the power could leave a drive locked.
    pub fn is_erasing_by_firmware(&self) -> bool {
        self.work.is_writing && self.approval.erase.as_ref().is_some_and(|order| order.secure)
    }

    /// The reason for an end without success, and what that leaves on the disks.
    pub fn with_damage(&self, reason: &str) -> String {
        let DiskWork { disks, erased, has_begun, .. } = &self.work;
        let mut left = disks.clone();
        left.retain(|disk| erased.iter().all(|erasure| erasure.disk != *disk));
        let list = PhysicalDisk::list(&left);
        match self.kind {
            _ if !has_begun || left.is_empty() || !self.uses_ramdisk() => reason.into(),
            OperationKind::Erase => format!("{reason}. The erase of {list} is not complete"),
            _ => format!(
                "{reason}. {list} was partly written, and does not boot until a provision has written all of it"
            ),
        }
    }

    pub fn has_script(&self) -> bool {
        self.step == Step::Booting
    }

    /// Whether the machine's requests now belong to it.
    pub fn expects_requests(&self) -> bool {
        self.awaits_script() || self.has_script()
    }

    pub fn awaits_script(&self) -> bool {
        matches!(self.step, Step::PoweringOn | Step::AwaitingBoot)
    }

    /// How long its step may take. It lapses, so that a forgotten order cannot wipe a disk at some
    /// later reboot. An hour covers the slowest self-test, and a walk to a machine with no BMC. An
    /// install that is silent for six may have worked, and its disk may hold data by now.
    pub fn time_limit(&self) -> Duration {
        match self.step {
            // Its guard against a cut in the power must outlast an outage of the server.
            _ if self.is_erasing_by_firmware() => 24 * HOUR,
            _ if self.work.is_writing => RAMDISK_SILENCE,
            Step::PoweringOff | Step::PoweringOn | Step::AwaitingBoot => HOUR,
            Step::Booting if !self.approval.may_install() => HOUR,
            _ => 6 * HOUR,
        }
    }

    pub fn deadline(&self) -> Timestamp {
        self.step_since + self.time_limit()
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.outcome.is_none() && now.is_within(self.step_since, self.time_limit())
    }

    pub fn ending(&self) -> Option<Ending> {
        self.outcome.as_ref().map(|outcome| outcome.ending)
    }
}
