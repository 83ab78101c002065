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
    }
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
