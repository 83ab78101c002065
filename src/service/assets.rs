//! The assets directory, for HTTP and TFTP alike.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind},
    net::IpAddr,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use percent_encoding::percent_decode_str;

use super::Service;
use crate::{
    boot::script::{Image, Target},
    model::{Outcome, Stage},
};

#[derive(Clone)]
pub struct Assets {
    root: Option<PathBuf>,
    /// Never served, even if it lies inside the root or a link leads there.
    state_dir: Option<PathBuf>,
}

/// A file that a script names, under the assets directory.
pub struct Expected {
    pub stage: Stage,
    pub path: String,
}

impl Assets {
    pub fn new(root: Option<PathBuf>, state_dir: Option<&Path>) -> Self {
        Self { root, state_dir: state_dir.map(Path::to_owned) }
    }

    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    /// Links that the operator made are followed, as in matchbox, but no name can climb out.
    fn resolve(&self, path: &str) -> io::Result<PathBuf> {
        let root = self.root.as_ref().filter(|_| path.split('/').all(|part| part != ".."));
        let found =
            root.ok_or(ErrorKind::NotFound)?.join(path.trim_start_matches('/')).canonicalize()?;
        if self.state_dir.as_ref().is_some_and(|state| found.starts_with(state)) {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(found)
    }

    /// Opens a regular file or a directory. It blocks.
    pub fn open(&self, path: &str) -> io::Result<(File, Metadata)> {
        // Opening a FIFO would otherwise wait for a writer.
        let flags = nix::fcntl::OFlag::O_NONBLOCK.bits();
        let file = File::options().read(true).custom_flags(flags).open(self.resolve(path)?)?;
        let found = file.metadata()?;
        if found.is_file() || found.is_dir() {
            Ok((file, found))
        } else {
            Err(ErrorKind::NotFound.into())
        }
    }

    /// The sorted names in a directory. Those of directories end in a slash. It blocks.
    pub fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.resolve(path)?)? {
            let entry = entry?;
            let slash = if entry.path().is_dir() { "/" } else { "" };
            names.push(format!("{}{slash}", entry.file_name().to_string_lossy()));
        }
        names.sort();
        Ok(names)
    }

    /// As `fault`, for a file or directory that the machine will ask for later.
    pub(super) fn absence(&self, path: &str) -> Option<String> {
        let file = self.root.as_ref()?.join(path);
        self.open(path).is_err().then(|| {
            format!(
                "the asset {} is missing; put it there, or change what names it",
                file.display()
            )
        })
    }

    /// What is wrong with a file that a script names, if anything.
    pub(super) fn fault(&self, Expected { stage, path }: &Expected) -> Option<String> {
        self.file_fault(stage.name(), path)
    }

    /// `role` is what the file is to a boot, such as "kernel".
    pub(super) fn file_fault(&self, role: &str, path: &str) -> Option<String> {
        let Some(root) = &self.root else {
            return Some(format!(
                "the {role} {path} is an asset, and there is no assets directory; pass --assets-path"
            ));
        };
        let file = root.join(path);
        let file = file.display();
        match self.open(path) {
            Ok((_, found)) if found.is_file() => None,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Some(format!("the {role} {file} is not readable by the server; change its mode"))
            }
            _ => Some(format!("the {role} {file} is missing; put it there, or change the profile")),
        }
    }
}

/// The kernel and initrds that come from our own assets.
pub(super) fn expected(target: &Target, base_url: &str) -> Vec<Expected> {
    let initrds = target.initrds.iter().map(|entry| (Stage::Initrd, entry));
    let local = |(stage, entry): (Stage, &String)| {
        Some(Expected { stage, path: local_path(Image::parse(entry).url, base_url)? })
    };
    [(Stage::Kernel, &target.kernel)].into_iter().chain(initrds).filter_map(local).collect()
}

/// The asset that a script's URL or path stands for, where the loader has nothing to expand.
pub(super) fn local_path(url: &str, base_url: &str) -> Option<String> {
    let path = url.strip_prefix(base_url).unwrap_or(url).trim_start_matches('/');
    let path = path.strip_prefix("assets/").filter(|path| !path.contains("${"))?;
    Some(percent_decode_str(path.split('?').next()?).decode_utf8().ok()?.into_owned())
}

/// The asset that a URL in an argument or a config names, if it is on this server and spelt out.
pub(super) fn named_by(url: &str, base_url: &str) -> Option<String> {
    if base_url.is_empty() || !url.contains("/assets/") {
        return None;
    }
    let path = url.split_once(&format!("{base_url}/assets/"))?.1;
    let path = path.split(['?', '#', ';', '"']).next().filter(|path| !path.contains(['$', '%']))?;
    Some(path.to_owned())
}

impl Service {
    /// Adds a request for an asset to the timeline of the machine whose script named it. `size` is
    /// `None` if the file could not be opened.
    pub fn note_asset(&self, peer: IpAddr, path: &str, size: Option<u64>) {
        let Some(visitor) = self.visitor(peer) else { return };
        let path = path.trim_start_matches('/');
        let Some(file) = visitor.expected.iter().find(|file| file.path == path) else { return };
        match size {
            Some(size) => {
                self.record(visitor.mac, file.stage, Outcome::Done, format!("{path}, {size} bytes"))
            }
            None => {
                let cause =
                    self.assets.fault(file).unwrap_or_else(|| format!("cannot open {path}"));
                self.record(visitor.mac, file.stage, Outcome::Failed, cause);
            }
        }
    }
}
