//! Which secrets an edit of the catalog would take from machines.

use std::collections::BTreeSet;

use super::{Secrets, of_group, of_machine};
use crate::{
    boot::{self, MachineRecord, MachineRef, Result},
    model::Timestamp,
    snapshot::Snapshot,
    state::{Owner, Tx},
};

/// A machine's name, and those of the secrets.
pub type Loss = (String, BTreeSet<String>);

fn loss(
    tx: &Tx<'_>,
    [present, next]: [&Snapshot; 2],
    record: &MachineRecord,
) -> Result<Option<Loss>> {
    let machine = record.machine();
    let Some(access) = machine.key.as_ref().and_then(|key| key.role.cleared.as_ref()) else {
        return Ok(None);
    };
    let group = |snapshot| {
        let subject = MachineRef::of_record(snapshot, machine);
        boot::secrets_group(snapshot, &subject, access, Timestamp::now())
    };
    // An agent keeps what it has while its group is in doubt.
    let (Ok(Some(old)), Ok(new)) = (group(present), group(next)) else { return Ok(None) };
    if new.as_ref() == Some(&old) {
        return Ok(None);
    }
    let mut kept = of_machine(tx, record, Owner::Machine)?;
    kept.extend(new.map(|new| of_group(tx, &new)).transpose()?.unwrap_or_default());
    let lost =
        BTreeSet::from_iter(of_group(tx, &old)?.into_keys().filter(|it| !kept.contains_key(it)));
    Ok((!lost.is_empty()).then(|| (MachineRef::of_record(present, machine).name, lost)))
}

impl Secrets {
    /// What agents would lose if the catalog became `next`. It blocks.
    pub fn losses(&self, next: &Snapshot, only: Option<&MachineRef>) -> Result<Vec<Loss>> {
        let present = self.records.snapshot();
        let Ok(store) = self.records.store() else { return Ok(Vec::new()) };
        if store.read(|tx| tx.groups_with_secrets())?.is_empty() {
            return Ok(Vec::new());
        }
        let lost = |record: &MachineRecord| store.read(|tx| loss(tx, [&present, next], record));
        if let Some(subject) = only {
            return Ok(Vec::from_iter(lost(&self.records.record_of(&present, subject)?)?));
        }
        let (mut after, mut all) = (String::new(), Vec::new());
        while let page = store.read(|tx| tx.machines_after(&after))?
            && let Some(last) = page.last()
        {
            after.clone_from(&last.name);
            for machine in page.into_iter().filter(|machine| machine.key.is_some()) {
                all.extend(lost(&MachineRecord::stored(machine))?);
            }
        }
        Ok(all)
    }
}
