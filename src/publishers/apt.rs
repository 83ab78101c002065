//! A Debian mirror's packages, with the checksums that its keys vouch for.

use std::{
    fs::{self, File},
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use ring::digest::{SHA256, digest};

use super::{
    download,
    releases::{Request, check_debian_release},
    trust::Trust,
};
use crate::disks::Compression;

const LARGEST_INDEX: u64 = 512 << 20;
/// It stays after a failure, so that the next run resumes.
pub const DOWNLOADS: &str = ".packages";

pub struct Package {
    pub name: String,
    pub version: String,
    pub url: String,
    pub sha256: String,
    pub depends: Vec<String>,
}

impl Package {
    pub fn file_name(&self) -> &str {
        self.url.rsplit('/').next().unwrap_or_default()
    }

    /// Returns its path, under [`DOWNLOADS`] in `dir`.
    pub fn download(&self, request: &Request<'_>, dir: &Path) -> anyhow::Result<PathBuf> {
        let dir = dir.join(DOWNLOADS);
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let path = dir.join(format!("{}.deb", self.sha256));
        download::complete(request.client, &self.url, &path, &self.sha256)?;
        Ok(path)
    }
}

pub fn each_file(
    deb: &Path,
    mut take: impl FnMut(tar::Entry<'_, &mut dyn Read>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut members = ar::Archive::new(BufReader::new(File::open(deb)?));
    while let Some(member) = members.next_entry().transpose()? {
        if member.header().identifier().starts_with(b"data.tar") {
            let files: &mut dyn Read = &mut Compression::open(BufReader::new(member))?;
            return tar::Archive::new(files).entries()?.try_for_each(|file| take(file?));
        }
    }
    bail!("it holds no files")
}

pub struct Suite<'a> {
    request: &'a Request<'a>,
    name: &'a str,
    release: String,
    mirror: String,
    pub url: String,
    pub trust: Trust,
}

impl<'a> Suite<'a> {
    pub fn of(request: &'a Request<'a>) -> anyhow::Result<Self> {
        let ((name, release, trust), mirror) =
            (request.debian_release()?, request.debian_mirror()?);
        Ok(Self { request, name, release, url: format!("{mirror}/dists/{name}"), mirror, trust })
    }

    /// The URL of a component's list of packages, and its checksum.
    pub fn signed_index(&self, component: &str) -> anyhow::Result<(String, &str)> {
        let sum = |ending: &str| {
            let path = format!("{component}/binary-{}/Packages{ending}", self.request.arch.name());
            let sum = check_debian_release(&self.release, self.name, &path);
            sum.map(|sum| (format!("{}/{path}", self.url), sum))
        };
        sum(".xz")
            .or_else(|_| sum(".gz"))
            .with_context(|| format!("cannot trust the Release file of {}", self.url))
    }

    pub fn index(&self, (url, sum): (String, &str)) -> anyhow::Result<Index<'_>> {
        let fetched = self.request.client.get(&url).call();
        let packed = fetched.and_then(|mut reply| {
            reply.body_mut().with_config().limit(LARGEST_INDEX).read_to_vec()
        });
        let packed = packed.with_context(|| format!("cannot fetch {url}"))?;
        ensure!(
            hex::encode(digest(&SHA256, &packed)).eq_ignore_ascii_case(sum),
            "cannot trust {url}: it does not have the checksum that the signed Release file gives; try again later, or use another mirror"
        );
        let mut text = String::new();
        Compression::open(&packed[..])?.take(LARGEST_INDEX).read_to_string(&mut text)?;
        Ok(Index { text, mirror: &self.mirror, suite_url: &self.url })
    }
}

/// A `Packages` file.
pub struct Index<'a> {
    text: String,
    mirror: &'a str,
    suite_url: &'a str,
}

impl Index<'_> {
    /// The last entry of that name.
    pub fn find(&self, name: &str) -> Option<Package> {
        let first = format!("Package: {name}\n");
        let stanza = self.text.rsplit("\n\n").find(|stanza| stanza.starts_with(&first))?;
        let field =
            |key: &str| stanza.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
        let depends = field("Depends").unwrap_or_default().split(',');
        let is_hash = |text: &&str| text.len() == 64 && hex::decode(text).is_ok();
        Some(Package {
            name: name.into(),
            version: field("Version").unwrap_or_default().into(),
            url: format!("{}/{}", self.mirror, field("Filename")?),
            sha256: field("SHA256").filter(is_hash)?.into(),
            depends: depends
                .filter_map(|one| one.split_whitespace().next())
                .map(String::from)
                .collect(),
        })
    }

    pub fn require(&self, name: &str) -> anyhow::Result<Package> {
        let missing = || format!("{} has no {name}; check --version and --mirror", self.suite_url);
        self.find(name).with_context(missing)
    }
}
