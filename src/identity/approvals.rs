//! An operator's say in who is trusted.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Identity;
use crate::{
    boot::{
        AddressApproval, MachineEvent, MachineRecord, MachineRef, Placement, Refusal, RefusalKind,
        Result, Rival,
    },
    model::Timestamp,
    records::Locator,
    snapshot::Snapshot,
    state::Tx,
};

/// For an agent to say that it has deleted what it held. One may take four seconds to reconnect.
const EMPTYING: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(50);

fn cannot_approve(machine: &MachineRef, refusal: &Refusal) -> Refusal {
    refusal.reworded(format_args!("cannot approve {}: {refusal}", machine.name))
}

/// The machine whose name it took, unless that is still declared.
fn predecessor(
    tx: &Tx<'_>,
    snapshot: &Snapshot,
    record: &MachineRecord,
) -> Result<Option<MachineRecord>> {
    let Some(id) = record.machine().predecessor else { return Ok(None) };
    let old = tx.record_of_row(id)?;
    Ok(old.filter(|old| MachineRef::of_record(snapshot, old.machine()).declared.is_none()))
}

impl Identity {
    /// Approves a boot or a key, and returns which. If neither waits, and no `id` asks for one,
    /// hardware that took a name is given that machine's id.
    pub async fn approve(&self, name: &str, id: &str, caller: &str) -> Result<String> {
        let subject = self.records.known(name).await?;
        let snapshot = self.records.snapshot();
        let record = self.records.record_of(&snapshot, &subject)?;
        let (now, is_holder_listening) =
            (Timestamp::now(), self.presence.may_be_listening(record.id()));
        let key = record.machine().key.as_ref();
        let rivals =
            key.map(|key| key.notable_rivals(is_holder_listening, now)).unwrap_or_default();
        let is_elsewhere =
            |address| self.records.placement(&subject, &record, address) == Placement::Contradicted;
        if let Some(Rival { run, address, .. }) =
            rivals.iter().find(|rival| id.is_empty() && is_elsewhere(rival.address))
        {
            return Err(cannot_approve(
                &subject,
                &Refusal::invalid(format!(
                    "agent {run:.12} has called from {address}, which is not the machine's address; choose with --id, from those in `rackboot machine show`"
                )),
            ));
        }
        if id.is_empty() && rivals.is_empty() && record.only_an_address_waits(now) {
            return self.approve_address(name, AddressApproval::Waiting, caller).await;
        }
        let key = key.filter(|key| key.on_disk);
        let group = key.and_then(|key| snapshot.groups.get(&key.role.group));
        let access = key.and_then(|key| key.role.cleared.as_ref());
        let was_second_stage = access.is_some_and(|access| access.second_stage);
        let event = MachineEvent::Approved {
            id: id.into(),
            role: self.records.declared_role(
                &subject,
                group.is_some_and(|group| group.selector.contains_key("os")) || was_second_stage,
            ),
            occupied: self.presence.may_be_online(record.id()),
            is_holder_listening,
            token_lifetime: self.settings.token_lifetime,
            by: caller.into(),
        };
        let refusal = match self.records.apply((&subject).into(), event).await {
            Ok(applied) => return Ok(applied.approved().unwrap_or_default().into()),
            Err(refusal) => cannot_approve(&subject, &refusal),
        };
        if refusal.kind == RefusalKind::Absent
            && id.is_empty()
            && self.records.store()?.read(|tx| predecessor(tx, &snapshot, &record))?.is_some()
        {
            return self.give_old_id(name, caller).await;
        }
        Err(refusal)
    }

    /// Returns what it approved.
    pub async fn approve_address(
        &self,
        name: &str,
        approval: AddressApproval,
        caller: &str,
    ) -> Result<String> {
        let subject = self.records.known(name).await?;
        let event = MachineEvent::AddressApproved { approval, by: caller.into() };
        let applied = self.records.apply((&subject).into(), event).await;
        let applied = applied.map_err(|refusal| cannot_approve(&subject, &refusal))?;
        Ok(applied.approved().unwrap_or_default().into())
    }

    /// Gives hardware the id of the machine whose name it took, and returns what it did.
    pub async fn give_old_id(&self, name: &str, caller: &str) -> Result<String> {
        let subject = self.records.known(name).await?;
        let (hardware, by) = (subject.clone(), caller.to_owned());
        let moved = self.records.write(self.records.snapshot(), move |writer| {
            let new = writer.find(&hardware)?;
            let old = predecessor(writer.tx, writer.snapshot, &new)?.ok_or_else(|| {
                Refusal::absent(
                    "it has no old id to take, which needs that it took its name from hardware that is no longer declared, and has not been provisioned since; see `rackboot machine timeline`",
                )
            })?;
            if let Some(live) = new.machine().live_operation(writer.now) {
                let advice =
                    format!("cancel that first with `rackboot operation cancel {}`", live.id);
                return Err(Refusal::invalid(format!(
                    "it has a {} under way; {advice}",
                    live.kind.name()
                )));
            }
            // It frees the name and the MACs. The events under that name stay, for the old id to take.
            writer.tx.delete_record(new.id())?;
            let event = MachineEvent::MovedTo { hardware: new.machine().clone().into(), by };
            writer.apply(&old, event)?;
            Ok(format!("this hardware as machine {}, with its secrets, key and history", old.id()))
        });
        moved.await.map_err(|refusal| cannot_approve(&subject, &refusal))
    }

    /// Returns whether its agent has deleted its tokens and secrets, if it has one that is to.
    pub async fn revoke(&self, name: &str, keep_key: bool, caller: &str) -> Result<Option<bool>> {
        let subject = self.records.known(name).await?;
        let event = MachineEvent::Revoked { keep_key, by: caller.into() };
        let row = self.records.apply((&subject).into(), event).await?.record.id();
        if keep_key || row == 0 {
            return Ok(None);
        }
        let deadline = Instant::now() + EMPTYING;
        loop {
            let record = self.records.find_record(&Locator::Id(row))?;
            let emptied = record.machine().revoked_key.as_ref().map(|key| key.emptied);
            let may_answer = self.presence.may_be_listening(row) && Instant::now() < deadline;
            if emptied != Some(false) || !may_answer {
                return Ok(emptied);
            }
            sleep(LOOK_EVERY).await;
        }
    }
}
