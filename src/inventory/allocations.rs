//! Giving each machine of a pool to one owner at a time.

use std::collections::BTreeMap;

use super::Inventory;
use crate::{
    boot::{Allocation, MachineEvent, MachineRecord, MachineRef, Refusal, Result},
    model::{Labels, Timestamp},
    records::check_word,
    snapshot::Snapshot,
    state::{Automation, Tx},
    status::MachineStatus,
};

/// The first free machine of the pool.
fn choose(
    tx: &Tx,
    snapshot: &Snapshot,
    pool: &[MachineRef],
    now: Timestamp,
) -> Result<MachineRecord> {
    let mut hindered = BTreeMap::<_, usize>::new();
    for subject in pool {
        let record = tx.record_of(snapshot, subject, now)?;
        match record.machine().hindrance(now) {
            Some(why) => *hindered.entry(why).or_default() += 1,
            None => return Ok(record),
        }
    }
    let counts: Vec<_> = hindered.iter().map(|(why, count)| format!("{count} {why}")).collect();
    Err(Refusal::broken(format!(
        "no machine with those labels is free ({}); release one, erase a used one, or add one",
        counts.join(", ")
    )))
}

/// What no change to the pool would mend.
fn check_claim(tx: &Tx, owner: &str, selector: &Labels) -> Result<()> {
    check_word("owner", owner)?;
    if selector.is_empty() {
        return Err(Refusal::invalid("an allocation needs a selector; give at least one label"));
    }
    match tx.automation()? {
        Automation { paused: true, reason, .. } if tx.record_of_owner(owner)?.is_none() => {
            Err(Refusal::broken(format!(
                "automation is paused ({reason}), so no machine is allocated; run `rackboot automation resume`"
            )))
        }
        _ => Ok(()),
    }
}

/// The machine that an owner has, or else would get.
fn machine_for(
    tx: &Tx,
    snapshot: &Snapshot,
    (owner, pool): (&str, &[MachineRef]),
    now: Timestamp,
) -> Result<MachineRef> {
    let record = match tx.record_of_owner(owner)? {
        Some(held) => held,
        None => choose(tx, snapshot, pool, now)?,
    };
    let subject = MachineRef::of_record(snapshot, record.machine());
    let name = &subject.name;
    if tx.record_of(snapshot, &subject, now)?.id() != record.id() {
        return Err(Refusal::invalid(format!(
            "the machine that {owner:?} had was redeclared as {name}, which is another's; declare it as it was, or choose another owner"
        )));
    }
    if pool.iter().all(|member| member.name != *name) {
        return Err(Refusal::invalid(format!(
            "{owner:?} has {name}, which lacks those labels; release it first, or choose another owner"
        )));
    }
    Ok(subject)
}

impl Inventory {
    /// Claims a free machine that has every label of `selector`, unless `owner` has one already.
    pub async fn allocate(
        &self,
        owner: &str,
        selector: Labels,
        caller: &str,
    ) -> Result<MachineStatus> {
        let (snapshot, pool) =
            (self.records.snapshot(), self.records.find_machines(&[], &selector));
        let (owner, by) = (owner.to_owned(), caller.to_owned());
        // Writes run one at a time, so two callers cannot both find one machine free.
        let claimed = self.records.write(snapshot, move |writer| {
            let (tx, snapshot, now) = (writer.tx, writer.snapshot, writer.now);
            check_claim(tx, &owner, &selector)?;
            let subject = machine_for(tx, snapshot, (&owner, &pool?), now)?;
            let (current, allocation) =
                (writer.find(&subject)?, Allocation { owner, selector, since: now });
            writer.apply(&current, MachineEvent::Allocated { allocation, by }).map(|_| subject.name)
        });
        self.status.machine(&claimed.await?).await
    }

    /// Refuses what `allocate` would, but returns the words of what a change to the pool could mend.
    pub fn try_allocation(&self, owner: &str, selector: &Labels) -> Result<Option<String>> {
        let (snapshot, pool) = (self.records.snapshot(), self.records.find_machines(&[], selector));
        self.records.store()?.read(|tx| {
            check_claim(tx, owner, selector)?;
            let found =
                pool.and_then(|pool| machine_for(tx, &snapshot, (owner, &pool), Timestamp::now()));
            Ok(found.err().map(|refusal| refusal.message))
        })
    }

    pub async fn allocation(&self, owner: &str) -> Result<MachineStatus> {
        let held =
            self.records.store()?.read(|tx| tx.record_of_owner(owner))?.ok_or_else(|| {
                Refusal::absent(format!("{owner:?} has no machine; see `rackboot allocation list`"))
            })?;
        self.status.status(MachineRef::of_record(&self.records.snapshot(), held.machine()))
    }
}
