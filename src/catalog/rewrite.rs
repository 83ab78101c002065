//! Changing some keys of a file, and leaving the rest of it as the operator wrote it.

use serde_json::{Map, Value};

use crate::document::yaml;

/// Keys at the top of a file, each with its new value or with `None` to remove it.
pub type Keys<'a> = [(&'a String, Option<&'a Value>)];

/// The caller must check that the result means what it should, since YAML has many spellings.
pub fn with_keys(text: &str, keys: &Keys<'_>) -> String {
    if let Ok(mut all) = serde_json::from_str::<Map<String, Value>>(text) {
        for (key, value) in keys {
            match value {
                Some(value) => all.insert(key.to_string(), Value::clone(value)),
                None => all.remove(*key),
            };
        }
        return format!("{:#}\n", Value::Object(all));
    }
    let mut lines = Vec::from_iter(text.lines().map(String::from));
    keys.iter().for_each(|(key, value)| set_in_yaml(&mut lines, key, *value));
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    lines.join(end) + end
}

fn set_in_yaml(lines: &mut Vec<String>, key: &str, value: Option<&Value>) {
    let is_key = |line: &String| {
        line.split_once(':')
            .is_some_and(|(name, _)| name.trim_end().trim_matches(['"', '\'']) == key)
    };
    let Some(start) = lines.iter().position(is_key) else {
        let end = lines.iter().position(|line| line.trim_end() == "...").unwrap_or(lines.len());
        lines.splice(end..end, value.map(|value| format!("{key}: {}", flow(value))));
        return;
    };
    let is_aside = |line: &String| line.trim().is_empty() || line.starts_with('#');
    let mut end = start + 1;
    for (at, line) in lines.iter().enumerate().skip(end).filter(|(_, line)| !is_aside(line)) {
        if !line.starts_with([' ', '\t', '-', ']', '}']) {
            break;
        }
        end = at + 1;
    }
    // The value becomes one line, so the comments within it move above it.
    let comments = yaml::comments(&lines.join("\n")).into_iter();
    let within = comments.filter(|(line, _)| (start + 1..=end).contains(line));
    let mut new = Vec::from_iter(within.map(|(_, text)| format!("#{text}")));
    new.extend(value.map(|value| format!("{key}: {}", flow(value))));
    lines.splice(start..end, new);
}

/// JSON, which is also YAML, with the spaces that a person would write.
fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(fields) => {
            let field =
                |(key, value): (&String, _)| format!("{}: {}", Value::from(&**key), flow(value));
            format!("{{{}}}", Vec::from_iter(fields.iter().map(field)).join(", "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn other_keys_and_every_comment_stay() {
        let text = "# top\nmacs:\n- a # first\n\n# labels\nlabels:\n  # why\n  a: 'x # y'\n  b: it's # b\n\n# ip\nip:  1 # kept\n";
        let (names, new) = (["labels", "macs", "disk"].map(String::from), json!({"a": ["b", 1]}));
        let keys = [(&names[0], Some(&new)), (&names[1], None), (&names[2], Some(&new["a"]))];
        let want = "# top\n# first\n\n# labels\n# why\n# b\nlabels: {\"a\": [\"b\", 1]}\n\n# ip\nip:  1 # kept\ndisk: [\"b\", 1]\n";
        assert_eq!(with_keys(text, &keys), want);
        assert_eq!(with_keys(&text.replace('\n', "\r\n"), &keys), want.replace('\n', "\r\n"));
    }

    #[test]
    fn a_scripts_lines_are_no_comments_and_a_key_goes_before_the_end() {
        let text = "metadata: # why\n  script: |\n    #!/bin/sh\n    a # b\n...\n";
        let (names, new) = (["metadata", "ip"].map(String::from), json!(1));
        let keys = [(&names[0], Some(&new)), (&names[1], Some(&new))];
        assert_eq!(with_keys(text, &keys), "# why\nmetadata: 1\nip: 1\n...\n");
    }
}
