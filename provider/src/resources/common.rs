//! The fields, names and checks that several resources have.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    api::Call,
    schema::{Field, Kind, Role},
};

pub fn name_field() -> Field {
    Role::Required.field("name", Kind::Text, "Its name on the server.")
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

pub fn on_replace_field() -> Field {
    Role::Fixed.field("on_replace", Kind::Text, "What -replace would do, for its plan to show.")
}

pub fn at_most_one(config: &Value, names: &[&str]) -> Result<()> {
    let set = names.iter().filter(|name| config[name].as_str().is_some_and(|it| !it.is_empty()));
    ensure!(set.count() <= 1, "set only one of {}", names.join(", "));
    Ok(())
}

/// A write-only value cannot be compared, so only its version shows that it has changed.
pub fn has_version(config: &Value, name: &str) -> Result<()> {
    ensure!(
        config[name].is_null() || !config[format!("{name}_version")].is_null(),
        "set {name}_version beside {name}, and raise it whenever the value changes"
    );
    Ok(())
}

/// In the server's spelling.
pub fn parse_mac(text: &str) -> Option<String> {
    let bytes = hex::decode(text.replace([':', '-', '.'], "")).ok().filter(|it| it.len() == 6)?;
    Some(Vec::from_iter(bytes.iter().map(|it| format!("{it:02x}"))).join(":"))
}

/// What the server now calls the machine or the group that a block names, if that is known.
pub async fn present_name(call: &Call, kind: &'static str, name: &Value) -> Result<Option<String>> {
    let Some(name) = name.as_str() else { return Ok(None) };
    let name = call.ledger().present_name(kind, name).unwrap_or_else(|| name.into());
    Ok(Some(match parse_mac(&name).filter(|_| kind == "machine") {
        Some(mac) => call.machine(&mac).await?.map_or(mac, |it| it.name().into()),
        None => name,
    }))
}

/// Creating takes over what an interrupted apply left, but never overwrites someone else's.
pub fn refuse_other(name: &Value, found: Option<Value>, expected: &Value) -> Result<()> {
    ensure!(
        found.is_none_or(|it| it == *expected),
        "the server has a different one named {name}; import it, or choose another name. If you renamed its block, add `moved`. If it is tainted, untaint it"
    );
    Ok(())
}
