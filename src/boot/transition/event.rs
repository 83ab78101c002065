//! What can happen to a machine, and what follows from it.

use std::{net::IpAddr, time::Duration};

use crate::{
    boot::{
        AgentBuild, AgentCaller, AgentRole, Allocation, Approved, Boot, ConfigKind, Decision,
        Invitation, MachineRecord, MachineState, Operation, Request, Step, TpmEvidence,
    },
    model::{BootMode, Hardware, ImageLayout, Outcome, Storage, Topic, ramdisk::Report},
    token::Purpose,
};

/// What a new boot takes from the outside world.
#[derive(Clone, Debug)]
pub struct NewBoot {
    pub id: String,
    pub key_id: String,
    pub token_lifetime: Duration,
}

/// `operation` and `boot` are ids. An event about one that is over changes nothing, or is refused.
#[derive(Clone, Debug)]
pub enum MachineEvent {
    /// Nothing happened. The record is stored under its present name, and a lapsed operation ends.
    Refreshed,
    /// The machine asked for something.
    Seen,
    FirmwareSeen(BootMode),
    /// A boot override was set or cleared, and names this mode.
    FirmwareForced {
        mode: Option<BootMode>,
        persistent: bool,
    },
    SecretStored,

    /// The machine asked for its script. The decision must come from this very record.
    Script {
        decision: Box<Decision>,
        request: Request,
        new: NewBoot,
    },
    ConfigByTicket {
        boot: String,
        part: ConfigKind,
    },
    ConfigByMac(Box<ConfigByMac>),
    /// A ticket was told to wait for an approval.
    ConfigHeld {
        boot: String,
        why: String,
    },
    /// A request by MAC was not believed. It `waits` if nothing contradicts its address.
    AddressRefused {
        address: IpAddr,
        waits: bool,
        why: String,
    },
    AddressApproved {
        approval: AddressApproval,
        by: String,
    },
    /// A config that a system acts on has rendered, from templates with this hash.
    ConfigServed {
        boot: String,
        templates: String,
    },
    /// An installer's main config is about to leave, for an operation that has served no script.
    ConfigServedEarly {
        operation: String,
        part: ConfigKind,
    },
    /// A config was served for `os=installed`.
    SecondStageServed,
    InstallerReported {
        boot: String,
        report: InstallerReport,
    },
    /// Someone has answered the installer's question.
    InstallResumed,
    Ramdisk {
        boot: String,
        report: Box<Report>,
        /// That of the operation's image, with a report of the disks.
        layout: Option<Box<ImageLayout>>,
    },
    /// A host has shown the BMC that an inspection sought, and the machine now has its MACs.
    Identified {
        operation: String,
        hardware: Box<Hardware>,
    },
    /// An installer asks which of these to write.
    DisksOffered {
        boot: String,
        storage: Box<Storage>,
    },
    PoweredOff,

    /// `restarts` is the provision with the same key that the caller found to be stuck.
    Ordered {
        operation: Box<Operation>,
        restarts: Option<String>,
        declared: bool,
    },
    /// The runner is about to carry out a step.
    Stepped {
        operation: String,
        from: Step,
        to: Step,
    },
    Finished {
        operation: String,
        result: Result<String, String>,
    },
    /// Whoever waits for the boot is about to be told of a fault.
    BootFailed {
        operation: String,
        cause: String,
    },
    WaitTimedOut {
        operation: String,
        cause: String,
    },
    /// With no id, whichever is live.
    Cancelled {
        operation: Option<String>,
        how: Cancellation,
        reason: String,
    },
    Locked {
        locked: bool,
        by: String,
    },

    /// A release has stopped the machine.
    Released {
        operation: String,
    },
    Allocated {
        allocation: Allocation,
        by: String,
    },
    Renamed(String),
    /// An operator is deleting its declaration.
    Undeclared,
    /// An operator says that this machine now is the hardware that took its name.
    MovedTo {
        hardware: Box<MachineState>,
        by: String,
    },
    /// This record is from a backup, and `later` is from the state that the backup replaces.
    Restored {
        later: Box<MachineState>,
        is_same_hardware: bool,
    },
    AllocationRestored(Option<Allocation>),
    /// The same hardware in the replaced state, whose boots have been copied.
    CredentialsRestored(Box<MachineState>),

    TokenPresented(Box<Boot>),
    Invited {
        invitation: Invitation,
        declared: bool,
    },
    /// An agent offers a genuine credential. `occupied` says that the present key is in use.
    Enrolled {
        purpose: Purpose,
        id: String,
        caller: AgentCaller,
        tpm: TpmEvidence,
        occupied: bool,
        new: NewBoot,
    },
    CheckedIn(Box<CheckIn>),
    AgentReady(bool),
    AgentLeft,
    /// An agent whose key was revoked has deleted its tokens and secrets.
    AgentEmptied(AgentCaller),
    /// `id` is the start of a boot's id, of a key's fingerprint or of a rival's run.
    Approved {
        id: String,
        role: AgentRole,
        occupied: bool,
        is_holder_listening: bool,
        token_lifetime: Duration,
        by: String,
    },
    Revoked {
        keep_key: bool,
        by: String,
    },
}

impl MachineEvent {
    /// Whether the machine has a lifecycle to show from then on.
    pub(super) fn shows_machine(&self) -> bool {
        use MachineEvent::*;
        matches!(
            self,
            Seen | FirmwareSeen(_)
                | Script { .. }
                | ConfigByMac(_)
                | Ordered { .. }
                | Allocated { .. }
                | Invited { .. }
                | Restored { .. }
                | CredentialsRestored(_)
        )
    }
}

#[derive(Clone, Debug)]
pub struct CheckIn {
    pub caller: AgentCaller,
    pub build: AgentBuild,
    pub tpm: TpmEvidence,
    /// It has just come. One that has been kept waiting does not show that its agent still runs.
    pub is_new_call: bool,
    /// The key's holder has called lately, and has not hung up.
    pub is_holder_listening: bool,
    /// How long agents have been able to reach this server.
    pub served_for: Duration,
    /// Those of the caller's and the holder's addresses, and of any rival's, that are the machine's.
    pub confirmed: Vec<IpAddr>,
    pub new: NewBoot,
}

#[derive(Clone, Debug)]
pub struct ConfigByMac {
    pub part: ConfigKind,
    pub request: Request,
    pub group: String,
    pub profile: String,
    /// It holds something of a boot's, so it begins one if none is open.
    pub needs_boot: bool,
    pub has_credential: bool,
    /// It holds an enrolment token for a disk.
    pub invites: bool,
    /// What was approved, if it is for an installer that had no script.
    pub disc: Option<Box<Approved>>,
    pub new: NewBoot,
}

#[derive(Clone, Copy, Debug)]
pub enum AddressApproval {
    /// The one address whose config waits, for this boot.
    Waiting,
    /// This address, or else the one that was not believed, from now on.
    Lasting(Option<IpAddr>),
    Forget,
}

#[derive(Clone, Debug)]
pub enum InstallerReport {
    Installed,
    Failed(String),
    /// It waits at a question, and may go on once that is answered.
    Stopped(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancellation {
    /// An operator took the order back, so its tokens and its disk's enrolment token end too.
    Ordered,
    /// The same, even during an erase by firmware.
    Forced,
    /// As `Ordered`, but only if it has not begun.
    IfQueued,
    /// The installer may have finished without saying so, and its disk may still enrol.
    PowerOff,
    /// The state has gone back in time, so anything may have happened since.
    Restore,
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// A line for the timeline.
    Note(Topic, Outcome, String),
    /// This operation began, moved on or ended.
    Operation(Box<Operation>),
    /// A waiting agent must look at its assignment again.
    WakeAgent,
    DropSecrets,
    /// The labels of its hardware may have changed.
    Inspected,
    /// What an approval was for, to tell the operator.
    Approved(String),
}

#[derive(Clone, Debug)]
pub struct Applied {
    pub record: MachineRecord,
    pub effects: Vec<Effect>,
    /// Whether there is anything to store.
    pub changed: bool,
}

impl Applied {
    /// The operations that began, moved on or ended, as they now are.
    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.effects.iter().filter_map(|effect| match effect {
            Effect::Operation(operation) => Some(&**operation),
            _ => None,
        })
    }

    pub fn approved(&self) -> Option<&str> {
        self.effects.iter().find_map(|effect| match effect {
            Effect::Approved(what) => Some(what.as_str()),
            _ => None,
        })
    }

    pub fn last_note(&self) -> Option<&str> {
        self.effects.iter().rev().find_map(|effect| match effect {
            Effect::Note(.., text) => Some(text.as_str()),
            _ => None,
        })
    }
}
