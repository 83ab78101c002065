//! The decision and the lifecycle. Pure.
//!
//! DHCP, HTTP, TFTP and `rackboot explain` all ask [`decide`], so they cannot disagree.

mod decide;
pub mod diagnosis;
mod enrolment;
mod history;
mod lifecycle;
mod near_misses;
mod placeholders;
mod refusal;
mod request;
pub mod script;
mod select;
mod tenancy;
mod variables;

pub use decide::{Action, Decision, Plan, Policy, decide};
pub use enrolment::{Clearance, Enrolment, Invitation, Posting, Visit, unknown_key};
pub use history::{Arming, Boot, History, Lifecycle, MachineState};
pub use lifecycle::NewBoot;
pub use near_misses::{NearMiss, near_misses};
pub use placeholders::check_placeholders;
pub use refusal::{Refusal, RefusalKind};
pub use request::{Request, Subject};
pub use select::{may_boot, profile_of, select};
pub use tenancy::{Allocation, KeyedProvision, Tenancy};
pub use variables::variables;
