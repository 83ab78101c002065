//! Which file of the data directory holds what.

use std::fmt;

use crate::{
    document::Format,
    model::{TemplateKind, check_name, check_path},
};

/// The start of the name under which a file is written, before it is renamed into place.
pub const TEMP_PREFIX: &str = ".rackboot-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Template(TemplateKind),
    /// What Butane's `local` and `trees` may read.
    File,
    Profile,
    Machine,
    Group,
}

impl Kind {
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

/// One thing in the catalog. It prints as its path, less a document's extension.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
}

impl Key {
    /// Checks a name from outside, which must stay in its directory and load again.
    pub fn new(kind: Kind, name: &str) -> Result<Self, String> {
        let checked = if kind.has_subdirectories() { check_path(name) } else { check_name(name) };
        let reserved = "starts like a temporary file's (\".#\", \"._\" or \".rackboot-\")";
        match checked.and(if name.split('/').any(is_litter) { Err(reserved) } else { Ok(()) }) {
            Ok(()) => Ok(Self { kind, name: name.to_owned() }),
            Err(why) => Err(format!("the {kind} name {name:?} {why}; choose another")),
        }
    }

    /// What a path under the data directory holds, if anything.
    pub fn of_path(path: &str) -> Option<Self> {
        let (dir, file) = path.split_once('/')?;
        let kind = Kind::from_dir(dir)?;
        if file.split('/').any(is_litter) || (file.contains('/') && !kind.has_subdirectories()) {
            return None;
        }
        let name =
            if kind.is_document() { Format::of(file).and(file.rsplit_once('.'))?.0 } else { file };
        Some(Self { kind, name: name.to_owned() })
    }

    /// The paths that may hold it. The first that exists counts.
    pub fn paths(&self) -> Vec<String> {
        if self.kind.is_document() {
            Format::EXTENSIONS.iter().map(|(extension, _)| format!("{self}.{extension}")).collect()
        } else {
            vec![self.to_string()]
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.dir(), self.name)
    }
}

/// Emacs's locks, macOS's resource forks, a ConfigMap's own directories, and our temporary files.
/// Other editors' swap and backup files end in something other than `.json` or `.yaml`.
pub fn is_litter(name: &str) -> bool {
    [".#", "._", "..", TEMP_PREFIX].iter().any(|prefix| name.starts_with(prefix))
}
