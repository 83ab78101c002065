//! The catalog in memory: the selector index, compiled templates and included files. Pure.
//!
//! A snapshot never changes once it is published. Its maps are persistent, so the next one costs
//! a copy of only what changed.

mod bmcs;
mod changes;
mod groups;
mod index;
mod machines;

use std::{fmt, sync::Arc};

pub use bmcs::BmcIdentity;
use bytes::Bytes;
pub use changes::Changes;
pub use groups::{GroupEntry, Groups, Selection};
pub use machines::Machines;

use crate::{
    model::{Labels, MacAddr, Profile, TemplateKind, Timestamp, text},
    render::{Files, LocalFile, LocalFiles, RenderError, Template},
};

#[derive(Clone, Default)]
pub struct Snapshot {
    pub groups: Groups,
    pub machines: Machines,
    pub profiles: imbl::OrdMap<String, Arc<ProfileEntry>>,
    pub templates: ByKind<imbl::OrdMap<String, Arc<TemplateEntry>>>,
    /// What Butane's `local` and `trees` may read.
    pub files: imbl::OrdMap<String, Arc<LocalFile>>,
    /// What is wrong with each file, under its path less a group's, profile's or machine's
    /// extension. A stray file is under `stray/PATH`, and a shared BMC under `bmc/MACHINE`.
    pub faults: imbl::OrdMap<String, Vec<Fault>>,
    /// Group and machine files that have never loaded, are strays, or are outranked by a namesake.
    pub unread: imbl::OrdMap<String, Arc<Unread>>,
    /// Profiles and templates that matchbox's API has just deleted, by their paths as in `faults`. They
    /// may be about to return, until the time given.
    pub returning: imbl::OrdMap<String, Timestamp>,
    /// The labels that inspections gave, under each of a machine's MACs. They are from the state.
    pub inspected: imbl::OrdMap<MacAddr, Arc<Labels>>,
}

#[derive(Debug)]
pub struct ProfileEntry {
    /// The stem of its file's name, by which groups name it.
    pub key: String,
    pub file: String,
    pub profile: Profile,
}

pub struct TemplateEntry {
    /// As stored, for reading back. `None` if the file cannot be read.
    pub source: Option<Bytes>,
    pub compiled: Result<Template, RenderError>,
}

/// One value for each kind of template.
#[derive(Clone, Default)]
pub struct ByKind<T>([T; TemplateKind::ALL.len()]);

impl<T> std::ops::Index<TemplateKind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: TemplateKind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> std::ops::IndexMut<TemplateKind> for ByKind<T> {
    fn index_mut(&mut self, kind: TemplateKind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

/// Something wrong with the catalog. The message names the file, the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub severity: Severity,
    pub message: String,
}

impl Fault {
    pub fn error(message: impl fmt::Display) -> Self {
        Self { severity: Severity::Error, message: text::one_line(&message.to_string()).into() }
    }

    pub fn warning(message: impl fmt::Display) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }
}

/// The text of a file that never loaded. Any machine that it seems to speak of must wait, since
/// it would otherwise fall to a broader group.
pub struct Unread {
    pub file: String,
    text: String,
    /// In lower case and without separators, so that a MAC is found in any spelling.
    folded: String,
    /// It cannot be read as text, and so may be about any machine.
    pub is_opaque: bool,
    only_installs: bool,
}

impl Unread {
    /// `bytes` is `None` if the file cannot be read.
    pub fn new(file: &str, bytes: Option<&[u8]>) -> Self {
        let (is_unreadable, bytes) = (bytes.is_none(), bytes.unwrap_or_default());
        let text = text::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes));
        // UTF-16 that was cut short is ASCII with zeros in between.
        let text = text.replace('\0', "");
        let is_opaque = is_unreadable || text.contains(|c: char| c < '\t');
        Self { file: file.to_owned(), folded: fold(&text), text, is_opaque, only_installs: false }
    }

    pub fn holds_only_installs(&self) -> bool {
        self.only_installs
    }

    /// Lets its machines boot whatever leaves their disks alone.
    pub fn only_installs(self, only_installs: bool) -> Self {
        Self { only_installs, ..self }
    }

    pub fn holds_back(&self, labels: &Labels, install: bool) -> bool {
        if install && self.is_opaque {
            return true;
        }
        (install || !self.only_installs) && self.mentions(labels)
    }

    /// Each word of it that is a MAC.
    pub fn macs(&self) -> Vec<MacAddr> {
        let words = self.text.split(|c: char| !c.is_alphanumeric() && !":-.".contains(c));
        words.flat_map(str::parse).collect()
    }

    fn mentions(&self, labels: &Labels) -> bool {
        labels.iter().filter(|(_, value)| !value.is_empty()).any(|(key, value)| {
            if key.eq_ignore_ascii_case("mac") {
                self.folded.contains("mac") && self.folded.contains(&fold(value))
            } else {
                self.has_word(key) && self.has_word(value)
            }
        })
    }

    /// The label `f=5` is not in `"profile": "5E"`.
    fn has_word(&self, word: &str) -> bool {
        let stands_alone = |(at, _)| {
            !self.text[..at].ends_with(char::is_alphanumeric)
                && !self.text[at + word.len()..].starts_with(char::is_alphanumeric)
        };
        self.text.match_indices(word).any(stands_alone)
    }
}

fn fold(text: &str) -> String {
    text.to_ascii_lowercase().replace([':', '-', '.'], "")
}

impl Snapshot {
    pub fn hardware_labels(&self, macs: &[MacAddr]) -> Option<&Labels> {
        macs.iter().find_map(|mac| self.inspected.get(mac)).map(Arc::as_ref)
    }
}

impl Files for Snapshot {
    fn template(&self, kind: TemplateKind, name: &str) -> Option<Result<&Template, &RenderError>> {
        self.templates[kind].get(name).map(|entry| entry.compiled.as_ref())
    }
}

impl LocalFiles for Snapshot {
    fn local(&self, path: &str) -> Option<&LocalFile> {
        self.files.get(path).map(Arc::as_ref)
    }

    fn tree(&self, dir: &str) -> Vec<(&str, &LocalFile)> {
        let prefix = if dir.is_empty() { String::new() } else { format!("{dir}/") };
        let from = self.files.range(prefix.clone()..);
        let below = from.take_while(|(path, _)| path.starts_with(&prefix));
        below.map(|(path, file)| (path.as_str(), file.as_ref())).collect()
    }
}
