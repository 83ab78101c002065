//! The functions that rackboot adds to both engines.

use std::borrow::Cow;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::{
    expansion::{MAX_OUTPUT, TOO_LONG},
    labels::{self, marks},
};

pub const NAMES: [&str; 10] = [
    "b64enc",
    "default",
    "fail",
    "indent",
    "nindent",
    "quote",
    "regexMatch",
    "sshKeys",
    "toJson",
    "toYaml",
];

pub fn call(name: &str, args: &[&Value]) -> Result<Value, String> {
    let text = match (name, args) {
        ("default", [fallback, value]) => {
            return Ok(Value::clone(if is_empty(value) { fallback } else { value }));
        }
        ("fail", [message]) => return Err(marks::restore(&scalar(name, message)?).into()),
        ("regexMatch", [pattern, value]) => {
            return regex_match(&scalar(name, pattern)?, value).map(Value::Bool);
        }
        ("regexMatch", _) => return Err("regexMatch takes a pattern and then a value".into()),
        ("b64enc", [value]) => base64(&scalar(name, value)?)?,
        ("quote", [Value::Null]) => quote(""),
        ("quote", [value]) => quote(&scalar(name, value)?),
        ("sshKeys", [value]) => ssh_keys(value)?,
        ("toJson", [value]) => marks::escape_for_json(value.to_string()),
        ("toYaml", [value]) => {
            let mut yaml = String::new();
            write_yaml(value, 0, &mut yaml);
            yaml
        }
        ("indent" | "nindent", [Value::Number(width), value]) => {
            let width = width.as_f64().filter(|width| (0.0..=1000.0).contains(width));
            let width = width.ok_or(format!("{name} takes a width from 0 to 1000"))? as usize;
            let text = scalar(name, value)?;
            if text.split('\n').count() * width + text.len() > MAX_OUTPUT {
                return Err(TOO_LONG.into());
            }
            let newline = format!("\n{:width$}", "");
            let first = if name == "indent" { &newline[1..] } else { &newline };
            format!("{first}{}", text.replace('\n', &newline))
        }
        ("indent" | "nindent", _) => return Err(format!("{name} takes a width and then a text")),
        ("default", _) => return Err("default takes a fallback and then a value".into()),
        _ => return Err(format!("{name} takes one value")),
    };
    Ok(Value::String(text))
}

/// A label by itself is safe once it is encoded. One within other text may be within a script.
fn base64(text: &str) -> Result<String, String> {
    if marks::any_in(text) {
        let is_alone = labels::text::is_one_word(text);
        let checked =
            if is_alone { labels::text::check_printable(text) } else { labels::text::check(text) };
        checked.map_err(|problem| problem.describe(""))?;
    }
    Ok(STANDARD.encode(marks::restore(text).as_bytes()))
}

/// A system whose only key is a slip, such as a file's name, can be entered by nobody.
fn ssh_keys(value: &Value) -> Result<String, String> {
    let is_key = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        words.windows(2).any(|pair| {
            ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| pair[0].starts_with(kind))
                && pair[1].starts_with("AAAA")
        })
    };
    let advice =
        r#"write them as in ["ssh-ed25519 AAAA... comment"], each the text of a .pub file"#;
    match value {
        Value::Null => Ok("[]".into()),
        Value::Array(keys) => match keys.iter().position(|key| !key.as_str().is_some_and(is_key)) {
            // It may be a private key, so it is not shown.
            Some(at) => {
                Err(format!("SSH key {} of the list is not a public key; {advice}", at + 1))
            }
            None => Ok(value.to_string()),
        },
        _ => Err(format!("the SSH keys are not a list; {advice}")),
    }
}

/// A list, a map or no value matches nothing.
fn regex_match(pattern: &str, value: &Value) -> Result<bool, String> {
    // The work is the product of the two sizes.
    const MAX_PATTERN: usize = 16 * 1024;
    const MAX_TEXT: usize = 64 * 1024;
    let regex = regex_lite::RegexBuilder::new(pattern).size_limit(MAX_PATTERN).build();
    let regex = regex.map_err(|error| format!("regexMatch cannot use {pattern:?}: {error}"))?;
    match scalar("regexMatch", value) {
        Ok(text) if text.len() > MAX_TEXT => Err("regexMatch takes at most 64 KiB of text".into()),
        text => Ok(text.is_ok_and(|text| regex.is_match(&marks::restore(&text)))),
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
    }
}

fn scalar<'a>(name: &str, value: &'a Value) -> Result<Cow<'a, str>, String> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string().into()),
        Value::Null => Err(format!("{name} was given no value; set the key, or use default")),
        _ => Err(format!("{name} takes text; pass a list or map through toJson or toYaml first")),
    }
}

/// A string that reads the same as JSON and as YAML.
fn quote(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len() + 2);
    for c in Value::from(text).to_string().chars() {
        // JSON lets these stand, but YAML refuses them or takes them for line breaks.
        if c.is_control()
            || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
        {
            quoted += &format!("\\u{:04x}", u32::from(c));
        } else {
            quoted.push(c);
        }
    }
    marks::escape_for_json(quoted)
}

/// Block style, starting where the cursor is, with no final newline.
fn write_yaml(value: &Value, indent: usize, out: &mut String) {
    let newline = |indent: usize, out: &mut String| *out += &format!("\n{:indent$}", "");
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    newline(indent, out);
                }
                *out += "- ";
                write_yaml(item, indent + 2, out);
            }
        }
        Value::Object(map) if !map.is_empty() => {
            for (index, (key, item)) in map.iter().enumerate() {
                if index > 0 {
                    newline(indent, out);
                }
                *out += &yaml_text(key);
                out.push(':');
                if (item.is_array() || item.is_object()) && !is_empty(item) {
                    newline(indent + 2, out);
                } else {
                    out.push(' ');
                }
                write_yaml(item, indent + 2, out);
            }
        }
        Value::String(text) => *out += &yaml_text(text),
        _ => *out += &value.to_string(),
    }
}

/// Quotes whatever any version of YAML might read as something other than this text.
fn yaml_text(text: &str) -> Cow<'_, str> {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && !text.ends_with(' ')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " _-./@+=".contains(c))
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if plain { text.into() } else { quote(text).into() }
}
