//! The data directory's `files/`.

use bytes::Bytes;

/// A file under the data directory's `files/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalFile {
    /// For a symbolic link, those of its target if that is a file inside `files/`.
    pub contents: Bytes,
    pub executable: bool,
    /// The target of a symbolic link.
    pub link: Option<String>,
}

pub trait LocalFiles {
    /// The file at a clean relative path under `files/`.
    fn local(&self, path: &str) -> Option<&LocalFile>;

    /// Every file below `dir` ("" is all), with its full relative path, sorted.
    fn tree(&self, dir: &str) -> Vec<(&str, &LocalFile)>;
}
