//! Reads YAML as libyaml and its ports do, within limits.

use std::collections::{HashMap, HashSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, Span};

use super::{Data, MAX_DEPTH, Node};
use crate::render::error::Problem;

/// What a document may come to in memory, with its aliases written out.
const MAX_WEIGHT: usize = 64 << 20;
const NODE_WEIGHT: usize = 64;

/// The first document, and the line of a second one that holds anything.
pub fn parse(text: &str) -> Result<(Node, Option<usize>), Problem> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    options.block_scalar_eof_without_line_feed = true;
    options.block_scalar_indent_at_least_one = true;
    let events = Parser::new_from_str_with_options(text, options);
    let mut reader = Reader { events, anchors: HashMap::new(), weight: 0, deepest: 0 };
    let root = reader.node(0)?.unwrap_or_default();
    let more = reader.node(0)?.filter(|node| !node.is_null()).map(|node| node.line);
    Ok((root, more))
}

struct Anchored {
    node: Node,
    weight: usize,
    height: usize,
}

struct Reader<I> {
    events: I,
    anchors: HashMap<usize, Anchored>,
    weight: usize,
    deepest: usize,
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), ScanError>>> Reader<I> {
    /// The next node, or nothing at the end of a collection or of the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        let (event, span) = loop {
            match self.events.next().transpose().map_err(|error| syntax(&error))? {
                None | Some((Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _)) => {
                    return Ok(None);
                }
                Some((event, span)) if event.is_node() => break (event, span),
                Some(_) => {}
            }
        };
        let line = span.start.line();
        let (anchor, weight_before) = (event.anchor_id(), self.weight);
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        self.grow(line, NODE_WEIGHT, depth)?;
        let data = match event {
            Event::Scalar { value, style, tag, .. } => {
                self.grow(line, value.len(), depth)?;
                let tag =
                    tag.as_ref().and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
                match (tag.as_deref(), style) {
                    (Some("binary"), _) => {
                        let bytes = STANDARD.decode(value.replace(char::is_whitespace, ""));
                        let bad =
                            |_| Problem::new(line, "this !!binary is not base64; encode it again");
                        Data::Bytes(bytes.map_err(bad)?)
                    }
                    (Some("int" | "bool" | "null" | "float"), _)
                    | (None, ScalarStyle::Plain { .. }) => Data::Plain(value.into_owned()),
                    _ => Data::Text(value.into_owned()),
                }
            }
            Event::SequenceStart { .. } => {
                let mut items = Vec::new();
                while let Some(item) = self.node(depth + 1)? {
                    items.push(item);
                }
                Data::List(items)
            }
            Event::Alias { anchor_id, .. } => {
                let endless = || Problem::new(line, "this alias is inside its own anchor; move it");
                let &Anchored { weight, height, .. } =
                    self.anchors.get(&anchor_id).ok_or_else(endless)?;
                self.grow(line, weight, depth + height)?;
                self.anchors.get(&anchor_id).ok_or_else(endless)?.node.data.clone()
            }
            _ => self.map(depth)?,
        };
        let node = Node { line, data };
        if let Some(id) = anchor {
            let (weight, height) = (self.weight - weight_before, self.deepest - depth);
            self.grow(line, weight, depth)?;
            self.anchors.insert(id, Anchored { node: node.clone(), weight, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(Some(node))
    }

    fn map(&mut self, depth: usize) -> Result<Data, Problem> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some(key) = self.node(depth + 1)? {
            let mut value = self.node(depth + 1)?.unwrap_or_default();
            value.line = key.line;
            match key.data {
                Data::Plain(name) if name == "<<" => {
                    let sources =
                        if let Data::List(items) = value.data { items } else { vec![value] };
                    for source in sources {
                        let Data::Map(inherited) = source.data else {
                            return Err(Problem::new(key.line, "<< merges only maps; give it one"));
                        };
                        merged.extend(inherited);
                    }
                }
                Data::Plain(name) | Data::Text(name) => entries.push((name.into(), value)),
                _ => {
                    let cause = "a list or map stands where a key belongs; put the value in quotes";
                    return Err(Problem::new(key.line, cause));
                }
            }
        }
        if !merged.is_empty() {
            let mut taken: HashSet<_> = entries.iter().map(|(name, _)| name).cloned().collect();
            entries.extend(merged.into_iter().filter(|(name, _)| taken.insert(name.clone())));
        }
        Ok(Data::Map(entries))
    }

    fn grow(&mut self, line: usize, weight: usize, depth: usize) -> Result<(), Problem> {
        self.weight += weight;
        self.deepest = self.deepest.max(depth);
        if self.weight > MAX_WEIGHT {
            return Err(Problem::new(
                line,
                "the YAML is too large with its aliases written out; use fewer",
            ));
        }
        if depth > MAX_DEPTH {
            return Err(Problem::new(
                line,
                format!("the YAML nests more than {MAX_DEPTH} deep; flatten it"),
            ));
        }
        Ok(())
    }
}

fn syntax(error: &ScanError) -> Problem {
    // The parser puts what it quotes from the text between these marks.
    let info = error.info();
    let cause = info.split(['`', '"']).next().unwrap_or_default().trim_end_matches([' ', ':']);
    let message = format!("this is not YAML ({cause}); check the indentation and the quotes");
    Problem::new(error.marker().line(), message)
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
        // Go's readers take a float where an integer belongs, such as a template's `1e+06`.
        _ => text.parse::<f64>().ok().filter(|it| it.abs() < 9e18).map(|it| it as i64),
    }
}
