//! Which file of the data directory holds what.

use std::fmt;

use super::{
    kind::Kind,
    stray::{intended_kind, is_clutter},
};
use crate::{
    document::Format,
    model::{check_name, check_path},
};

/// The start of the name under which a file is written, before it is renamed into place.
pub const TEMP_PREFIX: &str = ".rackboot-";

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
        let is_text = !name.contains(char::REPLACEMENT_CHARACTER);
        let checked = checked.and(if is_text { Ok(()) } else { Err("is not UTF-8") });
        match checked.and(if name.split('/').any(is_litter) { Err(reserved) } else { Ok(()) }) {
            Ok(()) => Ok(Self { kind, name: name.to_owned() }),
            Err(why) => Err(format!("the {kind} name {name:?} {why}; choose another")),
        }
    }

    /// What a path under the data directory holds, if anything.
    pub fn of_path(path: &str) -> Option<Self> {
        if path.split('/').any(is_litter) {
            return None;
        }
        Self::loaded_from(path).or_else(|| Self::stray(path))
    }

    fn loaded_from(path: &str) -> Option<Self> {
        let (dir, file) = path.split_once('/')?;
        let kind = Kind::from_dir(dir)?;
        let is_misplaced = file.contains('/') && !kind.has_subdirectories();
        if is_misplaced || file.contains(char::REPLACEMENT_CHARACTER) {
            return None;
        }
        let name =
            if kind.is_document() { Format::of(file).and(file.rsplit_once('.'))?.0 } else { file };
        Some(Self { kind, name: name.to_owned() })
    }

    /// For a path that does not load, unless nobody would expect it to.
    pub(super) fn stray(path: &str) -> Option<Self> {
        let is_expected = intended_kind(path).is_some() && !path.split('/').any(is_clutter);
        is_expected.then(|| Self { kind: Kind::Stray, name: path.to_owned() })
    }

    /// Where a put stores it.
    pub(super) fn path(&self, format: Format) -> String {
        match format {
            _ if !self.kind.is_document() => self.to_string(),
            Format::Json => format!("{self}.json"),
            Format::Yaml => format!("{self}.yaml"),
        }
    }

    /// The paths that may hold it, with extensions in lower case. The first that exists counts.
    pub fn paths(&self) -> Vec<String> {
        if self.kind == Kind::Stray {
            vec![self.name.clone()]
        } else if self.kind.is_document() {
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
pub fn is_litter(name: &str) -> bool {
    [".#", "._", "..", TEMP_PREFIX].iter().any(|prefix| name.starts_with(prefix))
}
