//! What a machine says of itself.

use std::{fs, net::IpAddr, path::Path};

use crate::{
    client::v1::{Disk, Facts},
    disks::sysfs,
    host,
};

/// The server keeps no more than these, and refuses a report that is far larger.
const MOST_ADDRESSES: usize = 64;
const MOST_DISKS: usize = 256;

pub fn gather(ssh_dir: &Path) -> Facts {
    let disks = sysfs::disks().into_iter().map(|disk| {
        let serial = if disk.serial.is_empty() { disk.wwn } else { disk.serial };
        Disk { name: disk.name, bytes: disk.size_bytes, model: disk.model, serial }
    });
    Facts {
        addresses: addresses().take(MOST_ADDRESSES).map(|it| it.to_string()).collect(),
        disks: disks.take(MOST_DISKS).collect(),
        host_keys: sysfs::entries(ssh_dir).iter().filter_map(|path| host_key(path)).collect(),
        system: system().unwrap_or_default(),
        kernel: fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().into(),
    }
}

fn system() -> Option<String> {
    let paths = ["/etc/os-release", "/usr/lib/os-release"];
    let text = paths.into_iter().find_map(|path| fs::read_to_string(path).ok())?;
    let name = text.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
    Some(name.trim().trim_matches(['"', '\'']).into())
}

fn addresses() -> impl Iterator<Item = IpAddr> {
    host::addresses().filter(|address| match address {
        IpAddr::V4(it) => !it.is_loopback() && !it.is_link_local(),
        IpAddr::V6(it) => !it.is_loopback() && !it.is_unicast_link_local(),
    })
}

fn host_key(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    name.strip_prefix("ssh_host_")?.strip_suffix("_key.pub")?;
    let text = fs::read_to_string(path).ok()?;
    let mut words = text.split_whitespace();
    Some(format!("{} {}", words.next()?, words.next()?))
}
