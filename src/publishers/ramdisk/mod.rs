//! Building the ramdisk from Debian's packages. They are only read, so it needs no root.

mod contents;
mod packages;

use std::{fs, path::Path};

use anyhow::{Context, ensure};

use super::{
    apt::{self, Suite},
    releases::{Arch, Release, Request, Source},
};
use crate::model::ramdisk::{DRIVERS, KERNEL, SHIM};

/// What it was built from, so that the next fetch knows whether there is anything new.
const SOURCES: &str = "packages.txt";

fn release(debs: &[impl AsRef<Path>], arch: Arch, sources: String) -> anyhow::Result<Release> {
    let contents::Built { version, kernel, drivers, shim } = contents::build(debs, arch)?;
    let files = [
        (KERNEL, Some(kernel)),
        (DRIVERS, Some(drivers)),
        (SHIM, shim),
        (SOURCES, Some(sources.into())),
    ];
    let files = files.into_iter().filter_map(|(name, bytes)| Some((name, Source::Bytes(bytes?))));
    Ok(Release {
        version: format!("Linux {version}"),
        files: files.collect(),
        in_own_directory: false,
        trust: None,
    })
}

/// The packages are the operator's, so no signature is checked.
pub fn from_directory(packages: &Path, arch: Arch) -> anyhow::Result<Release> {
    let all =
        fs::read_dir(packages).with_context(|| format!("cannot read {}", packages.display()))?;
    let mut debs = Vec::from_iter(all.flatten().map(|entry| entry.path()));
    debs.retain(|path| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("deb"))
    });
    debs.sort();
    ensure!(
        !debs.is_empty(),
        "{} holds no .deb file; put there the package that linux-image-{} depends on, and any firmware",
        packages.display(),
        arch.name()
    );
    let names =
        debs.iter().map(|path| format!("{}\n", path.file_name().unwrap_or_default().display()));
    release(&debs, arch, names.collect())
}

/// It has no files if `dir` holds what the same packages gave.
pub fn from_mirror(request: &Request<'_>, dir: &Path) -> anyhow::Result<Release> {
    let suite = Suite::of(request)?;
    let (packages, trust) = (packages::find(&suite, request.arch)?, suite.trust);
    let lines =
        packages.iter().map(|package| format!("{}  {}\n", package.sha256, package.file_name()));
    let sources = format!("{}{}\n", String::from_iter(lines), env!("CARGO_PKG_VERSION"));
    let is_whole = [KERNEL, DRIVERS].iter().all(|name| dir.join(name).is_file());
    if is_whole && fs::read_to_string(dir.join(SOURCES)).is_ok_and(|earlier| earlier == sources) {
        let version = packages[0].name.replace("linux-image-", "Linux ");
        return Ok(Release {
            version,
            files: Vec::new(),
            in_own_directory: false,
            trust: Some(trust),
        });
    }
    let debs = packages.iter().map(|package| package.download(request, dir));
    let debs = debs.collect::<anyhow::Result<Vec<_>>>()?;
    let release = release(&debs, request.arch, sources)?;
    fs::remove_dir_all(dir.join(apt::DOWNLOADS))?;
    Ok(Release { trust: Some(trust), ..release })
}
