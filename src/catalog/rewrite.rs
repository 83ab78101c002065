//! Changing some keys of a file, and leaving the rest of it as the operator wrote it.

use serde_json::{Map, Value};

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
    let start = lines.iter().position(is_key).unwrap_or(lines.len());
    let is_aside = |line: &String| line.trim().is_empty() || line.starts_with('#');
    let mut end = lines.len().min(start + 1);
    for (at, line) in lines.iter().enumerate().skip(end).filter(|(_, line)| !is_aside(line)) {
        if !line.starts_with([' ', '\t', '-', ']', '}']) {
            break;
        }
        end = at + 1;
    }
    // The value becomes one line, so the comments within it move above it.
    let mut new = Vec::from_iter(lines[start..end].iter().flat_map(|line| comment(line)));
    new.extend(value.map(|value| format!("{key}: {}", flow(value))));
    lines.splice(start..end, new);
}

fn comment(line: &str) -> Option<String> {
    let (mut quote, mut before) = (None, ' ');
    for (at, c) in line.char_indices() {
        match (quote, c) {
            (None, '#') if before.is_whitespace() => return Some(line[at..].into()),
            (None, '"' | '\'') if !before.is_alphanumeric() => quote = Some(c),
            (Some('"'), '"') if before == '\\' => {}
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
        before = c;
    }
    None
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
}
