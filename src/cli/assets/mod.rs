//! `assets fetch`.

mod iso;
mod publishers;

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use publishers::{Arch, Release, Request, Source, System};
use serde_json::json;

use super::{Output, Server, connect::require_directory, download, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Download a system's boot files to where the examples look for them
    #[command(after_help = "Examples:
  rackboot assets fetch fedora-coreos
  rackboot assets fetch debian --version trixie --mirror https://mirror.example.com/debian")]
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
        /// [default: assets/ in the data directory]
        #[arg(long, env = "RACKBOOT_ASSETS_PATH", value_name = "DIR")]
        assets_path: Option<PathBuf>,
    },
}

impl Command {
    pub fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self::Fetch { system, version, arch, mirror, assets_path } = self;
        if assets_path.is_none() {
            require_directory("--data-path", &server.data_path())?;
        }
        let client = download::client(Duration::from_secs(60), true);
        let mirror = mirror.as_deref().map(|url| url.trim_end_matches('/'));
        // It would be in every message, and in the process list.
        anyhow::ensure!(
            mirror.is_none_or(|it| url::Url::parse(it).is_ok_and(|it| it.password().is_none())),
            "give --mirror as a URL with no password"
        );
        let release =
            system.find(&Request { client: &client, version: version.as_deref(), arch, mirror })?;
        let top =
            assets_path.unwrap_or(server.data_path().join("assets")).join(system.directory(arch));
        let dir = if release.in_own_directory { top.join(&release.version) } else { top.clone() };
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;

        let fetched = fetch(&client, &release, &dir)?;
        if release.in_own_directory {
            let link = top.join(".current");
            let _ = fs::remove_file(&link);
            let switched = symlink(&release.version, &link)
                .and_then(|()| fs::rename(&link, top.join("current")));
            switched.with_context(|| format!("cannot link {}/current", top.display()))?;
        }
        let all: Vec<_> = release.files.iter().map(|(name, _)| dir.join(name)).collect();
        output.either(
            &json!({"version": release.version, "files": all, "fetched": fetched}),
            || {
                let did = if fetched { "is now" } else { "was already" };
                output::line(format_args!("{} {did} in {}", release.version, dir.display()))
            },
        )
    }
}

/// No file takes its name until all are whole, so a kernel is never served with another's initrd
/// for longer than the renames take. Returns whether anything was downloaded.
fn fetch(client: &ureq::Agent, release: &Release, dir: &Path) -> anyhow::Result<bool> {
    let (mut ready, mut fetched) = (Vec::new(), false);
    for (name, source) in &release.files {
        let (path, mut part) = (dir.join(name), dir.join(format!(".{name}.part")));
        match source {
            Source::Checked { checksum, .. }
                if download::has_checksum(&path, checksum).unwrap_or(false) =>
            {
                continue;
            }
            Source::Checked { url, checksum } => {
                // Named for its contents, so that one release never resumes another's.
                part = dir.join(format!(".{name}.{checksum:.16}.part"));
                download::complete(client, url, &part, checksum)?;
                fetched = true;
            }
            Source::Small(url) => fs::write(&part, download::bytes(client, url)?)?,
            Source::InImage { image, path: inner } => {
                let new =
                    ready.iter().find(|(_, path)| *path == dir.join(image)).map(|(part, _)| part);
                let image = new.cloned().unwrap_or(dir.join(image));
                iso::extract(&image, inner, &part)
                    .with_context(|| format!("cannot take {inner} from {}", image.display()))?;
            }
        }
        File::open(&part)?.sync_all()?;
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
    Ok(fetched)
}
