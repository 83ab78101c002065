//! Debian's build of iPXE, for a host whose own is old, or is missing a processor.

use std::{collections::BTreeMap, fs, io::Read, path::Path};

use anyhow::{Context, ensure};

use super::{
    apt::{self, Suite},
    releases::{Release, Request, Source},
};

const LARGEST_LOADER: u64 = 16 << 20;
/// The names that firmware is given, each with its names in the package.
const LOADERS: [(&str, &[&str]); 8] = [
    ("snponly.efi", &["snponly.efi"]),
    ("undionly.kpxe", &["undionly.kpxe"]),
    ("ipxe.pxe", &["ipxe.pxe"]),
    ("ipxe.efi", &["ipxe-amd64.efi", "ipxe.efi"]),
    ("ipxe-arm64.efi", &["ipxe-arm64.efi"]),
    ("ipxe-i386.efi", &["ipxe-i386.efi"]),
    ("ipxe-riscv64.efi", &["ipxe-riscv64.efi"]),
    ("ipxe-loong64.efi", &["ipxe-loong64.efi"]),
];

pub fn from_mirror(request: &Request<'_>, dir: &Path) -> anyhow::Result<Release> {
    let suite = Suite::of(request)?;
    let package = suite.index(suite.signed_index("main")?)?.require("ipxe")?;
    let deb = package.download(request, dir)?;
    let mut packed = BTreeMap::new();
    let read = apt::each_file(&deb, |file| {
        let name = file.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_loader = LOADERS.iter().any(|(_, names)| names.contains(&name.as_str()));
        if is_loader && file.header().entry_type().is_file() {
            file.take(LARGEST_LOADER)
                .read_to_end(packed.entry(name).insert_entry(Vec::new()).get_mut())?;
        }
        Ok(())
    });
    read.with_context(|| format!("cannot read the package {}", package.url))?;
    fs::remove_dir_all(dir.join(apt::DOWNLOADS))?;
    let take = |(name, names): (&'static str, &[&str])| {
        Some((name, Source::Bytes(names.iter().find_map(|name| packed.remove(*name))?)))
    };
    let files = Vec::from_iter(LOADERS.into_iter().filter_map(take));
    ensure!(!files.is_empty(), "{} holds no loader; check --version and --mirror", package.url);
    let version = format!("iPXE {}", package.version);
    Ok(Release { version, files, in_own_directory: false, trust: Some(suite.trust) })
}
