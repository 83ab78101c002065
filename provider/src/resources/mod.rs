//! The resources.

mod allocation;
mod catalog;
mod duties;
mod group;
mod machine;
mod power;
mod profile;
mod provision;
mod secret;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    resource::Resource,
    schema::{Field, Kind, Role},
};

pub const ALL: [(&str, &dyn Resource); 7] = [
    ("rackboot_allocation", &allocation::Allocation),
    ("rackboot_group", &group::Group),
    ("rackboot_machine", &machine::Machine),
    ("rackboot_power", &power::Power),
    ("rackboot_profile", &profile::Profile),
    ("rackboot_provision", &provision::Provision),
    ("rackboot_secret", &secret::Secret),
];

fn name_field() -> Field {
    Role::Required.field("name", Kind::Text, "Its name on the server.").identifying()
}

fn machine_field() -> Field {
    Role::Required.field("machine", Kind::Text, "The machine's name.")
}

fn owner_field() -> Field {
    Role::Optional.field(
        "owner",
        Kind::Text,
        "The owner of an allocated machine. Once it is another's, it is left alone.",
    )
}

fn at_most_one(config: &Value, names: &[&str]) -> Result<()> {
    let set = names.iter().filter(|name| config[name].as_str().is_some_and(|it| !it.is_empty()));
    ensure!(set.count() <= 1, "set only one of {}", names.join(", "));
    Ok(())
}

/// Creating takes over what an interrupted apply left, but never overwrites someone else's.
fn refuse_other(name: &Value, found: Option<Value>, expected: &Value) -> Result<()> {
    ensure!(
        found.is_none_or(|it| it == *expected),
        "the server has a different one named {name}; import it, or choose another name"
    );
    Ok(())
}
