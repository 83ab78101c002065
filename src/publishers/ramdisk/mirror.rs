//! Which packages of a Debian mirror the ramdisk needs, with the checksums that its keys vouch for.

use std::io::Read;

use anyhow::{Context, ensure};
use ring::digest::{SHA256, digest};

use crate::{
    disks::Compression,
    publishers::{
        releases::{Request, check_debian_release},
        trust::Trust,
    },
    terminal,
};

const LARGEST_INDEX: u64 = 512 << 20;
/// Those that hold firmware for servers' network cards and storage controllers.
const FIRMWARE: [&str; 7] =
    ["bnx2", "bnx2x", "intel-misc", "misc-nonfree", "myricom", "qlogic", "realtek"];

pub struct Package {
    pub name: String,
    pub url: String,
    pub sha256: String,
    depends: Vec<String>,
}

impl Package {
    pub fn file_name(&self) -> &str {
        self.url.rsplit('/').next().unwrap_or_default()
    }
}

/// The last entry of that name in a `Packages` file.
fn entry(index: &str, name: &str, mirror: &str) -> Option<Package> {
    let first = format!("Package: {name}\n");
    let stanza = index.rsplit("\n\n").find(|stanza| stanza.starts_with(&first))?;
    let field =
        |key: &str| stanza.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    let depends = field("Depends").unwrap_or_default().split(',');
    let is_hash = |text: &&str| text.len() == 64 && hex::decode(text).is_ok();
    Some(Package {
        name: name.into(),
        url: format!("{mirror}/{}", field("Filename")?),
        sha256: field("SHA256").filter(is_hash)?.into(),
        depends: depends
            .filter_map(|one| one.split_whitespace().next())
            .map(String::from)
            .collect(),
    })
}

/// The kernel's package is first.
pub fn find(request: &Request<'_>) -> anyhow::Result<(Vec<Package>, Trust)> {
    let (suite, release, trust) = request.debian_release()?;
    let (mirror, arch) = (request.debian_mirror()?, request.arch.name());
    let dist = format!("{mirror}/dists/{suite}");
    let signed_sum = |component: &str| {
        let sum = |ending: &str| {
            let path = format!("{component}/binary-{arch}/Packages{ending}");
            check_debian_release(&release, suite, &path).map(|sum| (format!("{dist}/{path}"), sum))
        };
        sum(".xz")
            .or_else(|_| sum(".gz"))
            .with_context(|| format!("cannot trust the Release file of {dist}"))
    };
    let index = |(url, sum): (String, &str)| {
        let fetched = request.client.get(&url).call();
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
        Ok(text)
    };

    let main = index(signed_sum("main")?)?;
    let find = |name: &str| {
        entry(&main, name, &mirror)
            .with_context(|| format!("{dist} has no {name}; check --version and --mirror"))
    };
    // A newer kernel comes as a package of its image and another of its modules.
    let is_part = |name: &&String| {
        ["image", "binary", "modules"]
            .iter()
            .any(|part| name.starts_with(&format!("linux-{part}-")))
    };
    let (mut packages, mut wanted) =
        (Vec::<Package>::new(), find(&format!("linux-image-{arch}"))?.depends);
    while let Some(name) = wanted.pop() {
        if is_part(&&name) && packages.iter().all(|package| package.name != name) {
            let package = find(&name)?;
            wanted.extend(package.depends.iter().cloned());
            packages.push(package);
        }
    }
    ensure!(
        !packages.is_empty(),
        "linux-image-{arch} of {dist} names no kernel; use another mirror"
    );
    packages.extend(entry(&main, "shim-signed", &mirror));
    match signed_sum("non-free-firmware") {
        Ok(signed) => {
            let index = index(signed)?;
            packages.extend(
                FIRMWARE
                    .iter()
                    .filter_map(|name| entry(&index, &format!("firmware-{name}"), &mirror)),
            );
        }
        Err(_) => terminal::note(format_args!(
            "note: {dist} has no non-free-firmware, so cards that need firmware, such as bnx2x, qed and ice, will not work"
        )),
    }
    Ok((packages, trust))
}
