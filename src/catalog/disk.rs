//! Listing and reading the data directory.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use nix::sys::statfs::{NFS_SUPER_MAGIC, statfs};
use parking_lot::Mutex;

use super::{
    key::{Key, is_litter},
    kind::{Kind, MAX_DEPTH},
    stray::intended_kind,
};
use crate::render::LocalFile;

/// Four times what gRPC can put.
const MAX_FILE: u64 = 16 << 20;

/// Changes whenever one of a key's files does. It is 0 when there is none.
pub type Stamp = u64;

#[derive(Clone)]
pub struct Disk {
    pub root: PathBuf,
    /// NFS answers `stat` from a cache for up to a minute, but asks the server on `open`.
    on_nfs: bool,
    /// The paths seen so far whose extension is not in lower case. There are too many to try.
    spellings: Arc<Mutex<HashMap<Key, BTreeSet<String>>>>,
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
    /// Files of the same stem that this one outranks, with their bytes if they can be read.
    pub shadowed: Vec<(String, Option<Bytes>)>,
}

impl Disk {
    pub fn new(root: &Path) -> Self {
        let on_nfs = statfs(root).is_ok_and(|it| it.filesystem_type() == NFS_SUPER_MAGIC);
        Self { root: root.to_owned(), on_nfs, spellings: Arc::default() }
    }

    /// Fails, and so changes nothing, unless it saw every directory.
    pub fn list(&self) -> Result<Listing, String> {
        let mut listing = Listing::default();
        let mut tops: Vec<_> = Kind::all().map(|kind| (kind, kind.dir().to_owned())).collect();
        for name in self.names("").unwrap_or_default() {
            let kind = intended_kind(&name).filter(|kind| kind.dir() != name);
            // A link, or a file system that ignores case, gives one directory two names.
            if let Some(kind) = kind.filter(|kind| !self.is_same(kind.dir(), &name)) {
                tops.push((kind, name));
            }
        }
        for (kind, path) in tops {
            self.walk(kind, path, &mut listing)?;
        }
        self.spellings.lock().retain(|_, paths| {
            paths.retain(|path| self.stat(Kind::Stray, path).is_some());
            !paths.is_empty()
        });
        Ok(listing)
    }

    fn walk(&self, kind: Kind, path: String, listing: &mut Listing) -> Result<(), String> {
        let is_top = !path.contains('/');
        // `files` may itself be a link, though none inside it is followed.
        let Some(found) = self.stat(if is_top { Kind::Stray } else { kind }, &path) else {
            return Ok(());
        };
        let key = if found.as_ref().is_ok_and(Metadata::is_dir) {
            let stray = Key::stray(&path);
            let may_load =
                path.split('/').next() == Some(kind.dir()) && (is_top || kind.has_subdirectories());
            if !may_load && stray.is_none() {
                return Ok(());
            }
            match self.names(&path) {
                Ok(names) => {
                    for name in names {
                        self.walk(kind, format!("{path}/{name}"), listing)?;
                    }
                    listing.dirs.push(path);
                    return Ok(());
                }
                Err(error) if may_load && error.raw_os_error().is_some() => {
                    return Err(format!("cannot list {}: {error}", self.locate(&path).display()));
                }
                Err(_) => stray,
            }
        } else if is_top && path != kind.dir() {
            None
        } else {
            self.notice(&path)
        };
        if let Some(key) = key {
            *listing.stamps.entry(key).or_default() ^= stamp(&path, &found);
        }
        Ok(())
    }

    /// What a directory holds, less the litter.
    fn names(&self, dir: &str) -> io::Result<Vec<String>> {
        if dir.matches('/').count() >= MAX_DEPTH {
            return Err(io::Error::other("it is too deep"));
        }
        let entries = match fs::read_dir(self.locate(dir)) {
            Err(error) if is_absent(&error) => return Ok(Vec::new()),
            entries => entries?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| !is_litter(name));
        // Two names that are not UTF-8 may read alike.
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// The file behind a path, in which the bytes that are not UTF-8 were replaced.
    fn locate(&self, path: &str) -> PathBuf {
        if !path.contains(char::REPLACEMENT_CHARACTER) {
            return self.root.join(path);
        }
        path.split('/').fold(self.root.clone(), |dir, name| {
            let mut entries = fs::read_dir(&dir).into_iter().flatten().flatten();
            let entry = entries.find(|entry| entry.file_name().to_string_lossy() == name);
            entry.map_or_else(|| dir.join(name), |entry| entry.path())
        })
    }

    fn is_same(&self, one: &str, two: &str) -> bool {
        let identity =
            |path| fs::metadata(self.locate(path)).ok().map(|file| (file.dev(), file.ino()));
        identity(one).is_some_and(|one| Some(one) == identity(two))
    }

    /// The key of a path that was seen, whose spelling later reads will try.
    pub fn notice(&self, path: &str) -> Option<Key> {
        let key = Key::of_path(path)?;
        let extension = path.rsplit('.').next().unwrap_or_default();
        if key.kind.is_document() && extension.contains(char::is_uppercase) {
            self.spellings.lock().entry(key.clone()).or_default().insert(path.to_owned());
        }
        Some(key)
    }

    /// `None` if nothing is there. A dangling link is there, and unreadable.
    fn stat(&self, kind: Kind, path: &str) -> Option<io::Result<Metadata>> {
        let path = self.locate(path);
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
        let (mut paths, others) = (key.paths(), self.spellings.lock().get(key).cloned());
        for other in others.into_iter().flatten() {
            // Where case is ignored, both are one file.
            paths.retain(|path| !(path.eq_ignore_ascii_case(&other) && self.is_same(path, &other)));
            paths.push(other);
        }
        let stat = |path: String| self.stat(key.kind, &path).map(|found| (path, found));
        paths.into_iter().filter_map(stat).filter(|(path, found)| {
            !found.as_ref().is_ok_and(Metadata::is_dir)
                || (key.kind == Kind::Stray && self.names(path).is_err())
        })
    }

    /// The files that hold a key, with the one that counts first.
    pub fn paths(&self, key: &Key) -> Vec<String> {
        self.present(key).map(|(path, _)| path).collect()
    }

    pub fn stamp(&self, key: &Key) -> Stamp {
        self.present(key).fold(0, |all, (path, found)| all ^ stamp(&path, &found))
    }

    pub fn read(&self, key: &Key) -> Option<Found> {
        let mut files = self.present(key).map(|(path, found)| {
            let file = found.and_then(|found| self.contents(key.kind, &self.locate(&path), &found));
            (path, file)
        });
        let (path, file) = files.next()?;
        let shadowed = files.map(|(path, file)| (path, file.ok().map(|file| file.contents)));
        Some(Found { path, file, shadowed: shadowed.collect() })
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
