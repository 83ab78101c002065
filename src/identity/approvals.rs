//! An operator's say in who is trusted.

use super::Identity;
use crate::boot::{MachineEvent, MachineRecord, MachineRef, Refusal, Result};

impl Identity {
    /// Returns what it approved. With no `id`, hardware that took a name is given that machine's id.
    pub async fn approve(&self, name: &str, id: &str, caller: &str) -> Result<String> {
        let subject = self.records.known(name).await?;
        let cannot = |refusal: Refusal| {
            refusal.reworded(format_args!("cannot approve {}: {refusal}", subject.name))
        };
        if id.is_empty()
            && let Some(what) = self.give_old_id(&subject, caller).await.map_err(cannot)?
        {
            return Ok(what);
        }
        let snapshot = self.records.snapshot();
        let record = self.records.record_of(&snapshot, &subject)?;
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
        let applied = self.records.apply((&subject).into(), event).await.map_err(cannot)?;
        Ok(applied.approved().unwrap_or_default().into())
    }

    /// `None` if it took no name, or the machine that had the name is still declared.
    async fn give_old_id(&self, subject: &MachineRef, caller: &str) -> Result<Option<String>> {
        let (subject, by) = (subject.clone(), caller.to_owned());
        let moved = self.records.write(self.records.snapshot(), move |writer| {
            let new = writer.find(&subject)?;
            let old = new
                .machine()
                .predecessor
                .map(|id| writer.tx.record_of_row(id))
                .transpose()?
                .flatten();
            let is_gone = |old: &MachineRecord| {
                MachineRef::of_record(writer.snapshot, old.machine()).declared.is_none()
            };
            let Some(old) = old.filter(is_gone) else { return Ok(None) };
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
            Ok(Some(format!(
                "this hardware as machine {}, with its secrets, key and history",
                old.id()
            )))
        });
        moved.await
    }

    pub async fn revoke(&self, name: &str, keep_key: bool, caller: &str) -> Result<()> {
        let subject = self.records.known(name).await?;
        self.records
            .apply((&subject).into(), MachineEvent::Revoked { keep_key, by: caller.into() })
            .await
            .map(drop)
    }
}
