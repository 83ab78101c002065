//! What differs between two snapshots. They share what has not changed, so this costs what has.

use std::sync::Arc;

use imbl::{OrdMap, ordmap::DiffItem};

use super::{GroupEntry, Snapshot};
use crate::model::{MacAddr, Machine, TemplateKind};

#[derive(Default)]
pub struct Changes {
    /// The old and the new version of each that has changed.
    pub machines: Vec<Arc<Machine>>,
    pub groups: Vec<Arc<GroupEntry>>,
    /// Those whose hardware has other labels.
    pub inspected: Vec<MacAddr>,
    /// A profile, a template or one of their files has changed.
    pub configs: bool,
    /// Any machine may be held back now, or no longer.
    pub holds: bool,
}

/// Each entry that differs, as it was and as it is.
fn differing<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let versions = |item| match item {
        DiffItem::Add(key, value) | DiffItem::Remove(key, value) => [Some((key, value)), None],
        DiffItem::Update { old, new } => [Some(old), Some(new)],
    };
    old.diff(new).flat_map(versions).flatten()
}

/// By its entries' addresses, since a map is copied by an attempt to remove what it lacks.
fn is_same<V>(old: &OrdMap<String, Arc<V>>, new: &OrdMap<String, Arc<V>>) -> bool {
    old.ptr_eq(new) || old.values().map(Arc::as_ptr).eq(new.values().map(Arc::as_ptr))
}

impl Snapshot {
    pub fn changes_since(&self, old: &Self) -> Changes {
        let machines = differing(&old.machines.by_name, &self.machines.by_name);
        let groups = differing(&old.groups.by_key, &self.groups.by_key);
        let has_same = |kind| is_same(&old.templates[kind], &self.templates[kind]);
        Changes {
            machines: machines.map(|(_, machine)| machine.clone()).collect(),
            groups: groups.map(|(_, group)| group.clone()).collect(),
            inspected: differing(&old.inspected, &self.inspected).map(|(mac, _)| *mac).collect(),
            configs: !is_same(&old.profiles, &self.profiles)
                || !is_same(&old.files, &self.files)
                || !TemplateKind::ALL.into_iter().all(has_same),
            holds: !is_same(&old.unread, &self.unread) || old.returning != self.returning,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_of_one_machine_concerns_no_other() {
        let machine = |number: u32, rack: &str| Machine {
            name: format!("n{number}"),
            labels: [("rack".into(), rack.into())].into(),
            ..Machine::default()
        };
        let mut old = Snapshot::default();
        (0..1000).for_each(|number| old.machines.insert(machine(number, "1")));
        let mut new = old.clone();
        new.machines.insert(machine(7, "2"));
        new.machines.insert(machine(8, "1"));
        new.machines.remove("n9");
        new.unread.remove("machines/n7");
        let Changes { machines, groups, inspected, configs, holds } = new.changes_since(&old);
        let changed = machines.iter().map(|it| format!("{} {}", it.name, it.labels["rack"]));
        assert_eq!(Vec::from_iter(changed), ["n7 1", "n7 2", "n9 1"]);
        assert!(groups.is_empty() && inspected.is_empty() && !configs && !holds);
    }
}
