use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{DiskSelector, Hooks, ImageSource, NamedAgents};

/// What to boot, and which templates to serve.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ignition_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cloud_id: String,
    /// Absent and empty differ: absent has no script, and empty has one that exits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<NetBoot>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub generic_id: String,
    #[serde(skip_serializing_if = "ProfileOptions::is_default")]
    pub rackboot: ProfileOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetBoot {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kernel: String,
    /// An entry may hold iPXE options, as in `--name main URL`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub initrd: Vec<String>,
    /// How matchbox took arguments up to v0.6. They follow `args`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cmdline: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
}

/// What rackboot adds to matchbox's profile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProfileOptions {
    /// The profile writes to disk, so it boots only when an operator means it to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub install: bool,
    /// What the ramdisk writes to the disk, in place of an installer. It implies `install`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSource>,
    /// The disk to install on, unless the group or the machine names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<DiskSelector>,
    /// How often the install may start before it counts as failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u32>,
    /// Metadata keys that each group must set, with the values that an example ships.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub placeholders: Map<String, Value>,
    /// The distribution's shim, through which iPXE starts the kernel under Secure Boot.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub shim: String,
    /// Templates in `cloud/` for the rest of a NoCloud seed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub vendor_data_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub network_config_id: String,
    /// A template in `ignition/` for the installer to write to the disk.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub disk_ignition_id: String,
    /// Adds the agent to the profile's Ignition config or cloud-init seed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub agent: bool,
    /// Names that each get a token of their own.
    #[serde(skip_serializing_if = "NamedAgents::is_empty")]
    pub agents: NamedAgents,
    #[serde(skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
}

impl ProfileOptions {
    /// The error is the key at fault and what is wrong with it.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        if self.max_attempts == Some(0) {
            return Err(("max_attempts", "max_attempts must be at least 1".into()));
        }
        if let Some(image) = &self.image {
            image.check().map_err(|cause| ("image", cause))?;
            if !self.disk_ignition_id.is_empty() {
                let cause = "an image has no installer, so name its config in `ignition_id`";
                return Err(("disk_ignition_id", cause.into()));
            }
        }
        if !self.install && !self.disk_ignition_id.is_empty() {
            let cause = "only an installer has a disk's config; set `install: true` too";
            return Err(("disk_ignition_id", cause.into()));
        }
        if self.shim.starts_with('-') || self.shim.contains(char::is_whitespace) {
            return Err(("shim", "the shim is one URL or path, with no option or space".into()));
        }
        if self.shim.contains("${boot_url}") {
            return Err(("shim", "${boot_url} serves no shim; write /assets/ and its path".into()));
        }
        Ok(())
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The three kinds of template. Each has a directory of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TemplateKind {
    Ignition,
    Cloud,
    Generic,
}

impl TemplateKind {
    pub const ALL: [Self; 3] = [Self::Ignition, Self::Cloud, Self::Generic];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ignition => "ignition",
            Self::Cloud => "cloud",
            Self::Generic => "generic",
        }
    }
}

impl fmt::Display for TemplateKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
