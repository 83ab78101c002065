//! Trying an edit of a group or a machine on paper.

use std::{collections::BTreeMap, sync::Arc};

use super::Inventory;
use crate::{
    access::Actor,
    boot::{MachineRef, Refusal, Result},
    model::{Group, Labels, Machine},
    secrets::Loss,
    snapshot::{GroupEntry, Snapshot},
};

/// As much of an edit as chooses machines' groups.
pub enum Regrouping {
    /// With `None`, the group is deleted.
    Selector(String, Option<Labels>),
    Labels(String, Labels),
}

impl Regrouping {
    fn apply(&self, snapshot: &mut Snapshot) {
        match self {
            Self::Selector(name, None) => snapshot.groups.remove(name),
            Self::Selector(name, Some(selector)) => {
                let group = Group { selector: selector.clone(), ..Group::default() };
                snapshot.groups.insert(GroupEntry::new(name, "", group));
            }
            Self::Labels(name, labels) => {
                let Some(old) = snapshot.machines.get(name).cloned() else { return };
                snapshot
                    .machines
                    .insert(Machine { labels: labels.clone(), ..Arc::unwrap_or_clone(old) });
            }
        }
    }
}

impl Inventory {
    /// The secrets that machines would lose if a group were put, or with `None` deleted. It blocks.
    pub fn try_group(
        &self,
        name: &str,
        group: Option<Group>,
        others: &[Regrouping],
    ) -> Result<Vec<Loss>> {
        let mut next = Snapshot::clone(&self.records.snapshot());
        let selector = group.map(|group| group.normal_selector());
        if next.groups.get(name).map(|old| &old.selector) == selector.as_ref() {
            return Ok(Vec::new());
        }
        Regrouping::Selector(name.into(), selector).apply(&mut next);
        self.losses(next, None, others)
    }

    /// Refuses what a put would, and returns the secrets that the machine would lose. It blocks.
    pub fn try_machine(
        &self,
        machine: Machine,
        caller: &Actor,
        others: &[Regrouping],
    ) -> Result<Vec<Loss>> {
        self.check_put(&machine, true, caller)?;
        let mut next = Snapshot::clone(&self.records.snapshot());
        next.machines.check_bmc(&machine).map_err(Refusal::invalid)?;
        let Some(old) = next.machines.get(&machine.name).map(MachineRef::of_machine) else {
            return Ok(Vec::new());
        };
        next.machines.insert(machine);
        self.losses(next, Some(&old), others)
    }

    /// Edits may be applied in any order, so one that comes first counts too.
    fn losses(
        &self,
        mut next: Snapshot,
        only: Option<&MachineRef>,
        others: &[Regrouping],
    ) -> Result<Vec<Loss>> {
        let mut all = BTreeMap::from_iter(self.secrets.losses(&next, only)?);
        if !others.is_empty() {
            others.iter().for_each(|other| other.apply(&mut next));
            for (machine, names) in self.secrets.losses(&next, only)? {
                all.entry(machine).or_default().extend(names);
            }
        }
        Ok(all.into_iter().collect())
    }
}
