//! An operator's say in who is trusted.

use super::Identity;
use crate::{
    boot::{
        AddressApproval, MachineEvent, MachineRecord, MachineRef, Refusal, RefusalKind, Result,
    },
    model::Timestamp,
    snapshot::Snapshot,
    state::Tx,
};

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
        if id.is_empty() && record.only_an_address_waits(Timestamp::now()) {
            return self.approve_address(name, AddressApproval::Waiting, caller).await;
        }
        let key = record.machine().key.as_ref().filter(|key| key.on_disk);
        let group = key.and_then(|key| snapshot.groups.get(&key.role.group));
        let event = MachineEvent::Approved {
            id: id.into(),
            role: self.records.declared_role(
                &subject,
                group.is_some_and(|group| group.selector.contains_key("os")),
            ),
            occupied: self.presence.may_be_online(record.id()),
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

    pub async fn revoke(&self, name: &str, keep_key: bool, caller: &str) -> Result<()> {
        let subject = self.records.known(name).await?;
        self.records
            .apply((&subject).into(), MachineEvent::Revoked { keep_key, by: caller.into() })
            .await
            .map(drop)
    }
}
