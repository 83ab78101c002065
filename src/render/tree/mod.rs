//! A config as a tree that a translation can rework. Every node knows its line.

pub mod read;
pub mod schema;
pub mod write;

use std::borrow::Cow;

use super::error::Problem;

static NULL: Node = Node { line: 0, data: Data::Null };

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// For a map's value, the line of its key. 0 for what a translation made up.
    pub line: usize,
    pub data: Data,
}

#[derive(Clone, Debug, Default)]
pub enum Data {
    #[default]
    Null,
    Flag(bool),
    Number(i64),
    Text(String),
    /// A scalar without quotes, whose type the schema decides.
    Plain(String),
    /// YAML's `!!binary`.
    Bytes(Vec<u8>),
    /// An empty map that says something by being there.
    Present,
    List(Vec<Node>),
    Map(Vec<(Cow<'static, str>, Node)>),
}

/// Builds a map node: `map! { "path": "/boot", "mode": 0o644 }`.
macro_rules! map {
    ($($key:literal: $value:expr),* $(,)?) => {{
        let mut node = $crate::render::tree::Node::default();
        $(node.set($key, $value);)*
        node
    }};
}
pub(super) use map;

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.data, Data::Null)
    }

    /// The value of a key, which is null if there is none.
    pub fn get(&self, key: &str) -> &Node {
        self.entries().iter().find(|(name, _)| name == key).map_or(&NULL, |(_, node)| node)
    }

    /// Follows keys that are joined with dots.
    pub fn at(&self, path: &str) -> &Node {
        path.split('.').fold(self, Node::get)
    }

    pub fn has(&self, key: &str) -> bool {
        !self.get(key).is_null()
    }

    /// Whether the node says more than false, 0, "" or an empty list would.
    pub fn is_set(&self) -> bool {
        match &self.data {
            Data::Null | Data::Present => false,
            Data::Flag(flag) => *flag,
            Data::Number(number) => *number != 0,
            Data::Text(text) | Data::Plain(text) => !text.is_empty(),
            Data::Bytes(bytes) => !bytes.is_empty(),
            Data::List(items) => !items.is_empty(),
            Data::Map(entries) => entries.iter().any(|(_, node)| node.is_set()),
        }
    }

    pub fn is_false(&self) -> bool {
        matches!(self.data, Data::Flag(false))
    }

    /// The text of a scalar, or "".
    pub fn text(&self) -> &str {
        if let Data::Text(text) | Data::Plain(text) = &self.data { text } else { "" }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Data::Bytes(bytes) = &self.data { bytes } else { self.text().as_bytes() }
    }

    pub fn number(&self) -> Option<i64> {
        if let Data::Number(number) = self.data { Some(number) } else { None }
    }

    pub fn items(&self) -> &[Node] {
        if let Data::List(items) = &self.data { items } else { &[] }
    }

    pub fn entries(&self) -> &[(Cow<'static, str>, Node)] {
        if let Data::Map(entries) = &self.data { entries } else { &[] }
    }

    /// The node at a dotted path, if there is one.
    pub fn find_mut(&mut self, path: &str) -> Option<&mut Node> {
        path.split('.').try_fold(self, |node, key| match &mut node.data {
            Data::Map(entries) => {
                entries.iter_mut().find(|(name, _)| name == key).map(|it| &mut it.1)
            }
            _ => None,
        })
    }

    /// The items of the list at a dotted path, if there is one.
    pub fn each_mut(&mut self, path: &str) -> &mut [Node] {
        match self.find_mut(path) {
            Some(Node { data: Data::List(items), .. }) => items,
            _ => &mut [],
        }
    }

    pub fn take(&mut self, key: &str) -> Node {
        let Data::Map(entries) = &mut self.data else { return Node::default() };
        let index = entries.iter().position(|(name, _)| name == key);
        index.map(|index| entries.remove(index).1).unwrap_or_default()
    }

    /// Sets the value at a dotted path, and makes the maps on the way. Null sets nothing.
    pub fn set(&mut self, path: &'static str, value: impl Into<Node>) {
        let mut value = value.into();
        if value.is_null() {
            return;
        }
        if let Some((key, rest)) = path.split_once('.') {
            match self.find_mut(key) {
                Some(inner) => inner.set(rest, value),
                None => {
                    let mut inner = Node::default();
                    inner.set(rest, value);
                    self.set(key, inner);
                }
            }
            return;
        }
        value.place(self.line);
        match &mut self.data {
            Data::Map(entries) => match entries.iter_mut().find(|(name, _)| name == path) {
                Some((_, old)) => *old = value,
                None => entries.push((path.into(), value)),
            },
            data => *data = Data::Map(vec![(path.into(), value)]),
        }
    }

    /// Adds to the list at a dotted path.
    pub fn push(&mut self, path: &'static str, item: impl Into<Node>) {
        match self.find_mut(path) {
            Some(Node { data: Data::List(items), .. }) => items.push(item.into()),
            _ => self.set(path, vec![item.into()]),
        }
    }

    /// Gives made-up nodes the line of what they were made from.
    pub fn placed(mut self, line: usize) -> Self {
        self.place(line);
        self
    }

    fn place(&mut self, line: usize) {
        if self.line != 0 || line == 0 {
            return;
        }
        self.line = line;
        match &mut self.data {
            Data::List(items) => items.iter_mut().for_each(|item| item.place(line)),
            Data::Map(entries) => entries.iter_mut().for_each(|(_, node)| node.place(line)),
            _ => {}
        }
    }

    /// A problem on this node's line, in whose message `{}` stands for its text.
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.line, message).about(self.text())
    }

    /// The value of a key, or else a null on this node's line: a place for a problem either way.
    pub fn field(&self, key: &str) -> Cow<'_, Node> {
        match self.get(key) {
            node if node.is_null() => Cow::Owned(Node { line: self.line, data: Data::Null }),
            node => Cow::Borrowed(node),
        }
    }
}

impl From<Data> for Node {
    fn from(data: Data) -> Self {
        Self { line: 0, data }
    }
}

impl From<&Node> for Node {
    fn from(node: &Node) -> Self {
        node.clone()
    }
}

impl From<String> for Node {
    fn from(text: String) -> Self {
        Data::Text(text).into()
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<bool> for Node {
    fn from(flag: bool) -> Self {
        Data::Flag(flag).into()
    }
}

impl From<i64> for Node {
    fn from(number: i64) -> Self {
        Data::Number(number).into()
    }
}

impl<T: Into<Node>> From<Vec<T>> for Node {
    fn from(items: Vec<T>) -> Self {
        Data::List(items.into_iter().map(Into::into).collect()).into()
    }
}
