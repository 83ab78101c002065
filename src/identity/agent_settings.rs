//! What an agent is asked to do.

use std::collections::BTreeSet;

use crate::{
    boot::{Posting, Subject},
    model::{DEFAULT_AGENT, Hooks, Machine},
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

/// What a profile, a group and a machine ask of the agent, in that order.
pub struct Duties {
    pub agents: BTreeSet<String>,
    pub hooks: Hooks,
}

impl Duties {
    pub fn of(
        profile: Option<&ProfileEntry>,
        group: Option<&GroupEntry>,
        machine: Option<&Machine>,
    ) -> Self {
        let sources = [
            profile.map(|it| (&it.profile.rackboot.agents, &it.profile.rackboot.hooks)),
            group.map(|it| (&it.group.rackboot.agents, &it.group.rackboot.hooks)),
            machine.map(|it| (&it.agents, &it.hooks)),
        ];
        let mut duties =
            Self { agents: [DEFAULT_AGENT.to_owned()].into(), hooks: Hooks::default() };
        for (agents, hooks) in sources.into_iter().flatten() {
            duties.agents.extend(agents.iter().map(|name| name.as_str().to_owned()));
            duties.hooks.extend(hooks);
        }
        duties
    }

    pub fn of_role(snapshot: &Snapshot, role: &Posting, subject: &Subject) -> Self {
        // Terraform replaces a group by deleting it first.
        let group = snapshot.groups.get_even_if_deleted(&role.group);
        let profile = snapshot.profiles.get(&role.profile);
        Self::of(profile.map(AsRef::as_ref), group.map(AsRef::as_ref), subject.declared.as_deref())
    }
}
