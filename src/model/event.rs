use std::fmt;

use super::Timestamp;

/// One line of a machine's timeline. It never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub at: Timestamp,
    /// The machine's name, or its MAC if nobody declared it.
    pub machine: String,
    pub stage: Stage,
    pub outcome: Outcome,
    pub detail: String,
}

/// The steps of a boot, in the order in which they happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Power,
    Dhcp,
    Loader,
    Script,
    Kernel,
    Initrd,
    Config,
    Token,
    Install,
    Agent,
    Hook,
    Ready,
}

impl Stage {
    pub const ALL: [Self; 12] = [
        Self::Power,
        Self::Dhcp,
        Self::Loader,
        Self::Script,
        Self::Kernel,
        Self::Initrd,
        Self::Config,
        Self::Token,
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
