//! YAML events into nodes, with aliases and merge keys resolved.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::{Entry, MAX_DEPTH, Node, Problem, Value};

/// Bounds the bytes that anchors and aliases may copy, far above any real file.
const MAX_COPIED: usize = 8 << 20;

pub fn parse(text: &str) -> Result<Node, Problem> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            Problem::new(error.marker().line(), format!("this is not valid YAML: {}", error.info()))
        })?;
        builder.feed(event, span.start.line())?;
    }
    builder.root.ok_or_else(|| Problem::new(1, "the file holds only comments"))
}

/// A list or map that has not ended yet. A map's keys and values alternate in `items`.
struct Open {
    line: usize,
    anchor: usize,
    items: Vec<Node>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    root: Option<Node>,
}

impl Builder {
    fn feed(&mut self, event: Event<'_>, line: usize) -> Result<(), Problem> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let tag = tag.as_ref().map(|tag| tag.core_suffix());
                if tag == Some(None) {
                    return Err(Problem::new(line, "a value starts with \"!\"; put it in quotes"));
                }
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag != Some(Some("str"));
                let value = match &*value {
                    "" | "~" | "null" | "Null" | "NULL" if plain => Value::Null,
                    text => Value::Scalar { text: text.to_owned(), plain },
                };
                self.add(Node { line, value }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).cloned();
                let node = node.ok_or_else(|| Problem::new(line, "an alias refers to itself"))?;
                self.charge(&node, line)?;
                self.add(node, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.open.push(Open { line, anchor: anchor_id, items: Vec::new() });
                self.check_depth(0, line)
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Value::List(items))),
            Event::MappingEnd { .. } => self.close(pair_up),
            _ => Ok(()),
        }
    }

    fn close(&mut self, finish: fn(Vec<Node>) -> Result<Value, Problem>) -> Result<(), Problem> {
        let Some(Open { line, anchor, items }) = self.open.pop() else { return Ok(()) };
        self.add(Node { line, value: finish(items)? }, anchor)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), Problem> {
        if anchor != 0 {
            self.charge(&node, node.line)?;
            self.anchors.insert(anchor, node.clone());
        }
        match (self.open.last_mut(), &self.root, &node.value) {
            (Some(open), ..) => open.items.push(node),
            (None, None, _) => self.root = Some(node),
            // A trailing `---` starts a document that says nothing.
            (None, Some(_), Value::Null) => {}
            (None, Some(_), _) => {
                let cause = "a second YAML document starts here; give each its own file";
                return Err(Problem::new(node.line, cause));
            }
        }
        Ok(())
    }

    fn charge(&mut self, node: &Node, line: usize) -> Result<(), Problem> {
        let (bytes, depth) = measure(node);
        self.copied += bytes;
        if self.copied > MAX_COPIED {
            return Err(Problem::new(line, "aliases expand to more than 8 MiB"));
        }
        self.check_depth(depth, line)
    }

    fn check_depth(&self, below: usize, line: usize) -> Result<(), Problem> {
        if self.open.len() + below > MAX_DEPTH {
            return Err(Problem::new(line, format!("values nest deeper than {MAX_DEPTH} levels")));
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
        Value::List(items) => items.iter().map(measure).fold(own, sum),
        Value::Map(entries) => entries.iter().fold(own, |(bytes, depth), entry| {
            sum((bytes + entry.key.len(), depth), measure(&entry.node))
        }),
    }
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
                        return Err(Problem::new(line, "\"<<\" merges only maps"));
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
    let mut taken: std::collections::HashSet<_> = entries.iter().map(|it| it.key.clone()).collect();
    entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
    Ok(Value::Map(entries))
}
