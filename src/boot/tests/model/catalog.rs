//! The catalog as its author understands it, apart from the snapshot that the core reads.

use std::collections::BTreeMap;

use serde_json::json;

use crate::boot::tests::server::Server;

pub const PROFILES: [&str; 6] = ["flatcar", "ubuntu", "image", "live", "memtest", "unmarked"];
/// Each role has a group of its name.
pub const ROLES: [&str; 3] = ["a", "b", "c"];
/// Outranks "a" for a machine of that role which reports [`SERIAL`].
pub const BY_SERIAL: &str = "a-by-serial";
pub const SERIAL: &str = "S100";
/// The last takes every machine that is not declared.
pub const GROUPS: [&str; 5] = ["a", "b", "c", BY_SERIAL, "any"];

/// All that decides what a boot does to a disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub group: String,
    pub profile: String,
    pub installs: bool,
    pub args: Vec<String>,
    /// By the group's metadata, and by the machine's labels.
    pub disks: (String, Option<String>),
}

impl Offer {
    pub fn may_write(&self) -> bool {
        self.installs || self.profile == "unmarked"
    }

    pub fn has_config(&self) -> bool {
        has_config(&self.profile)
    }

    /// Nothing in it is rackboot's own, so it cannot say whether it installs.
    pub fn is_plain(&self) -> bool {
        !self.installs && !self.has_config()
    }
}

fn has_config(profile: &str) -> bool {
    ["flatcar", "ubuntu", "live"].contains(&profile)
}

pub struct Profile {
    pub installs: bool,
    pub version: u32,
}

pub struct Group {
    pub profile: &'static str,
    pub disk: String,
    pub auto_install: bool,
}

pub struct Declaration {
    pub name: String,
    pub role: &'static str,
    pub disk: String,
}

#[derive(Default)]
pub struct Catalog {
    pub profiles: BTreeMap<&'static str, Profile>,
    pub groups: BTreeMap<&'static str, Group>,
    /// By the last byte of the MAC.
    pub machines: BTreeMap<u8, Declaration>,
}

impl Catalog {
    pub fn group_of(&self, hardware: u8, has_serial: bool) -> &'static str {
        match self.machines.get(&hardware).map(|machine| machine.role) {
            Some("a") if has_serial => BY_SERIAL,
            role => role.unwrap_or("any"),
        }
    }

    /// With the group's own profile, unless a rescue boot names another.
    pub fn offer(&self, hardware: u8, group: &str, profile: Option<&str>) -> Offer {
        let profile = profile.unwrap_or(self.groups[group].profile);
        let label = self.machines.get(&hardware).map(|machine| machine.disk.clone());
        Offer {
            group: group.into(),
            profile: profile.into(),
            installs: self.profiles[profile].installs,
            args: self.args(profile),
            disks: (self.groups[group].disk.clone(), label),
        }
    }

    fn args(&self, profile: &str) -> Vec<String> {
        let second = match profile {
            "unmarked" => "coreos.inst.install_dev=/dev/sda",
            _ if has_config(profile) => "config=${boot_url}/ignition",
            _ => "quiet",
        };
        vec![format!("version={}", self.profiles[profile].version), second.into()]
    }

    pub fn publish(&self, server: &mut Server) {
        server.snapshot = Default::default();
        for (name, profile) in &self.profiles {
            let config = if has_config(name) { "config" } else { "" };
            let profile = json!({
                "boot": {"kernel": "/kernel", "args": self.args(name)},
                "ignition_id": config,
                "cloud_id": config,
                "rackboot": {"install": profile.installs},
            });
            server.put_profile(name, profile);
        }
        for (name, group) in &self.groups {
            let selector = match *name {
                "any" => json!({}),
                BY_SERIAL => json!({"role": "a", "serial": SERIAL}),
                role => json!({"role": role}),
            };
            let group = json!({
                "profile": group.profile,
                "selector": selector,
                "metadata": {"target": group.disk},
                "rackboot": {"auto_install": group.auto_install},
            });
            server.put_group(name, group);
        }
        for (hardware, Declaration { name, role, disk }) in &self.machines {
            server.put_machine(name, &[*hardware], json!({"role": role, "target": disk}));
        }
    }
}
