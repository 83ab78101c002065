//! The firmware's boot entry for an image (UEFI 2.10, sections 3.1 and 10.3).

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use fatfs::{FileSystem, FsOptions};
use nix::mount::{MsFlags, mount};

use crate::disks::{Partition, sysfs};

const VARIABLES: &str = "/sys/firmware/efi/efivars";
const GLOBAL: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";
/// Lasting, and seen both before and after the boot.
const ATTRIBUTES: [u8; 4] = [7, 0, 0, 0];
/// By this we know our own entry, which is the only one that we replace.
const LABEL: &str = "rackboot";
const CPU: &str = if cfg!(target_arch = "aarch64") { "aa64" } else { "x64" };

pub fn is_in_use() -> bool {
    Path::new("/sys/firmware/efi").exists()
}

fn path(name: &str) -> PathBuf {
    if sysfs::entries(VARIABLES).is_empty() {
        _ = mount(Some("efivarfs"), VARIABLES, Some("efivarfs"), MsFlags::empty(), None::<&str>);
    }
    Path::new(VARIABLES).join(format!("{name}-{GLOBAL}"))
}

fn get(name: &str) -> Option<Vec<u8>> {
    Some(fs::read(path(name)).ok()?.get(ATTRIBUTES.len()..)?.into())
}

/// The kernel takes a variable only in one write.
fn set(name: &str, value: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(false).open(path(name))?;
    file.write_all(&[&ATTRIBUTES, value].concat())
}

fn numbers(bytes: &[u8]) -> Vec<u16> {
    bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect()
}

fn wide(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

pub fn has_secure_boot() -> bool {
    is_in_use() && get("SecureBoot").is_some_and(|value| value == [1])
}

/// What shim's own list names, or else the loader that firmware would take by itself, or else any.
pub fn find_loader(esp: impl Read + Write + Seek) -> anyhow::Result<String> {
    let filesystem =
        FileSystem::new(esp, FsOptions::new()).context("cannot read its EFI partition")?;
    let top = filesystem.root_dir().open_dir("EFI").context("its EFI partition has no loader")?;
    let dirs = top.iter().take(256).map_while(Result::ok).filter(|entry| entry.is_dir());
    let dirs =
        Vec::from_iter(dirs.map(|entry| entry.file_name()).filter(|name| !name.starts_with('.')));
    let listed = dirs.iter().filter_map(|dir| {
        let mut list = Vec::new();
        top.open_file(&format!("{dir}/boot{CPU}.csv"))
            .ok()?
            .take(4096)
            .read_to_end(&mut list)
            .ok()?;
        let list = String::from_utf16_lossy(&numbers(&list));
        Some(format!("{dir}/{}", list.trim_start_matches('\u{feff}').split(',').next()?))
    });
    let known = ["shim", "systemd-boot", "grub"].into_iter();
    let known = known.flat_map(|name| dirs.iter().map(move |dir| format!("{dir}/{name}{CPU}.efi")));
    let mut all = listed.chain([format!("BOOT/BOOT{}.EFI", CPU.to_uppercase())]).chain(known);
    let found = all.find(|path| top.open_file(path).is_ok());
    Ok(format!("/EFI/{}", found.context("its EFI partition has no loader")?).replace('/', "\\"))
}

fn entry(esp: &Partition, sector: u64, loader: &str) -> Vec<u8> {
    let node =
        |kind: [u8; 2], body: &[u8]| [&kind, &(body.len() as u16 + 4).to_le_bytes(), body].concat();
    let mut signature = esp.signature.clone();
    // The table's format and the signature's type are both 2 for GPT, and 1 for MBR.
    let kind = if signature.len() == 16 { 2 } else { 1 };
    signature.resize(16, 0);
    let place =
        [esp.extent.start, esp.extent.end - esp.extent.start].map(|n| (n / sector).to_le_bytes());
    let drive = [&esp.number.to_le_bytes(), &place.concat()[..], &signature, &[kind; 2]].concat();
    let path =
        [node([4, 1], &drive), node([4, 4], &wide(loader)), node([0x7f, 0xff], &[])].concat();
    let is_active = 1u32.to_le_bytes();
    [&is_active[..], &(path.len() as u16).to_le_bytes(), &wide(LABEL), &path].concat()
}

/// Just after the entry that booted us. Before it, the machine could not be reinstalled; and further
/// down, it may be behind the EFI shell, which never returns.
fn reorder(mut order: Vec<u16>, ours: u16, current: Option<u16>) -> Vec<u16> {
    order.retain(|number| *number != ours);
    let after = order.iter().position(|number| Some(*number) == current).map_or(0, |at| at + 1);
    order.insert(after, ours);
    order
}

pub fn add_entry(esp: &Partition, sector: u64, loader: &str) -> anyhow::Result<()> {
    let name = |number: u16| format!("Boot{number:04X}");
    let (order, label) = (numbers(&get("BootOrder").unwrap_or_default()), wide(LABEL));
    let is_ours = |number: &u16| {
        get(&name(*number))
            .is_some_and(|old| old.get(6..).is_some_and(|old| old.starts_with(&label)))
    };
    let is_free = |number: &u16| !order.contains(number) && !path(&name(*number)).exists();
    let number =
        order.iter().copied().chain(0..64).find(is_ours).or_else(|| (0..=u16::MAX).find(is_free));
    let number = number.context("the firmware has no free boot entry")?;
    let current = get("BootCurrent").and_then(|value| numbers(&value).pop());
    let order =
        Vec::from_iter(reorder(order, number, current).into_iter().flat_map(u16::to_le_bytes));
    set(&name(number), &entry(esp, sector, loader))
        .and_then(|()| set("BootOrder", &order))
        .and_then(|()| set("BootNext", &number.to_le_bytes()))
        .context("the firmware refused its boot entry")
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    #[test]
    fn the_entry_follows_the_one_that_booted_the_ramdisk() {
        assert_eq!(reorder(vec![5, 2, 9, 7], 7, Some(2)), [5, 2, 7, 9]);
        assert_eq!(reorder(vec![7, 2], 7, Some(2)), [2, 7]);
        assert_eq!(reorder(vec![5, 9], 7, Some(2)), [7, 5, 9]);
    }

    #[test]
    fn the_loader_is_the_one_that_shim_lists() {
        let loader = |files: &[&str]| {
            let mut bytes = vec![0; 1 << 20];
            fatfs::format_volume(Cursor::new(&mut bytes), fatfs::FormatVolumeOptions::new())
                .unwrap();
            let filesystem = FileSystem::new(Cursor::new(&mut bytes), FsOptions::new()).unwrap();
            for file in files.iter().map(|file| file.replace("x64", CPU)) {
                let (dir, name) = file.split_once('/').unwrap();
                let dir = filesystem.root_dir().create_dir("EFI").unwrap().create_dir(dir).unwrap();
                let list = wide(&format!("\u{feff}first{CPU}.efi,debian,,This is the entry"));
                dir.create_file(name).unwrap().write_all(&list).unwrap();
            }
            filesystem.unmount().unwrap();
            Some(find_loader(Cursor::new(bytes)).ok()?.to_lowercase().replace(CPU, "x64"))
        };
        let all =
            ["debian/BOOTx64.CSV", "debian/firstx64.efi", "boot/bootx64.efi", "debian/grubx64.efi"];
        assert_eq!(loader(&all).unwrap(), r"\efi\debian\firstx64.efi");
        assert_eq!(loader(&all[1..]).unwrap(), r"\efi\boot\bootx64.efi");
        assert_eq!(loader(&all[3..]).unwrap(), r"\efi\debian\grubx64.efi");
        assert_eq!(loader(&all[..1]), None);
    }
}
