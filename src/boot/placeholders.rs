//! The settings of an example that its user has yet to make.

use serde_json::{Map, Value};

use super::Refusal;
use crate::snapshot::{GroupEntry, ProfileEntry};

/// Refuses a group that has no value for one of the profile's placeholders, unless the machine's `own`
/// metadata has.
pub fn check_placeholders(
    group: &GroupEntry,
    own: &Map<String, Value>,
    profile: &ProfileEntry,
) -> Result<(), Refusal> {
    let shared = &group.group.metadata;
    let fault = |(key, example): (&String, &Value)| match own.get(key).or(shared.get(key)) {
        None => Some(format!("{key} is missing")),
        Some(value) if is_blank(value) => Some(format!("{key} is empty")),
        Some(value) => holds(value, example).then(|| format!("{key} still holds {example}")),
    };
    let faults: Vec<_> = profile.profile.rackboot.placeholders.iter().filter_map(fault).collect();
    let them = match faults.len() {
        0 => return Ok(()),
        1 => "it",
        _ => "them",
    };
    Err(Refusal::broken(format!(
        "{} is not ready: {}; set {them} under `metadata`, or remove {them} from `rackboot.placeholders` in {}",
        group.file,
        faults.join(", "),
        profile.file
    )))
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Whether the example, or any item of an example that is a list, is still in the value.
fn holds(value: &Value, example: &Value) -> bool {
    match (value, example) {
        _ if is_blank(example) => is_blank(value) && value == example,
        (_, Value::Array(examples)) => {
            examples.iter().any(|example| !is_blank(example) && holds(value, example))
        }
        (Value::Array(items), _) => items.iter().any(|item| holds(item, example)),
        (Value::Object(fields), Value::Object(examples)) => examples
            .iter()
            .all(|(key, example)| fields.get(key).is_some_and(|field| holds(field, example))),
        (Value::Object(fields), _) => fields.values().any(|field| holds(field, example)),
        (_, Value::String(_)) => folded(value).contains(&folded(example)),
        _ => folded(value) == folded(example),
    }
}

/// Terraform's metadata is all text, so 80 and "80" are the same.
fn folded(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_ready(example: &Value, value: &Value) -> bool {
        let group = serde_json::from_value(json!({"metadata": {"key": value}})).unwrap();
        let profile = json!({"rackboot": {"placeholders": {"key": example}}});
        let profile = serde_json::from_value(profile).unwrap();
        let profile = ProfileEntry { key: "p".into(), file: "p".into(), profile };
        check_placeholders(&GroupEntry::new("g", "g", group), &Map::new(), &profile).is_ok()
    }

    #[test]
    fn only_a_value_of_the_groups_own_is_ready() {
        // The example, the values that are not ready, and those that are.
        let cases = json!([
            [[], [null, "", " \n", [], ["", " ", null], [[]], {}], [["k"], ["", "k"], "k", 0, false]],
            [
                "mirror.example.com",
                [
                    "mirror.example.com",
                    " Mirror.EXAMPLE.com\n",
                    "http://mirror.example.com/debian",
                    ["deb.test", "mirror.example.com"],
                    {"host": "mirror.example.com"},
                    ""
                ],
                ["server", "example.com", ["deb.test"], 7]
            ],
            [" Change-Me ", ["change-me"], ["change"]],
            [["", "AAAA"], [["ssh-rsa aaaa", "mine"], "AAAA"], [["", "mine"]]],
            [0, [0, "0"], [10, "10"]],
            [
                {"host": "example.com", "port": 80},
                [{"host": "EXAMPLE.com", "port": 80}],
                [{"host": "deb.test", "port": 80}]
            ]
        ]);
        for case in cases.as_array().unwrap() {
            for (values, ready) in [(&case[1], false), (&case[2], true)] {
                for value in values.as_array().unwrap() {
                    assert_eq!(is_ready(&case[0], value), ready, "{value} for {}", case[0]);
                }
            }
        }
    }
}
