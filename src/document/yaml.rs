//! YAML events into nodes, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, Span};

use super::node::{Entry, MAX_DEPTH, MAX_VALUES, Node, Problem, Value};

/// Bounds the bytes that anchors and aliases may copy, far above any real file.
const MAX_COPIED: usize = 8 << 20;
/// Bounds the repeats that are noted, and the lines of each.
const MAX_REPEATS: usize = 100;

/// A key that one map gives more than once. What `<<` merges does not count.
pub struct Repeat {
    pub key: String,
    pub lines: Vec<usize>,
}

#[derive(Default)]
pub struct Stream {
    pub first: Option<Node>,
    /// Where a second document starts, if it holds anything.
    pub second_line: Option<usize>,
    /// Those of the first document.
    pub repeats: Vec<Repeat>,
    /// Where a tag that YAML does not define was passed over.
    tag_line: Option<usize>,
}

impl Stream {
    /// The document, if reading it drops nothing that the author wrote.
    pub(super) fn plain_document(self) -> Result<Node, Problem> {
        if let Some(line) = self.tag_line {
            return Err(Problem::new(line, "a value starts with \"!\"; put it in quotes"));
        }
        if let Some(line) = self.second_line {
            let cause = "a second YAML document starts here; give each its own file";
            return Err(Problem::new(line, cause));
        }
        self.first.ok_or_else(|| {
            Problem::new(1, "the file holds only comments; fill it in, or remove it")
        })
    }
}

/// Each with its line, and without its `#`.
pub fn comments(text: &str) -> Vec<(usize, String)> {
    let events = Parser::new_from_str(text).map_while(Result::ok);
    let comment = |(event, span): (Event<'_>, Span)| match event {
        Event::Comment { value, .. } => Some((span.start.line(), value.into())),
        _ => None,
    };
    events.filter_map(comment).collect()
}

pub fn parse(text: &str) -> Result<Stream, Problem> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    // As libyaml and its ports do, and so Butane and cloud-init.
    options.block_scalar_eof_without_line_feed = true;
    options.block_scalar_indent_at_least_one = true;
    let mut builder = Builder::default();
    for (count, event) in Parser::new_from_str_with_options(text, options).enumerate() {
        let (event, span) = event.map_err(|error| invalid(&error))?;
        if count > MAX_VALUES {
            return Err(Problem::new(
                span.start.line(),
                "the YAML holds over a million values; split it",
            ));
        }
        builder.feed(event, span.start.line())?;
    }
    Ok(builder.stream)
}

fn invalid(error: &ScanError) -> Problem {
    // The parser puts what it quotes, which may be a credential, between these marks.
    let info = error.info();
    let cause = info.split(['`', '"']).next().unwrap_or_default().trim_end_matches([' ', ':']);
    let advice = "check the indentation and the quotes";
    Problem::new(error.marker().line(), format!("this is not valid YAML: {cause}; {advice}"))
}

/// A list or map that has not ended yet. A map's keys and values alternate in `items`.
struct Open {
    line: usize,
    anchor: usize,
    is_map: bool,
    items: Vec<Node>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    stream: Stream,
}

impl Builder {
    fn feed(&mut self, event: Event<'_>, line: usize) -> Result<(), Problem> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let tag = tag.as_ref().map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
                let tag = tag.as_ref().map(Option::as_deref);
                if tag == Some(None) {
                    self.stream.tag_line.get_or_insert(line);
                }
                let plain = match tag {
                    Some(tag) => matches!(tag, Some("int" | "float" | "bool" | "null")),
                    None => matches!(style, ScalarStyle::Plain { .. }),
                };
                let value = match &*value {
                    text if tag == Some(Some("binary")) => Value::Binary(
                        STANDARD.decode(text.replace(char::is_whitespace, "")).map_err(|_| {
                            Problem::new(line, "this !!binary is not base64; encode it again")
                        })?,
                    ),
                    "" | "~" | "null" | "Null" | "NULL" if plain => Value::Null,
                    _ => Value::Scalar { text: value.into_owned(), plain },
                };
                self.add(Node { line, value }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).cloned();
                let node = node.ok_or_else(|| {
                    Problem::new(line, "an alias refers to itself; move it out of its anchor")
                })?;
                self.charge(&node, line)?;
                let is_key = |open: &Open| open.is_map && open.items.len().is_multiple_of(2);
                let line = if self.open.last().is_some_and(is_key) { line } else { node.line };
                self.add(Node { line, ..node }, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let is_map = matches!(event, Event::MappingStart { .. });
                self.open.push(Open { line, anchor: anchor_id, is_map, items: Vec::new() });
                self.check_depth(0, line)
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Value::List(items))),
            Event::MappingEnd { .. } => {
                if let (Some(map), None) = (self.open.last(), &self.stream.first) {
                    let room = MAX_REPEATS - self.stream.repeats.len();
                    self.stream.repeats.extend(repeats(&map.items).into_iter().take(room));
                }
                self.close(pair_up)
            }
            _ => Ok(()),
        }
    }

    fn close(&mut self, finish: fn(Vec<Node>) -> Result<Value, Problem>) -> Result<(), Problem> {
        let Some(Open { line, anchor, items, .. }) = self.open.pop() else { return Ok(()) };
        self.add(Node { line, value: finish(items)? }, anchor)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), Problem> {
        if anchor != 0 {
            self.charge(&node, node.line)?;
            self.anchors.insert(anchor, node.clone());
        }
        match (self.open.last_mut(), &self.stream.first, &node.value) {
            (Some(open), ..) => open.items.push(node),
            (None, None, _) => self.stream.first = Some(node),
            // A trailing `---` starts a document that says nothing.
            (None, Some(_), Value::Null) => {}
            (None, Some(_), _) => _ = self.stream.second_line.get_or_insert(node.line),
        }
        Ok(())
    }

    fn charge(&mut self, node: &Node, line: usize) -> Result<(), Problem> {
        let (bytes, depth) = measure(node);
        self.copied += bytes;
        if self.copied > MAX_COPIED {
            return Err(Problem::new(line, "aliases expand to more than 8 MiB; use fewer"));
        }
        self.check_depth(depth, line)
    }

    fn check_depth(&self, below: usize, line: usize) -> Result<(), Problem> {
        if self.open.len() + below > MAX_DEPTH {
            return Err(Problem::too_deep(line));
        }
        Ok(())
    }
}

/// The memory that a node takes, roughly, and its depth.
fn measure(node: &Node) -> (usize, usize) {
    let own = (size_of::<Entry>(), 0);
    let sum = |(bytes, depth): (usize, usize), (more, below): (usize, usize)| {
        (bytes + more, depth.max(below + 1))
    };
    match &node.value {
        Value::Null => own,
        Value::Scalar { text, .. } => (own.0 + text.len(), 0),
        Value::Binary(bytes) => (own.0 + bytes.len(), 0),
        Value::List(items) => items.iter().map(measure).fold(own, sum),
        Value::Map(entries) => entries.iter().fold(own, |(bytes, depth), entry| {
            sum((bytes + entry.key.len(), depth), measure(&entry.node))
        }),
    }
}

/// A key as YAML 1.1 reads it, where `"a"` is `a`, but `"1"` is not `1`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Text(&'a str),
    Flag(bool),
    Integer(i64),
}

fn repeats(items: &[Node]) -> Vec<Repeat> {
    let keys = items.iter().step_by(2).filter_map(|node| {
        let Value::Scalar { text, plain } = &node.value else { return None };
        let key = match text.as_str() {
            _ if !plain => Key::Text(text),
            "<<" => return None,
            "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => {
                Key::Flag(true)
            }
            "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
                Key::Flag(false)
            }
            _ => text.parse().map_or(Key::Text(text), Key::Integer),
        };
        Some((key, node.line, text))
    });
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    let alike = keys.chunk_by(|one, next| one.0 == next.0).filter(|alike| alike.len() > 1);
    alike
        .map(|alike| Repeat {
            key: alike[0].2.clone(),
            lines: alike.iter().map(|(_, line, _)| *line).take(MAX_REPEATS).collect(),
        })
        .collect()
}

fn pair_up(items: Vec<Node>) -> Result<Value, Problem> {
    let (mut entries, mut merged) = (Vec::<Entry>::new(), Vec::new());
    let mut items = items.into_iter();
    while let (Some(Node { line, value: key }), Some(node)) = (items.next(), items.next()) {
        match (key, node.value) {
            (Value::Scalar { text, plain: true }, value) if text == "<<" => {
                let sources = match value {
                    Value::List(sources) => sources,
                    value => vec![Node { line, value }],
                };
                for source in sources {
                    let Value::Map(source) = source.value else {
                        return Err(Problem::new(
                            line,
                            "\"<<\" merges only maps; give it a map, or a list of maps",
                        ));
                    };
                    merged.extend(source);
                }
            }
            (Value::Scalar { text: key, .. }, value) => {
                entries.push(Entry { key, line, node: Node { line: node.line, value } });
            }
            _ => {
                let cause = "a key is not text; quote a value that starts with \"{\" or \"[\"";
                return Err(Problem::new(line, cause));
            }
        }
    }
    if !merged.is_empty() {
        let mut taken: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
        entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
    }
    Ok(Value::Map(entries))
}
