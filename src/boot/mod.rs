//! What a machine boots, and how its record changes. Pure.
//!
//! DHCP, HTTP, TFTP and `rackboot explain` all ask [`decide`], so they cannot disagree. Every change
//! to a machine's record is a [`MachineEvent`] given to [`apply`].

mod approve;
mod config_kind;
mod configs;
mod decide;
pub mod diagnosis;
mod disk_rules;
mod evidence;
mod hardware;
mod installers;
mod last_check;
mod machine_ref;
mod near_misses;
mod placeholders;
mod placement;
mod plan;
mod ramdisk;
mod recognise;
mod record;
mod refusal;
mod request;
pub mod rollout;
pub mod script;
mod secrets_group;
mod select;
mod sources;
#[cfg(test)]
mod tests;
mod transition;
mod variables;

pub use approve::{approve_provision, approve_ramdisk, approve_rescue, likely_request};
pub use config_kind::ConfigKind;
pub use configs::{
    plan_for_config, plan_for_nameless_config, plan_for_ticket, plan_for_ticket_config,
};
pub use decide::{Action, Decision, decide, decide_without_state};
pub use disk_rules::chooses_disk_at_boot;
pub use evidence::{Claim, Credentials, KeyEvidence, Orderer, Reach, Verdict, credentials};
pub use hardware::{HARDWARE_LABELS, Lookup, reported_hardware};
pub use installers::{Policy, is_named_by_kernel, looks_like_an_installer};
pub use last_check::last_check;
pub use machine_ref::MachineRef;
pub use near_misses::{NearMiss, near_misses};
pub use placeholders::check_placeholders;
pub use placement::{AddressSource, CardAddress, Placement, Whereabouts};
pub use plan::Plan;
pub use ramdisk::{as_served, boots_ramdisk, image_configs, suits_processor};
pub use recognise::{Found, recognise};
pub use record::*;
pub use refusal::{Cause, Refusal, RefusalKind, Result};
pub use request::Request;
pub use secrets_group::secrets_group;
pub use select::{loaded_group, may_boot, profile_of, select};
pub use sources::{second_stage, templates_hash};
pub use transition::{
    AddressApproval, Applied, Cancellation, CheckIn, ConfigByMac, Effect, InstallerReport,
    MachineEvent, NewBoot, apply, takes_system,
};
pub use variables::{declared_variables, variables};
