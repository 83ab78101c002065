//! Data directories that rackboot and matchbox both read, and the answers that they must give.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;

use crate::Options;

pub const PROFILES: u32 = 10;
const BUTANE: &str = include_str!("../data/node.bu");
/// The line of that file that a token takes the place of.
const NO_TOKEN: &str = "TOKEN=none";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credentials {
    None,
    /// The script holds a ticket, and the config a token. matchbox has neither.
    Token,
}

pub fn mac(machine: u32) -> [u8; 6] {
    let [a, b, c, d] = machine.to_be_bytes();
    [0x52, 0x54, a, b, c, d]
}

pub fn mac_text(machine: u32, separator: &str) -> String {
    mac(machine).map(|byte| format!("{byte:02x}")).join(separator)
}

/// What matchbox's `/boot.ipxe` makes a machine say, and the label that selects its group.
pub fn query(machine: u32, group: u32) -> String {
    format!(
        "uuid={machine:08x}-7d1e-4c55-9a3b-5d0c2f6e8a41&mac={}&domain=&hostname=&serial=S{machine}\
         &arch=x86_64&slot={group}",
        mac_text(machine, "-")
    )
}

fn arguments(profile: u32, credentials: Credentials) -> [String; 5] {
    let config = match credentials {
        Credentials::None => "http://10.0.0.1:8080/ignition?uuid=${uuid}&mac=${mac:hexhyp}",
        Credentials::Token => "${boot_url}/ignition",
    };
    [
        "initrd=main".into(),
        "ignition.firstboot ignition.platform.id=metal".into(),
        "console=tty0 console=ttyS0,115200n8".into(),
        format!("profile={profile}"),
        format!("ignition.config.url={config}"),
    ]
}

/// The script of a profile, with a ticket's URL left as `${boot_url}`.
pub fn script(profile: u32, credentials: Credentials) -> String {
    let arguments = arguments(profile, credentials).join(" ");
    format!("#!ipxe\nkernel /assets/vmlinuz {arguments}\ninitrd --name main /assets/initrd\nboot\n")
}

pub fn write_group(file: &Path, group: u32, profile: u32) -> Result<()> {
    let text = json!({
        "id": format!("g{group}"),
        "profile": format!("p{profile}"),
        "selector": {"slot": group.to_string()},
        "metadata": {"cluster": format!("cluster-{group}"), "dns": "10.3.0.10"},
    });
    Ok(fs::write(file, text.to_string())?)
}

/// Makes a catalog, unless an earlier row has. Group N boots profile N modulo `PROFILES`.
pub fn catalog(options: &Options, groups: u32, credentials: Credentials) -> Result<PathBuf> {
    let root = options.work.join(format!("catalog-{groups}-{credentials:?}"));
    if root.exists() {
        return Ok(root);
    }
    for dir in ["groups", "profiles", "ignition"] {
        fs::create_dir_all(root.join(dir))?;
    }
    let butane = match credentials {
        Credentials::None => BUTANE.into(),
        Credentials::Token => BUTANE.replace(NO_TOKEN, "TOKEN={{.rackboot.token}}"),
    };
    fs::write(root.join("ignition/node.bu"), butane)?;
    for profile in 0..PROFILES {
        let boot = json!({
            "kernel": "/assets/vmlinuz",
            "initrd": ["--name main /assets/initrd"],
            "args": arguments(profile, credentials),
        });
        let text = json!({"id": format!("p{profile}"), "ignition_id": "node.bu", "boot": boot});
        fs::write(root.join(format!("profiles/p{profile}.json")), text.to_string())?;
    }
    for group in 0..groups {
        write_group(&root.join(format!("groups/g{group}.json")), group, group % PROFILES)?;
    }
    // Or the first server's syncs would wait for these files.
    nix::unistd::syncfs(fs::File::open(&root)?)?;
    Ok(root)
}

/// A new catalog with no machine yet, in which all would boot one profile.
pub fn plain(options: &Options, name: &str) -> Result<PathBuf> {
    let root = options.work.join(name);
    let _ = fs::remove_dir_all(&root);
    for dir in ["groups", "profiles", "ignition", "machines"] {
        fs::create_dir_all(root.join(dir))?;
    }
    let boot =
        json!({"kernel": "/assets/vmlinuz", "args": ["ignition.config.url=${boot_url}/ignition"]});
    let profile = json!({"boot": boot, "ignition_id": "plain.bu", "rackboot": {"agent": true}});
    fs::write(root.join("profiles/plain.json"), profile.to_string())?;
    fs::write(root.join("groups/all.json"), json!({"profile": "plain"}).to_string())?;
    fs::write(root.join("ignition/plain.bu"), "variant: fcos\nversion: 1.4.0\n")?;
    asset(options, "vmlinuz", 1024)?;
    Ok(root)
}

pub fn assets(options: &Options) -> Result<PathBuf> {
    let dir = options.work.join("assets");
    fs::create_dir_all(&dir)?;
    Ok(dir)
}

/// Writes an asset in which no block is like another, and returns its bytes.
pub fn asset(options: &Options, name: &str, size: usize) -> Result<Vec<u8>> {
    let words = (1..).map(|index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).take(size).collect();
    let path = assets(options)?.join(name);
    fs::write(&path, &bytes)?;
    fs::File::open(path)?.sync_all()?;
    Ok(bytes)
}
