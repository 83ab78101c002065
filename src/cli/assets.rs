//! `assets fetch`.

use std::path::PathBuf;

use serde_json::json;

use super::{Output, Server, output};
use crate::{
    host::require_directory,
    publishers::{self, Arch, KeyOptions, Stored, System, Wanted},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Download a system's boot files to where the examples look for them, and verify their signatures
    #[command(after_help = "Examples:
  rackboot assets fetch fedora-coreos
  rackboot assets fetch ramdisk
  rackboot assets fetch ipxe
  rackboot assets fetch debian --version trixie --mirror https://mirror.example.com/debian
  rackboot assets fetch debian --mirror http://mirror.example.com/debian --keyring site.gpg")]
    Fetch {
        system: System,
        /// A Fedora CoreOS stream, Flatcar channel or release, Debian suite (also for the ramdisk and iPXE), or Ubuntu release [default: stable; for Ubuntu, 24.04]
        #[arg(long)]
        version: Option<String>,
        /// The CPU architecture; arm64 files go in a directory whose name ends in -arm64
        #[arg(long, default_value = "amd64")]
        arch: Arch,
        /// A mirror to use in place of the root of the publisher's site [default for Debian, the ramdisk and iPXE: the mirror that apt uses]
        #[arg(long, value_name = "URL")]
        mirror: Option<String>,
        /// For the ramdisk, in place of a mirror: a directory of kernel and firmware .deb files, which are not verified
        #[arg(long, value_name = "DIR", conflicts_with_all = ["mirror", "version", "keyring", "fingerprint"])]
        packages: Option<PathBuf>,
        #[command(flatten)]
        keys: KeyFlags,
        /// Where to store the files [default: assets/ in the data directory]
        #[arg(long, env = "RACKBOOT_ASSETS_PATH", value_name = "DIR")]
        assets_path: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct KeyFlags {
    /// Trust only the public keys in this file, binary or armoured, in place of the publisher's; repeatable
    #[arg(long, value_name = "FILE", conflicts_with_all = ["fingerprint", "key_server"])]
    keyring: Vec<PathBuf>,
    /// Trust only the primary key with this fingerprint, fetched in the same way as the publisher's key
    #[arg(long, value_name = "HEX", value_parser = parse_fingerprint)]
    fingerprint: Option<String>,
    /// The only key server to ask for a signing key that this host lacks [default: the publisher's site, then Ubuntu's key server]
    #[arg(long, value_name = "URL")]
    key_server: Option<String>,
}

fn parse_fingerprint(text: &str) -> Result<String, &'static str> {
    let digits = text.trim_start_matches("0x").replace(' ', "").to_ascii_uppercase();
    let is_whole = [40, 64].contains(&digits.len()) && hex::decode(&digits).is_ok();
    is_whole.then_some(digits).ok_or("give all 40 or 64 hexadecimal digits")
}

impl Command {
    pub fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self::Fetch { system, version, arch, mirror, packages, keys, assets_path } = self;
        if assets_path.is_none() {
            require_directory("--data-path", &server.data_path())?;
        }
        let KeyFlags { keyring, fingerprint, key_server } = keys;
        let keys = KeyOptions { keyring, fingerprint, key_server };
        let assets = assets_path.unwrap_or(server.data_path().join("assets"));
        let Stored { version, dir, files, fetched, signed } =
            publishers::fetch(Wanted { system, version, arch, mirror, keys, packages }, &assets)?;
        let (key, at) = signed.map(|signed| (signed.key, signed.at)).unzip();
        output.either(
            &json!({"version": version, "files": files, "fetched": fetched, "signed_by": key, "signed_at": at.map(|at| at.to_string())}),
            || {
                let did = if fetched { "is now" } else { "was already" };
                let source = match key.as_ref().zip(at) {
                    Some((key, at)) => format!("signed on {} by {key}", at.strftime("%F")),
                    None => "from your own packages, whose signatures were not checked".into(),
                };
                output::line(format_args!("{version} {did} in {}, {source}", dir.display()))
            },
        )
    }
}
