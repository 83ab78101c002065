//! `assets fetch`.

mod iso;
mod openpgp;
mod publishers;
mod signed;
mod trust;

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
pub use publishers::Arch;
use publishers::{Release, Request, SHIM, Source, System};
use serde_json::json;
use trust::KeyOptions;

use super::{Output, Server, connect::require_directory, download, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Download a system's boot files to where the examples look for them, and verify their signatures
    #[command(after_help = "Examples:
  rackboot assets fetch fedora-coreos
  rackboot assets fetch debian --version trixie --mirror https://mirror.example.com/debian
  rackboot assets fetch debian --mirror http://mirror.example.com/debian --keyring site.gpg")]
    Fetch {
        system: System,
        /// A stream of Fedora CoreOS, a channel or release of Flatcar, a suite of Debian, or a release of Ubuntu [default: stable; for Ubuntu, 24.04]
        #[arg(long)]
        version: Option<String>,
        /// arm64's files go in a directory whose name ends in -arm64
        #[arg(long, default_value = "amd64")]
        arch: Arch,
        /// Stands for the root of the publisher's site [default for Debian: the mirror that apt uses]
        #[arg(long, value_name = "URL")]
        mirror: Option<String>,
        #[command(flatten)]
        keys: KeyOptions,
        /// [default: assets/ in the data directory]
        #[arg(long, env = "RACKBOOT_ASSETS_PATH", value_name = "DIR")]
        assets_path: Option<PathBuf>,
    },
}

impl Command {
    pub fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self::Fetch { system, version, arch, mirror, keys, assets_path } = self;
        if assets_path.is_none() {
            require_directory("--data-path", &server.data_path())?;
        }
        let client = download::client(Duration::from_secs(60), true);
        let mirror = mirror.map(|url| site("--mirror", &url)).transpose()?;
        let (version, mirror) = (version.as_deref(), mirror.as_deref());
        let mut release =
            system.find(&Request { client: &client, version, arch, mirror, keys: &keys })?;
        let top =
            assets_path.unwrap_or(server.data_path().join("assets")).join(system.directory(arch));
        let dir = if release.in_own_directory { top.join(&release.version) } else { top.clone() };
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;

        let (files, fetched) = fetch(&client, &mut release, &dir)?;
        if release.in_own_directory {
            let link = top.join(".current");
            let _ = fs::remove_file(&link);
            let switched = symlink(&release.version, &link)
                .and_then(|()| fs::rename(&link, top.join("current")));
            switched.with_context(|| format!("cannot link {}/current", top.display()))?;
        }
        let signed = release.trust.signed.context("nothing was verified")?;
        let (version, key, at) = (release.version, signed.key, signed.at);
        output.either(
            &json!({"version": version, "files": files, "fetched": fetched, "signed_by": key, "signed_at": at.to_string()}),
            || {
                let did = if fetched { "is now" } else { "was already" };
                let (dir, day) = (dir.display(), at.strftime("%F"));
                output::line(format_args!("{version} {did} in {dir}, signed on {day} by {key}"))
            },
        )
    }
}

/// The root of a site. A password would be in every message, and in the process list.
fn site(flag: &str, url: &str) -> anyhow::Result<String> {
    let is_plain = url::Url::parse(url).is_ok_and(|url| url.password().is_none());
    ensure!(is_plain, "give {flag} as a URL with no password");
    Ok(url.trim_end_matches('/').into())
}

/// No file takes its name until all are whole and verified, so a kernel is never served with
/// another's initrd for longer than the renames take. Returns the files, and whether any was downloaded.
fn fetch(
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
                    signature.verify_file(&mut release.trust, &name, &path)?;
                }
                all.push(path);
                continue;
            }
            Source::Checked { url, checksum, signature } => {
                // Named for its contents, so that one release never resumes another's.
                part = dir.join(format!(".{name}.{checksum:.16}.part"));
                download::complete(client, url, &part, checksum)?;
                if let Some(signature) = signature {
                    let verified = signature.verify_file(&mut release.trust, url, &part);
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
