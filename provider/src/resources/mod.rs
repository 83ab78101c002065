//! The resources.

mod allocation;
mod catalog;
mod common;
mod duties;
mod group;
mod machine;
mod power;
mod profile;
mod provision;
mod secret;

use common::{at_most_one, machine_field, name_field, owner_field, refuse_other};

use crate::resource::Resource;

pub const ALL: [(&str, &dyn Resource); 7] = [
    ("rackboot_allocation", &allocation::Allocation),
    ("rackboot_group", &group::Group),
    ("rackboot_machine", &machine::Machine),
    ("rackboot_power", &power::Power),
    ("rackboot_profile", &profile::Profile),
    ("rackboot_provision", &provision::Provision),
    ("rackboot_secret", &secret::Secret),
];
