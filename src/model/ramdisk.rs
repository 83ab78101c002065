//! How the ramdisk is booted, and what it and the server say to each other. Both are one binary, so
//! no two versions of this ever meet, unless the server is upgraded during an operation.

use serde::{Deserialize, Serialize};

use super::{
    hardware::{Hardware, Storage},
    image::{ImageArch, ImageConfigs, ImageStream},
    physical_disk::PhysicalDisk,
};

/// The kernel argument that holds the boot's URL.
pub const URL_ARGUMENT: &str = "rackboot.ramdisk=";
pub const KERNEL: &str = "vmlinuz";
pub const DRIVERS: &str = "initrd.img";
/// No file has this name. The server makes it from its own binary.
pub const PROGRAM: &str = "program.img";
pub const SHIM: &str = "shim.efi";
pub const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Under the assets directory.
pub fn directory(arch: ImageArch) -> &'static str {
    match arch {
        ImageArch::Amd64 => "ramdisk",
        ImageArch::Arm64 => "ramdisk-arm64",
    }
}

/// The architecture and the name of an asset of the ramdisk.
pub fn asset(path: &str) -> Option<(ImageArch, &str)> {
    let (dir, name) = path.trim_start_matches('/').split_once('/')?;
    let mut all = [ImageArch::Amd64, ImageArch::Arm64].into_iter();
    Some((all.find(|arch| directory(*arch) == dir)?, name))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Started,
    Inspected(Box<Hardware>),
    Found {
        storage: Storage,
        is_uefi: bool,
    },
    /// Its next act is the first write.
    Ready,
    /// Words that follow "it is".
    Progress(String),
    Erased(Erasure),
    /// With the disks as they now are.
    Done(Vec<PhysicalDisk>),
    Failed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Instruction {
    /// `was_running` says that the order took the machine away from a system.
    Begin {
        inspects: bool,
        was_running: bool,
    },
    Write {
        disk: Box<PhysicalDisk>,
        image: ImageStream,
        configs: ImageConfigs,
    },
    Erase {
        disks: Vec<PhysicalDisk>,
        secure: bool,
        /// Whatever system the machine had is on other disks.
        spares_system: bool,
    },
    GoOn,
    /// Say the same again in a moment.
    Wait,
    /// The operation is over.
    Stop,
    /// The same, for a ramdisk that could not be told at its start that its machine had been off.
    PowerOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EraseMethod {
    Metadata,
    NvmeSanitizeCrypto,
    NvmeSanitizeBlock,
    NvmeFormatCrypto,
    NvmeFormatUserData,
    AtaSanitizeCrypto,
    AtaSanitizeBlock,
    AtaEnhancedSecureErase,
    AtaSecureErase,
    ScsiSanitizeCrypto,
    ScsiSanitizeBlock,
    ScsiSanitizeOverwrite,
}

impl EraseMethod {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

/// One disk that was erased, and then read back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    pub disk: PhysicalDisk,
    pub method: EraseMethod,
}
