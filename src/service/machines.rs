//! Machines as an operator sees them: what was declared, beside what was learnt.

use std::{collections::HashSet, sync::Arc};

use super::{Result, Service};
use crate::{
    boot::{History, Refusal, Subject},
    catalog::{self, Key, Kind},
    document::Format,
    model::{Facts, Machine},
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

impl Service {
    pub(super) fn status(&self, subject: Subject) -> Result<MachineStatus> {
        let snapshot = self.snapshot();
        let history = self.state.as_ref().map(|_| self.history(&snapshot, &subject)).transpose()?;
        let request = self.likely_request(&snapshot, &subject, &Default::default());
        let group = crate::boot::select(&snapshot, &request, crate::model::Timestamp::now());
        let (history, group) = (
            history.filter(|it| it.machine.id != 0 || it.machine.is_used()),
            group.ok().map(|it| it.key.clone()),
        );
        let enrolled =
            history.as_ref().filter(|it| it.machine.key.is_some()).map(|it| it.machine.id);
        let online = enrolled.is_some_and(|row| self.presence.is_online(row));
        let facts = match enrolled {
            Some(row) => self.store()?.read(|tx| tx.facts(row))?,
            None => Facts::default(),
        };
        Ok(MachineStatus { subject, history, group, online, facts })
    }

    pub async fn machine(&self, name: &str) -> Result<MachineStatus> {
        self.flush().await;
        let status = self.status(Subject::find(&self.snapshot(), name)?)?;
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
                all.iter().flat_map(|it| &it.history).map(|it| it.machine.id).collect();
            for record in
                store.read(|tx| tx.machines())?.iter().filter(|record| !shown.contains(&record.id))
            {
                let subject = Subject::of_record(&snapshot, record);
                if subject.declared.is_none() {
                    all.push(service.status(subject)?);
                }
            }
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
        self.write_machine(machine).await
    }

    /// Its password goes to the state, and the rest to its file.
    pub(super) async fn write_machine(self: &Arc<Self>, mut machine: Machine) -> Result<()> {
        let key = Key::new(Kind::Machine, &machine.name).map_err(Refusal::invalid)?;
        let password = machine.bmc.as_mut().and_then(|bmc| bmc.password.take());
        if password.is_some() {
            self.state()?;
        }
        let json = serde_json::to_vec_pretty(&machine).map_err(Refusal::invalid)?;
        self.blocking(move |service| service.catalog.put(&key, Format::Json, &json)).await?;
        // A put that gives no password keeps the one there was, since no read returns it.
        if password.is_some() || machine.bmc.is_none_or(|bmc| bmc.password_file.is_some()) {
            self.set_bmc_password(&machine.name, password.as_ref()).await?;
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
        match history.map(|history| history.machine) {
            Some(ref machine) if let Some(held) = &machine.tenancy.allocation => {
                return Err(Refusal::invalid(format!(
                    "{name} is allocated to {:?}; release it first",
                    held.owner
                )));
            }
            Some(machine) if forget => {
                self.store()?.write(move |tx| tx.forget_machine(machine.id)).await?;
                self.presence.wake(machine.id);
            }
            Some(machine) if machine.key.as_ref().is_some_and(|key| key.on_disk || !key.ended) => {
                return Err(Refusal::invalid(format!(
                    "{name} has an enrolled agent, which would go on getting tokens; run `rackboot machine release {name}` first"
                )));
            }
            _ => {}
        }
        self.drop_secrets_of(&subject).await?;
        self.set_bmc_password(&subject.name, None).await?;
        if subject.declared.is_some() {
            let key = Key { kind: Kind::Machine, name: subject.name };
            self.blocking(move |service| service.catalog.delete(&key, false)).await?;
        }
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
