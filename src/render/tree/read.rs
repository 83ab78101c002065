//! Text into trees.

use super::{Data, Node};
use crate::{
    document::{self, Format, Value},
    render::error::Problem,
};

pub fn json(text: &str) -> Result<Node, Problem> {
    Ok(convert(document::json::parse(text)?, Format::Json))
}

/// The first document, and the line of a second one that holds anything.
pub fn yaml(text: &str) -> Result<(Node, Option<usize>), Problem> {
    let stream = document::yaml::parse(text)?;
    let root = stream.first.map(|root| convert(root, Format::Yaml));
    Ok((root.unwrap_or_default(), stream.second_line))
}

fn convert(node: document::Node, format: Format) -> Node {
    let data = match node.value {
        Value::Null => Data::Null,
        Value::Scalar { text, plain: false } => Data::Text(text),
        Value::Scalar { text, .. } if format == Format::Yaml => Data::Plain(text),
        Value::Scalar { text, .. } => (text.parse().map(Data::Flag))
            .or_else(|_| text.parse().map(Data::Number))
            .unwrap_or(Data::Plain(text)),
        Value::Binary(bytes) => Data::Bytes(bytes),
        Value::List(items) => Data::List(items.into_iter().map(|it| convert(it, format)).collect()),
        Value::Map(entries) => {
            let pair = |entry: document::Entry| {
                (entry.key.into(), Node { line: entry.line, ..convert(entry.node, format) })
            };
            Data::Map(entries.into_iter().map(pair).collect())
        }
    };
    Node { line: node.line, data }
}

/// An integer as YAML 1.1 spells it, so that `0644` is octal.
pub fn integer(text: &str) -> Option<i64> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    match i64::from_str_radix(digits, radix) {
        Ok(number) if digits.starts_with(|c: char| c.is_ascii_hexdigit()) => {
            Some(if text.starts_with('-') { -number } else { number })
        }
        // Go's readers take a float where an integer belongs, such as `1e+06`.
        _ => text.parse::<f64>().ok().filter(|it| it.abs() < 9e18).map(|it| it as i64),
    }
}
