//! Machines as an operator sees them: what was declared, beside what was learnt.

use std::{collections::HashSet, sync::Arc};

use super::{Result, Service};
use crate::{
    boot::{History, Refusal, Subject},
    catalog::{Key, Kind},
    document::Format,
    model::Machine,
};

pub struct MachineStatus {
    pub subject: Subject,
    /// `None` if the server has never heard from it, or keeps no state.
    pub history: Option<History>,
    /// The group that it would match.
    pub group: Option<String>,
}

impl Service {
    fn status(&self, subject: Subject) -> Result<MachineStatus> {
        let snapshot = self.snapshot();
        let history = self.state.as_ref().map(|_| self.history(&snapshot, &subject)).transpose()?;
        let request = self.likely_request(&snapshot, &subject, &Default::default());
        let group = crate::boot::select(&snapshot, &request, crate::model::Timestamp::now());
        let (history, group) =
            (history.filter(|it| it.machine.id != 0), group.ok().map(|it| it.key.clone()));
        Ok(MachineStatus { subject, history, group })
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
        let json = serde_json::to_vec_pretty(&machine).map_err(Refusal::invalid)?;
        self.blocking(move |service| service.catalog.put(&key, Format::Json, &json)).await
    }

    /// Drops all that was learnt about a machine: that it is installed, and its boots and tokens.
    pub async fn forget_machine(&self, name: &str) -> Result<()> {
        let Some(history) = self.machine(name).await?.history else { return Ok(()) };
        Ok(self.store()?.write(move |tx| tx.forget_machine(history.machine.id)).await?)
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
