//! What both template engines share: limits, output, and the record of what a template uses.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::{Map, Value};

use super::{RenderError, go::Val};

/// The longest text that a template, or any one function in it, may give.
pub const MAX_OUTPUT: usize = 16 << 20;
/// Open blocks, parentheses and includes. It keeps well inside a 2 MiB stack.
const MAX_DEPTH: usize = 200;
/// Counted in bytes made. A step costs `STEP`, so that a loop that prints nothing ends too.
const MAX_WORK: usize = 128 << 20;
pub const STEP: usize = 128;

pub const TOO_LONG: &str = "the output is longer than 16 MiB; serve large files as assets";

/// A line of a template, and what is wrong there.
pub type SyntaxError = (usize, String);

/// The template that an engine is running.
pub trait Source: Sync {
    fn error(&self, line: usize, cause: &str) -> RenderError;

    /// Whether its text has `c` at that offset.
    fn spells(&self, c: char, offset: usize) -> bool;

    /// What another file gives, or its fault; or else what is wrong with the `include` itself.
    fn include(
        &self,
        name: &str,
        data: Val<'_>,
        expansion: &Expansion<'_>,
        depth: usize,
    ) -> Result<Result<Output, RenderError>, String>;
}

/// One run of a template and all that it includes.
pub struct Expansion<'a> {
    pub variables: &'a Map<String, Value>,
    work: AtomicUsize,
}

impl<'a> Expansion<'a> {
    pub fn new(variables: &'a Map<String, Value>) -> Self {
        Self { variables, work: AtomicUsize::new(0) }
    }

    pub fn spend(&self, work: usize) -> Result<(), &'static str> {
        if self.work.fetch_add(work, Ordering::Relaxed) + work > MAX_WORK {
            return Err("the template does too much work; shorten its loops");
        }
        Ok(())
    }
}

pub fn check_depth(depth: usize) -> Result<(), &'static str> {
    if depth > MAX_DEPTH {
        return Err("templates nest too deeply; look for one that includes or calls itself");
    }
    Ok(())
}

#[derive(Default)]
pub struct Output {
    pub text: String,
    pub marks: Vec<Mark>,
}

/// Where a stretch of the output came from.
pub struct Mark {
    pub output: usize,
    pub source: usize,
    /// Copied from the template, so that its lines are the template's.
    pub literal: bool,
}

impl Output {
    /// Takes a text of as many characters, though they may be of other widths.
    pub fn replace_text(&mut self, text: String) {
        let mut offsets = self.text.char_indices().zip(text.char_indices()).peekable();
        for mark in &mut self.marks {
            while offsets.next_if(|((old, _), _)| *old < mark.output).is_some() {}
            mark.output = offsets.peek().map_or(text.len(), |(_, (new, _))| *new);
        }
        self.text = text;
    }

    /// The line of the template that wrote the first visible character of `line`.
    pub fn source_line(&self, line: usize, source: &str) -> usize {
        let lines = self.text.split_inclusive('\n');
        let start: usize = lines.take(line.saturating_sub(1)).map(str::len).sum();
        let at = self.text.len() - self.text[start..].trim_start_matches([' ', '\t']).len();
        let Some(mark) = self.marks[..self.marks.partition_point(|mark| mark.output <= at)].last()
        else {
            return 0;
        };
        let mut offset = mark.source;
        if mark.literal {
            // A trim marker may have eaten the white space that the text began with.
            if let Some(rest) = source.get(offset..)
                && !self.text[mark.output..].starts_with(char::is_whitespace)
            {
                offset += rest.len() - rest.trim_start().len();
            }
            offset += at - mark.output;
        }
        1 + source.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }
}

/// What a template's actions name.
#[derive(Debug, Default)]
pub struct Uses {
    /// The children of `rackboot`, or `*`.
    pub keys: BTreeSet<String>,
    pub includes: BTreeSet<String>,
}

impl Uses {
    /// Notes a chain of keys that may start at the top-level variables.
    pub fn path<'a>(&mut self, mut keys: impl Iterator<Item = &'a str>) {
        if keys.next() == Some("rackboot") {
            self.keys.insert(keys.next().unwrap_or("*").to_owned());
        }
    }

    pub fn anything(&mut self) {
        self.keys.insert("*".to_owned());
    }
}
