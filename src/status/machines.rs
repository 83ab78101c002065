//! Machines as an operator sees them: what was declared, beside what was learnt.

use std::{collections::HashSet, sync::Arc};

use super::Status;
use crate::{
    boot::{
        self, Enrolment, Finding, Lifecycle, MachineRecord, MachineRef, OperationKind, Refusal,
        Result, Step,
    },
    model::{Facts, Labels, MacAddr, Timestamp},
    records::named,
    snapshot::Snapshot,
    tasks::Blocking,
};

pub struct MachineStatus {
    pub subject: MachineRef,
    /// `None` if the server has never heard from it, or keeps no state.
    pub record: Option<MachineRecord>,
    /// The group that it would match.
    pub group: Option<String>,
    /// Its agent is checking in.
    pub online: bool,
    pub facts: Facts,
    /// The group whose secrets its agent gets.
    pub secrets_group: Option<String>,
    /// Which of its profile, templates and metadata are not those that it was installed from.
    pub changed: Vec<&'static str>,
}

impl MachineStatus {
    pub fn awaits_approval(&self) -> bool {
        let (Some(record), now) = (&self.record, Timestamp::now()) else { return false };
        record.unapproved_boot(now).is_some_and(|boot| boot.waiting_since.is_some())
            || record.machine().addresses.waiting(now).next().is_some()
    }

    /// Its lifecycle and all that qualifies it.
    pub fn words(&self) -> String {
        let Some(machine) = self.record.as_ref().map(MachineRecord::machine) else {
            return "never seen".into();
        };
        let lifecycle = if machine.unseen && !machine.is_used() {
            "never seen"
        } else {
            machine.lifecycle.name()
        };
        let running =
            machine.live_operation(Timestamp::now()).filter(|live| live.step < Step::PoweringOn);
        let running = running
            .map(|live| format!("{}: {}", live.kind.name(), live.step.name().replace('_', " ")));
        let booted = machine.live_operation(Timestamp::now()).filter(|live| live.has_script());
        let booted = booted.map(|live| live.kind);
        let changed = format!("changed: {}", self.changed.join(", "));
        let notes = [
            (machine.unconfirmed, "unconfirmed"),
            (machine.stopped, "stopped"),
            (machine.is_armed(Timestamp::now()), "armed"),
            (running.is_some(), running.as_deref().unwrap_or_default()),
            (booted == Some(OperationKind::Inspect), "inspecting"),
            (booted == Some(OperationKind::Erase), "erasing"),
            (self.awaits_approval(), "awaits approval"),
            (machine.tenancy.allocation.is_some(), "allocated"),
            (machine.is_used(), "used"),
            (machine.locked, "locked"),
            (!self.changed.is_empty(), &changed),
        ];
        notes
            .iter()
            .filter(|(holds, _)| *holds)
            .fold(lifecycle.to_owned(), |text, (_, note)| format!("{text} ({note})"))
    }

    /// Why it does not run what a provision gave it, in words that follow its name.
    pub fn unprovisioned(&self) -> Option<&'static str> {
        const NEVER: &str = "has never booted from this server";
        let Some(machine) = self.record.as_ref().map(MachineRecord::machine) else {
            return Some(NEVER);
        };
        match machine.lifecycle {
            Lifecycle::Failed => Some("has failed to install"),
            Lifecycle::Installing => None,
            _ if machine.tenancy.erased => Some("was erased"),
            _ if machine.is_released() => Some("was released"),
            _ => machine.unseen.then_some(NEVER),
        }
    }

    fn key(&self) -> Option<&Enrolment> {
        self.record.as_ref()?.machine().key.as_ref()
    }

    /// What is wrong with its agent, each with the next step.
    pub fn agent_problems(&self) -> Vec<String> {
        let Some(key) = self.key() else { return Vec::new() };
        let rivals = key.notable_rivals(self.online, Timestamp::now()).into_iter();
        let problems = rivals.filter_map(|rival| rival.problem(&self.subject.name, key.address));
        problems
            .chain(
                [&key.tpm.trouble, &key.build.fault]
                    .into_iter()
                    .filter(|text| !text.is_empty())
                    .cloned(),
            )
            .collect()
    }

    /// Empty if it has no agent.
    pub fn agent_words(&self) -> String {
        let Some(key) = self.key() else { return String::new() };
        let rivals = key.notable_rivals(self.online, Timestamp::now());
        let has = |finding: Finding| rivals.iter().any(|rival| rival.finding == finding);
        let notes = [
            (key.role.cleared.is_none(), " (not approved)"),
            (has(Finding::Clone), " (cloned)"),
            (has(Finding::Copy), " (a clone is refused)"),
            (rivals.iter().any(|rival| rival.is_unproved()), " (TPM proof failed)"),
            (!key.build.fault.is_empty(), " (cannot write its files)"),
        ];
        let state = match (self.online, key.ready && key.build.fault.is_empty()) {
            (true, true) => "ready",
            (true, false) => "online",
            (false, _) => "offline",
        };
        notes.iter().filter(|(holds, _)| *holds).fold(state.into(), |text, (_, note)| text + note)
    }
}

impl Status {
    pub fn status(&self, subject: MachineRef) -> Result<MachineStatus> {
        let snapshot = self.records.snapshot();
        let record = self
            .records
            .has_state()
            .then(|| self.records.record_of(&snapshot, &subject))
            .transpose()?;
        let request = boot::likely_request(&subject, record.as_ref());
        let group = boot::select(&snapshot, &request, Timestamp::now());
        let (record, group) = (
            record.filter(|it| it.is_stored() || it.machine().is_used()),
            group.ok().map(|it| it.key.clone()),
        );
        let enrolled =
            record.as_ref().filter(|it| it.machine().key.is_some()).map(MachineRecord::id);
        let online = enrolled.is_some_and(|row| self.presence.is_online(row));
        let facts = match enrolled {
            Some(row) => self.records.store()?.read(|tx| tx.facts(row))?,
            None => Facts::default(),
        };
        let key = record.as_ref().and_then(|record| record.machine().key.as_ref());
        let secrets_group = key.and_then(|key| {
            let access = key.role.cleared.as_ref()?;
            boot::secrets_group(&snapshot, &subject, access, Timestamp::now()).ok()?
        });
        let source = record.as_ref().and_then(|record| record.machine().source());
        let changed = source.map(|source| source.changes(&snapshot, &subject)).unwrap_or_default();
        Ok(MachineStatus { subject, record, group, online, facts, secrets_group, changed })
    }

    pub async fn machine(&self, name: &str) -> Result<MachineStatus> {
        self.status(self.records.known(name).await?)
    }

    pub fn machine_with_id(&self, id: &str) -> Result<MachineStatus> {
        let holder = match id.parse() {
            Ok(id) => self.records.store()?.read(|tx| tx.holder_of_id(id))?,
            Err(_) => None,
        };
        let holder =
            holder.ok_or_else(|| Refusal::absent(format!("no machine has the id {id:?}")))?;
        self.status(MachineRef::of_record(&self.records.snapshot(), &holder))
    }

    /// Declared machines by name, then the others by MAC.
    pub async fn machines(self: &Arc<Self>) -> Result<Vec<MachineStatus>> {
        self.timeline.flush().await;
        self.blocking(|status| status.selected(&[], &Labels::new())).await
    }

    /// The same, of those that are named and have the labels. It blocks.
    pub(super) fn selected(
        &self,
        names: &[String],
        selector: &Labels,
    ) -> Result<Vec<MachineStatus>> {
        let snapshot = self.records.snapshot();
        let mut subjects = named(&snapshot, names, || self.undeclared(&snapshot))?;
        subjects.retain(|subject| self.records.selects(&snapshot, selector, subject));
        let all = subjects.into_iter().map(|subject| self.status(subject));
        let (mut all, mut shown) = (all.collect::<Result<Vec<_>>>()?, HashSet::new());
        // A declared machine may have a record that none of its MACs leads to.
        all.retain(|MachineStatus { subject, record, .. }| {
            record.iter().all(|record| shown.insert(record.id())) || subject.declared.is_some()
        });
        Ok(all)
    }

    /// Those that have a record, in order of MAC.
    fn undeclared(&self, snapshot: &Snapshot) -> Result<Vec<MachineRef>> {
        let (mut all, mut after) = (Vec::new(), 0);
        let Ok(store) = self.records.store() else { return Ok(all) };
        while let page = store.read(|tx| tx.ids_after(after))?
            && let Some((last, _)) = page.last()
        {
            after = *last;
            let is_declared = |mac: MacAddr| snapshot.machines.by_mac(mac).is_some();
            for (id, _) in page.into_iter().filter(|(_, mac)| !mac.is_some_and(is_declared)) {
                let record = store.read(|tx| tx.record_of_row(id))?;
                let subject =
                    record.map(|record| MachineRef::of_record(snapshot, record.machine()));
                all.extend(subject.filter(|subject| subject.declared.is_none()));
            }
        }
        all.sort_by(|one, two| one.name.cmp(&two.name));
        Ok(all)
    }
}
