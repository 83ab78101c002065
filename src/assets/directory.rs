//! The assets directory, for HTTP and TFTP alike.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use crate::{
    boot::script::Expected,
    model::{ImageArch, ramdisk},
};

#[derive(Clone)]
pub struct Assets {
    root: Option<PathBuf>,
    /// Never served, even if it lies inside the root or a link leads there.
    state_dir: Option<PathBuf>,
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
    pub fn absence(&self, path: &str) -> Option<String> {
        let file = self.root.as_ref()?.join(path);
        self.open(path).is_err().then(|| {
            format!(
                "the asset {} is missing; put it there, or change what names it",
                file.display()
            )
        })
    }

    /// What is wrong with a file that a script names, if anything.
    pub fn fault(&self, Expected { stage, path }: &Expected) -> Option<String> {
        self.file_fault(stage.name(), path)
    }

    /// `role` is what the file is to a boot, such as "kernel".
    pub fn file_fault(&self, role: &str, path: &str) -> Option<String> {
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
            _ => match ramdisk::asset(path) {
                Some((_, ramdisk::PROGRAM)) => None,
                Some((arch, _)) => Some(format!(
                    "the ramdisk's {role} {file} is missing; run `rackboot assets fetch ramdisk{}`",
                    if arch == ImageArch::Arm64 { " --arch arm64" } else { "" }
                )),
                None => Some(format!(
                    "the {role} {file} is missing; put it there, or change the profile"
                )),
            },
        }
    }
}
