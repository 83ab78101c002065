//! Declaring the machines whose BMCs were found.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use super::visit::{Found, Search, Standing};
use crate::{
    access::Actor,
    boot::{MachineRef, Refusal, Result},
    inventory::Inventory,
    model::{BmcConfig, Machine, host_name},
};

fn tally<T: Hash + Eq>(all: impl Iterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    all.for_each(|each| *counts.entry(each).or_default() += 1);
    counts
}

impl Inventory {
    /// Names each new one, and declares it if the search asks for that.
    pub(super) async fn adopt_all(
        self: &Arc<Self>,
        all: &mut [Found],
        search: &Search,
        caller: &Actor,
    ) {
        let macs = tally(all.iter().flat_map(|found| found.survey.macs.clone()));
        let serial = |found: &Found| found.survey.serials.first().map(|it| host_name(it));
        let serials = tally(all.iter().filter_map(serial));
        for found in all.iter_mut().filter(|found| found.standing == Standing::New) {
            // A MAC that two boards list is no card that either boots from.
            found.survey.macs.retain(|mac| macs[mac] == 1);
            let board = found.row.map(|row| &search.sheet[row]);
            let mut machine = board.map(|board| board.machine.clone()).unwrap_or_default();
            if machine.name.is_empty() {
                let is_free = |name: &String| {
                    self.records.snapshot().machines.get(&format!("node-{name}")).is_none()
                };
                // The nodes of one chassis may share a serial number.
                let own =
                    serial(found).filter(|it| !it.is_empty() && serials[it] == 1 && is_free(it));
                let own = own.or(found.survey.bmc_mac.map(|mac| hex::encode(mac.0)));
                machine.name =
                    format!("node-{}", own.unwrap_or_else(|| host_name(&found.ip.to_string())));
            }
            found.name = Some(machine.name.clone());
            if !search.adopt {
                continue;
            }
            machine.macs.clone_from(&found.survey.macs);
            machine.bmc = Some(BmcConfig { mac: found.survey.bmc_mac, ..found.bmc.clone() });
            match self.adopt(machine, search, caller).await {
                Ok(()) => found.standing = Standing::Adopted,
                Err(refusal) => {
                    (found.standing, found.problem) = (Standing::Failed, Some(refusal.message))
                }
            }
        }
    }

    async fn adopt(
        self: &Arc<Self>,
        machine: Machine,
        search: &Search,
        caller: &Actor,
    ) -> Result<()> {
        if self.records.snapshot().machines.get(&machine.name).is_some() {
            return Err(Refusal::invalid(format!(
                "machine {:?} exists, with another BMC or none; correct the sheet's name, or that machine",
                machine.name
            )));
        }
        let password = machine.bmc.as_ref().and_then(|bmc| bmc.password.clone());
        let subject = MachineRef::of_machine(&Arc::new(machine.clone()));
        self.put_machine(machine, false, caller).await?;
        let is_listed = search.sheet.iter().any(|board| board.password == password);
        match password.filter(|_| is_listed) {
            Some(password) => self.secrets.note_delivered_bmc_password(&subject, &password).await,
            None => Ok(()),
        }
    }
}
