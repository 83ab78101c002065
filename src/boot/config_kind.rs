//! The configs that a profile can serve.

use std::fmt;

use super::Refusal;
use crate::{
    model::TemplateKind,
    render::{Files, Template},
    snapshot::{ProfileEntry, Snapshot},
};

/// What a client asks for. The last four make up a NoCloud seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigKind {
    Ignition,
    /// What an installer writes to the disk.
    DiskIgnition,
    /// Installs the agent, for an installer that takes neither Ignition nor cloud-init.
    AgentScript,
    /// Sets up the machine's `network`, for such an installer too.
    NetworkScript,
    Generic,
    Cloud,
    MetaData,
    UserData,
    VendorData,
    NetworkConfig,
}

impl ConfigKind {
    const ALL: [Self; 10] = [
        Self::Ignition,
        Self::DiskIgnition,
        Self::AgentScript,
        Self::NetworkScript,
        Self::Generic,
        Self::Cloud,
        Self::MetaData,
        Self::UserData,
        Self::VendorData,
        Self::NetworkConfig,
    ];
    /// One for each template that a profile can name.
    pub const TEMPLATED: [Self; 6] = [
        Self::Ignition,
        Self::DiskIgnition,
        Self::Generic,
        Self::UserData,
        Self::VendorData,
        Self::NetworkConfig,
    ];
    pub const SEED: [Self; 4] =
        [Self::MetaData, Self::UserData, Self::VendorData, Self::NetworkConfig];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ignition => "ignition",
            Self::DiskIgnition => "disk-ignition",
            Self::AgentScript => "agent.sh",
            Self::NetworkScript => "network.sh",
            Self::Generic => "generic",
            Self::Cloud => "cloud",
            Self::MetaData => "meta-data",
            Self::UserData => "user-data",
            Self::VendorData => "vendor-data",
            Self::NetworkConfig => "network-config",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|part| part.name() == name)
    }

    pub fn is_seed(self) -> bool {
        Self::SEED.contains(&self)
    }

    /// cloud-init asks for the others whether they exist or not, and stalls on a 404.
    pub fn is_main(self) -> bool {
        self == Self::UserData
            || !(self.is_seed() || matches!(self, Self::AgentScript | Self::NetworkScript))
    }

    /// The parts that stand or fall with this one. A seed is of no use in part.
    pub fn served_together(&self) -> &[Self] {
        if self.is_seed() { &Self::SEED } else { std::slice::from_ref(self) }
    }

    /// Whether a profile has a config that its system must fetch.
    pub fn any_main(profile: &ProfileEntry) -> bool {
        [Self::Ignition, Self::UserData, Self::Generic]
            .iter()
            .any(|part| part.source(profile).is_some())
    }

    /// The kind and name of the template that a profile gives this part.
    pub fn source(self, entry: &ProfileEntry) -> Option<(TemplateKind, &str)> {
        let profile = &entry.profile;
        let (kind, name) = match self {
            Self::Ignition => (TemplateKind::Ignition, &profile.ignition_id),
            Self::DiskIgnition => (TemplateKind::Ignition, &profile.rackboot.disk_ignition_id),
            Self::Generic => (TemplateKind::Generic, &profile.generic_id),
            Self::Cloud | Self::UserData => (TemplateKind::Cloud, &profile.cloud_id),
            Self::VendorData => (TemplateKind::Cloud, &profile.rackboot.vendor_data_id),
            Self::NetworkConfig => (TemplateKind::Cloud, &profile.rackboot.network_config_id),
            Self::MetaData | Self::AgentScript | Self::NetworkScript => return None,
        };
        (!name.is_empty()).then_some((kind, name))
    }

    pub fn template<'a>(
        self,
        snapshot: &'a Snapshot,
        profile: &ProfileEntry,
    ) -> Result<Option<&'a Template>, Refusal> {
        let key = &profile.key;
        let Some((kind, name)) = self.source(profile) else {
            let absent = || {
                Refusal::absent(format!("profile {key:?} names no {self} template; give it one"))
            };
            return if self.is_main() { Err(absent()) } else { Ok(None) };
        };
        let found = snapshot.template(kind, name).ok_or_else(|| {
            let message = format!(
                "profile {key:?} names {kind}/{name}, which does not exist; create it or change the profile"
            );
            super::select::missing(snapshot, &format!("{kind}/{name}"), message)
        })?;
        found.map(Some).map_err(|error| error.clone().into())
    }
}

impl fmt::Display for ConfigKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
