//! Templates, Butane and Ignition. Pure.
//!
//! A file is first expanded by its template engine. What comes out is then translated and
//! checked according to the directory that the file is in.

mod agent;
mod butane;
mod clc;
mod cloud;
mod error;
mod expansion;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod go;
mod handlebars;
mod helpers;
mod ignition;
mod labels;
mod metadata;
mod nesting;
mod number;
mod resources;
mod stray_bytes;
mod template;
#[cfg(any(test, fuzzing))]
mod testing;
#[cfg(test)]
mod tests;
mod translate;
mod tree;

use bytes::Bytes;

pub use self::{
    agent::{AGENT_UNIT, AgentFiles, agent_unit},
    error::RenderError,
    metadata::metadata,
    number::spell_out_numbers,
    template::Template,
};
use crate::model::TemplateKind;

/// A body to serve, and what is doubtful about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendered {
    pub body: Bytes,
    pub warnings: Vec<String>,
}

/// A file under the data directory's `files/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalFile {
    /// For a symbolic link, those of its target if that is a file inside `files/`.
    pub contents: Bytes,
    pub executable: bool,
    /// The target of a symbolic link.
    pub link: Option<String>,
}

/// The other files that a template may reach.
pub trait Files: Sync {
    /// Another template, or the reason that it did not compile.
    fn template(&self, kind: TemplateKind, name: &str) -> Option<Result<&Template, &RenderError>>;

    /// The file at a clean relative path under `files/`.
    fn local(&self, path: &str) -> Option<&LocalFile>;

    /// Every file below `dir` ("" is all), with its full relative path, sorted.
    fn tree(&self, dir: &str) -> Vec<(&str, &LocalFile)>;
}
