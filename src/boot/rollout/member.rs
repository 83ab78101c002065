//! One machine's part in a rollout.

use serde::{Deserialize, Serialize};

use super::Fixed;
use crate::{
    boot::{MachineRef, MachineState, Operation, OrderedHardware},
    model::Timestamp,
    snapshot::Snapshot,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberState {
    #[default]
    Pending,
    Running,
    Done,
    Failed,
    /// The rollout was aborted before its turn.
    Skipped,
    /// Only in a dry run.
    Refused,
}

impl MemberState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Refused => "refused",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// As it was at the start. The machine is found by its MACs, so it may be renamed.
    pub name: String,
    pub hardware: OrderedHardware,
    pub fixed: Fixed,
    /// Its profile installs, whether or not it is marked so.
    pub writes_disk: bool,
    /// Its disk may hold a system, or someone's data.
    pub wipes: bool,
    pub state: MemberState,
    pub detail: String,
    /// The machine's latest order that the rollout knows of. Whoever gives another has other plans for it.
    pub known_order: Option<String>,
    /// The rollout's latest provision of it.
    pub operation: Option<String>,
    /// When the first provision that took it out of service was ordered.
    pub taken_down: Option<Timestamp>,
    /// When that provision was first seen to wait for the machine. Its time runs from then.
    pub restarted: Option<Timestamp>,
    /// It has had the one further provision that a crash may earn it.
    pub was_reordered: bool,
    /// An operator knows that its provision was served other templates than it was ordered with.
    pub has_new_templates: bool,
}

impl Member {
    pub fn new(subject: &MachineRef, state: MemberState, detail: String) -> Self {
        Self {
            name: subject.name.clone(),
            hardware: subject.hardware(),
            fixed: Fixed::default(),
            writes_disk: false,
            wipes: false,
            state,
            detail,
            known_order: None,
            operation: None,
            taken_down: None,
            restarted: None,
            was_reordered: false,
            has_new_templates: false,
        }
    }

    /// The machine as the catalog has it now.
    pub fn subject(&self, snapshot: &Snapshot) -> MachineRef {
        let macs = &self.hardware.macs;
        match macs.iter().find_map(|mac| snapshot.machines.by_mac(*mac)) {
            Some(machine) => MachineRef::of_machine(machine),
            None => MachineRef { name: self.name.clone(), macs: macs.clone(), declared: None },
        }
    }

    /// Why it must be left alone now that its turn has come. `latest` is its latest order but for shutdowns.
    pub fn hindrance(
        &self,
        (subject, machine): (&MachineRef, &MachineState),
        latest: Option<&Operation>,
        owner: &str,
    ) -> Option<String> {
        let (fixed, present) = (&self.hardware, subject.hardware());
        if fixed.declared.is_some() && present.declared.is_none() {
            return Some("no machine is declared with its MACs any more".into());
        }
        if (&fixed.macs, &fixed.bmc) != (&present.macs, &present.bmc) {
            return Some("its MACs or its BMC have changed since the rollout began".into());
        }
        if machine.locked && self.writes_disk {
            return Some(format!("it is locked; see `rackboot machine unlock {}`", subject.name));
        }
        if let Err(refusal) = machine.check_owner(owner) {
            return Some(refusal.message);
        }
        match latest {
            _ if latest.map(|latest| &latest.id) == self.known_order.as_ref() => None,
            Some(other) => Some(format!("{}, so it is left alone", overtaken_by(other))),
            None => Some("it has been forgotten since the rollout began".into()),
        }
    }
}

pub(super) fn overtaken_by(other: &Operation) -> String {
    let by = if other.is_automatic() { "automation" } else { &other.ordered_by };
    format!("{by} has since ordered its {} {}", other.kind.name(), other.id)
}
