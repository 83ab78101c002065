//! Telling whether the catalog would now install a machine as it did.

use std::sync::Arc;

use ring::digest;
use serde_json::{Value, json};

use super::{ConfigKind, InstallSource, MachineRef, Request, SourceHashes, profile_of, select};
use crate::{
    model::{Machine, Timestamp},
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

/// By then no deleted group stands in the way, so a hash does not depend on the time.
const SETTLED: Timestamp = Timestamp(i64::MAX);
/// The keys of a machine's file that shape its install.
const MACHINE_KEYS: [&str; 3] = ["disk", "network", "metadata"];

pub(super) fn short_hash(value: &Value) -> String {
    hex::encode(&digest::digest(&digest::SHA256, value.to_string().as_bytes()).as_ref()[..8])
}

/// Of a profile's templates, with what they include and the files that they embed.
pub fn templates_hash(snapshot: &Snapshot, profile: &ProfileEntry) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    for (kind, name) in ConfigKind::TEMPLATED.iter().filter_map(|part| part.source(profile)) {
        let entry = snapshot.templates[kind].get(name);
        if let Some(template) = entry.and_then(|entry| entry.compiled.as_ref().ok()) {
            template.hash_inputs(snapshot, &mut hash);
        }
        hash.update(&[0]);
    }
    hex::encode(&hash.finish().as_ref()[..16])
}

/// The group and profile that a machine of this group gets once it adds `os=installed`, if they are others.
pub fn second_stage(
    snapshot: &Snapshot,
    group: &GroupEntry,
    machine: Option<&Machine>,
) -> Option<(Arc<GroupEntry>, Arc<ProfileEntry>)> {
    let mac = machine.and_then(|machine| machine.macs.first());
    let mut request = mac.map(|mac| Request::for_mac(*mac)).unwrap_or_default();
    request.labels.extend(group.selector.clone());
    request.labels.insert("os".into(), "installed".into());
    let second = select(snapshot, &request, SETTLED).ok()?;
    let is_second = second.key != group.key && second.selector.contains_key("os");
    let profile = profile_of(snapshot, &second).ok().filter(|_| is_second)?;
    Some((second, profile))
}

/// Hooks and agents' names reach a running agent, and labels only select, so none of them counts.
pub(super) fn source_hashes(
    snapshot: &Snapshot,
    (group, profile): (&GroupEntry, &ProfileEntry),
    machine: Option<&Machine>,
) -> SourceHashes {
    let second = second_stage(snapshot, group, machine);
    let stages = || second.iter().map(|(group, profile)| (&**group, &**profile));
    let stages = || [(group, profile)].into_iter().chain(stages());
    let profiles = stages().map(|(_, entry)| {
        let mut profile = entry.profile.clone();
        (profile.id, profile.name, profile.rackboot.max_attempts) = Default::default();
        (profile.rackboot.hooks, profile.rackboot.agents) = Default::default();
        profile
    });
    let groups = stages().map(|(GroupEntry { group, .. }, _)| {
        json!([group.metadata, group.rackboot.disk, group.rackboot.agent])
    });
    let file = serde_json::to_value(machine).unwrap_or_default();
    let own = MACHINE_KEYS.map(|key| &file[key]);
    let later = second.as_ref().map(|(_, profile)| templates_hash(snapshot, profile));
    SourceHashes {
        profile: short_hash(&json!(Vec::from_iter(profiles))),
        templates: templates_hash(snapshot, profile),
        second_stage: later.unwrap_or_default(),
        metadata: short_hash(&json!([Vec::from_iter(groups), own])),
    }
}

impl InstallSource {
    /// Which of "profile", "templates" and "metadata" a provision would now change. With no group or
    /// profile to compare it with, none.
    pub fn changes(&self, snapshot: &Snapshot, subject: &MachineRef) -> Vec<&'static str> {
        let mut request =
            subject.macs.first().map(|mac| Request::for_mac(*mac)).unwrap_or_default();
        request.labels.extend(self.requires.clone());
        let Ok(group) = select(snapshot, &request, SETTLED) else { return Vec::new() };
        let Ok(profile) = profile_of(snapshot, &group) else { return Vec::new() };
        let present = source_hashes(snapshot, (&group, &profile), subject.declared.as_deref());
        self.hashes.differences(&present)
    }
}
