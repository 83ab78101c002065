//! A disk as its machine sees it, and what it holds.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Several hosts may have these mounted at once.
const CLUSTER_FILESYSTEMS: [&str; 3] = ["gfs2", "ocfs2", "vmfs"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bus {
    Nvme,
    Sata,
    #[default]
    Scsi,
    Virtio,
    Mmc,
    /// A BMC's virtual media too.
    Usb,
    FibreChannel,
    /// iSCSI, or NVMe over a fabric.
    Network,
}

impl Bus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvme => "nvme",
            Self::Sata => "sata",
            Self::Scsi => "scsi",
            Self::Virtio => "virtio",
            Self::Mmc => "mmc",
            Self::Usb => "usb",
            Self::FibreChannel => "fibre_channel",
            Self::Network => "network",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PhysicalDisk {
    /// The kernel's name, which may differ in the next boot.
    pub name: String,
    pub serial: String,
    pub wwn: String,
    pub model: String,
    pub size_bytes: u64,
    pub sector_bytes: u32,
    pub rotational: bool,
    pub bus: Bus,
    /// Its medium can be taken out.
    pub removable: bool,
    pub read_only: bool,
    /// Its links under `/dev/disk`, the most lasting first, and then its names by other cables.
    pub paths: Vec<String>,
    pub contents: Vec<Volume>,
}

/// A partition table, a filesystem, or a member of an array or a volume group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    /// 0 for the whole disk.
    pub partition: u32,
    /// Such as `gpt`, `ext4`, `lvm`, `empty` or `unknown`.
    pub kind: String,
    pub label: String,
    pub uuid: String,
    pub size_bytes: u64,
}

impl PhysicalDisk {
    /// Whether it is part of this machine, and no other's.
    pub fn is_fixed(&self) -> bool {
        !self.removable
            && !self.read_only
            && !matches!(self.bus, Bus::Usb | Bus::FibreChannel | Bus::Network)
    }

    /// A drive that would be fixed, and takes no writes, as a worn SSD does not.
    pub fn is_write_protected(&self) -> bool {
        self.read_only && !self.removable && matches!(self.bus, Bus::Nvme | Bus::Sata | Bus::Scsi)
    }

    pub fn cluster_filesystem(&self) -> Option<&str> {
        let mut kinds = self.contents.iter().map(|volume| volume.kind.as_str());
        kinds.find(|kind| CLUSTER_FILESYSTEMS.contains(kind))
    }

    pub fn device(&self) -> String {
        format!("/dev/{}", self.name)
    }

    /// `None` if only the kernel's name leads to it.
    pub fn stable_path(&self) -> Option<&str> {
        self.paths.iter().map(String::as_str).find(|path| path.starts_with("/dev/disk/"))
    }

    /// Whether `other`, which may have been seen in another boot, is this disk.
    pub fn is_same(&self, other: &Self) -> bool {
        let both_have_wwns = !self.wwn.is_empty() && !other.wwn.is_empty();
        self.size_bytes == other.size_bytes
            && self.serial == other.serial
            && match (both_have_wwns, self.stable_path()) {
                (true, _) => self.wwn == other.wwn,
                _ if !self.serial.is_empty() => true,
                (_, Some(_)) => self.paths.iter().any(|path| other.paths.contains(path)),
                (_, None) => self.name == other.name,
            }
    }

    /// What is kept of it with an operation.
    pub fn without_contents(&self) -> Self {
        Self { contents: Vec::new(), ..self.clone() }
    }

    /// Such as `gpt, vfat "ESP", ext4 "root"`.
    pub fn contents_in_words(&self) -> String {
        let words = self.contents.iter().map(|volume| match volume.label.as_str() {
            "" => volume.kind.clone(),
            label => format!("{} {label:?}", volume.kind),
        });
        Vec::from_iter(words).join(", ")
    }

    pub fn list(disks: &[Self]) -> String {
        match disks {
            [] => "no disk".into(),
            _ => Vec::from_iter(disks.iter().map(ToString::to_string)).join(", "),
        }
    }
}

impl fmt::Display for PhysicalDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}", self.name, size_in_words(self.size_bytes))?;
        if !self.model.is_empty() {
            write!(f, " {}", self.model)?;
        }
        match (self.serial.as_str(), self.stable_path()) {
            ("", Some(path)) => write!(f, ", path={path}")?,
            ("", None) => {}
            (serial, _) => write!(f, ", serial={serial}")?,
        }
        match self.is_fixed() {
            true => write!(f, ")"),
            false if self.read_only => write!(f, ", read-only)"),
            false => write!(f, ", {}, not fixed)", self.bus.name()),
        }
    }
}

/// In the decimal units that disks are sold in.
pub fn size_in_words(bytes: u64) -> String {
    let (unit, name) = match bytes {
        1_000_000_000_000.. => (1e12, "TB"),
        1_000_000_000.. => (1e9, "GB"),
        _ => (1e6, "MB"),
    };
    let number = format!("{:.2}", bytes as f64 / unit);
    format!("{} {name}", number.trim_end_matches('0').trim_end_matches('.'))
}
