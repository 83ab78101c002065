//! What an inspection finds in a machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{Bus, Labels, MacAddr, PhysicalDisk, size_in_words};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    pub vendor: String,
    pub model: String,
    pub serial: String,
    /// As `uname -m` gives it.
    pub arch: String,
    /// Hardware threads.
    pub cpus: u32,
    pub processors: Vec<Processor>,
    pub memory_bytes: u64,
    pub memory_modules: Vec<MemoryModule>,
    pub firmware: FirmwareInfo,
    pub storage: Storage,
    pub nics: Vec<Nic>,
    pub bmc: Option<BmcInfo>,
    /// `1.2` or `2.0`, or empty if it has none.
    pub tpm: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub disks: Vec<PhysicalDisk>,
    /// Controllers that no driver took, and behind which more disks may be.
    pub without_driver: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Processor {
    pub model: String,
    pub cores: u32,
    pub threads: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryModule {
    pub slot: String,
    pub size_bytes: u64,
    pub speed_mts: u32,
    pub vendor: String,
    pub part: String,
    pub serial: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FirmwareInfo {
    /// `bios` or `uefi`.
    pub mode: String,
    pub vendor: String,
    pub version: String,
    pub date: String,
    pub secure_boot: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Nic {
    pub mac: String,
    pub driver: String,
    pub link: bool,
    /// 0 if it has no link, or does not say.
    pub speed_mbps: u32,
    /// By LLDP.
    pub switch: String,
    pub port: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BmcInfo {
    /// Empty if none of its LAN channels has one.
    pub address: String,
    pub mac: String,
}

impl BmcInfo {
    /// Its MAC decides if that is known, since any host can find out its address.
    pub fn is_same(&self, reported: &Self) -> bool {
        match self.mac.is_empty() {
            true => !self.address.is_empty() && self.address == reported.address,
            false => self.mac == reported.mac,
        }
    }

    pub fn is_well_formed(&self) -> bool {
        (self.mac.is_empty() || self.mac.parse::<MacAddr>().is_ok())
            && (self.address.is_empty() || self.address.parse::<IpAddr>().is_ok())
    }
}

impl Hardware {
    /// The one that booted comes first. The USB link to the BMC has one MAC on many boards.
    pub fn cards_that_may_boot(&self, booted: MacAddr) -> Vec<MacAddr> {
        let is_usb = |nic: &&Nic| nic.driver.starts_with("cdc_") || nic.driver == "rndis_host";
        let others = self.nics.iter().filter(|nic| !is_usb(nic)).flat_map(|nic| nic.mac.parse());
        let others: BTreeSet<MacAddr> = others.filter(|mac| *mac != booted).collect();
        [booted].into_iter().chain(others).filter(|mac| mac.is_a_card()).take(64).collect()
    }

    /// What groups and allocations can select it by.
    pub fn labels(&self) -> Labels {
        let fixed = || self.storage.disks.iter().filter(|disk| disk.is_fixed());
        let count = |wanted: fn(&&PhysicalDisk) -> bool| fixed().filter(wanted).count().to_string();
        let fastest = self.nics.iter().map(|nic| nic.speed_mbps).max().unwrap_or_default();
        let switch = self.nics.iter().map(|nic| &nic.switch).filter(|name| !name.is_empty()).min();
        let labels = [
            ("vendor", self.vendor.clone()),
            ("model", self.model.clone()),
            ("arch", self.arch.clone()),
            ("cpus", self.cpus.to_string()),
            ("cpu-model", self.processors.first().map(|cpu| cpu.model.clone()).unwrap_or_default()),
            ("memory-gib", (self.memory_bytes.saturating_add(1 << 29) >> 30).to_string()),
            ("firmware", self.firmware.mode.clone()),
            ("disks", count(|_| true)),
            ("nvme-disks", count(|disk| disk.bus == Bus::Nvme)),
            ("rotational-disks", count(|disk| disk.rotational)),
            ("nics", self.nics.len().to_string()),
            ("nic-mbps", fastest.to_string()),
            ("switch", switch.cloned().unwrap_or_default()),
            ("tpm", if self.tpm.is_empty() { "none".into() } else { self.tpm.clone() }),
        ];
        let known = labels.into_iter().filter(|(_, value)| !value.is_empty());
        known.map(|(key, value)| (format!("hardware.{key}"), value)).collect()
    }

    pub fn summary(&self) -> String {
        let count = |many, noun| format!("{many} {noun}{}", if many == 1 { "" } else { "s" });
        format!(
            "{}, {} of memory, {}, {}, {}",
            count(self.cpus as usize, "CPU"),
            memory_in_words(self.memory_bytes),
            count(self.storage.disks.len(), "disk"),
            count(self.nics.len(), "network card"),
            self.firmware.mode
        )
    }

    /// Each part, under a name that it keeps from one inspection to the next.
    fn parts(&self) -> BTreeMap<String, String> {
        let FirmwareInfo { mode, version, secure_boot, .. } = &self.firmware;
        let secure_boot = if *secure_boot { " with Secure Boot" } else { "" };
        let mut parts = BTreeMap::from([
            ("the system".into(), format!("{} {} {}", self.vendor, self.model, self.serial)),
            ("the firmware".into(), format!("{version}, {mode}{secure_boot}")),
            ("the memory".into(), memory_in_words(self.memory_bytes)),
        ]);
        for (number, Processor { model, cores, threads }) in self.processors.iter().enumerate() {
            let words = format!("{model}, {cores} cores, {threads} threads");
            parts.insert(format!("processor {number}"), words);
        }
        for MemoryModule { slot, size_bytes, part, serial, .. } in &self.memory_modules {
            let words = format!("{} {part} {serial}", memory_in_words(*size_bytes));
            parts.insert(format!("the memory in {slot}"), words.trim_end().into());
        }
        for disk in &self.storage.disks {
            let names = [&disk.serial, disk.stable_path().unwrap_or_default(), &disk.name];
            let mut name = format!("disk {}", names.iter().find(|n| !n.is_empty()).unwrap_or(&""));
            // The namespaces of one NVMe drive share its serial number.
            if parts.contains_key(&name) {
                name = format!("{name} {}", disk.wwn);
            }
            let contents = Some(disk.contents_in_words()).filter(|words| !words.is_empty());
            let (size, holds) =
                (size_in_words(disk.size_bytes), contents.unwrap_or("blank".into()));
            parts.insert(name, format!("{size} {}, {holds}", disk.model));
        }
        for Nic { mac, link, speed_mbps, switch, port, .. } in &self.nics {
            let words = match (link, switch.is_empty()) {
                (false, _) => "no link".into(),
                (true, true) => format!("{speed_mbps} Mb/s"),
                (true, false) => format!("{speed_mbps} Mb/s to {switch} {port}"),
            };
            parts.insert(format!("card {mac}"), words);
        }
        let bmc = self.bmc.as_ref().map(|bmc| format!("{} {}", bmc.address, bmc.mac));
        parts.extend(bmc.map(|words| ("the BMC".into(), words)));
        parts.extend((!self.tpm.is_empty()).then(|| ("the TPM".into(), self.tpm.clone())));
        parts
    }

    /// One sentence for each part that differs from `earlier`.
    pub fn changes_since(&self, earlier: &Self) -> Vec<String> {
        let (old, mut new) = (earlier.parts(), self.parts());
        let mut changes = Vec::new();
        for (name, was) in old {
            match new.remove(&name) {
                None => changes.push(format!("{name} is gone ({was})")),
                Some(is) if is != was => changes.push(format!("{name} was ({was}), and is ({is})")),
                Some(_) => {}
            }
        }
        changes.extend(new.into_iter().map(|(name, is)| format!("{name} is new ({is})")));
        changes
    }
}

pub fn memory_in_words(bytes: u64) -> String {
    match bytes >> 20 {
        mebibytes @ ..10240 => format!("{mebibytes} MiB"),
        mebibytes => format!("{} GiB", (mebibytes + 512) >> 10),
    }
}
