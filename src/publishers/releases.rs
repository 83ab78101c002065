//! Where each publisher keeps its boot files, and how its signatures vouch for them.

use std::process::Command;

use anyhow::{Context, ensure};
use jiff::{Timestamp, civil::Date, fmt::rfc2822};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::{
    signed::{self, Detached},
    trust::{KeyOptions, PublisherKeys, Trust},
};

/// The distribution's shim, for a profile's `rackboot.shim`.
pub const SHIM: &str = "shim.efi";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum System {
    FedoraCoreos,
    Flatcar,
    Debian,
    Ubuntu,
    /// What inspects, erases and images machines
    Ramdisk,
    /// Debian's iPXE, which is served in place of this host's
    Ipxe,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(alias = "x86_64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Arch {
    pub fn name(self) -> &'static str {
        if self == Self::Arm64 { "arm64" } else { "amd64" }
    }
}

pub struct Request<'a> {
    pub client: &'a ureq::Agent,
    pub version: Option<&'a str>,
    pub arch: Arch,
    pub mirror: Option<&'a str>,
    pub keys: &'a KeyOptions,
}

pub enum Source {
    /// Either the checksum was signed, or the file itself is.
    Checked { url: String, checksum: String, signature: Option<Detached> },
    /// It is small, and was fetched already.
    Bytes(Vec<u8>),
    /// In an earlier file of the release.
    InImage { image: &'static str, path: String },
}

pub struct Release {
    pub version: String,
    /// Under the names that the examples use.
    pub files: Vec<(&'static str, Source)>,
    /// Kept in a directory named for the version, to which `current` links.
    pub in_own_directory: bool,
    /// `None` for the operator's own files.
    pub trust: Option<Trust>,
}

impl System {
    pub fn directory(self, arch: Arch) -> String {
        let name = clap::ValueEnum::to_possible_value(&self)
            .map(|it| it.get_name().to_owned())
            .unwrap_or_default();
        // One package of iPXE has every processor's build.
        if arch == Arch::Arm64 && !matches!(self, Self::Ipxe) { name + "-arm64" } else { name }
    }
}

fn checked(
    url: String,
    checksum: Option<&str>,
    signature: Option<Detached>,
) -> anyhow::Result<Source> {
    let is_sound =
        |it: &&str| [64, 128].contains(&it.len()) && it.bytes().all(|it| it.is_ascii_hexdigit());
    let checksum = checksum
        .filter(is_sound)
        .with_context(|| format!("no checksum is published for {url}"))?
        .into();
    Ok(Source::Checked { url, checksum, signature })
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
    fn trust(&self, publisher: PublisherKeys) -> anyhow::Result<Trust> {
        Trust::new(self.client, self.keys, publisher)
    }

    /// As UEFI names it.
    fn efi_arch(&self) -> &'static str {
        if self.arch == Arch::Arm64 { "aa64" } else { "x64" }
    }

    /// Only the files are signed. The release that the stream claims is held to their names, their
    /// key and the date of their signatures.
    pub fn fedora_coreos(&self) -> anyhow::Result<Release> {
        const SITE: &str = "https://builds.coreos.fedoraproject.org";
        let site = self.mirror.unwrap_or(SITE);
        let url = format!("{site}/streams/{}.json", self.version.unwrap_or("stable"));
        let stream: Value = serde_json::from_slice(&signed::fetch(self.client, &url)?)
            .with_context(|| format!("{url} is not a stream"))?;
        let arch = if self.arch == Arch::Arm64 { "aarch64" } else { "x86_64" };
        let metal = &stream["architectures"][arch]["artifacts"]["metal"];
        let version = metal["release"].as_str().filter(|release| is_numbered(release));
        let version = version.with_context(|| format!("{url} names no release for {arch}"))?;
        // As in 43.20251110.3.1.
        let mut parts = version.split('.');
        let fedora = parts.next().and_then(|number| number.parse().ok()).unwrap_or_default();
        let built = parts.next().and_then(|date| Date::strptime("%Y%m%d", date).ok());
        ensure!(
            built.is_some(),
            "cannot trust {url}: release {version} has no date; use another mirror"
        );
        let trust = self.trust(PublisherKeys::fedora(fedora))?;
        let file = |(name, key): (&'static str, &str)| {
            let entry = &metal["formats"]["pxe"][key];
            let location = entry["location"]
                .as_str()
                .with_context(|| format!("{url} has no {key} for {arch}"))?;
            let file = location.rsplit('/').next().unwrap_or_default();
            ensure!(
                file.starts_with(&format!("fedora-coreos-{version}-live-{key}"))
                    && file.contains(arch),
                "cannot trust {url}: it gives {file:?} as the {key} of {version} for {arch}; use another mirror"
            );
            let location = location.replacen(SITE, site, 1);
            let signature = Detached::fetch(self.client, &format!("{location}.sig"), built)?;
            Ok((name, checked(location, entry["sha256"].as_str(), Some(signature))?))
        };
        let files =
            [("kernel", "kernel"), ("initramfs.img", "initramfs"), ("rootfs.img", "rootfs")];
        let files = files.into_iter().map(file).collect::<anyhow::Result<_>>()?;
        Ok(Release { version: version.into(), files, in_own_directory: false, trust: Some(trust) })
    }

    /// Laid out as on its own site, which is what flatcar-install expects. A file's signed digests
    /// hold its name, which its own signature does not.
    pub fn flatcar(&self) -> anyhow::Result<Release> {
        const IMAGE: &str = "flatcar_production_image.bin.bz2";
        let (channel, wanted) = match self.version.unwrap_or("stable") {
            release if release.starts_with(|c: char| c.is_ascii_digit()) => ("stable", release),
            channel => (channel, "current"),
        };
        let site = self
            .mirror
            .map_or(format!("https://{channel}.release.flatcar-linux.net"), String::from);
        let board = format!("{site}/{}-usr", self.arch.name());
        let mut trust = self.trust(PublisherKeys::flatcar())?;
        let url = format!("{board}/{wanted}/version.txt");
        let about = signed::text(self.client, &mut trust, &url, ".sig")?;
        let field = |name| about.lines().find_map(|line| line.strip_prefix(name));
        let version = field("FLATCAR_VERSION=").filter(|version| is_numbered(version));
        let version = version.with_context(|| format!("{url} names no release; check --mirror"))?;
        if let Some(asked) = self.version.or(self.mirror.is_none().then_some(channel)) {
            ensure!(
                is_flatcar_release_of(version, asked),
                "cannot trust {url}: it is of release {version}, not of {asked}; check --version and --mirror"
            );
        }
        let built = field("FLATCAR_BUILD_ID=")
            .and_then(|id| id.trim_start_matches('"').get(.."2000-01-01".len())?.parse().ok());

        let mut files = Vec::new();
        for name in
            ["flatcar_production_pxe.vmlinuz", "flatcar_production_pxe_image.cpio.gz", IMAGE]
        {
            let url = format!("{board}/{version}/{name}");
            let digests = signed::text(self.client, &mut trust, &format!("{url}.DIGESTS"), ".sig")?;
            let sum = sum_of(&digests, name).with_context(|| {
                format!("cannot trust {url}.DIGESTS: it has no checksum of that file; use another mirror")
            })?;
            let signature = Detached::fetch(self.client, &format!("{url}.sig"), built)?;
            let kept = (name == IMAGE).then(|| Source::Bytes(signature.bytes.clone()));
            files.push((name, checked(url, Some(sum), Some(signature))?));
            files.extend(kept.map(|kept| ("flatcar_production_image.bin.bz2.sig", kept)));
        }
        files.push(("version.txt", Source::Bytes(about.clone().into())));
        Ok(Release { version: version.into(), files, in_own_directory: true, trust: Some(trust) })
    }

    pub fn debian_mirror(&self) -> anyhow::Result<String> {
        let mirror = self.mirror.map(String::from).or_else(mirror_of_apt);
        mirror.context(
            "apt names no Debian mirror here; pass --mirror, with a URL that ends in /debian",
        )
    }

    /// The suite, and the text of its Release file, whose signature has been verified.
    pub fn debian_release(&self) -> anyhow::Result<(&str, String, Trust)> {
        let suite = self.version.unwrap_or("stable");
        let (dist, mut trust) = (
            format!("{}/dists/{suite}", self.debian_mirror()?),
            self.trust(PublisherKeys::debian())?,
        );
        let release =
            match signed::clearsigned(self.client, &mut trust, &format!("{dist}/InRelease"))? {
                Some(release) => release,
                None => signed::text(self.client, &mut trust, &format!("{dist}/Release"), ".gpg")
                    .with_context(|| {
                    format!("{dist} has no InRelease, which would sign the installer")
                })?,
            };
        Ok((suite, release, trust))
    }

    pub fn debian(&self) -> anyhow::Result<Release> {
        let ((suite, release, trust), arch) = (self.debian_release()?, self.arch.name());
        let dist = format!("{}/dists/{suite}", self.debian_mirror()?);
        let images = format!("main/installer-{arch}/current/images");
        let sum = check_debian_release(&release, suite, &format!("{images}/SHA256SUMS"))
            .with_context(|| format!("cannot trust the Release file of {dist}"))?;

        let url = format!("{dist}/{images}/SHA256SUMS");
        let list = signed::fetch(self.client, &url)?;
        ensure!(
            hex::encode(digest(&SHA256, &list)).eq_ignore_ascii_case(sum),
            "cannot trust {url}: it does not have the checksum that the signed Release file gives; \
             the mirror may be part-way through an update, so try again later, or use another"
        );
        let list = String::from_utf8_lossy(&list);
        let shim = format!("bootnet{}.efi", self.efi_arch());
        let mut files = Vec::new();
        for (name, published) in [("linux", "linux"), ("initrd.gz", "initrd.gz"), (SHIM, &shim)] {
            let path = format!("netboot/debian-installer/{arch}/{published}");
            let sum = sum_of(&list, &path);
            if name != SHIM || sum.is_some() {
                files.push((name, checked(format!("{dist}/{images}/{path}"), sum, None)?));
            }
        }
        Ok(Release { version: suite.into(), files, in_own_directory: false, trust: Some(trust) })
    }

    /// The kernel comes from the image, since it must match the modules there.
    pub fn ubuntu(&self) -> anyhow::Result<Release> {
        let wanted = self.version.unwrap_or("24.04");
        // The signed list has only numbers, so nothing would tie it to a code name.
        ensure!(is_numbered(wanted), "give Ubuntu's --version as a number, such as 24.04");
        let dir = match self.arch {
            Arch::Amd64 => {
                format!("{}/{wanted}", self.mirror.unwrap_or("https://releases.ubuntu.com"))
            }
            Arch::Arm64 => format!(
                "{}/releases/{wanted}/release",
                self.mirror.unwrap_or("https://cdimage.ubuntu.com")
            ),
        };
        let mut trust = self.trust(PublisherKeys::ubuntu())?;
        let list = signed::text(self.client, &mut trust, &format!("{dir}/SHA256SUMS"), ".gpg")?;
        let end = format!("-live-server-{}.iso", self.arch.name());
        let images = sums(&list).filter_map(|(name, sum)| {
            let version = name.strip_suffix(&end)?.strip_prefix("ubuntu-")?;
            let point = version.strip_prefix(wanted)?;
            let point = if point.is_empty() { 0 } else { point.strip_prefix('.')?.parse().ok()? };
            Some((point, version, name, sum))
        });
        let latest: Option<(u32, _, _, _)> = images.max();
        let (_, version, name, sum) = latest.with_context(|| {
            format!(
                "{dir}/SHA256SUMS lists no server image of {wanted}; check --version and --mirror"
            )
        })?;
        let image = "live-server.iso";
        let inside = |path: &str| Source::InImage { image, path: path.into() };
        let files = vec![
            (image, checked(format!("{dir}/{name}"), Some(sum), None)?),
            ("vmlinuz", inside("casper/vmlinuz")),
            ("initrd", inside("casper/initrd")),
            (SHIM, inside(&format!("EFI/boot/boot{}.efi", self.efi_arch()))),
        ];
        Ok(Release { version: version.into(), files, in_own_directory: false, trust: Some(trust) })
    }
}

fn is_numbered(version: &str) -> bool {
    version.starts_with(|c: char| c.is_ascii_digit())
        && version.chars().all(|c| c.is_ascii_digit() || c == '.')
}

/// `asked` is a release or a channel. The second number of a release is that of its channel.
fn is_flatcar_release_of(version: &str, asked: &str) -> bool {
    match ["alpha", "beta", "stable", "lts"].iter().position(|channel| *channel == asked) {
        Some(number) => version.split('.').nth(1) == Some(&number.to_string()),
        None => !is_numbered(asked) || version == asked,
    }
}

/// The same keys sign every suite, past and present. Returns the SHA-256 of `path`.
pub fn check_debian_release<'a>(
    release: &'a str,
    suite: &str,
    path: &str,
) -> anyhow::Result<&'a str> {
    let field = |name: &str| release.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
    let names = Vec::from_iter(["Suite:", "Codename:"].into_iter().filter_map(field));
    ensure!(
        names.contains(&suite),
        "it is for {names:?}, not for {suite:?}; check --version and --mirror"
    );
    if let Some(date) = field("Valid-Until:") {
        let until = rfc2822::DateTimeParser::new().relaxed_weekday(true).parse_timestamp(date);
        ensure!(
            until.is_ok_and(|until| Timestamp::now() < until),
            "it was valid until {date:?}; check this host's clock, or use a mirror that is up to date"
        );
    }
    let section = release.lines().skip_while(|line| line.trim_end() != "SHA256:").skip(1);
    let mut rows = section.take_while(|line| line.starts_with([' ', '\t']));
    let sum = rows.find_map(|row| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [sum, _size, name] if name == path => Some(sum),
        _ => None,
    });
    sum.with_context(|| {
        format!("it has no SHA-256 of {path}; check --arch, or use a mirror that has the installer")
    })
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
