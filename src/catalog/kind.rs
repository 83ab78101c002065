//! The kinds of file in the data directory.

use std::fmt;

use crate::model::TemplateKind;

/// A file's path has at most this many slashes.
pub const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Template(TemplateKind),
    /// What Butane's `local` and `trees` may read.
    File,
    Profile,
    Machine,
    Group,
    /// Among the others, but with a name or place that does not load. Its name is its whole path.
    Stray,
}

impl Kind {
    /// Those that have a directory.
    pub fn all() -> impl Iterator<Item = Self> {
        let rest = [Self::File, Self::Profile, Self::Machine, Self::Group];
        TemplateKind::ALL.into_iter().map(Self::Template).chain(rest)
    }

    pub fn dir(self) -> &'static str {
        match self {
            Self::Template(kind) => kind.name(),
            Self::File => "files",
            Self::Profile => "profiles",
            Self::Machine => "machines",
            Self::Group => "groups",
            Self::Stray => "stray",
        }
    }

    pub fn from_dir(dir: &str) -> Option<Self> {
        Self::all().find(|kind| kind.dir() == dir)
    }

    /// JSON or YAML, named by its file's stem.
    pub fn is_document(self) -> bool {
        matches!(self, Self::Group | Self::Profile | Self::Machine)
    }

    pub fn has_subdirectories(self) -> bool {
        !matches!(self, Self::Group | Self::Machine)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Template(kind) => write!(f, "{kind} template"),
            other => f.write_str(other.dir().trim_end_matches('s')),
        }
    }
}
