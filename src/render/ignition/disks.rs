//! Disks, RAID, LUKS and filesystems.

use std::collections::HashSet;

use serde::de::IgnoredAny;

use super::{Checked, Checker, Spec, refuse, urls};
use crate::render::tree::Node;

/// Each format, with the bytes that its label holds.
const FORMATS: [(&str, usize); 5] =
    [("ext4", 16), ("btrfs", 256), ("xfs", 12), ("swap", 15), ("vfat", 11)];

impl Checker<'_> {
    pub(super) fn devices(&mut self, storage: &Node) -> Checked {
        let list = |name| storage.get(name).items().iter();
        list("disks").try_for_each(|disk| self.disk(disk))?;
        list("raid").try_for_each(|array| self.raid(array))?;
        list("luks").try_for_each(|volume| self.luks(volume))?;
        list("filesystems").try_for_each(|filesystem| match self.is_v3() {
            true => self.filesystem(filesystem, storage.get("disks").items()),
            false => self.old_filesystem(filesystem),
        })
    }

    fn disk(&mut self, disk: &Node) -> Checked {
        self.path(&disk.field("device"))?;
        let partitions = disk.get("partitions").items();
        let deletes = partitions.iter().any(|it| it.get("should_exist").is_false());
        let (mut numbers, mut labels, mut extents) = (HashSet::new(), HashSet::new(), Vec::new());
        for partition in partitions {
            self.partition(partition)?;
            let (number, label) = (partition.get("number"), partition.get("label"));
            refuse(
                number.is_set() && !numbers.insert(number.number()),
                number,
                "two partitions have this number; change one",
            )?;
            let repeated = self.is_v3() && !label.is_null() && !labels.insert(label.text());
            refuse(repeated, label, "two partitions have the label {}; change one")?;
            refuse(
                deletes && !number.is_set(),
                partition,
                "a disk that loses a partition needs a number on every one; add it",
            )?;
            extents.extend(self.extent(partition).map(|extent| (extent, partition)));
        }
        extents.sort_by_key(|(extent, _)| *extent);
        for (((_, end), _), ((start, _), partition)) in extents.iter().zip(extents.iter().skip(1)) {
            refuse(start <= end, partition, "this partition overlaps another; change its start")?;
        }
        Ok(())
    }

    /// The first and last unit of a partition whose place is fixed.
    fn extent(&self, partition: &Node) -> Option<(i64, i64)> {
        let (start, size) = match partition.get("start").number() {
            Some(start) => (start, partition.get("size").number().unwrap_or(0)),
            None => (partition.get("start_mib").number()?, partition.get("size_mib").number()?),
        };
        (start != 0).then_some((start, start.saturating_add(size.max(1) - 1)))
    }

    fn partition(&mut self, partition: &Node) -> Checked {
        let label = partition.get("label");
        refuse(
            label.text().len() > 36,
            label,
            "the partition label {} is over 36 bytes; shorten it",
        )?;
        let (colon, message) =
            (label.text().contains(':'), "the partition label {} holds a colon; remove it");
        refuse(colon && self.is_v3(), label, message)?;
        self.warn(colon, label, message);
        let guids = [partition.get("guid"), partition.get("type_guid")];
        for guid in guids.iter().filter(|guid| guid.is_set()) {
            let groups = || guid.text().split('-');
            let sound = groups().map(str::len).eq([8, 4, 4, 4, 12])
                && groups().all(|group| group.bytes().all(|c| c.is_ascii_hexdigit()));
            refuse(!sound, guid, "{} is not a GUID; write 32 hex digits in groups of 8-4-4-4-12")?;
        }
        let described = ["label", "start_mib", "size_mib"].iter().any(|key| partition.has(key))
            || guids.iter().any(|guid| guid.is_set());
        refuse(
            partition.get("should_exist").is_false() && described,
            partition,
            "a partition that should not exist takes only a number; remove the rest",
        )?;
        let nameless = label.is_null() && !partition.get("number").is_set();
        refuse(self.is_v3() && nameless, partition, "a partition has no label or number; add one")?;
        let start = partition.get("start");
        let misaligned = start.number().is_some_and(|sector| sector % 2048 != 0);
        refuse(misaligned, start, "a partition does not start on a whole MiB; round its start")
    }

    fn raid(&self, array: &Node) -> Checked {
        let level = array.field("level");
        match level.text() {
            "linear" | "raid0" | "0" | "stripe" => {
                refuse(
                    array.get("spares").is_set(),
                    &level,
                    "RAID level {} has no spares; remove them",
                )?;
            }
            "raid1" | "1" | "mirror" | "raid4" | "4" | "raid5" | "5" | "raid6" | "6" | "raid10"
            | "10" => {}
            _ => {
                return Err(
                    level.problem("{} is not a RAID level; use linear, or raid0, 1, 4, 5, 6 or 10")
                );
            }
        }
        let devices = array.field("devices");
        refuse(
            self.is_v3() && !devices.is_set(),
            &devices,
            "a RAID array has no devices; list them",
        )?;
        devices.items().iter().try_for_each(|device| self.path(device))
    }

    fn luks(&mut self, volume: &Node) -> Checked {
        let (name, label) = (volume.get("name"), volume.get("label"));
        refuse(name.text().contains('/'), name, "the LUKS name {} holds a slash; remove it")?;
        refuse(label.text().len() > 47, label, "the LUKS label {} is over 47 bytes; shorten it")?;
        self.path(&volume.field("device"))?;
        self.resource(volume.get("key_file"))?;

        let clevis = volume.get("clevis");
        let custom = clevis.get("custom");
        let pin = custom.field("pin");
        let stock_pins = ["tang", "tpm2", "threshold"].iter().any(|key| clevis.get(key).is_set());
        if custom.is_set() {
            let complete = pin.is_set() && custom.get("config").is_set();
            refuse(!complete, custom, "a custom Clevis pin needs both pin and config; add them")?;
            let known = self.spec >= Spec(3, 6) || ["tpm2", "tang", "sss"].contains(&pin.text());
            refuse(!known, &pin, "the Clevis pin {} needs spec 3.6; use tpm2, tang or sss")?;
            refuse(
                stock_pins,
                custom,
                "a custom Clevis pin excludes tang, tpm2 and threshold; remove them",
            )?;
        }
        for server in clevis.get("tang").items() {
            urls::check_http(&server.field("url"))?;
            refuse(
                !server.get("thumbprint").is_set(),
                server,
                "a Tang server has no thumbprint; add it",
            )?;
            let advertisement = server.get("advertisement");
            let broken = advertisement.is_set()
                && serde_json::from_str::<IgnoredAny>(advertisement.text()).is_err();
            refuse(broken, advertisement, "a Tang advertisement is not JSON; copy it again")?;
        }
        let cex = volume.at("cex.enabled");
        let other_key = stock_pins || pin.is_set() || volume.at("key_file.source").is_set();
        refuse(
            cex.is_set() && other_key,
            cex,
            "cex excludes Clevis and a key file; keep one of them",
        )
    }

    fn filesystem(&mut self, filesystem: &Node, disks: &[Node]) -> Checked {
        let device = filesystem.field("device");
        self.path(&device)?;
        if filesystem.get("path").is_set() {
            self.path(filesystem.get("path"))?;
        }
        if let Some(disk) = disks.iter().find(|disk| disk.get("device").text() == device.text()) {
            let partitioned = disk.get("partitions").is_set();
            self.warn(
                partitioned,
                &device,
                "a filesystem on {} overwrites its partitions; name a partition",
            );
            let wiped =
                disk.get("wipe_table").is_set() && !filesystem.get("wipe_filesystem").is_set();
            self.warn(
                wiped && !partitioned,
                &device,
                "wiping the table of {} also wipes its filesystem; wipe both or neither",
            );
        }
        match filesystem.get("format").text() {
            "" => {
                let more =
                    filesystem.entries().iter().any(|(key, it)| key != "device" && it.is_set());
                refuse(more, filesystem, "a filesystem has settings but no format; add one")
            }
            "none" if self.spec >= Spec(3, 3) => Ok(()),
            _ => check_format(filesystem),
        }
    }

    fn old_filesystem(&self, filesystem: &Node) -> Checked {
        let mount = filesystem.get("mount");
        let either = filesystem.has("mount") != filesystem.has("path");
        refuse(!either, filesystem, "a filesystem takes either mount or path; give exactly one")?;
        if mount.is_null() {
            return self.path(filesystem.get("path"));
        }
        let newer = mount.get("wipe_filesystem").is_set() || mount.get("options").is_set();
        refuse(
            mount.has("create") && newer,
            mount,
            "create excludes wiping and options beside it; remove create",
        )?;
        self.path(&mount.field("device"))?;
        check_format(mount)
    }
}

fn check_format(filesystem: &Node) -> Checked {
    let (format, label) = (filesystem.field("format"), filesystem.get("label"));
    match FORMATS.iter().find(|(name, _)| *name == format.text()) {
        Some((name, most)) if label.text().len() > *most => {
            Err(label
                .problem(format!("the label {{}} is over the {most} bytes of {name}; shorten it")))
        }
        Some(_) => Ok(()),
        None => {
            Err(format
                .problem("{} is not a format of this spec; use ext4, btrfs, xfs, vfat or swap"))
        }
    }
}
