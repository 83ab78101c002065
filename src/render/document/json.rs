//! Reads JSON with its lines, and writes Ignition's JSON.

use serde::de::IgnoredAny;

use super::{Data, MAX_DEPTH, Node};
use crate::render::error::Problem;

pub fn parse(text: &str) -> Result<Node, Problem> {
    if let Err(error) = serde_json::from_str::<IgnoredAny>(text) {
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        return Err(Problem::new(error.line(), format!("this is not JSON ({cause}); correct it")));
    }
    Ok(Reader { rest: text, line: 1 }.node(0)?.unwrap_or_default())
}

/// Walks text that serde_json has accepted, which keeps no positions itself.
struct Reader<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Reader<'a> {
    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at_checked(bytes).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    /// The next value, or nothing at the end of a collection.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        let gap = self.rest.find(|c| !" \t\r\n,:".contains(c)).unwrap_or(self.rest.len());
        self.line += self.advance(gap).matches('\n').count();
        let line = self.line;
        if depth > MAX_DEPTH {
            return Err(Problem::new(
                line,
                format!("the JSON nests more than {MAX_DEPTH} deep; flatten it"),
            ));
        }
        let length = match self.rest.as_bytes() {
            [b'"', inside @ ..] => {
                let mut escaped = false;
                let closes = |byte: &u8| {
                    let closes = !escaped && *byte == b'"';
                    escaped = !escaped && *byte == b'\\';
                    closes
                };
                inside.iter().position(closes).unwrap_or(inside.len()) + 2
            }
            [b'[' | b']' | b'{' | b'}', ..] => 1,
            _ => self.rest.find(|c| " \t\r\n,]}".contains(c)).unwrap_or(self.rest.len()),
        };
        let data = match self.advance(length) {
            "" | "]" | "}" => return Ok(None),
            "[" => {
                let mut items = Vec::new();
                while let Some(item) = self.node(depth + 1)? {
                    items.push(item);
                }
                Data::List(items)
            }
            "{" => {
                let mut entries = Vec::new();
                while let Some(key) = self.node(depth + 1)? {
                    let data = self.node(depth + 1)?.unwrap_or_default().data;
                    entries.push((key.text().to_owned().into(), Node { line: key.line, data }));
                }
                Data::Map(entries)
            }
            "null" => Data::Null,
            "true" => Data::Flag(true),
            "false" => Data::Flag(false),
            // Only half a surrogate pair can fail here, and Go lets that pass.
            string if string.starts_with('"') => Data::Text(
                serde_json::from_str(string)
                    .unwrap_or_else(|_| string.trim_matches('"').to_owned()),
            ),
            number => number.parse().map_or_else(|_| Data::Plain(number.to_owned()), Data::Number),
        };
        Ok(Some(Node { line, data }))
    }
}

/// Compact JSON with camelCase keys, and without the maps and lists that hold nothing.
pub fn write(node: &Node) -> String {
    let mut out = Vec::with_capacity(4096);
    write_node(node, &mut out);
    String::from_utf8(out).unwrap_or_default()
}

fn write_node(node: &Node, out: &mut Vec<u8>) {
    let separate = |out: &mut Vec<u8>| {
        if !matches!(out.last(), Some(b'[' | b'{')) {
            out.push(b',');
        }
    };
    match &node.data {
        Data::Flag(flag) => out.extend(flag.to_string().bytes()),
        Data::Number(number) => out.extend(number.to_string().bytes()),
        // Writing a string to memory cannot fail.
        Data::Text(text) | Data::Plain(text) => drop(serde_json::to_writer(out, text)),
        Data::List(items) => {
            out.push(b'[');
            for item in items {
                separate(out);
                write_node(item, out);
            }
            out.push(b']');
        }
        Data::Map(_) | Data::Present | Data::Null | Data::Bytes(_) => {
            out.push(b'{');
            for (key, value) in node.entries().iter().filter(|(_, value)| !is_hollow(value)) {
                separate(out);
                out.push(b'"');
                out.extend(camel_case(key));
                out.extend(b"\":");
                write_node(value, out);
            }
            out.push(b'}');
        }
    }
}

fn is_hollow(node: &Node) -> bool {
    match &node.data {
        Data::Null => true,
        Data::List(items) => items.is_empty(),
        Data::Map(entries) => entries.iter().all(|(_, value)| is_hollow(value)),
        _ => false,
    }
}

/// Ignition's spelling of one of the schema's names.
pub fn camel_case(name: &str) -> impl Iterator<Item = u8> {
    let (name, unit) = name.strip_suffix("_mib").map_or((name, ""), |name| (name, "MiB"));
    let words = name.split('_').enumerate().flat_map(|(word, letters)| {
        let capital = move |(at, c): (usize, u8)| {
            if word > 0 && at == 0 { c.to_ascii_uppercase() } else { c }
        };
        letters.bytes().enumerate().map(capital)
    });
    words.chain(unit.bytes())
}
