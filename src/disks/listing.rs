//! An installer's disks. A script copies their sysfs files to the server, which reads them as the
//! ramdisk would.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::sysfs::{ATTRIBUTES, describe, merge_paths};
use crate::model::Storage;

const MOST_DISKS: usize = 1024;
const MOST_LINKS: usize = 16;

pub fn script() -> String {
    include_str!("listing.sh").replace("@ATTRIBUTES@", &ATTRIBUTES.join(" "))
}

/// What the script sent. Lines that mean nothing are passed over.
pub fn parse(text: &str) -> Storage {
    let (mut found, mut links, mut without_driver) = (Vec::new(), Vec::new(), Vec::new());
    let is_word = |text: &str| text.len() <= 255 && text.bytes().all(|c| c.is_ascii_graphic());
    for line in text.lines() {
        match Vec::from_iter(line.splitn(3, ' '))[..] {
            ["disk", name, place] if is_word(name) && found.len() < MOST_DISKS => {
                found.push((name, place, HashMap::new()))
            }
            ["file", file, bytes] if let Some((.., files)) = found.last_mut() => {
                files.extend(STANDARD.decode(bytes).ok().map(|bytes| (file, bytes)))
            }
            ["link", link, device] if is_word(link) => links.push((link, device)),
            ["orphan", address, _] if is_word(address) && without_driver.len() < MOST_LINKS => {
                without_driver.push(address.into())
            }
            _ => {}
        }
    }
    let disks = found.into_iter().filter_map(|(name, place, files)| {
        let mut disk = describe(name, place, |file| files.get(file).cloned())?;
        let device = disk.device();
        let own = links.iter().filter(|(_, target)| *target == device).take(MOST_LINKS);
        disk.paths = own.map(|(link, _)| link.to_string()).collect();
        Some(disk)
    });
    Storage { disks: merge_paths(disks.collect()), without_driver }
}
