//! Machines as an operator sees them: what was declared, beside what was learnt.

use std::{collections::HashSet, sync::Arc};

use super::{Result, Service};
use crate::{
    boot::{Allocation, History, MachineEvent, Refusal, Step, Subject},
    catalog::{self, Key, Kind},
    document::Format,
    model::{Facts, MacAddr, Machine, Outcome, Stage, Timestamp},
    snapshot::Snapshot,
};

pub struct MachineStatus {
    pub subject: Subject,
    /// `None` if the server has never heard from it, or keeps no state.
    pub history: Option<History>,
    /// The group that it would match.
    pub group: Option<String>,
    /// Its agent is checking in.
    pub online: bool,
    pub facts: Facts,
}

impl MachineStatus {
    pub fn awaits_approval(&self) -> bool {
        let boot =
            self.history.as_ref().and_then(|history| history.unapproved_boot(Timestamp::now()));
        boot.is_some_and(|boot| boot.waiting_since.is_some())
    }

    /// Its lifecycle and all that qualifies it.
    pub fn words(&self) -> String {
        let Some(machine) = self.history.as_ref().map(History::machine) else {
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
        let notes = [
            (machine.unconfirmed, "unconfirmed"),
            (machine.stopped, "stopped"),
            (machine.is_armed(Timestamp::now()), "armed"),
            (running.is_some(), running.as_deref().unwrap_or_default()),
            (self.awaits_approval(), "awaits approval"),
            (machine.tenancy.allocation.is_some(), "allocated"),
            (machine.is_used(), "used"),
            (machine.locked, "locked"),
        ];
        notes
            .iter()
            .filter(|(holds, _)| *holds)
            .fold(lifecycle.to_owned(), |text, (_, note)| format!("{text} ({note})"))
    }

    /// Empty if it has no agent.
    pub fn agent_words(&self) -> String {
        let Some(key) = self.history.as_ref().and_then(|history| history.machine().key.as_ref())
        else {
            return String::new();
        };
        let state = match (self.online, key.ready) {
            (true, true) => "ready",
            (true, false) => "online",
            (false, _) => "offline",
        };
        format!("{state}{}", if key.role.cleared.is_some() { "" } else { " (not approved)" })
    }
}

impl Service {
    pub(super) fn status(&self, subject: Subject) -> Result<MachineStatus> {
        let snapshot = self.snapshot();
        let history = self.state.as_ref().map(|_| self.history(&snapshot, &subject)).transpose()?;
        let request = self.likely_request(&snapshot, &subject, &Default::default());
        let group = crate::boot::select(&snapshot, &request, Timestamp::now());
        let (history, group) = (
            history.filter(|it| it.is_stored() || it.machine().is_used()),
            group.ok().map(|it| it.key.clone()),
        );
        let enrolled = history.as_ref().filter(|it| it.machine().key.is_some()).map(History::id);
        let online = enrolled.is_some_and(|row| self.presence.is_online(row));
        let facts = match enrolled {
            Some(row) => self.store()?.read(|tx| tx.facts(row))?,
            None => Facts::default(),
        };
        Ok(MachineStatus { subject, history, group, online, facts })
    }

    pub async fn machine(&self, name: &str) -> Result<MachineStatus> {
        self.flush().await;
        let subject = Subject::find(&self.snapshot(), name)?;
        if self.state.is_some() {
            self.refreshed(&subject).await?;
        }
        let status = self.status(subject)?;
        if status.subject.declared.is_none() && status.history.is_none() {
            return Err(Refusal::absent(format!(
                "no machine with the MAC {name} is declared or has been seen"
            )));
        }
        Ok(status)
    }

    /// Declared machines by name, then the others by MAC.
    pub async fn machines(self: &Arc<Self>) -> Result<Vec<MachineStatus>> {
        self.flush().await;
        self.blocking(|service| {
            let snapshot = service.snapshot();
            let declared = snapshot
                .machines
                .iter()
                .map(|machine| service.status(Subject::of_machine(machine)));
            let mut all = declared.collect::<Result<Vec<_>>>()?;
            let Ok(store) = service.store() else { return Ok(all) };
            let shown: HashSet<_> =
                all.iter().flat_map(|it| &it.history).map(History::id).collect();
            let (mut after, first_undeclared) = (String::new(), all.len());
            while let page = store.read(|tx| tx.machines_after(&after))?
                && let Some(last) = page.last()
            {
                after.clone_from(&last.name);
                let others = page.iter().filter(|record| !shown.contains(&record.id));
                let others = others.map(|record| Subject::of_record(&snapshot, record));
                for subject in others.filter(|subject| subject.declared.is_none()) {
                    all.push(service.status(subject)?);
                }
            }
            all[first_undeclared..].sort_by(|one, two| one.subject.name.cmp(&two.subject.name));
            Ok(all)
        })
        .await
    }

    /// Declares a machine. One that was discovered under any of its MACs keeps its history.
    pub async fn put_machine(self: &Arc<Self>, machine: Machine, replace: bool) -> Result<()> {
        let key = Key::new(Kind::Machine, &machine.name).map_err(Refusal::invalid)?;
        let (snapshot, name) = (self.snapshot(), &machine.name);
        if !replace && self.catalog.source(&key).is_ok() {
            return Err(Refusal::invalid(format!(
                "machine {name:?} exists; pass --replace to overwrite it"
            )));
        }
        let macs =
            machine.macs.iter().map(|mac| (mac.to_string(), snapshot.machines.claiming_mac(*mac)));
        let ips = machine.ip.iter().map(|ip| (ip.to_string(), snapshot.machines.claiming_ip(*ip)));
        for (address, owners) in macs.chain(ips) {
            if let Some(other) = owners.iter().find(|other| other.name != *name) {
                return Err(Refusal::invalid(format!(
                    "{address} belongs to machine {:?}; remove it there first",
                    other.name
                )));
            }
        }
        catalog::check_machine(&machine)
            .map_err(|(_, cause)| Refusal::invalid(format!("machine {name:?}: {cause}")))?;
        self.write_machines(vec![machine]).await
    }

    /// Their passwords go to the state, and the rest to their files.
    pub(super) async fn write_machines(self: &Arc<Self>, mut machines: Vec<Machine>) -> Result<()> {
        let (mut files, mut passwords) = (Vec::new(), Vec::new());
        for machine in &mut machines {
            let key = Key::new(Kind::Machine, &machine.name).map_err(Refusal::invalid)?;
            passwords.push(machine.bmc.as_mut().and_then(|bmc| bmc.password.take()));
            files.push((key, serde_json::to_vec_pretty(&machine).map_err(Refusal::invalid)?));
        }
        if passwords.iter().any(Option::is_some) {
            self.state()?;
        }
        let put = self.blocking(move |service| {
            let files: Vec<_> =
                files.iter().map(|(key, json)| (key, Format::Json, &json[..])).collect();
            service.catalog.put_all(&files)
        });
        put.await?;
        for (machine, password) in machines.into_iter().zip(passwords) {
            // A put that gives no password keeps the one there was, since no read returns it.
            if password.is_some()
                || machine.bmc.as_ref().is_none_or(|bmc| bmc.password_file.is_some())
            {
                self.set_bmc_password(&Subject::of_machine(&Arc::new(machine)), password.as_ref())
                    .await?;
            }
        }
        Ok(())
    }

    /// Removes a machine's declaration and its secrets. `forget` also drops all that was learnt: that
    /// it is installed, and its boots, tokens and key.
    pub async fn delete_machine(self: &Arc<Self>, name: &str, forget: bool) -> Result<()> {
        let MachineStatus { subject, history, .. } = self.machine(name).await?;
        if subject.declared.is_none() && !forget {
            return Err(Refusal::invalid(format!(
                "{name} is not declared; pass --forget to drop what was learnt of it"
            )));
        }
        if history.is_some_and(|history| history.is_stored()) {
            let subject = subject.clone();
            let removed = self.write(self.snapshot(), move |writer| {
                let history = writer.find(&subject)?;
                let (machine, name) = (history.machine(), &subject.name);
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
                    writer.apply(&history, MachineEvent::Undeclared)?;
                    writer.tx.delete_bmc_password(machine)?;
                }
                Ok(machine.id)
            });
            self.presence.wake(removed.await?);
        }
        if subject.declared.is_some() {
            let key = Key { kind: Kind::Machine, name: subject.name };
            self.blocking(move |service| service.catalog.delete(&key, false)).await?;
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
        let subject = Subject::find(&self.snapshot(), old)?;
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
        self.flush().await;
        self.blocking(move |service| service.catalog.rename(&from, &to)).await?;
        let (old, new) = (subject.name.clone(), new.to_owned());
        if self.state.is_none() {
            return Ok(());
        }
        // Read as it was, so that it is not taken for other hardware that has taken a name.
        let (name, snapshot) = (new.clone(), Arc::new(Snapshot::default()));
        let renamed = self.write(snapshot, move |writer| {
            let history = writer.apply(&writer.find(&subject)?, MachineEvent::Refreshed)?.history;
            writer.apply(&history, MachineEvent::Renamed(name)).map(|applied| applied.history.id())
        });
        self.presence.wake(renamed.await?);
        self.rename_console_log(&old, &new).await;
        self.record_for(
            &new,
            Stage::Power,
            Outcome::Done,
            format_args!("{caller} renamed it from {old}"),
        );
        Ok(())
    }

    /// Runs work that waits for a disk, or is long, away from the threads that serve requests.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.clone();
        tokio::task::spawn_blocking(move || work(&service)).await.map_err(Refusal::broken)?
    }
}
