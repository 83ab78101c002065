//! Declaring, renaming and deleting machines.

use std::sync::Arc;

use super::Inventory;
use crate::{
    access::Actor,
    boot::{Allocation, MachineEvent, MachineRef, Refusal, Result},
    catalog::{self, Key, Kind},
    document::Format,
    model::{MacAddr, Machine, Outcome, Sensitive, Stage},
    snapshot::Snapshot,
    status::MachineStatus,
    tasks::Blocking,
};

impl Inventory {
    /// Declares a machine. One that was discovered under any of its MACs keeps its history.
    pub async fn put_machine(
        self: &Arc<Self>,
        machine: Machine,
        replace: bool,
        caller: &Actor,
    ) -> Result<()> {
        self.check_put(&machine, replace, caller)?;
        self.write_machine(machine).await
    }

    pub(super) fn check_put(&self, machine: &Machine, replace: bool, caller: &Actor) -> Result<()> {
        let key = Key::new(Kind::Machine, &machine.name).map_err(Refusal::invalid)?;
        let (snapshot, name) = (self.records.snapshot(), &machine.name);
        if !replace && self.catalog.source(&key).is_ok() {
            return Err(Refusal::invalid(format!(
                "machine {name:?} exists; change it with `rackboot machine set`, or pass --replace to drop all that you do not give again"
            )));
        }
        if machine.macs.is_empty()
            && snapshot.machines.get(name).is_some_and(|old| !old.macs.is_empty())
        {
            return Err(Refusal::invalid(format!(
                "machine {name:?} has MACs, and would lose them; give them again"
            )));
        }
        if let Some((address, other)) = snapshot.machines.clashes(machine).first() {
            return Err(Refusal::invalid(format!(
                "{address} belongs to {other}; remove it there first"
            )));
        }
        catalog::check_machine(machine)
            .map_err(|(_, cause)| Refusal::invalid(format!("machine {name:?}: {cause}")))?;
        self.check_credentials(machine, caller)
    }

    /// Its password goes to the state, and the rest to its file.
    async fn write_machine(&self, mut machine: Machine) -> Result<()> {
        let key = Key::new(Kind::Machine, &machine.name).map_err(Refusal::invalid)?;
        let password = machine.bmc.as_mut().and_then(|bmc| bmc.password.take());
        if password.is_some() {
            self.records.store()?;
        }
        let json = serde_json::to_vec_pretty(&machine).map_err(Refusal::invalid)?;
        self.catalog.blocking(move |catalog| catalog.put(&key, Format::Json, &json)).await?;
        let Some(change) = self.password_change(machine, password) else { return Ok(()) };
        let write = self.secrets.bmc_password_changes(vec![change])?;
        self.records.write(self.records.snapshot(), write).await
    }

    /// With no password given, a BMC keeps the one there was, since no read returns it.
    pub(super) fn password_change(
        &self,
        machine: Machine,
        password: Option<Sensitive>,
    ) -> Option<(MachineRef, Option<Sensitive>)> {
        let needs_none = machine.bmc.as_ref().is_none_or(|bmc| bmc.password_file.is_some());
        (password.is_some() || (needs_none && self.records.has_state()))
            .then(|| (MachineRef::of_machine(&Arc::new(machine)), password))
    }

    /// Removes a machine's declaration and its secrets. `forget` also drops all that was learnt: that
    /// it is installed, and its boots, tokens and key.
    pub async fn delete_machine(self: &Arc<Self>, name: &str, forget: bool) -> Result<()> {
        let MachineStatus { subject, record, .. } = self.status.machine(name).await?;
        if subject.declared.is_none() && !forget {
            return Err(Refusal::invalid(format!(
                "{name} is not declared; pass --forget to drop what was learnt of it"
            )));
        }
        let was_inspected = record.iter().any(|record| record.machine().inspection.is_some());
        if record.is_some_and(|record| record.is_stored()) {
            let subject = subject.clone();
            let removed = self.records.write(self.records.snapshot(), move |writer| {
                let record = writer.find(&subject)?;
                let (machine, name) = (record.machine(), &subject.name);
                if let Some(Allocation { owner, .. }) = &machine.tenancy.allocation {
                    return Err(Refusal::invalid(format!("{name} is allocated to {owner:?}; release it first")));
                }
                if forget && machine.locked {
                    return Err(Refusal::invalid(format!(
                        "{name} is locked, and to forget it would lift the lock; run `rackboot machine unlock {name}` first"
                    )));
                }
                if forget || (machine.unseen && !machine.locked) {
                    writer.tx.forget_machine(machine)?;
                } else {
                    writer.apply(&record, MachineEvent::Undeclared)?;
                    writer.tx.delete_bmc_password(machine)?;
                }
                Ok(machine.id)
            });
            self.presence.wake(removed.await?);
            if was_inspected {
                self.records.blocking(|records| records.load_inspections()).await?;
            }
        }
        if subject.declared.is_some() {
            let key = Key { kind: Kind::Machine, name: subject.name };
            self.catalog.blocking(move |catalog| catalog.delete(&key, false)).await?;
        }
        Ok(())
    }

    /// Renames a machine's file. Its id stays, and with it its secrets, key, BMC password and history.
    pub async fn rename_machine(
        self: &Arc<Self>,
        old: &str,
        new: &str,
        caller: &str,
    ) -> Result<()> {
        let subject = MachineRef::find(&self.records.snapshot(), old)?;
        if subject.declared.is_none() {
            return Err(Refusal::invalid(format!(
                "{old} is not declared; give it a name with `rackboot machine add {new} --mac {old}`"
            )));
        }
        if new.parse::<MacAddr>().is_ok() {
            return Err(Refusal::invalid(format!("the name {new:?} is a MAC; choose another")));
        }
        let from = Key { kind: Kind::Machine, name: subject.name.clone() };
        let to = Key::new(Kind::Machine, new).map_err(Refusal::invalid)?;
        // Its events are stored under the old name until the record moves them.
        self.timeline.flush().await;
        self.catalog.blocking(move |catalog| catalog.rename(&from, &to)).await?;
        let (old, new) = (subject.name.clone(), new.to_owned());
        if !self.records.has_state() {
            return Ok(());
        }
        // Read as it was, so that it is not taken for other hardware that has taken a name.
        let (name, snapshot) = (new.clone(), Arc::new(Snapshot::default()));
        let renamed = self.records.write(snapshot, move |writer| {
            let record = writer.apply(&writer.find(&subject)?, MachineEvent::Refreshed)?.record;
            writer.apply(&record, MachineEvent::Renamed(name)).map(|applied| applied.record.id())
        });
        self.presence.wake(renamed.await?);
        self.consoles.rename_console_log(&old, &new).await;
        self.timeline.record_for(
            &new,
            Stage::Power,
            Outcome::Done,
            format_args!("{caller} renamed it from {old}"),
        );
        Ok(())
    }
}
