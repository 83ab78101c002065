//! JSON and YAML files as people save them, read into typed values. Pure.
//!
//! A scalar keeps its text until a field asks for a type, so the label `007` and a MAC made only
//! of digits stay text. Every node keeps its line, so every complaint can name one.

mod de;
pub mod json;
mod node;
pub mod sheet;
pub mod yaml;

use std::cell::RefCell;

pub use de::field_names;
pub use node::{Entry, Node, Problem, Value};

use crate::model::text;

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
