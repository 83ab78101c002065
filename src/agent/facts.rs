//! What a machine says of itself.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
};

use crate::{
    client::v1::{Disk, Facts},
    host,
};

/// sysfs counts these, whatever the disk's own sectors are.
const SECTOR: u64 = 512;
/// The server keeps no more than these, and refuses a report that is far larger.
const MOST_ADDRESSES: usize = 64;
const MOST_DISKS: usize = 256;

pub fn gather(ssh_dir: &Path) -> Facts {
    let disks = entries(Path::new("/sys/block")).into_iter().filter_map(|path| disk(&path));
    Facts {
        addresses: addresses().take(MOST_ADDRESSES).map(|it| it.to_string()).collect(),
        disks: disks.take(MOST_DISKS).collect(),
        host_keys: entries(ssh_dir).iter().filter_map(|path| host_key(path)).collect(),
    }
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut all: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path()).collect();
    all.sort();
    all
}

fn addresses() -> impl Iterator<Item = IpAddr> {
    host::addresses().filter(|address| match address {
        IpAddr::V4(it) => !it.is_loopback() && !it.is_link_local(),
        IpAddr::V6(it) => !it.is_loopback() && !it.is_unicast_link_local(),
    })
}

fn disk(path: &Path) -> Option<Disk> {
    let read = |name: &str| Some(fs::read_to_string(path.join(name)).ok()?.trim().to_owned());
    // Loop, RAM and mapped devices have no hardware behind them.
    let sectors = read("size").filter(|_| path.join("device").exists())?.parse::<u64>().ok()?;
    (sectors > 0).then(|| Disk {
        name: path.file_name().unwrap_or_default().to_string_lossy().into(),
        bytes: sectors.saturating_mul(SECTOR),
        model: read("device/model").unwrap_or_default(),
        serial: ["serial", "device/serial", "device/wwid"]
            .into_iter()
            .find_map(read)
            .unwrap_or_default(),
    })
}

fn host_key(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    name.strip_prefix("ssh_host_")?.strip_suffix("_key.pub")?;
    let text = fs::read_to_string(path).ok()?;
    let mut words = text.split_whitespace();
    Some(format!("{} {}", words.next()?, words.next()?))
}
