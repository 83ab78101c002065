//! Trying a profile and its templates before either is stored.

use std::{collections::BTreeSet, sync::Arc};

use super::{Checker, faults::Trouble};
use crate::{
    boot::{Cause, Refusal, Result},
    catalog::{Key, Kind},
    model::{Group, Profile},
    render::Template,
    snapshot::{Fault, GroupEntry, ProfileEntry, TemplateEntry},
};

/// A group may gain the key together with the profile that uses it.
fn lacks_key(trouble: &Trouble) -> bool {
    matches!(trouble.refusal.cause, Some(Cause::MissingKey(_)))
}

impl Checker {
    /// Renders the templates for each group that names the profile, or else for an empty one.
    pub fn try_profile(
        &self,
        name: &str,
        profile: Profile,
        templates: Vec<(Key, Vec<u8>)>,
    ) -> Result<BTreeSet<Fault>> {
        let mut snapshot = (*self.records.snapshot()).clone();
        for (key, bytes) in templates {
            let Kind::Template(kind) = key.kind else {
                let advice = "name one in ignition, cloud or generic";
                return Err(Refusal::invalid(format!("{key} is not a template; {advice}")));
            };
            let compiled = Template::compile(kind, &key.name, &bytes);
            let entry = TemplateEntry { source: Some(bytes.into()), compiled };
            snapshot.templates[kind].insert(key.name, Arc::new(entry));
        }
        let profile = crate::boot::as_served(profile);
        let profile = Arc::new(ProfileEntry { key: name.into(), file: String::new(), profile });
        let snapshot = Arc::new(snapshot);
        let faults_for = |group: Arc<GroupEntry>| {
            self.config_faults(&self.typical_scene(&snapshot, group, profile.clone()), None).0
        };
        let mut groups = snapshot.groups.list();
        groups.retain(|it| it.group.profile == name);
        if groups.is_empty() {
            let faults = faults_for(Arc::new(GroupEntry::new("", "", Group::default())));
            return Ok(faults.into_iter().filter(|it| !lacks_key(it)).map(Fault::from).collect());
        }
        let soften = |trouble: Trouble| match lacks_key(&trouble) {
            true => Fault::warning(trouble.refusal),
            false => trouble.into(),
        };
        Ok(groups.into_iter().flat_map(|group| faults_for(group.clone())).map(soften).collect())
    }
}
