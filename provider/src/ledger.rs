//! What one plan, or one apply, has met so far. Terraform shows a provider one block at a time, in any order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard},
};

use anyhow::{Result, bail};

use crate::v1::OtherEdit;

/// Each is of an object, a machine's name or id, or an owner.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    /// This apply has created the object.
    Created,
    /// The same, by the id of its block, on a server that has state.
    CreatedId,
    /// This plan has warned so, in these words.
    Said,
    /// The group, or the machine, would be installed with no provision.
    GroupInstalls,
    MachineInstalls,
    Released,
    Undeclared,
    Locked,
    Unlocked,
    /// The owner gets a machine that it did not have.
    Allocated,
    /// This apply is provisioning the machine.
    Reinstalling,
    ReinstallFailed,
}

#[derive(Default)]
struct Entries {
    /// Each with the refusal of a plan that also needs it.
    removed: BTreeMap<String, String>,
    needed: BTreeSet<String>,
    facts: BTreeSet<(Fact, String)>,
    present_names: BTreeMap<(&'static str, String), String>,
    new_names: BTreeMap<(&'static str, String), String>,
    regroupings: Vec<OtherEdit>,
}

#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

impl Ledger {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(|it| it.into_inner())
    }

    /// Whichever of `remove` and `need` comes second refuses the plan.
    pub fn remove(&self, thing: String, refusal: String) -> Result<()> {
        let mut entries = self.entries();
        if entries.needed.contains(&thing) {
            bail!(refusal);
        }
        entries.removed.insert(thing, refusal);
        Ok(())
    }

    pub fn need(&self, thing: String) -> Result<()> {
        let mut entries = self.entries();
        if let Some(refusal) = entries.removed.get(&thing) {
            bail!(refusal.clone());
        }
        entries.needed.insert(thing);
        Ok(())
    }

    /// Notes an edit that may move machines to other groups, and returns those before it.
    pub fn regroup(&self, edit: OtherEdit) -> Vec<OtherEdit> {
        let mut entries = self.entries();
        // One machine's labels have no bearing on another's group.
        let earlier = entries.regroupings.iter().filter(|it| !(it.is_machine && edit.is_machine));
        let earlier = earlier.cloned().collect();
        entries.regroupings.push(edit);
        earlier
    }

    pub fn set(&self, fact: Fact, of: &str, holds: bool) {
        match holds {
            true => self.entries().facts.insert((fact, of.into())),
            false => self.entries().facts.remove(&(fact, of.into())),
        };
    }

    pub fn has(&self, fact: Fact, of: &str) -> bool {
        self.entries().facts.contains(&(fact, of.into()))
    }

    /// Something of which a fact holds.
    pub fn any(&self, fact: Fact) -> Option<String> {
        self.entries().facts.iter().find(|it| it.0 == fact).map(|it| it.1.clone())
    }

    /// Notes what the server calls a machine or a group until a change gives it `name`.
    pub fn set_present_name(&self, kind: &'static str, name: &str, present: Option<String>) {
        match present {
            Some(present) => self.entries().present_names.insert((kind, name.into()), present),
            None => self.entries().present_names.remove(&(kind, name.into())),
        };
    }

    /// Notes that this apply has renamed a machine or a group.
    pub fn set_new_name(&self, kind: &'static str, old: &str, new: &str) {
        self.entries().new_names.insert((kind, old.into()), new.into());
    }

    pub fn new_name(&self, kind: &'static str, old: &str) -> Option<String> {
        self.entries().new_names.get(&(kind, old.into())).cloned()
    }

    pub fn present_name(&self, kind: &'static str, name: &str) -> Option<String> {
        self.entries().present_names.get(&(kind, name.into())).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thing_that_is_both_removed_and_needed_is_refused_in_either_order() {
        let ledger = Ledger::default();
        ledger.need("a".into()).unwrap();
        ledger.remove("b".into(), "b goes".into()).unwrap();
        assert_eq!(ledger.remove("a".into(), "a goes".into()).unwrap_err().to_string(), "a goes");
        assert_eq!(ledger.need("b".into()).unwrap_err().to_string(), "b goes");
        ledger.need("a".into()).unwrap();
    }
}
