//! What an agent is asked to do.

use std::collections::BTreeMap;

use crate::{
    boot::{self, AgentRole, MachineRef, SecretAccess},
    model::{Hooks, Identifier, Machine, NamedAgent, Timestamp},
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

/// What a profile, a group and a machine ask of the agent, in that order.
pub struct AgentSettings {
    /// Each name once. Where two lists set its audience or its algorithm, the later counts.
    pub agents: Vec<NamedAgent>,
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
        let default = Identifier::default_agent();
        let mut agents = BTreeMap::from([(&default, NamedAgent::bare(default.clone()))]);
        let mut all_hooks = Hooks::default();
        for (list, hooks) in sources.into_iter().flatten() {
            for agent in list.iter() {
                agents.entry(&agent.name).or_insert_with(|| agent.clone()).outrank_with(agent);
            }
            all_hooks.extend(hooks);
        }
        Self { agents: agents.into_values().collect(), hooks: all_hooks }
    }

    pub fn of_role(snapshot: &Snapshot, role: &AgentRole, subject: &MachineRef) -> Self {
        let profile = snapshot.profiles.get(&role.profile);
        // Terraform replaces a group by deleting it first.
        let group = snapshot.groups.get_even_if_deleted(&role.group).or_else(|| {
            // It may have a new name, and the machine must not lose its tokens and its drain hooks.
            let named = Some(role.group.clone()).filter(|name| !name.is_empty())?;
            let access = role.cleared.clone().unwrap_or(SecretAccess::to(Some(named)));
            let name = boot::secrets_group(snapshot, subject, &access, Timestamp::now()).ok()??;
            let group = snapshot.groups.get(&name);
            group.filter(|group| profile.is_none() || group.group.profile == role.profile)
        });
        // So may its profile.
        let profile = profile.or_else(|| snapshot.profiles.get(&group?.group.profile));
        Self::of(profile.map(AsRef::as_ref), group.map(AsRef::as_ref), subject.declared.as_deref())
    }
}
