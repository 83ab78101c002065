//! The resources.

mod allocation;
mod announce;
mod catalog;
mod common;
mod declaration;
mod duties;
mod group;
mod install;
mod machine;
mod power;
mod profile;
mod provision;
mod release;
mod rollout;
mod secret;

use crate::resource::Resource;

pub const ALL: [(&str, &dyn Resource); 8] = [
    ("rackboot_allocation", &allocation::Allocation),
    ("rackboot_group", &group::Group),
    ("rackboot_machine", &machine::Machine),
    ("rackboot_power", &power::Power),
    ("rackboot_profile", &profile::Profile),
    ("rackboot_provision", &provision::Provision),
    ("rackboot_rollout", &rollout::Rollout),
    ("rackboot_secret", &secret::Secret),
];
