//! A request, with the group and profile that answer it.

use std::sync::Arc;

use super::{Part, Result};
use crate::{
    boot::{self, Boot, Refusal, Request, Subject, script},
    model::Timestamp,
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

/// Everything that a rendering depends on, but its credentials.
pub struct Scene {
    pub snapshot: Arc<Snapshot>,
    pub subject: Option<Subject>,
    pub request: Request,
    pub group: Arc<GroupEntry>,
    pub profile: Arc<ProfileEntry>,
}

impl Scene {
    pub fn select(
        snapshot: Arc<Snapshot>,
        subject: Option<Subject>,
        request: Request,
    ) -> Result<Self> {
        let group = boot::select(&snapshot, &request, Timestamp::now())?;
        let profile = boot::profile_of(&snapshot, &group)?;
        Ok(Self { snapshot, subject, request, group, profile })
    }

    /// A ticket's configs come from the group and profile that its script came from.
    pub fn of_boot(snapshot: Arc<Snapshot>, subject: Subject, boot: &Boot) -> Result<Self> {
        let gone = |kind: &str, name: &str| {
            Refusal::unavailable(format!(
                "this boot's {kind} {name:?} no longer exists; restore it, or boot again"
            ))
        };
        let group =
            snapshot.groups.get(&boot.group).ok_or_else(|| gone("group", &boot.group))?.clone();
        let profile = snapshot
            .profiles
            .get(&boot.profile)
            .ok_or_else(|| gone("profile", &boot.profile))?
            .clone();
        Ok(Self { snapshot, subject: Some(subject), request: boot.request(), group, profile })
    }

    pub fn uses_ticket(&self) -> bool {
        self.profile.profile.boot.as_ref().is_some_and(script::needs_ticket)
    }

    /// Whether the kernel that the profile boots runs the Ignition config itself.
    pub fn runs_ignition(&self) -> bool {
        let target = self.target().unwrap_or_default();
        target.args.iter().chain([&target.kernel]).any(|text| text.contains(".config.url="))
    }

    /// The half of matchbox's two-stage flow that goes to the disk.
    pub fn is_second_stage(&self) -> bool {
        self.group.selector.get("os").is_some_and(|os| os == "installed")
    }

    pub fn has_agent(&self) -> bool {
        uses_agent(&self.group, &self.profile)
    }

    /// Whether the agent is added to a part. It is never added to what an installer itself runs.
    pub fn takes_agent(&self, part: Part) -> bool {
        let profile = &self.profile.profile;
        let for_installer = || {
            let has_own = !profile.rackboot.disk_ignition_id.is_empty();
            profile.rackboot.install && !self.is_second_stage() && (has_own || self.runs_ignition())
        };
        self.has_agent()
            && match part {
                Part::Ignition => !for_installer(),
                Part::VendorData => !profile.cloud_id.is_empty(),
                part => matches!(part, Part::DiskIgnition | Part::AgentScript),
            }
    }
}

pub fn uses_agent(group: &GroupEntry, profile: &ProfileEntry) -> bool {
    group.group.agent_switch().ok().flatten().unwrap_or(profile.profile.rackboot.agent)
}
