//! The tree that both formats are parsed into.

pub const MAX_DEPTH: usize = 64;
/// A value of two bytes takes over a hundred in memory.
pub const MAX_VALUES: usize = 1 << 20;

/// A complaint about one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Problem {
    pub line: usize,
    pub cause: String,
}

impl Problem {
    pub fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    pub(super) fn too_deep(line: usize) -> Self {
        Self::new(line, format!("values nest deeper than {MAX_DEPTH} levels; flatten them"))
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// `plain` is unquoted, and so may also be a number or a boolean.
    Scalar {
        text: String,
        plain: bool,
    },
    /// YAML's `!!binary`.
    Binary(Vec<u8>),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub node: Node,
}

impl Node {
    /// The entry of a map under `key`, in any case.
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().rfind(|entry| entry.key.eq_ignore_ascii_case(key))
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }
}
