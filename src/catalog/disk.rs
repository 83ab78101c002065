//! Listing and reading the data directory.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use nix::sys::statfs::{NFS_SUPER_MAGIC, statfs};

use super::key::{Key, Kind, is_litter};
use crate::render::LocalFile;

/// Four times what gRPC can put.
const MAX_FILE: u64 = 16 << 20;
const MAX_DEPTH: usize = 8;

/// Changes whenever one of a key's files does. It is 0 when there is none.
pub type Stamp = u64;

#[derive(Clone)]
pub struct Disk {
    pub root: PathBuf,
    /// NFS answers `stat` from a cache for up to a minute, but asks the server on `open`.
    on_nfs: bool,
}

#[derive(Default)]
pub struct Listing {
    pub stamps: HashMap<Key, Stamp>,
    pub dirs: Vec<String>,
}

/// A key's file, as it was at one moment.
pub struct Found {
    pub path: String,
    pub file: io::Result<LocalFile>,
    /// Files of the same stem that this one outranks.
    pub shadowed: Vec<String>,
}

impl Disk {
    pub fn new(root: &Path) -> Self {
        let on_nfs = statfs(root).is_ok_and(|it| it.filesystem_type() == NFS_SUPER_MAGIC);
        Self { root: root.to_owned(), on_nfs }
    }

    /// Fails, and so changes nothing, unless it saw every directory.
    pub fn list(&self) -> Result<Listing, String> {
        let mut listing = Listing::default();
        for kind in Kind::all() {
            self.walk(kind, kind.dir().to_owned(), &mut listing)?;
        }
        Ok(listing)
    }

    fn walk(&self, kind: Kind, dir: String, listing: &mut Listing) -> Result<(), String> {
        let fail = |error| format!("cannot list {}: {error}", self.root.join(&dir).display());
        let entries = match fs::read_dir(self.root.join(&dir)) {
            Err(error) if is_absent(&error) => return Ok(()),
            entries => entries.map_err(fail)?,
        };
        for entry in entries {
            let name = entry.map_err(fail)?.file_name();
            let Some(name) = name.to_str().filter(|name| !is_litter(name)) else { continue };
            let path = format!("{dir}/{name}");
            match self.stat(kind, &path) {
                Some(Ok(found)) if found.is_dir() => {
                    let enters = kind.has_subdirectories() && path.matches('/').count() < MAX_DEPTH;
                    if enters {
                        self.walk(kind, path, listing)?;
                    }
                }
                Some(found) => {
                    if let Some(key) = Key::of_path(&path) {
                        *listing.stamps.entry(key).or_default() ^= stamp(&path, &found);
                    }
                }
                None => {}
            }
        }
        listing.dirs.push(dir);
        Ok(())
    }

    /// `None` if nothing is there. A dangling link is there, and unreadable.
    fn stat(&self, kind: Kind, path: &str) -> Option<io::Result<Metadata>> {
        let path = self.root.join(path);
        let own = match fs::symlink_metadata(&path) {
            Err(error) if is_absent(&error) => return None,
            own => own,
        };
        let found = own.and_then(|own| match own.is_symlink().then(|| fs::metadata(&path)) {
            None => Ok(own),
            Some(Ok(target)) if kind != Kind::File || target.is_file() => Ok(target),
            // In `files`, a link to anything else is an entry of its own, and is never followed.
            Some(_) if kind == Kind::File => Ok(own),
            Some(target) => target,
        });
        Some(match found {
            Ok(found) if self.on_nfs && found.is_file() => {
                File::open(path).and_then(|it| it.metadata())
            }
            found => found,
        })
    }

    fn present(&self, key: &Key) -> impl Iterator<Item = (String, io::Result<Metadata>)> {
        let stat = |path: String| self.stat(key.kind, &path).map(|found| (path, found));
        let found = key.paths().into_iter().filter_map(stat);
        found.filter(|(_, found)| !found.as_ref().is_ok_and(Metadata::is_dir))
    }

    pub fn stamp(&self, key: &Key) -> Stamp {
        self.present(key).fold(0, |all, (path, found)| all ^ stamp(&path, &found))
    }

    pub fn read(&self, key: &Key) -> Option<Found> {
        let mut present = self.present(key);
        let (path, found) = present.next()?;
        let file = found.and_then(|found| self.contents(key.kind, &self.root.join(&path), &found));
        Some(Found { path, file, shadowed: present.map(|(path, _)| path).collect() })
    }

    fn contents(&self, kind: Kind, path: &Path, found: &Metadata) -> io::Result<LocalFile> {
        let mut file =
            LocalFile { contents: Bytes::new(), executable: found.mode() & 0o100 != 0, link: None };
        if kind == Kind::File {
            // A ConfigMap makes every file a link into `..data`.
            let target = fs::read_link(path).ok().filter(|target| !target.starts_with("..data"));
            file.link = target.map(|target| target.to_string_lossy().into_owned());
            let home = self.root.join(kind.dir()).canonicalize()?;
            if !found.is_file() || !path.canonicalize()?.starts_with(home) {
                return Ok(file);
            }
        }
        if !found.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::with_capacity(found.len().min(MAX_FILE) as usize);
        if File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE {
            return Err(io::Error::other("it is larger than 16 MiB; serve it from the assets"));
        }
        file.contents = bytes.into();
        Ok(file)
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename
    )
}

fn stamp(path: &str, found: &io::Result<Metadata>) -> Stamp {
    let facts =
        found.as_ref().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec(), it.mtime()));
    let mut hasher = DefaultHasher::new();
    (path, facts.map_err(io::Error::kind)).hash(&mut hasher);
    hasher.finish()
}
