//! A disk image: as a profile names it, and as the server found it to be.

use serde::{Deserialize, Serialize};

use super::{PhysicalDisk, Volume, size_in_words};

/// The label by which cloud-init finds its seed.
pub const SEED_LABEL: &str = "CIDATA";
/// The size of the seed's partition.
pub const SEED_BYTES: u64 = 16 << 20;
/// What an image leaves free for the seed, for its alignment, and for the backup of the table.
const SEED_ROOM: u64 = SEED_BYTES + (3 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageFormat {
    Raw,
    Qcow2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageArch {
    #[default]
    Amd64,
    Arm64,
}

impl ImageArch {
    pub fn name(self) -> &'static str {
        if self == Self::Arm64 { "arm64" } else { "amd64" }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImageSource {
    /// Under the assets directory.
    pub path: String,
    /// Of what is inside any compression. It is never guessed, since a raw disk can hold anything.
    pub format: ImageFormat,
    /// Of the file as it is. An example leaves it empty, and then cannot be provisioned.
    #[serde(default)]
    pub sha256: String,
    #[serde(default)]
    pub arch: ImageArch,
}

impl ImageSource {
    /// Its path with no `/assets/` in front, as a kernel's would have.
    pub fn asset(&self) -> &str {
        self.path.strip_prefix("/assets/").unwrap_or(&self.path)
    }

    pub fn checksum(&self) -> String {
        self.sha256.trim().to_lowercase().trim_start_matches("sha256:").into()
    }

    pub fn check(&self) -> Result<(), String> {
        let (path, checksum) = (self.asset(), self.checksum());
        if path.split('/').any(|part| ["", ".."].contains(&part)) {
            return Err("an image's path is under assets/; write it as in images/NAME".into());
        }
        if !checksum.is_empty() && (checksum.len() != 64 || hex::decode(checksum).is_err()) {
            return Err("an image's sha256 is the 64 digits that sha256sum prints".into());
        }
        Ok(())
    }
}

/// Which configs go on the disk with an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageConfigs {
    pub seed: bool,
    pub ignition: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageLayout {
    pub size_bytes: u64,
    pub sector_bytes: u32,
    pub has_boot_code: bool,
    pub has_esp: bool,
    /// Its table can take one more partition.
    pub has_free_entry: bool,
    pub volumes: Vec<Volume>,
}

impl ImageLayout {
    /// The volume from which Flatcar or Fedora CoreOS reads its config, and the path there.
    pub fn ignition_place(&self) -> Option<(&Volume, &'static str)> {
        [("OEM", "config.ign"), ("boot", "ignition/config.ign")].into_iter().find_map(
            |(label, path)| Some((self.volumes.iter().find(|own| own.label == label)?, path)),
        )
    }

    /// The errors here are words that follow "the image".
    pub fn check_configs(&self, configs: ImageConfigs) -> Result<(), String> {
        if configs.seed && !self.has_free_entry {
            return Err("has no room in its partition table for cloud-init's seed".into());
        }
        if configs.ignition && self.ignition_place().is_none() {
            return Err("has no filesystem labelled OEM or boot, so it cannot take an Ignition config; give its profile a cloud_id".into());
        }
        Ok(())
    }

    pub fn check_fit(&self, disk: &PhysicalDisk, configs: ImageConfigs) -> Result<(), String> {
        if self.sector_bytes != disk.sector_bytes {
            return Err(format!(
                "has sectors of {} bytes, and {disk} has sectors of {}; use an image that was made for that size, or another disk",
                self.sector_bytes, disk.sector_bytes
            ));
        }
        let needed = self.size_bytes + if configs.seed { SEED_ROOM } else { 0 };
        if needed > disk.size_bytes {
            return Err(format!(
                "is too large: it needs {}, and the disk is {disk}; select a larger one",
                size_in_words(needed)
            ));
        }
        Ok(())
    }

    pub fn check_firmware(&self, is_uefi: bool) -> Result<(), String> {
        match (is_uefi, self.has_esp, self.has_boot_code) {
            (true, false, _) => Err("has no EFI system partition, and the machine boots by UEFI; use another image, or set its firmware to BIOS".into()),
            (false, _, false) => Err("has no boot code for BIOS, by which the machine boots; use another image, or set its firmware to UEFI".into()),
            _ => Ok(()),
        }
    }

    /// A volume on another disk that the new system could take for one of its own.
    pub fn twin_on<'a>(
        &self,
        other: &'a PhysicalDisk,
        configs: ImageConfigs,
    ) -> Option<&'a Volume> {
        other.contents.iter().find(|theirs| {
            let is_seed = theirs.label.eq_ignore_ascii_case(SEED_LABEL);
            // Nearly every system calls its EFI partition the same.
            let is_twin = |ours: &Volume| {
                (!ours.uuid.is_empty() && ours.uuid == theirs.uuid)
                    || (!ours.label.is_empty() && ours.label == theirs.label && ours.kind != "vfat")
            };
            (configs.seed && is_seed) || self.volumes.iter().any(is_twin)
        })
    }
}

/// An image that is ready to be sent, as one raw zstd stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageStream {
    pub layout: ImageLayout,
    pub sha256: String,
    pub length: u64,
}
