//! Doubts about cloud configs, such as a key given twice, that only some renderings show.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Checker;
use crate::{
    boot::{ConfigKind, MachineRef, Request},
    configs::{Needs, RenderContext},
    snapshot::{Fault, GroupEntry, ProfileEntry, Snapshot},
};

const PARTS: [ConfigKind; 3] =
    [ConfigKind::UserData, ConfigKind::VendorData, ConfigKind::NetworkConfig];
/// A put waits for these, and a profile may have a group for each machine.
const MAX_GROUPS: usize = 100;

impl Checker {
    /// For the groups that name the profile, or else for an empty one.
    pub(super) fn cloud_warnings_of_profile(
        &self,
        snapshot: &Arc<Snapshot>,
        profile: &Arc<ProfileEntry>,
    ) -> BTreeSet<Fault> {
        let mut groups = snapshot.groups.list();
        groups.retain(|entry| entry.group.profile == profile.key);
        let empty = Arc::new(GroupEntry::new("", "", Default::default()));
        if groups.is_empty() {
            groups.push(&empty);
        }
        let context =
            |group: &Arc<GroupEntry>| self.typical_scene(snapshot, group.clone(), profile.clone());
        let scenes = groups.into_iter().take(MAX_GROUPS).map(context);
        scenes.flat_map(|context| self.cloud_warnings(&context)).map(Fault::warning).collect()
    }

    /// What a group's typical machine does not show. Each names the first machine that has it.
    pub(super) fn cloud_warnings_of_machines(&self, snapshot: &Arc<Snapshot>) -> Vec<Fault> {
        let (mut faults, mut told) = (Vec::new(), BTreeMap::new());
        for machine in snapshot.machines.iter() {
            let Some(mac) = machine.macs.first() else { continue };
            let base_url = self.settings.base_url(self.settings.http.address.ip());
            let request = Request { base_url, ..Request::for_mac(*mac) };
            let subject = Some(MachineRef::of_machine(machine));
            let Ok(context) = RenderContext::select(snapshot.clone(), subject, request) else {
                continue;
            };
            if !Needs::of_parts(snapshot, &context.profile, &PARTS).variable {
                continue;
            }
            let told: &mut BTreeSet<_> =
                told.entry(context.group.key.clone()).or_insert_with(|| {
                    let RenderContext { group, profile, .. } = &context;
                    self.cloud_warnings(&self.typical_scene(
                        snapshot,
                        group.clone(),
                        profile.clone(),
                    ))
                });
            for warning in self.cloud_warnings(&context) {
                if told.insert(warning.clone()) {
                    faults.push(Fault::warning(format!("machine {:?}: {warning}", machine.name)));
                }
            }
        }
        faults
    }

    fn cloud_warnings(&self, context: &RenderContext) -> BTreeSet<String> {
        let parts = PARTS.into_iter().filter(|part| part.source(&context.profile).is_some());
        let configs =
            parts.flat_map(|part| self.renderer.render_preview(context, part, None, None));
        configs.flat_map(|config| config.warnings).collect()
    }
}
