//! Puts a release's files in the assets directory.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};

use super::{
    download, ipxe, iso,
    openpgp::Signed,
    ramdisk,
    releases::{Arch, Release, Request, SHIM, Source, System},
    trust::{KeyOptions, site},
};
use crate::transport;

pub struct Wanted {
    pub system: System,
    pub version: Option<String>,
    pub arch: Arch,
    pub mirror: Option<String>,
    pub keys: KeyOptions,
    /// For the ramdisk, in place of a mirror.
    pub packages: Option<PathBuf>,
}

pub struct Stored {
    pub version: String,
    pub dir: PathBuf,
    pub files: Vec<PathBuf>,
    /// Whether any file was downloaded.
    pub fetched: bool,
    /// `None` for the operator's own packages.
    pub signed: Option<Signed>,
}

pub fn fetch(wanted: Wanted, assets: &Path) -> anyhow::Result<Stored> {
    let Wanted { system, version, arch, mirror, keys, packages } = wanted;
    let client = transport::fetch::client(Duration::from_secs(60), true);
    let mirror = mirror.map(|url| site("--mirror", &url)).transpose()?;
    let (version, mirror) = (version.as_deref(), mirror.as_deref());
    let request = Request { client: &client, version, arch, mirror, keys: &keys };
    let top = assets.join(system.directory(arch));
    let mut release = match (system, packages) {
        (System::Ramdisk, Some(packages)) => ramdisk::from_directory(&packages, arch),
        (_, Some(_)) => anyhow::bail!("--packages goes only with ramdisk; leave it out"),
        (System::Ramdisk, _) => ramdisk::from_mirror(&request, &top),
        (System::Ipxe, _) => ipxe::from_mirror(&request, &top),
        (System::FedoraCoreos, _) => request.fedora_coreos(),
        (System::Flatcar, _) => request.flatcar(),
        (System::Debian, _) => request.debian(),
        (System::Ubuntu, _) => request.ubuntu(),
    }?;
    let dir = if release.in_own_directory { top.join(&release.version) } else { top.clone() };
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;

    let (files, fetched) = store(&client, &mut release, &dir)?;
    let fetched =
        fetched || (matches!(system, System::Ramdisk | System::Ipxe) && !files.is_empty());
    if release.in_own_directory {
        let link = top.join(".current");
        let _ = fs::remove_file(&link);
        let switched =
            symlink(&release.version, &link).and_then(|()| fs::rename(&link, top.join("current")));
        switched.with_context(|| format!("cannot link {}/current", top.display()))?;
    }
    let signed =
        release.trust.map(|trust| trust.signed.context("nothing was verified")).transpose()?;
    Ok(Stored { version: release.version, dir, files, fetched, signed })
}

/// No file takes its name until all are whole and verified, so a kernel is never served with
/// another's initrd for longer than the renames take. Returns the files, and whether any was downloaded.
fn store(
    client: &ureq::Agent,
    release: &mut Release,
    dir: &Path,
) -> anyhow::Result<(Vec<PathBuf>, bool)> {
    let (mut ready, mut all, mut fetched) = (Vec::new(), Vec::new(), false);
    for (name, source) in &release.files {
        let (path, mut part) = (dir.join(name), dir.join(format!(".{name}.part")));
        match source {
            Source::Checked { checksum, signature, .. }
                if download::has_checksum(&path, checksum).unwrap_or(false) =>
            {
                // It is not deleted, or a mirror could take a good file away with a bad signature.
                if let Some(signature) = signature {
                    let name =
                        format!("{}, which was there already and is still served", path.display());
                    signature.verify_file(
                        release.trust.as_mut().context("no key is known")?,
                        &name,
                        &path,
                    )?;
                }
                all.push(path);
                continue;
            }
            Source::Checked { url, checksum, signature } => {
                // Named for its contents, so that one release never resumes another's.
                part = dir.join(format!(".{name}.{checksum:.16}.part"));
                download::complete(client, url, &part, checksum)?;
                if let Some(signature) = signature {
                    let verified = signature.verify_file(
                        release.trust.as_mut().context("no key is known")?,
                        url,
                        &part,
                    );
                    verified.inspect_err(|_| drop(fs::remove_file(&part)))?;
                }
                fetched = true;
            }
            Source::Bytes(bytes) => fs::write(&part, bytes)?,
            Source::InImage { image, path: inner } => {
                let new =
                    ready.iter().find(|(_, path)| *path == dir.join(image)).map(|(part, _)| part);
                let image = new.cloned().unwrap_or(dir.join(image));
                let cannot = || format!("cannot take {inner} from {}", image.display());
                if !iso::extract(&image, inner, &part).with_context(cannot)? {
                    ensure!(*name == SHIM, "{}: it holds no such file", cannot());
                    continue;
                }
            }
        }
        File::open(&part)?.sync_all()?;
        all.push(path.clone());
        ready.push((part, path));
    }
    for (part, path) in ready {
        fs::rename(part, &path).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    for entry in fs::read_dir(dir)?.flatten() {
        let file = entry.file_name().to_string_lossy().into_owned();
        if file.ends_with(".part")
            && release.files.iter().any(|(name, _)| file.starts_with(&format!(".{name}.")))
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    File::open(dir)?.sync_all()?;
    Ok((all, fetched))
}
