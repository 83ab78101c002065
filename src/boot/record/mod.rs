//! What the server remembers of a machine. It is stored as JSON, so a field's name is part of the
//! state's format.

mod addresses;
mod approval;
mod boot;
mod disks;
mod enrolment;
mod lifecycle;
mod machine;
mod machine_record;
mod operation;
mod rival;
mod source;
mod tenancy;

pub use addresses::{MOST_ADDRESSES, MachineAddresses, RefusedAddress};
pub use approval::{Approval, Approved, Candidate, DiskSettings, FixedProfile, OrderedHardware};
pub use boot::Boot;
pub use disks::{DiskChoice, DiskWork, EraseOrder, Inspection};
pub use enrolment::{
    AgentBuild, AgentCaller, AgentRole, Enrolment, Invitation, Pinning, RevokedKey, SecretAccess,
    TpmEvidence, TpmPin, unknown_key,
};
pub use lifecycle::Lifecycle;
pub use machine::MachineState;
pub use machine_record::MachineRecord;
pub use operation::{
    Batch, Ending, Operation, OperationKind, OperationOutcome, OrderOptions, Previous, Step, Wait,
};
pub use rival::{Finding, RIVAL_SILENCE, Rival, TpmFailure};
pub use source::{InstallSource, SourceHashes};
pub use tenancy::{Allocation, Tenancy};
