//! The file that `--config` names.

use std::fs;

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;

use crate::document::{Document, Format, Problem};

pub struct ConfigFile {
    pub path: String,
    pub document: Document,
}

impl ConfigFile {
    /// The keys of the config file that are not flags.
    pub const SECTIONS: [&str; 1] = ["subnets"];

    pub fn read(path: &str) -> anyhow::Result<Self> {
        let bytes =
            fs::read(path).with_context(|| format!("cannot read the config file {path}"))?;
        let document = Document::parse(&bytes, Format::of(path).unwrap_or(Format::Yaml));
        Ok(Self {
            path: path.into(),
            document: document.map_err(|problem| anyhow!("{path}, {problem}"))?,
        })
    }

    pub fn complain(&self, problem: Problem) -> anyhow::Error {
        anyhow!("{}, {problem}", self.path)
    }

    /// A part of the file that no flag can express.
    pub fn section<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let section = self.document.root.get(name).map(|entry| self.document.read(&entry.node));
        section.transpose().map_err(|problem| self.complain(problem))
    }
}
