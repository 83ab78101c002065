//! JSON and YAML files as people save them, read into typed values. Pure.
//!
//! A scalar keeps its text until a field asks for a type, so the label `007` and a MAC made only
//! of digits stay text. Every node keeps its line, so every complaint can name one.

mod de;
pub mod json;
pub mod sheet;
pub mod yaml;

use std::cell::RefCell;

pub use de::field_names;
use serde::de::DeserializeOwned;

use crate::model::text;

const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    /// In order of precedence, where two files share a stem.
    pub const EXTENSIONS: [(&str, Self); 3] =
        [("json", Self::Json), ("yaml", Self::Yaml), ("yml", Self::Yaml)];

    pub fn of(file_name: &str) -> Option<Self> {
        Self::of_extension(file_name.rsplit_once('.')?.1)
    }

    /// In any case.
    pub fn of_extension(extension: &str) -> Option<Self> {
        let known =
            Self::EXTENSIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension));
        known.map(|(_, format)| *format)
    }
}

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

    fn too_deep(line: usize) -> Self {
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

/// One parsed file.
pub struct Document {
    pub root: Node,
    /// Lets pass, with a warning, what matchbox does. JSON starts out so, and YAML does not.
    pub is_lenient: bool,
    warnings: RefCell<Vec<Problem>>,
}

impl Document {
    pub fn parse(bytes: &[u8], format: Format) -> Result<Self, Problem> {
        let text = text::decode(bytes).map_err(|error| {
            Problem::new(error.line, "this is not UTF-8 or UTF-16 text; save the file as UTF-8")
        })?;
        if text.trim().is_empty() {
            return Err(Problem::new(1, "the file is empty; fill it in, or remove it"));
        }
        let root = match format {
            Format::Json => json::parse(&text)?,
            Format::Yaml => yaml::parse(&text)?.plain_document()?,
        };
        if !matches!(root.value, Value::Map(_)) {
            return Err(Problem::new(
                root.line,
                "the top level is not a map; write keys and values",
            ));
        }
        Ok(Self { root, is_lenient: format == Format::Json, warnings: RefCell::default() })
    }

    /// Reads a node of this file as `T`. Field names match in any case.
    pub fn read<T: DeserializeOwned>(&self, node: &Node) -> Result<T, Problem> {
        de::read(self, node)
    }

    pub fn into_warnings(self) -> Vec<Problem> {
        self.warnings.into_inner()
    }

    fn doubt(&self, problem: Problem) -> Result<(), Problem> {
        if !self.is_lenient {
            return Err(problem);
        }
        self.warnings.borrow_mut().push(problem);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
