//! Loading a driver for each device, by its modalias. There is no udev.

use std::{
    collections::HashSet,
    fs,
    io::Read,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use nix::{errno::Errno, kmod::init_module};

use super::console::say;
use crate::{
    disks::{Compression, sysfs},
    model::kernel_modules::{DIRECTORY, INDEX, ModuleIndex, plain_name},
};

/// No device has a modalias for these.
const BY_NAME: [&str; 2] = ["efivarfs", "ipmi_devintf"];
/// How long nothing new must appear. USB storage waits a second before it looks for disks.
const STILL: Duration = Duration::from_millis(2500);
/// A controller that spins its disks up in turn can take minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Drivers<'a> {
    index: ModuleIndex<'a>,
    aliases: HashSet<String>,
    files: HashSet<&'a str>,
}

impl Drivers<'_> {
    pub fn with(work: impl FnOnce(&mut Drivers<'_>)) -> anyhow::Result<()> {
        let text = fs::read_to_string(INDEX).context("cannot read the list of drivers")?;
        let (aliases, files) = Default::default();
        work(&mut Drivers { index: ModuleIndex::read(&text), aliases, files });
        Ok(())
    }

    /// By a modalias or a name.
    pub fn load(&mut self, alias: &str) {
        let mut found = self.index.find(alias);
        if found.is_empty() {
            found = self.index.find(&plain_name(alias));
        }
        for file in found.into_iter().flatten().filter(|file| self.files.insert(file)) {
            let name = plain_name(file.split('.').next().unwrap_or_default());
            if !Path::new("/sys/module").join(name).join("initstate").exists()
                && let Err(error) = insert(file)
            {
                say(format_args!("cannot load {file}: {error}"));
            }
        }
    }

    /// Returns whether any device was new. A driver brings more devices, so once is not enough.
    fn load_for_devices(&mut self) -> bool {
        let buses = sysfs::entries("/sys/bus").into_iter();
        let devices = buses.flat_map(|bus| sysfs::entries(bus.join("devices")));
        let aliases = devices.filter_map(|device| fs::read_to_string(device.join("modalias")).ok());
        let new = Vec::from_iter(aliases.filter(|alias| self.aliases.insert(alias.clone())));
        new.iter().for_each(|alias| self.load(alias.trim_end()));
        !new.is_empty()
    }

    /// Returns once the network cards are there.
    pub fn load_first(&mut self) {
        while self.load_for_devices() {}
        BY_NAME.into_iter().for_each(|name| self.load(name));
    }

    /// Waits for the list of disks to stand still, or a slow controller could leave the wrong disk as
    /// the only one.
    pub fn settle(&mut self) {
        let (began, mut changed, mut disks) = (Instant::now(), Instant::now(), Vec::new());
        while changed.elapsed() < STILL && began.elapsed() < LONGEST_WAIT {
            let now = sysfs::entries("/sys/class/block");
            if self.load_for_devices() || now != disks || is_probing() {
                (changed, disks) = (Instant::now(), now);
            }
            thread::sleep(Duration::from_millis(250));
        }
    }
}

/// Whether the kernel is still starting a controller, or looking for the disks behind one.
fn is_probing() -> bool {
    let state = |class: &str| {
        let all = sysfs::entries(Path::new("/sys/class").join(class));
        Vec::from_iter(all.into_iter().map(|dir| sysfs::read(dir.join("state"))))
    };
    let is_scan =
        |process: &std::path::PathBuf| sysfs::read(process.join("comm")).starts_with("scsi_scan");
    state("nvme").iter().any(|state| ["new", "connecting", "resetting"].contains(&&**state))
        || state("scsi_host").iter().any(|state| state == "recovery")
        || sysfs::entries("/proc").iter().any(is_scan)
}

/// A module keeps its signature, which Secure Boot asks for.
fn insert(file: &str) -> anyhow::Result<()> {
    let (packed, mut module) = (fs::read(Path::new(DIRECTORY).join(file))?, Vec::new());
    Compression::open(&packed[..])?.read_to_end(&mut module)?;
    match init_module(&module, c"") {
        // The second is a driver's way to say that this processor or board is not for it.
        Ok(()) | Err(Errno::EEXIST | Errno::ENODEV) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
