//! What a rollout fixed for one machine, to be compared with the catalog when its turn comes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    boot::{Approval, Candidate, MachineState, SourceHashes, sources::short_hash},
    model::PhysicalDisk,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fixed {
    pub group: String,
    pub profile: String,
    pub install: bool,
    pub disk: String,
    pinned: Option<PhysicalDisk>,
    /// A hash of each profile and disk that the machine's request could choose.
    orders: String,
    sources: SourceHashes,
}

#[derive(Debug, PartialEq)]
pub enum Difference {
    /// Nobody agreed to this, so the rollout can never carry it out.
    ProfileOrDisk,
    /// Words such as "templates and metadata". Whoever resumes the rollout agrees to them.
    Contents(String),
}

impl Fixed {
    pub fn of(approval: &Approval, machine: &MachineState) -> Self {
        // Only a boot tells among several groups, and the last install has had one.
        let source = machine.installed_from.as_ref();
        let is_known = |own: &&Candidate| source.is_some_and(|source| source.group == own.group);
        let likely = approval.candidates.iter().find(is_known).filter(|own| own.install);
        let likely = likely.or(approval.shown()).cloned().unwrap_or_default();
        let orders = approval.candidates.iter().map(|own| {
            json!([own.profile, own.hashes.profile, own.install, own.disks, own.choice.selector])
                .to_string()
        });
        Self {
            group: likely.group,
            profile: likely.profile,
            install: approval.may_install(),
            disk: likely.disk,
            pinned: likely.choice.pinned,
            orders: short_hash(&json!(BTreeSet::from_iter(orders))),
            sources: likely.hashes,
        }
    }

    pub fn difference(&self, present: &Self) -> Option<Difference> {
        let is_present = |disk| present.pinned.as_ref().is_some_and(|own| own.is_same(disk));
        if self.orders != present.orders || !self.pinned.as_ref().is_none_or(is_present) {
            return Some(Difference::ProfileOrDisk);
        }
        let parts = self.sources.differences(&present.sources);
        (!parts.is_empty()).then(|| Difference::Contents(parts.join(" and ")))
    }

    /// Names the profile and the disk, but not what a resume may accept.
    pub(super) fn digest(&self) -> String {
        short_hash(&json!([self.orders, self.pinned]))
    }
}
