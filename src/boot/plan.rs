//! The group and profile that answer a request: as the catalog has them, or as an order fixed them.

use std::{fmt, sync::Arc};

use serde_json::{Map, Value, json};

use super::{
    Approval, Approved, Candidate, DiskChoice, DiskSettings, FixedProfile, Policy, Refusal,
    Request, profile_of, select, sources::source_hashes,
};
use crate::{
    model::{Group, Labels, Machine, Timestamp},
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

#[derive(Clone, Debug)]
pub struct Plan {
    pub group: Arc<GroupEntry>,
    pub profile: Arc<ProfileEntry>,
    pub install: bool,
    /// It may install with no order.
    pub auto_install: bool,
    /// The same boot, asking again.
    pub retry: bool,
    /// Set if an operation is behind it, as one is behind every install.
    pub approved: Option<Box<Approved>>,
    /// It is for an installer that asks for its config with no script.
    pub from_disc: bool,
    /// Its seed would install, so it is served with nothing for cloud-init to do.
    pub is_inert: bool,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.key.as_str() {
            "" => write!(f, "profile {:?}", self.profile.key),
            group => write!(f, "profile {:?} of group {group:?}", self.profile.key),
        }
    }
}

impl Plan {
    pub fn new(group: Arc<GroupEntry>, profile: Arc<ProfileEntry>) -> Self {
        Self {
            group,
            profile,
            install: false,
            auto_install: false,
            retry: false,
            approved: None,
            from_disc: false,
            is_inert: false,
        }
    }

    /// What the catalog alone says.
    pub fn choose(
        snapshot: &Snapshot,
        policy: Policy,
        request: &Request,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        Self::of_group(snapshot, policy, select(snapshot, request, now)?, request, now)
    }

    pub(super) fn of_group(
        snapshot: &Snapshot,
        policy: Policy,
        group: Arc<GroupEntry>,
        request: &Request,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let profile = profile_of(snapshot, &group)?;
        let has_kernel = profile.profile.boot.as_ref().is_some_and(|boot| !boot.kernel.is_empty());
        let first_stage = has_kernel && policy.is_first_stage(snapshot, &group, request, now)?;
        Ok(Self {
            install: has_kernel && (profile.profile.rackboot.install || first_stage),
            auto_install: group.group.rackboot.auto_install || first_stage,
            ..Self::new(group, profile)
        })
    }

    pub(super) fn require_boot(self) -> Result<Self, Refusal> {
        if self.profile.profile.boot.is_none() {
            let key = &self.profile.key;
            return Err(Refusal::absent(format!(
                "profile {key:?} has no \"boot\"; give it a kernel"
            )));
        }
        Ok(self)
    }

    /// What an order for this plan fixes.
    pub(super) fn fix(&self, snapshot: &Snapshot, machine: Option<&Machine>) -> Approved {
        let is_declared =
            |key: &str| machine.is_some_and(|machine| machine.labels.contains_key(key));
        let mut requires: Labels = self.group.selector.clone();
        requires.retain(|key, _| key != "mac" && !is_declared(key));
        let disks = DiskSettings::of(&self.group.group, machine);
        let choice = DiskChoice::of(&self.profile.profile, &self.group.group, machine);
        let hashes = source_hashes(snapshot, (&self.group, &self.profile), machine);
        let (profile, templates) = (self.profile.profile.clone(), hashes.templates.clone());
        let candidate = Candidate {
            group: self.group.key.clone(),
            profile: self.profile.key.clone(),
            requires,
            install: self.install,
            disk: match choice.outranks_metadata {
                true => choice.describe(),
                false => disks.describe(&self.profile.profile),
            },
            disks,
            choice,
            hashes,
        };
        Approved { candidate, fixed: FixedProfile { profile, templates } }
    }

    /// One of an operation's candidates.
    pub fn of_candidate(
        snapshot: &Snapshot,
        approval: &Approval,
        candidate: &Candidate,
        machine: Option<&Machine>,
    ) -> Result<Self, Refusal> {
        let approved = match approval.profiles.get(&candidate.profile) {
            Some(fixed) => Approved { candidate: candidate.clone(), fixed: fixed.clone() },
            // Schema 1 stored only the names, so such an install is fixed at its next try.
            None => {
                let plan = Self::by_names(snapshot, &candidate.group, &candidate.profile)?;
                Self { install: candidate.install, ..plan }.fix(snapshot, machine)
            }
        };
        Self::of_approved(snapshot, approved)
    }

    pub fn by_names(snapshot: &Snapshot, group: &str, profile: &str) -> Result<Self, Refusal> {
        let entry = snapshot.profiles.get(profile).ok_or_else(|| gone("profile", profile))?;
        Ok(Self::new(group_named(snapshot, group)?, entry.clone()))
    }

    /// The approved profile and disk settings, with the rest of the group's metadata as it is now.
    pub fn of_approved(snapshot: &Snapshot, approved: Approved) -> Result<Self, Refusal> {
        let Approved { candidate, fixed } = &approved;
        let mut group = group_named(snapshot, &candidate.group)?;
        if DiskSettings::of(&group.group, None).metadata != candidate.disks.metadata {
            let mut edited = group.group.clone();
            edited.metadata.retain(|key, value| !DiskSettings::is_one(key, value));
            edited.metadata.extend(candidate.disks.metadata.clone());
            group = Arc::new(GroupEntry::new(&group.key, &group.file, edited));
        }
        let profile = match snapshot.profiles.get(&candidate.profile) {
            Some(entry) if entry.profile == fixed.profile => entry.clone(),
            _ => {
                let (key, profile) = (candidate.profile.clone(), fixed.profile.clone());
                Arc::new(ProfileEntry { key, file: String::new(), profile })
            }
        };
        let install = candidate.install;
        Ok(Self { install, approved: Some(approved.into()), ..Self::new(group, profile) })
    }

    /// How its disk is found: as was approved, or else as the catalog says.
    pub fn disk_of(&self, machine: Option<&Machine>) -> DiskChoice {
        match &self.approved {
            Some(approved) => approved.candidate.choice.clone(),
            None => DiskChoice::of(&self.profile.profile, &self.group.group, machine),
        }
    }

    /// A machine's own metadata, with the disk settings that were approved.
    pub fn metadata_of(&self, machine: Option<&Machine>) -> Map<String, Value> {
        let mut own = machine.map(|machine| machine.metadata.clone()).unwrap_or_default();
        if let Some(approved) = &self.approved {
            let disks = &approved.candidate.disks;
            own.retain(|key, value| !disks.covers(key, value));
            own.extend(disks.own_metadata.clone());
        }
        own
    }

    /// A machine's declared labels, with the disk settings that were approved.
    pub fn labels_of(&self, machine: Option<&Machine>) -> Labels {
        let mut labels = machine.map(|machine| machine.labels.clone()).unwrap_or_default();
        if let Some(approved) = &self.approved {
            labels.retain(|key, value| !DiskSettings::is_one(key, &json!(value)));
            labels.extend(approved.candidate.disks.labels.clone());
        }
        labels
    }
}

/// A rescue of a machine that matches no group has an empty name here.
pub(super) fn group_named(snapshot: &Snapshot, name: &str) -> Result<Arc<GroupEntry>, Refusal> {
    if name.is_empty() {
        return Ok(Arc::new(GroupEntry::new("", "", Group::default())));
    }
    snapshot.groups.get(name).cloned().ok_or_else(|| gone("group", name))
}

fn gone(kind: &str, name: &str) -> Refusal {
    Refusal::unavailable(format!(
        "this boot's {kind} {name:?} no longer exists; restore it, or provision the machine again"
    ))
}
