//! The fields and checks that several resources have.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::schema::{Field, Kind, Role};

pub fn name_field() -> Field {
    Role::Required.field("name", Kind::Text, "Its name on the server.").identifying()
}

pub fn machine_field() -> Field {
    Role::Required.field("machine", Kind::Text, "The machine's name.")
}

pub fn owner_field() -> Field {
    Role::Optional.field(
        "owner",
        Kind::Text,
        "The owner of an allocated machine. Once it is another's, it is left alone.",
    )
}

pub fn at_most_one(config: &Value, names: &[&str]) -> Result<()> {
    let set = names.iter().filter(|name| config[name].as_str().is_some_and(|it| !it.is_empty()));
    ensure!(set.count() <= 1, "set only one of {}", names.join(", "));
    Ok(())
}

/// Creating takes over what an interrupted apply left, but never overwrites someone else's.
pub fn refuse_other(name: &Value, found: Option<Value>, expected: &Value) -> Result<()> {
    ensure!(
        found.is_none_or(|it| it == *expected),
        "the server has a different one named {name}; import it, or choose another name"
    );
    Ok(())
}
