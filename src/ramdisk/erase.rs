//! Erasing disks, all at once.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};

use super::server::Server;
use crate::{
    disks::{Device, Extent, Markers, erase_metadata, firmware, sysfs},
    model::{
        Bus, PhysicalDisk,
        ramdisk::{EraseMethod, Erasure, Report},
    },
};

/// Opens a disk for writing, if its name still leads to the disk that the server chose. Also returns
/// its partitions.
pub fn open_again(disk: &PhysicalDisk) -> anyhow::Result<(Device, Vec<Extent>)> {
    let device = Device::open(disk.device()).context("cannot open it")?;
    let now = sysfs::disks().into_iter().find(|now| now.name == disk.name);
    ensure!(
        now.is_some_and(|now| now.is_same(disk)) && device.size == disk.size_bytes,
        "another disk has taken its name; give the order again"
    );
    Ok((device, sysfs::partitions(disk).into_iter().map(|(_, extent)| extent).collect()))
}

fn is_sibling(one: &PhysicalDisk, two: &PhysicalDisk) -> bool {
    (one.bus, two.bus) == (Bus::Nvme, Bus::Nvme) && one.serial == two.serial
}

pub struct Plan(Vec<Erasure>);

impl Plan {
    /// Finds a method for every disk before any is touched.
    pub fn new(disks: Vec<PhysicalDisk>, secure: bool) -> anyhow::Result<Self> {
        let mut spared = sysfs::disks();
        spared.retain(|other| disks.iter().all(|disk| disk.name != other.name));
        let plan = |disk: PhysicalDisk| {
            let spares_sibling = spared.iter().any(|other| is_sibling(&disk, other));
            let by_firmware = || firmware::method(&open_again(&disk)?.0, disk.bus, spares_sibling);
            let method = if secure { by_firmware() } else { Ok(EraseMethod::Metadata) };
            let advice = "without --secure, only metadata is erased";
            let method =
                method.map_err(|cause| anyhow!("cannot erase {disk}: {cause:#} ({advice})"))?;
            Ok(Erasure { disk, method })
        };
        disks.into_iter().map(plan).collect::<anyhow::Result<_>>().map(Self)
    }

    /// One disk's failure does not stop the others.
    pub fn run(&self, server: &Server) -> anyhow::Result<()> {
        // The namespaces of one drive take turns.
        let mut drives = BTreeMap::<_, Vec<_>>::new();
        for erasure @ Erasure { disk, .. } in &self.0 {
            let drive = if disk.bus == Bus::Nvme { &disk.serial } else { &disk.name };
            drives.entry(drive).or_default().push(erasure);
        }
        let erase_each = |erasures: Vec<&Erasure>| {
            erasures.into_iter().try_for_each(|erasure| {
                server.check_stopped()?;
                erase(erasure).with_context(|| format!("cannot erase {}", erasure.disk))?;
                server.tell(&Report::Erased(erasure.clone())).map(drop)
            })
        };
        let (began, names) =
            (Instant::now(), Vec::from_iter(self.0.iter().map(|own| &*own.disk.name)));
        let show = || {
            let minutes = Some(began.elapsed().as_secs() / 600 * 10).filter(|minutes| *minutes > 0);
            let so_far = minutes.map(|minutes| format!(", for {minutes} minutes so far"));
            server.show(format!("erasing {}{}", names.join(", "), so_far.unwrap_or_default()));
        };
        show();
        let faults = server.while_reporting(|| {
            thread::scope(|scope| {
                let all =
                    Vec::from_iter(drives.into_values().map(|own| scope.spawn(|| erase_each(own))));
                while !all.iter().all(|drive| drive.is_finished()) {
                    thread::sleep(Duration::from_millis(100));
                    show();
                }
                let outcomes =
                    all.into_iter().map(|drive| drive.join().unwrap_or(Err(anyhow!("a bug"))));
                Vec::from_iter(outcomes.filter_map(Result::err).map(|error| format!("{error:#}")))
            })
        });
        ensure!(faults.is_empty(), "{}", faults.join(". Also, "));
        Ok(())
    }
}

fn erase(Erasure { disk, method }: &Erasure) -> anyhow::Result<()> {
    let (device, partitions) = open_again(disk)?;
    if *method != EraseMethod::Metadata {
        firmware::recover(&device, *method)?;
        // A marker overwrites the table. If the firmware then failed, no later erase would find the partitions.
        erase_metadata(&device, &partitions)?;
        let markers = Markers::write(&device)?;
        firmware::erase(&device, *method)?;
        markers.check_gone(&device)?;
    }
    // After a new key, the ends of a disk are noise, which is not what a blank disk holds.
    erase_metadata(&device, &partitions)
}
