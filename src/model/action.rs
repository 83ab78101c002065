//! What an operator can ask of a machine: the role that it takes, and when to ask first.

use super::{PowerAction, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineAction {
    Status,
    PowerOn,
    PowerOff,
    PowerCycle,
    Shutdown,
    BootDevice,
    Media,
    Provision,
    Boot,
    Inspect,
    Erase,
    Release,
    Cancel,
    Lock,
    Unlock,
    Declare,
    Console,
    Ipmi,
}

struct Row {
    /// For the audit log and the page's calls.
    name: &'static str,
    role: Role,
    /// For "cannot … node1".
    verb: &'static str,
    /// For "asked for …".
    noun: &'static str,
    /// For "this will … 4 machines". With it, several machines need consent. One machine does if the
    /// server's dry run says that it would wipe an installed system.
    harm: Option<&'static str>,
}

impl MachineAction {
    #[rustfmt::skip]
    fn row(self) -> Row {
        use Role::*;
        let (name, role, verb, noun, harm) = match self {
            Self::Status => ("power status", ReadOnly, "read the power state of", "the power state", None),
            Self::PowerOn => ("power on", Operator, "power on", "power on", None),
            Self::PowerOff => ("power off", Operator, "power off", "power off", Some("power off")),
            Self::PowerCycle => ("power cycle", Operator, "power cycle", "a power cycle", Some("power cycle")),
            Self::Shutdown => ("power soft", Operator, "shut down", "a shutdown", Some("shut down")),
            Self::BootDevice => ("bootdev", Operator, "set the boot device of", "a change of boot device", None),
            // It chooses what a machine runs as root.
            Self::Media => ("media", Admin, "change the virtual CD of", "a change of virtual CD", None),
            Self::Provision => ("provision", Operator, "provision", "a provision", Some("restart and provision")),
            Self::Boot => ("boot", Operator, "boot", "a boot", Some("restart")),
            Self::Inspect => ("inspect", Operator, "inspect", "an inspection", Some("restart and inspect")),
            Self::Erase => ("erase", Operator, "erase", "an erase", Some("restart and erase")),
            Self::Release => ("release", Operator, "release", "a release", Some("stop and release")),
            Self::Cancel => ("cancel", Operator, "cancel the operation of", "a cancel", None),
            Self::Lock => ("lock", Operator, "lock", "a lock", None),
            // A lock holds against those who may provision.
            Self::Unlock => ("unlock", Admin, "unlock", "an unlock", None),
            Self::Declare => ("put", Admin, "declare", "a declaration", None),
            // The kernel prints its command line, which holds the boot's ticket.
            Self::Console => ("console", Operator, "open the console of", "its console", None),
            // Most changes then need an admin.
            Self::Ipmi => ("ipmi", Operator, "send IPMI commands to", "an IPMI command", None),
        };
        Row { name, role, verb, noun, harm }
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn role(self) -> Role {
        self.row().role
    }

    pub fn verb(self) -> &'static str {
        self.row().verb
    }

    pub fn noun(self) -> &'static str {
        self.row().noun
    }

    pub fn harm(self) -> Option<&'static str> {
        self.row().harm
    }

    /// Its label in the metrics.
    pub fn metric(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::PowerOn | Self::PowerOff | Self::PowerCycle | Self::Shutdown => "power",
            other => other.name(),
        }
    }

    /// By the word after `rackboot power`.
    pub fn of_power(word: &str) -> Option<Self> {
        let all = [Self::Status, Self::PowerOn, Self::PowerOff, Self::PowerCycle, Self::Shutdown];
        all.into_iter().find(|action| action.name().strip_prefix("power ") == Some(word))
    }
}

impl From<PowerAction> for MachineAction {
    fn from(action: PowerAction) -> Self {
        match action {
            PowerAction::On => Self::PowerOn,
            PowerAction::Off => Self::PowerOff,
            PowerAction::Cycle => Self::PowerCycle,
            PowerAction::Soft => Self::Shutdown,
        }
    }
}
