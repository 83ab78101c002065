//! Giving each machine of a pool to one owner at a time.

use std::collections::BTreeMap;

use super::{MachineStatus, Result, Service};
use crate::{
    boot::{Allocation, History, Refusal, Subject},
    model::{Labels, Outcome, Stage, Timestamp},
    snapshot::Snapshot,
    state::Tx,
};

const LONGEST_WORD: usize = 256;

/// Checks an owner or a provision's key, which are kept and shown.
pub(super) fn check_word(what: &str, word: &str) -> Result<()> {
    if word.is_empty() || word.len() > LONGEST_WORD || word.contains(char::is_control) {
        return Err(Refusal::invalid(format!(
            "the {what} must be one line, of 1 to {LONGEST_WORD} bytes"
        )));
    }
    Ok(())
}

/// The first free machine of the pool.
fn choose(tx: &Tx, snapshot: &Snapshot, pool: &[Subject], now: Timestamp) -> Result<History> {
    let mut hindered = BTreeMap::<_, usize>::new();
    for subject in pool {
        let history = tx.history(snapshot, subject, now)?;
        match history.machine.hindrance(now) {
            Some(why) => *hindered.entry(why).or_default() += 1,
            None => return Ok(history),
        }
    }
    let counts: Vec<_> = hindered.iter().map(|(why, count)| format!("{count} {why}")).collect();
    Err(Refusal::broken(format!(
        "no machine with those labels is free ({}); release one, provision a used one, or add one",
        counts.join(", ")
    )))
}

impl Service {
    /// Claims a free machine that has every label of `selector`, unless `owner` has one already.
    pub async fn allocate(
        &self,
        owner: &str,
        selector: Labels,
        caller: &str,
    ) -> Result<MachineStatus> {
        check_word("owner", owner)?;
        if selector.is_empty() {
            return Err(Refusal::invalid(
                "an allocation needs a selector; give at least one label",
            ));
        }
        let (snapshot, pool) = (self.snapshot(), self.find_machines(&[], &selector)?);
        let wanted = owner.to_owned();
        // Writes run one at a time, so two callers cannot both find one machine free.
        let claimed = self.store()?.write(move |tx| -> Result<_> {
            let (now, held) = (Timestamp::now(), tx.history_of_owner(&wanted)?);
            let mut history = held.map_or_else(|| choose(tx, &snapshot, &pool, now), Ok)?;
            let subject = Subject::of_record(&snapshot, &history.machine);
            let (row, name) = (tx.history(&snapshot, &subject, now)?.machine.id, subject.name);
            if row != history.machine.id {
                return Err(Refusal::invalid(format!(
                    "the machine that {wanted:?} had was redeclared as {name}, which is another's; declare it as it was, or choose another owner"
                )));
            }
            let since = history.machine.tenancy.allocation.as_ref().map(|it| it.since);
            if pool.iter().all(|it| it.name != name) {
                return Err(Refusal::invalid(format!(
                    "{wanted:?} has {name}, which lacks those labels; release it first, or choose another owner"
                )));
            }
            if since.is_none() {
                // The owner's key may be the same as the one that the pool was installed with.
                history.machine.tenancy.provision = None;
            }
            history.machine.tenancy.allocation =
                Some(Allocation { owner: wanted, selector, since: since.unwrap_or(now) });
            tx.save(&mut history)?;
            Ok((name, since.is_none()))
        });
        let (name, is_new) = claimed.await?;
        if is_new {
            let said = format!("{caller} allocated it to {owner:?}");
            self.record_for(&name, Stage::Power, Outcome::Done, said);
        }
        self.machine(&name).await
    }

    pub async fn allocation(&self, owner: &str) -> Result<MachineStatus> {
        let held = self.store()?.read(|tx| tx.history_of_owner(owner))?.ok_or_else(|| {
            Refusal::absent(format!("{owner:?} has no machine; see `rackboot allocation list`"))
        })?;
        self.status(Subject::of_record(&self.snapshot(), &held.machine))
    }

    /// Refuses to act for anyone but the machine's owner, if it has one.
    pub(super) fn check_owner(&self, subject: &Subject, owner: &str) -> Result<()> {
        if self.state.is_none() && owner.is_empty() {
            return Ok(());
        }
        self.history(&self.snapshot(), subject)?.machine.check_owner(owner)
    }
}
