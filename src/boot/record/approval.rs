//! What an order fixed, so that no later edit changes what it does to a disk.

use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{DiskChoice, EraseOrder, SecretAccess, SourceHashes};
use crate::{
    model::{BmcInfo, Group, Labels, MacAddr, Machine, Profile},
    snapshot::Snapshot,
};

/// Kernel arguments with which an installer is told its disk.
const DISK_ARGUMENTS: [&str; 2] = ["coreos.inst.install_dev=", "partman-auto/disk="];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Approval {
    /// The groups that the machine's first request may choose, the best first. One is left after it.
    pub candidates: Vec<Candidate>,
    /// The candidates' profiles, by name. An operation that has ended keeps none.
    pub profiles: BTreeMap<String, FixedProfile>,
    /// `None` for an automatic install that nobody has approved.
    pub clearance: Option<SecretAccess>,
    /// The machine was locked, so no candidate even looks like an installer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub under_lock: bool,
    /// `None` for an install that began under schema 1.
    pub hardware: Option<OrderedHardware>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erase: Option<EraseOrder>,
    /// For the inspection of a machine with no MAC: the BMC that its host will find inside itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sought: Option<BmcInfo>,
}

/// Which server an order was meant for, since a later edit can give its record other MACs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OrderedHardware {
    pub macs: Vec<MacAddr>,
    /// The machine's name, if a file declared it.
    pub declared: Option<String>,
    /// The address of its BMC, if it had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Candidate {
    pub group: String,
    pub profile: String,
    /// The part of the group's selector that the machine's own request must supply.
    pub requires: Labels,
    pub install: bool,
    pub disks: DiskSettings,
    pub choice: DiskChoice,
    /// The disk to show to an operator, if the settings or the arguments name one.
    pub disk: String,
    pub hashes: SourceHashes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixedProfile {
    pub profile: Profile,
    /// A hash of its templates. They are read when they are served, and a change is recorded.
    pub templates: String,
}

/// The one candidate that a boot was given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approved {
    pub candidate: Candidate,
    pub fixed: FixedProfile,
}

/// The metadata and labels from which a template could take the disk to write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskSettings {
    pub metadata: Map<String, Value>,
    /// Those of the machine's own metadata.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub own_metadata: Map<String, Value>,
    pub labels: Labels,
}

impl DiskSettings {
    pub fn of(group: &Group, machine: Option<&Machine>) -> Self {
        let metadata = group.metadata.iter().filter(|(key, value)| Self::is_one(key, value));
        let labels = machine.into_iter().flat_map(|machine| &machine.labels);
        let labels = labels.filter(|(key, value)| Self::is_one(key, &json!(value)));
        let mut settings = Self {
            metadata: metadata.map(|(key, value)| (key.clone(), value.clone())).collect(),
            own_metadata: Map::new(),
            labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
        };
        let mut own = machine.map(|machine| machine.metadata.clone()).unwrap_or_default();
        own.retain(|key, value| settings.covers(key, value));
        settings.own_metadata = own;
        settings
    }

    /// Whether a key of a machine's metadata is a disk setting, or would hide one.
    pub fn covers(&self, key: &str, value: &Value) -> bool {
        Self::is_one(key, value)
            || self.metadata.contains_key(key)
            || self.own_metadata.contains_key(key)
    }

    /// Templates choose their own keys, so this goes by a name or a value that speaks of a disk.
    pub fn is_one(key: &str, value: &Value) -> bool {
        key.to_ascii_lowercase().contains("disk")
            || match value {
                Value::String(text) => text.starts_with("/dev/"),
                Value::Array(items) => items.iter().any(|item| Self::is_one("", item)),
                Value::Object(fields) => fields.iter().any(|(key, value)| Self::is_one(key, value)),
                _ => false,
            }
    }

    /// Every device that these settings or the profile's arguments name.
    pub fn describe(&self, profile: &Profile) -> String {
        let words = profile.boot.iter().flat_map(|boot| &boot.args).flat_map(|arg| arg.split(' '));
        let arguments =
            words.filter_map(|word| DISK_ARGUMENTS.iter().find_map(|name| word.strip_prefix(name)));
        let mut metadata = self.metadata.clone();
        metadata.extend(self.own_metadata.clone());
        let metadata = metadata.values().filter_map(Value::as_str);
        let settings = metadata.chain(self.labels.values().map(String::as_str));
        let mut disks: Vec<_> =
            arguments.chain(settings.filter(|text| text.starts_with("/dev/"))).collect();
        disks.dedup();
        disks.join(" or ")
    }
}

impl Approval {
    pub fn keep_only(&mut self, Approved { candidate, fixed }: Approved) {
        self.profiles = [(candidate.profile.clone(), fixed)].into();
        self.candidates = vec![candidate];
    }

    /// Why the order does not hold for the server that has `mac`. A rename is no reason.
    pub fn excludes(&self, snapshot: &Snapshot, mac: MacAddr) -> Option<String> {
        let OrderedHardware { macs, declared, .. } = self.hardware.as_ref()?;
        if !macs.contains(&mac) {
            return Some(format!("{mac} was not this machine's MAC when the order was given"));
        }
        let name = declared.as_ref()?;
        let holder = snapshot.machines.get(name).or(snapshot.machines.by_mac(mac));
        (!holder.is_some_and(|machine| machine.macs.contains(&mac)))
            .then(|| format!("the order was for {name}, which no longer has the MAC {mac}"))
    }

    pub fn may_install(&self) -> bool {
        self.candidates.iter().any(|candidate| candidate.install)
    }

    /// The candidate to show: of several, the first that installs.
    pub fn shown(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.install).or(self.candidates.last())
    }

    /// Names what an operator was shown, so that an order can be refused if that has changed.
    pub fn digest(&self) -> String {
        let profiles: Vec<_> = self.profiles.values().map(|fixed| &fixed.profile).collect();
        // Templates and metadata are read when they are served, so nobody was shown them.
        let shown = |own: &Candidate| Candidate { hashes: SourceHashes::default(), ..own.clone() };
        let candidates = Vec::from_iter(self.candidates.iter().map(shown));
        let text = json!([candidates, profiles, self.hardware, self.erase]).to_string();
        hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
    }
}
