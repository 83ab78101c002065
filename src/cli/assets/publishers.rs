//! Where each publisher keeps its boot files and their checksums.

use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::cli::download;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum System {
    FedoraCoreos,
    Flatcar,
    Debian,
    Ubuntu,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(alias = "x86_64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

pub struct Request<'a> {
    pub client: &'a ureq::Agent,
    pub version: Option<&'a str>,
    pub arch: Arch,
    pub mirror: Option<&'a str>,
}

pub enum Source {
    Checked {
        url: String,
        checksum: String,
    },
    /// It has no published checksum.
    Small(String),
    /// In an earlier file of the release.
    InImage {
        image: &'static str,
        path: &'static str,
    },
}

pub struct Release {
    pub version: String,
    /// Under the names that the examples use.
    pub files: Vec<(&'static str, Source)>,
    /// Kept in a directory named for the version, to which `current` links.
    pub in_own_directory: bool,
}

impl System {
    pub fn directory(self, arch: Arch) -> String {
        let name = clap::ValueEnum::to_possible_value(&self)
            .map(|it| it.get_name().to_owned())
            .unwrap_or_default();
        if arch == Arch::Arm64 { name + "-arm64" } else { name }
    }

    pub fn find(self, request: &Request<'_>) -> anyhow::Result<Release> {
        match self {
            Self::FedoraCoreos => request.fedora_coreos(),
            Self::Flatcar => request.flatcar(),
            Self::Debian => request.debian(),
            Self::Ubuntu => request.ubuntu(),
        }
    }
}

fn checked(url: String, checksum: Option<&str>) -> anyhow::Result<Source> {
    let is_sound =
        |it: &&str| [64, 128].contains(&it.len()) && it.bytes().all(|it| it.is_ascii_hexdigit());
    let checksum = checksum
        .filter(is_sound)
        .with_context(|| format!("no checksum is published for {url}"))?
        .into();
    Ok(Source::Checked { url, checksum })
}

/// The names and checksums of a list in the form of sha256sum's.
fn sums(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = list.lines().filter_map(|line| line.split_once(' '));
    pairs.map(|(sum, name)| (name.trim().trim_start_matches('*').trim_start_matches("./"), sum))
}

/// The strongest, where there are several.
fn sum_of<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    sums(list).filter(|it| it.0 == name).map(|it| it.1).max_by_key(|sum| sum.len())
}

impl Request<'_> {
    fn text(&self, url: &str) -> anyhow::Result<String> {
        download::text(self.client, url).map_err(|error| {
            anyhow::anyhow!("{error:#}; check the network, --version, --arch and --mirror")
        })
    }

    fn arch(&self) -> &'static str {
        if self.arch == Arch::Arm64 { "arm64" } else { "amd64" }
    }

    fn fedora_coreos(&self) -> anyhow::Result<Release> {
        const SITE: &str = "https://builds.coreos.fedoraproject.org";
        let site = self.mirror.unwrap_or(SITE);
        let url = format!("{site}/streams/{}.json", self.version.unwrap_or("stable"));
        let stream: Value = serde_json::from_str(&self.text(&url)?)
            .with_context(|| format!("{url} is not a stream"))?;
        let arch = if self.arch == Arch::Arm64 { "aarch64" } else { "x86_64" };
        let metal = &stream["architectures"][arch]["artifacts"]["metal"];
        let file = |(name, key): (&'static str, &str)| {
            let entry = &metal["formats"]["pxe"][key];
            let location = entry["location"]
                .as_str()
                .with_context(|| format!("{url} has no {key} for {arch}"))?;
            Ok((name, checked(location.replacen(SITE, site, 1), entry["sha256"].as_str())?))
        };
        let files =
            [("kernel", "kernel"), ("initramfs.img", "initramfs"), ("rootfs.img", "rootfs")];
        let files = files.into_iter().map(file).collect::<anyhow::Result<_>>()?;
        Ok(Release {
            version: metal["release"].as_str().unwrap_or("it").into(),
            files,
            in_own_directory: false,
        })
    }

    /// Laid out as on its own site, which is what flatcar-install expects.
    fn flatcar(&self) -> anyhow::Result<Release> {
        let (channel, wanted) = match self.version.unwrap_or("stable") {
            release if release.starts_with(|c: char| c.is_ascii_digit()) => ("stable", release),
            channel => (channel, "current"),
        };
        let site = self
            .mirror
            .map_or(format!("https://{channel}.release.flatcar-linux.net"), String::from);
        let board = format!("{site}/{}-usr", self.arch());
        let about = self.text(&format!("{board}/{wanted}/version.txt"))?;
        let version = about
            .lines()
            .find_map(|line| line.strip_prefix("FLATCAR_VERSION="))
            .unwrap_or_default();
        let is_plain = version.starts_with(|c: char| c.is_ascii_digit())
            && version.chars().all(|c| c.is_ascii_digit() || c == '.');
        ensure!(is_plain, "{board}/{wanted}/version.txt names no release; check --mirror");
        let mut files = Vec::new();
        for name in [
            "flatcar_production_pxe.vmlinuz",
            "flatcar_production_pxe_image.cpio.gz",
            "flatcar_production_image.bin.bz2",
        ] {
            let url = format!("{board}/{version}/{name}");
            let digests = self.text(&format!("{url}.DIGESTS"))?;
            files.push((name, checked(url, sum_of(&digests, name))?));
        }
        files.extend(
            ["flatcar_production_image.bin.bz2.sig", "version.txt"]
                .map(|name| (name, Source::Small(format!("{board}/{version}/{name}")))),
        );
        Ok(Release { version: version.into(), files, in_own_directory: true })
    }

    fn debian(&self) -> anyhow::Result<Release> {
        let mirror = self.mirror.map(String::from).or_else(mirror_of_apt);
        let mirror = mirror.context(
            "apt names no Debian mirror here; pass --mirror, with a URL that ends in /debian",
        )?;
        let (suite, arch) = (self.version.unwrap_or("stable"), self.arch());
        let images = format!("{mirror}/dists/{suite}/main/installer-{arch}/current/images");
        let list = self.text(&format!("{images}/SHA256SUMS"))?;
        let file = |name| {
            let path = format!("netboot/debian-installer/{arch}/{name}");
            Ok((name, checked(format!("{images}/{path}"), sum_of(&list, &path))?))
        };
        let files = ["linux", "initrd.gz"].into_iter().map(file).collect::<anyhow::Result<_>>()?;
        Ok(Release { version: suite.into(), files, in_own_directory: false })
    }

    /// The kernel comes from the image, since it must match the modules there.
    fn ubuntu(&self) -> anyhow::Result<Release> {
        let version = self.version.unwrap_or("24.04");
        let dir = match self.arch {
            Arch::Amd64 => {
                format!("{}/{version}", self.mirror.unwrap_or("https://releases.ubuntu.com"))
            }
            Arch::Arm64 => format!(
                "{}/releases/{version}/release",
                self.mirror.unwrap_or("https://cdimage.ubuntu.com")
            ),
        };
        let (list, end) =
            (self.text(&format!("{dir}/SHA256SUMS"))?, format!("-live-server-{}.iso", self.arch()));
        let images = sums(&list).filter_map(|(name, sum)| {
            Some((name.strip_suffix(&end)?.strip_prefix("ubuntu-")?, name, sum))
        });
        let latest = images.max_by_key(|it| {
            it.0.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>()
        });
        let (version, name, sum) = latest
            .with_context(|| format!("{dir}/SHA256SUMS lists no server image; check --version"))?;
        let image = "live-server.iso";
        let files = vec![
            (image, checked(format!("{dir}/{name}"), Some(sum))?),
            ("vmlinuz", Source::InImage { image, path: "casper/vmlinuz" }),
            ("initrd", Source::InImage { image, path: "casper/initrd" }),
        ];
        Ok(Release { version: version.into(), files, in_own_directory: false })
    }
}

fn mirror_of_apt() -> Option<String> {
    let listed = Command::new("apt-get")
        .args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
        .output()
        .ok()?;
    let urls = String::from_utf8_lossy(&listed.stdout);
    urls.lines()
        .find(|url| url.starts_with("http") && url.ends_with("/debian/"))
        .map(|url| url.trim_end_matches('/').into())
}
