//! What an agent is asked to do.

use std::collections::BTreeSet;

use crate::{
    boot::{AgentRole, MachineRef},
    model::{DEFAULT_AGENT, Hooks, Machine},
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

/// What a profile, a group and a machine ask of the agent, in that order.
pub struct AgentSettings {
    pub agents: BTreeSet<String>,
    pub hooks: Hooks,
}

impl AgentSettings {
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
        let mut agent_settings =
            Self { agents: [DEFAULT_AGENT.to_owned()].into(), hooks: Hooks::default() };
        for (agents, hooks) in sources.into_iter().flatten() {
            agent_settings.agents.extend(agents.iter().map(|name| name.as_str().to_owned()));
            agent_settings.hooks.extend(hooks);
        }
        agent_settings
    }

    pub fn of_role(snapshot: &Snapshot, role: &AgentRole, subject: &MachineRef) -> Self {
        // Terraform replaces a group by deleting it first.
        let group = snapshot.groups.get_even_if_deleted(&role.group);
        let profile = snapshot.profiles.get(&role.profile);
        Self::of(profile.map(AsRef::as_ref), group.map(AsRef::as_ref), subject.declared.as_deref())
    }
}
