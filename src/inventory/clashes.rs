//! Whether edited machines are sound, each alone and all together.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    bmc,
    boot::{Refusal, Result},
    catalog::{self, Key, Kind},
    model::Machine,
    snapshot::{Machines, Snapshot},
};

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

/// The machines that may share an identifier with one of the rows. One may come twice.
fn near<'a>(
    all: &'a Machines,
    rows: &[(String, Machine)],
) -> impl Iterator<Item = &'a Arc<Machine>> + use<'a> {
    let rows = || rows.iter().map(|(_, machine)| machine);
    let macs = Vec::from_iter(rows().flat_map(|it| it.macs.iter().copied()));
    let ips: HashSet<_> = rows().flat_map(|it| it.addresses().chain(it.bmc_ip())).collect();
    let names: HashSet<_> = rows().map(|it| it.name.to_lowercase()).collect();
    let by_ip = ips.into_iter().flat_map(|ip| {
        all.claiming_ip(ip).iter().chain(all.with_bmcs_at(ip).filter_map(|name| all.get(name)))
    });
    let by_name = all.names().filter(move |name| names.contains(&name.to_lowercase()));
    let by_name = by_name.filter_map(|name| all.get(name));
    macs.into_iter().flat_map(|mac| all.claiming_mac(mac)).chain(by_ip).chain(by_name)
}

/// Each row has a name for errors to use. Returns the machines as they would then be.
pub(super) fn check(snapshot: &Snapshot, rows: &[(String, Machine)]) -> Result<Machines> {
    let in_rows: HashMap<_, _> =
        rows.iter().map(|(origin, machine)| (&machine.name, origin)).collect();
    let mut owners = HashMap::new();
    for other in near(&snapshot.machines, rows).filter(|it| !in_rows.contains_key(&it.name)) {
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
    for (origin, machine) in rows {
        let refuse = |cause: String| Refusal::invalid(format!("{origin}: {cause}"));
        machines.check_bmc(machine).map_err(|shared| refuse(shared.to_string()))?;
        if let Some((address, other)) = machines.clashes(machine).first() {
            return Err(refuse(format!("{address} belongs to {other}; remove it there first")));
        }
    }
    Ok(machines)
}
