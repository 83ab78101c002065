//! Declaring many machines at once.

#[cfg(any(test, fuzzing))]
pub mod fuzz;

use std::{collections::HashMap, sync::Arc};

use super::Inventory;
use crate::{
    access::Actor,
    bmc,
    boot::{MachineRef, Refusal, Result},
    catalog::{self, Key, Kind},
    model::{BmcConfig, Machine},
    snapshot::Snapshot,
};

/// What a BMC is shipped with, on Supermicro boards.
const DEFAULT_USER: &str = "ADMIN";

#[derive(Default)]
pub struct Imported {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub unchanged: Vec<String>,
}

/// What a row leaves out stays as it is.
fn merge(row: Machine, old: Option<&Machine>) -> Machine {
    let mut all = old.cloned().unwrap_or_default();
    (all.name, all.ip) = (row.name, row.ip.or(all.ip));
    if !row.macs.is_empty() {
        all.macs = row.macs;
    }
    all.labels.extend(row.labels);
    all.disk = row.disk.or(all.disk);
    if let Some(new) = row.bmc {
        let bmc = all.bmc.get_or_insert_with(|| BmcConfig {
            username: DEFAULT_USER.into(),
            ..Default::default()
        });
        for (field, value) in [(&mut bmc.address, new.address), (&mut bmc.username, new.username)] {
            if !value.is_empty() {
                *field = value;
            }
        }
        if new.password.is_some() || new.password_file.is_some() {
            (bmc.password, bmc.password_file) = (new.password, new.password_file);
        }
    }
    all
}

/// What no two machines may share.
fn identifiers(machine: &Machine) -> impl Iterator<Item = String> {
    let macs = machine.macs.iter().map(|mac| format!("the MAC {mac}"));
    let bmc = machine.bmc.iter().flat_map(bmc::check).flat_map(|it| {
        let system = it.system.unwrap_or_default();
        // A host may hold several BMCs, at other ports.
        let as_ip =
            [623, 443].contains(&it.port).then(|| format!("the address {}{system}", it.host));
        [format!("the BMC {}:{}{system}", it.host, it.port)].into_iter().chain(as_ip)
    });
    let name = format!("the name {}", machine.name.to_lowercase());
    [name]
        .into_iter()
        .chain(macs)
        .chain(machine.addresses().map(|ip| format!("the address {ip}")))
        .chain(bmc)
}

fn check(snapshot: &Snapshot, rows: &[(String, Machine)]) -> Result<()> {
    let in_rows: HashMap<_, _> =
        rows.iter().map(|(origin, machine)| (&machine.name, origin)).collect();
    let mut owners = HashMap::new();
    for other in snapshot.machines.iter().filter(|it| !in_rows.contains_key(&it.name)) {
        owners.extend(identifiers(other).map(|id| (id, format!("machine {:?}", other.name))));
    }
    for (origin, machine) in rows {
        let refuse = |cause: &dyn std::fmt::Display| Refusal::invalid(format!("{origin}: {cause}"));
        let key = Key::new(Kind::Machine, &machine.name).map_err(|it| refuse(&it))?;
        if snapshot.machines.get(&machine.name).is_none()
            && snapshot.faults.contains_key(&key.to_string())
        {
            return Err(refuse(&format!("{key} exists and does not load; mend or remove it")));
        }
        catalog::check_machine(machine).map_err(|(_, cause)| refuse(&cause))?;
        for id in identifiers(machine) {
            if let Some(other) = owners.insert(id.clone(), origin.clone()) {
                let other = if other == *origin { "its BMC".into() } else { other };
                return Err(refuse(&format!("{other} has {id} too; remove it from one")));
            }
        }
    }
    let mut machines = snapshot.machines.clone();
    rows.iter().for_each(|(_, machine)| machines.insert(machine.clone()));
    rows.iter().try_for_each(|(origin, machine)| {
        machines
            .check_bmc(machine)
            .map_err(|shared| Refusal::invalid(format!("{origin}: {shared}")))
    })
}

impl Inventory {
    /// Each row has a name for errors to use. Nothing is written until every row has passed.
    pub async fn import_machines(
        self: &Arc<Self>,
        rows: Vec<(String, Machine)>,
        dry_run: bool,
        caller: &Actor,
    ) -> Result<Imported> {
        let snapshot = self.records.snapshot();
        let old = |name: &str| snapshot.machines.get(name);
        for (origin, row) in &rows {
            let held = old(&row.name)
                .and_then(|old| old.bmc.as_ref())
                .filter(|bmc| bmc.password.is_some());
            if let Some((held, new)) = held.zip(row.bmc.as_ref())
                && (&new.password, &new.password_file) == (&None, &None)
                && !new.address.is_empty()
                && new.destination() != held.destination()
            {
                return Err(Refusal::invalid(format!(
                    "{origin}: its BMC's password is not sent to a new address; give the password too"
                )));
            }
        }
        let merged = |(origin, row): (String, Machine)| {
            (origin, merge(row.clone(), old(&row.name).map(AsRef::as_ref)))
        };
        let rows: Vec<_> = rows.into_iter().map(merged).collect();
        check(&snapshot, &rows)?;

        let (mut imported, mut writes) = (Imported::default(), Vec::new());
        for (origin, machine) in rows {
            // A stored password is no part of the file, and still counts.
            let is_same = |old: &Arc<Machine>| {
                let bmc = self.power.bmc_of(&MachineRef::of_machine(old)).ok();
                **old == machine || Machine { bmc, ..(**old).clone() } == machine
            };
            let (list, write) = match old(&machine.name) {
                Some(old) if is_same(old) => (&mut imported.unchanged, false),
                Some(_) => (&mut imported.changed, true),
                None => (&mut imported.added, true),
            };
            list.push(machine.name.clone());
            if write {
                let located =
                    |refusal: Refusal| refusal.reworded(format_args!("{origin}: {refusal}"));
                self.check_credentials(&machine, caller).map_err(located)?;
                if !self.records.has_state()
                    && machine.bmc.as_ref().is_some_and(|bmc| bmc.password.is_some())
                {
                    return Err(Refusal::invalid(format!(
                        "{origin} has a password, which only a server can keep encrypted; start `rackboot serve`"
                    )));
                }
                writes.push(machine);
            }
        }
        if !dry_run {
            let half = |refusal: Refusal| {
                refusal.reworded(format_args!("{refusal}; some rows may be in, so import again"))
            };
            self.write_machines(writes).await.map_err(half)?;
        }
        Ok(imported)
    }
}
