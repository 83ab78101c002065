//! Putting an image on a disk, with its config and its boot entry.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, ensure};
use nix::mount::{MsFlags, mount, umount};

use super::{erase::open_again, server::Server, uefi};
use crate::{
    disks::{Device, Partition, erase_metadata, write_image},
    model::{
        ImageConfigs, ImageLayout, ImageStream, MacAddr, PhysicalDisk, ramdisk::Report,
        size_in_words,
    },
};

const MOUNT_POINT: &str = "/mnt";

/// They are fetched before the first write, so that a broken template costs no disk.
#[derive(Default)]
pub struct Configs {
    seed: Vec<(String, Vec<u8>)>,
    ignition: Option<Vec<u8>>,
}

impl Configs {
    pub fn fetch(
        server: &Server,
        wanted: ImageConfigs,
        booted: Option<MacAddr>,
    ) -> anyhow::Result<Self> {
        let ignition = wanted.ignition.then(|| server.config("ignition")).transpose()?;
        let mut seed = Vec::new();
        for name in ["meta-data", "network-config", "vendor-data", "user-data"]
            .iter()
            .filter(|_| wanted.seed)
        {
            let mut contents = server.config(&format!("cloud-init/{name}"))?;
            // Left to itself, cloud-init takes the first card that has a link.
            if let Some(mac) = booted.filter(|_| *name == "network-config" && contents.is_empty()) {
                let card = format!(
                    "{{match: {{macaddress: \"{mac}\"}}, dhcp4: true, dhcp-identifier: mac}}"
                );
                contents = format!("version: 2\nethernets:\n  boot: {card}\n").into();
            }
            seed.push((name.to_string(), contents));
        }
        Ok(Self { seed, ignition })
    }
}

pub fn write(
    server: &Server,
    disk: &PhysicalDisk,
    image: &ImageStream,
    configs: &Configs,
) -> anyhow::Result<()> {
    let size = image.layout.size_bytes;
    let show = |done: u64| {
        let percent = done.saturating_mul(10) / size.max(1) * 10;
        server.show(format!("writing {}: {percent}% of {}", disk.name, size_in_words(size)));
        server.check_stopped()
    };
    show(0)?;
    let (device, old_partitions) = open_again(disk)?;
    let partitions = server.while_reporting(|| {
        erase_metadata(&device, &old_partitions)?;
        let mut written = write_image(&device, server.download("/image"), &image.sha256, show)?;
        let partitions = written.partitions();
        if let Some(config) = &configs.ignition {
            place_ignition(&device, disk, (&image.layout, &partitions), config)?;
        }
        if !configs.seed.is_empty() {
            written.add_seed(&configs.seed)?;
        }
        // A cancel that came with the last bytes still leaves nothing that boots.
        server.tell(&Report::Ready)?;
        written.commit().map(|()| partitions)
    })?;
    // The disk is whole now, and its firmware may well find it unaided.
    let add_entry = || {
        device.reread_partitions().context("the kernel does not take its partition table")?;
        let mut esps = partitions.iter().filter(|partition| partition.is_esp && uefi::is_in_use());
        esps.next().map_or(Ok(()), |esp| {
            let loader = uefi::find_loader(device.view(esp.extent.clone()))?;
            uefi::add_entry(esp, disk.sector_bytes.into(), &loader)
        })
    };
    if let Err(error) = add_entry() {
        let words = format!("relying on the firmware to find its loader, since {error:#}");
        server.tell(&Report::Progress(words))?;
    }
    Ok(())
}

/// By its place on this disk, and never by its label, which another disk may have too.
fn place_ignition(
    device: &Device,
    disk: &PhysicalDisk,
    (layout, partitions): (&ImageLayout, &[Partition]),
    config: &[u8],
) -> anyhow::Result<()> {
    let (volume, path) =
        layout.ignition_place().context("it has no place for an Ignition config")?;
    let partition = partitions.iter().find(|partition| partition.number == volume.partition);
    let Partition { number, extent, .. } = partition.context("its partitions have changed")?;
    let joint = if disk.name.ends_with(char::is_numeric) { "p" } else { "" };
    let (node, path) =
        (format!("{}{joint}{number}", disk.device()), Path::new(MOUNT_POINT).join(path));
    let place = || {
        device.flush()?;
        device.add_partition(*number, extent)?;
        mount(Some(&*node), MOUNT_POINT, Some(&*volume.kind), MsFlags::MS_NOATIME, None::<&str>)?;
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all(config)?;
        file.sync_all()?;
        drop(file);
        anyhow::Ok(umount(MOUNT_POINT)?)
    };
    place().with_context(|| {
        format!("cannot put the Ignition config on its {} partition", volume.label)
    })
}

/// The same stream, to a plain file that exists.
pub fn write_to_file(url: &str, sha256: &str, file: &str) -> anyhow::Result<()> {
    ensure!(fs::metadata(file)?.is_file(), "{file} is not a plain file");
    write_image(&Device::open(file)?, Server::new(url).download(""), sha256, |_| Ok(()))?.commit()
}
