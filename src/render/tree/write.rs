//! Writes Ignition's JSON.

use super::{Data, Node};

/// Compact JSON with camelCase keys, and without the maps and lists that hold nothing.
pub fn json(node: &Node) -> String {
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
