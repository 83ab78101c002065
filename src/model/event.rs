use std::fmt;

use serde::{Deserialize, Serialize};

use super::Timestamp;

/// One line of a machine's timeline. It never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub at: Timestamp,
    /// The machine's name, or its MAC if nobody declared it.
    pub machine: String,
    pub stage: Stage,
    pub mark: Option<EventKind>,
    pub outcome: Outcome,
    pub detail: String,
    /// The template that it is about, such as `ignition/worker.bu`.
    pub template: Option<String>,
}

impl Event {
    pub fn new(at: Timestamp, machine: &str, topic: Topic, outcome: Outcome, detail: &str) -> Self {
        let (machine, detail, Topic(stage, mark)) = (machine.into(), detail.into(), topic);
        Self { at, machine, stage, mark, outcome, detail, template: None }
    }
}

/// What a diagnosis must know of an event beyond its stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// An operator gave an order.
    Asked,
    /// Its boot device was set.
    NetworkNext,
    DiskNext,
    /// A provision was refused before it changed anything.
    Refused,
    MissingAsset,
    /// An order failed for want of a BMC that takes its login.
    NoLogin,
    /// It was started, or is about to be, to boot from the network.
    NetworkStart,
    /// It was started, to boot from its disk or in its firmware's own order.
    Start,
    /// Nothing more is expected of this boot.
    PoweredOff,
    /// DHCP offered an address to its firmware.
    Offer,
    /// DHCP named the file to load.
    BootFile,
    /// DHCP stayed silent for want of a group.
    NoOffer,
    NoGroup,
    LocalDisk,
    /// A try of an install began.
    Install,
    /// The script of the same boot was fetched again.
    Retry,
    /// The tries of an install ran out.
    GaveUp,
    /// Its console shows a panic or an emergency shell, outside an install.
    Stopped,
    /// Its console has left the screen at which it had stopped.
    Resumed,
    BadTemplate,
    AwaitsApproval,
    /// A request by its MAC came from an address that is not its own. It is no part of a boot.
    OtherAddress,
    /// The ramdisk is still at work.
    Progress,
    Enrolled,
    /// Its agent began a boot.
    DiskBoot,
}

/// A stage, or a mark with the stage that it belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Topic(pub Stage, pub Option<EventKind>);

impl From<Stage> for Topic {
    fn from(stage: Stage) -> Self {
        Self(stage, None)
    }
}

impl From<EventKind> for Topic {
    fn from(mark: EventKind) -> Self {
        use EventKind::*;
        let stage = match mark {
            Asked | NetworkNext | DiskNext | Refused | MissingAsset | NetworkStart | Start
            | PoweredOff | Resumed | NoLogin => Stage::Power,
            Offer | BootFile | NoOffer => Stage::Dhcp,
            NoGroup | LocalDisk | Install | Retry | GaveUp => Stage::Script,
            Stopped => Stage::Kernel,
            BadTemplate | AwaitsApproval => Stage::Config,
            OtherAddress => Stage::Token,
            Progress => Stage::Ramdisk,
            Enrolled | DiskBoot => Stage::Agent,
        };
        Self(stage, Some(mark))
    }
}

/// The steps of a boot, in the order in which they happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Power,
    Dhcp,
    Loader,
    Script,
    Kernel,
    Initrd,
    Config,
    Token,
    Ramdisk,
    Install,
    Agent,
    Hook,
    Ready,
}

impl Stage {
    pub const ALL: [Self; 13] = [
        Self::Power,
        Self::Dhcp,
        Self::Loader,
        Self::Script,
        Self::Kernel,
        Self::Initrd,
        Self::Config,
        Self::Token,
        Self::Ramdisk,
        Self::Install,
        Self::Agent,
        Self::Hook,
        Self::Ready,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Power => "power",
            Self::Dhcp => "dhcp",
            Self::Loader => "loader",
            Self::Script => "script",
            Self::Kernel => "kernel",
            Self::Initrd => "initrd",
            Self::Config => "config",
            Self::Token => "token",
            Self::Ramdisk => "ramdisk",
            Self::Install => "install",
            Self::Agent => "agent",
            Self::Hook => "hook",
            Self::Ready => "ready",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|stage| stage.name() == name)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Worth a look, but the boot can go on.
    Warning,
    /// The boot cannot go on. It ends a provision that is waiting.
    Failed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Warning => "warning",
            Self::Failed => "failed",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Done, Self::Warning, Self::Failed].into_iter().find(|it| it.name() == name)
    }
}
