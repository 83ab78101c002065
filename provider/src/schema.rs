//! What an object's attributes are, and what follows from that alone: its checks and its plan.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::value::{Read, unknown};

#[derive(Clone)]
pub enum Kind {
    Text,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// Such as `90s` or `1h30m`.
    Span,
    /// A whole number from 1.
    Count,
    /// A whole number from 0.
    Number,
    Flag,
    List,
    Map,
    Block(Vec<Field>),
    Blocks(Vec<Field>),
    /// Only the provider sets these three: an object, a map of them and a list of them.
    Object(Vec<Field>),
    Objects(Vec<Field>),
    ObjectList(Vec<Field>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Required,
    Optional,
    /// Computed at creation.
    Fixed,
    /// Computed at each change.
    Learnt,
}

#[derive(Clone)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub role: Role,
    pub description: &'static str,
    pub sensitive: bool,
    /// A change makes it another object.
    pub identifies: bool,
    /// It is in the configuration alone, and in no plan or state.
    pub write_only: bool,
}

impl Role {
    pub fn field(self, name: &'static str, kind: Kind, description: &'static str) -> Field {
        Field {
            name,
            kind,
            role: self,
            description,
            sensitive: false,
            identifies: false,
            write_only: false,
        }
    }
}

impl Field {
    pub fn sensitive(self) -> Self {
        Self { sensitive: true, ..self }
    }

    pub fn identifying(self) -> Self {
        Self { identifies: true, ..self }
    }

    pub fn write_only(self) -> Self {
        Self { write_only: true, sensitive: true, ..self }
    }

    pub fn is_computed(&self) -> bool {
        matches!(self.role, Role::Fixed | Role::Learnt)
    }
}

impl Kind {
    /// As Terraform writes a type.
    pub fn signature(&self) -> Value {
        let object = |fields: &[Field]| {
            json!([
                "object",
                Value::from_iter(fields.iter().map(|it| (it.name, it.kind.signature())))
            ])
        };
        match self {
            Self::Text | Self::Choice(_) | Self::Span => json!("string"),
            Self::Count | Self::Number => json!("number"),
            Self::Flag => json!("bool"),
            Self::List => json!(["list", "string"]),
            Self::Map => json!(["map", "string"]),
            Self::Block(fields) | Self::Object(fields) => object(fields),
            Self::Blocks(fields) | Self::ObjectList(fields) => json!(["list", object(fields)]),
            Self::Objects(fields) => json!(["map", object(fields)]),
        }
    }
}

pub fn span(text: &str) -> Option<Duration> {
    let part = |part: &str| {
        let units = [("s", 1u32), ("m", 60), ("h", 3600)].into_iter();
        let mut read = units.map(|(unit, seconds)| {
            part.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(seconds)
        });
        read.find_map(|it| it)
    };
    let mut parts = text.split_inclusive(['s', 'm', 'h']);
    let seconds = parts.try_fold(0u32, |sum, it| sum.checked_add(part(it)?))?;
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}

/// Checks whatever of a configuration is known.
pub fn check(fields: &[Field], object: &Value) -> Result<()> {
    for Field { name, kind, role, identifies, .. } in fields {
        let value = &object[name];
        if value.is_null() || value.is_unknown() {
            continue;
        }
        let text = value.text();
        match kind {
            Kind::Text => ensure!(
                !text.is_empty() || (*role != Role::Required && !identifies),
                "{name} is empty; give it a value"
            ),
            Kind::Choice(words) => ensure!(
                words.contains(&text.as_str()),
                "{name} is {value}; choose from {}",
                words.join(", ")
            ),
            Kind::Span => {
                ensure!(span(&text).is_some(), "{name} is {value}; write 90s, 20m or 1h30m")
            }
            Kind::Count => ensure!(
                value.as_u64().is_some_and(|it| (1..=u32::MAX.into()).contains(&it)),
                "{name} is {value}; give a whole number from 1"
            ),
            Kind::Number => ensure!(
                value.as_u64().is_some_and(|it| it <= u32::MAX.into()),
                "{name} is {value}; give a whole number from 0"
            ),
            Kind::Block(fields) => check(fields, value).context(*name)?,
            Kind::Blocks(fields) => {
                value.items().iter().try_for_each(|it| check(fields, it)).context(*name)?;
            }
            Kind::Flag | Kind::List | Kind::Map => {}
            Kind::Object(_) | Kind::Objects(_) | Kind::ObjectList(_) => {}
        }
    }
    Ok(())
}

/// The object with every attribute of the schema and no other, as Terraform requires.
pub fn complete(fields: &[Field], object: &Value) -> Value {
    if object.is_null() || object.is_unknown() {
        return object.clone();
    }
    let field = |Field { name, kind, write_only, .. }: &Field| match (kind, &object[name]) {
        _ if *write_only => (*name, Value::Null),
        (Kind::Block(fields), value) => (*name, complete(fields, value)),
        (Kind::Blocks(fields), value) if !value.is_unknown() => {
            (*name, value.items().iter().map(|it| complete(fields, it)).collect())
        }
        (_, value) => (*name, value.clone()),
    };
    fields.iter().map(field).collect()
}

/// The attributes whose change makes it another object.
pub fn identifying(fields: &[Field], before: &Value, after: &Value) -> Vec<&'static str> {
    let changed = fields.iter().filter(|it| it.identifies && before[it.name] != after[it.name]);
    changed.map(|it| it.name).collect()
}

/// The object that a change will make, as far as that is known before the apply.
pub fn planned(fields: &[Field], is_new: bool, mut after: Value) -> Value {
    for field in fields {
        if field.role == Role::Learnt || (field.role == Role::Fixed && is_new) {
            after[field.name] = unknown();
        }
    }
    after
}

/// The object with the write-only values of its configuration.
pub fn with_write_only(fields: &[Field], mut object: Value, config: &Value) -> Value {
    for Field { name, kind, write_only, .. } in fields {
        match kind {
            _ if *write_only => object[name] = config[name].clone(),
            Kind::Block(fields) if object[name].is_object() && !object[name].is_unknown() => {
                object[name] = with_write_only(fields, object[name].take(), &config[name]);
            }
            _ => {}
        }
    }
    object
}

/// Whether all that its configuration sets is known.
pub fn is_known(fields: &[Field], object: &Value) -> bool {
    fields.iter().all(|field| field.is_computed() || object[field.name].is_known())
}

/// The state after a read. `expected` is what `state` should look like on the server, and `found` is
/// what it does look like. Where they agree the user's own spelling stays, so that no plan follows.
pub fn drift(state: &Value, expected: &Value, found: &Value) -> Value {
    let mut state = state.clone();
    for name in [expected, found].iter().filter_map(|it| it.as_object()).flat_map(|it| it.keys()) {
        if expected[name] != found[name] {
            state[name] = found[name].clone();
        }
    }
    state
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_hours_minutes_and_seconds() {
        assert_eq!(span("1h30m5s"), Some(Duration::from_secs(5405)));
        for text in ["", "0s", "10", "m", "1d", "-1s", "1.5h", "5ms", "4294967295h", "é"] {
            assert_eq!(span(text), None, "{text:?}");
        }
    }
}
