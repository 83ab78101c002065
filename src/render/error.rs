//! What goes wrong, and how it is told without giving away rendered text.

use std::io;

use crate::{
    document,
    model::{TemplateKind, text::one_line},
};

/// One line with the file, the line in it, the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct RenderError {
    text: String,
    missing_key: Option<MissingKey>,
}

/// Where a key that a template looks up should have come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingKey {
    Query,
    Secrets,
    Other,
}

impl RenderError {
    /// For a template that is there, but could not be read.
    pub fn unreadable(kind: TemplateKind, name: &str, error: &io::Error) -> Self {
        Self::new(&format!("{kind}/{name}"), 0, &format!("the file cannot be read: {error}"))
    }

    /// Line 0 stands for the whole file.
    pub(super) fn new(file: &str, line: usize, cause: &str) -> Self {
        let text = match line {
            0 => format!("{file}: {cause}"),
            _ => format!("{file}, line {line}: {cause}"),
        };
        Self { text: one_line(&text).into_owned(), missing_key: None }
    }

    /// Marks it as the lack of the key at this path.
    pub(super) fn lacking(self, path: &str) -> Self {
        let keys: Vec<_> = path.split('.').collect();
        let missing = match keys[..] {
            ["request", "query", ..] | [.., "request", "query", _] => MissingKey::Query,
            [.., "rackboot", "secrets", _] => MissingKey::Secrets,
            _ => MissingKey::Other,
        };
        Self { missing_key: Some(missing), ..self }
    }

    pub fn missing_key(&self) -> Option<MissingKey> {
        self.missing_key
    }
}

/// A fault in rendered text.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    /// The line of the rendered text, or 0.
    pub line: usize,
    /// Never holds rendered text. A `{}` marks the place of the subject.
    message: String,
    subject: Option<String>,
}

impl Problem {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), subject: None }
    }

    pub fn about(self, subject: &str) -> Self {
        Self { subject: Some(subject.to_owned()), ..self }
    }

    pub fn at(self, line: usize) -> Self {
        Self { line, ..self }
    }

    /// Moves a problem in an embedded document to the line that embeds it.
    pub fn within(self, line: usize, document: &str) -> Self {
        Self { line, message: format!("in {document}: {}", self.message), ..self }
    }

    /// Rendered text may hold a token, so the subject is shown only if the template spells it out.
    pub fn describe(&self, source: &str) -> String {
        let Some(subject) = &self.subject else { return self.message.clone() };
        if subject.len() <= 120 && source.contains(subject) {
            self.message.replacen("{}", &format!("\"{subject}\""), 1)
        } else {
            self.message.replacen("{}", "(not shown)", 1)
        }
    }
}

impl From<document::Problem> for Problem {
    fn from(problem: document::Problem) -> Self {
        Self::new(problem.line, problem.cause)
    }
}

/// The doubts about a config that is served all the same.
#[derive(Debug, Default)]
pub(super) struct Warnings(pub Vec<Problem>);

impl Warnings {
    pub const MAX: usize = 50;

    pub fn add(&mut self, problem: Problem) {
        if self.0.len() < Self::MAX {
            self.0.push(problem);
        }
    }
}
