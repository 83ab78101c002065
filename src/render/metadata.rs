//! The body of `/metadata`.

use serde_json::{Map, Value};

use super::go::Val;

/// One `NAME=value` line for each string, number and boolean, sorted.
pub fn metadata(variables: &Map<String, Value>) -> String {
    let mut lines = Vec::new();
    collect("", variables, &mut lines);
    lines.sort();
    lines.concat()
}

fn collect(prefix: &str, map: &Map<String, Value>, lines: &mut Vec<String>) {
    for (key, value) in map {
        // Go changes case one character for one, so "ß" stays.
        let upper =
            |c: char| if c.to_uppercase().len() == 1 { c.to_uppercase().next() } else { Some(c) };
        let name: String = prefix.chars().chain(key.chars().filter_map(upper)).collect();
        match value {
            Value::Null | Value::Array(_) => {}
            Value::Object(inner) => collect(&format!("{name}_"), inner, lines),
            _ => lines.push(format!("{name}={}\n", Val::from(value))),
        }
    }
}
