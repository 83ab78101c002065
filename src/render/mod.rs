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
mod ignition_edit;
mod labels;
mod local;
mod metadata;
mod nesting;
pub mod network;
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

pub use self::{
    agent::{AGENT_UNIT, AgentFiles, agent_unit},
    error::{MissingKey, RenderError},
    local::{LocalFile, LocalFiles},
    metadata::metadata,
    number::spell_out_numbers,
    template::{Files, Rendered, Template},
};
