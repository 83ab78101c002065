//! Declaring and changing many machines from the rows of a sheet.

#[cfg(any(test, fuzzing))]
pub mod fuzz;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Edited, Inventory,
    edits::{Rows, is_other_hardware},
    merge::{add_macs, merge},
};
use crate::{
    access::Actor,
    boot::{Refusal, Result},
    document::sheet::serial_in,
    model::{Machine, host_name},
    snapshot::Snapshot,
};

/// The names of the machines that have each serial number, which is in lower case.
type Serials = HashMap<String, Vec<String>>;

/// The machine that a row with no name is about. A new one is named as `bmc discover` names it.
fn name_for(
    snapshot: &Snapshot,
    serials: &Serials,
    row: &Machine,
) -> std::result::Result<String, String> {
    let serial = serial_in(&row.labels)
        .filter(|serial| !host_name(serial).is_empty())
        .ok_or("it has no name and no serial number; give it one, or remove the row")?;
    let by_mac = row.macs.iter().flat_map(|mac| snapshot.machines.claiming_mac(*mac));
    let by_serial = serials.get(&serial.to_lowercase()).into_iter().flatten();
    let names = BTreeSet::from_iter(by_mac.map(|machine| &machine.name).chain(by_serial));
    let name = match Vec::from_iter(names)[..] {
        [] => format!("node-{}", host_name(serial)),
        [name] => name.clone(),
        [one, other, ..] => {
            return Err(format!(
                "its serial number and MACs fit both {one:?} and {other:?}; give the row a name"
            ));
        }
    };
    // Two serial numbers can give one name.
    let own = snapshot.machines.get(&name).and_then(|machine| serial_in(&machine.labels));
    match own.filter(|own| !own.eq_ignore_ascii_case(serial)) {
        Some(own) => Err(format!(
            "it would be machine {name:?}, whose serial number is {own:?}; give the row a name"
        )),
        None => Ok(name),
    }
}

fn merge_row(
    snapshot: &Snapshot,
    serials: &Serials,
    mut row: Machine,
    keep_macs: bool,
) -> std::result::Result<Machine, String> {
    let is_named = !row.name.is_empty();
    if !is_named {
        row.name = name_for(snapshot, serials, &row)?;
    }
    let (name, old) = (&row.name, snapshot.machines.get(&row.name));
    match old {
        None if row.macs.is_empty() && row.bmc.iter().all(|bmc| bmc.address.is_empty()) => {
            let advice = match is_named {
                true => "correct the name, give it one, or remove the row",
                false => "give it one, or find its BMC with `rackboot bmc discover --sheet`",
            };
            return Err(format!("{name:?} is new, and has no MAC and no BMC address; {advice}"));
        }
        // Joined to the old MACs, another server's would get this one's secrets.
        Some(old) if keep_macs && !row.macs.is_empty() && is_other_hardware(old, &row) => {
            return Err(format!(
                "{name:?} has other MACs than the row; pass --replace-macs to drop them, or add a card with `rackboot machine set {name} --add-mac MAC`"
            ));
        }
        Some(old) if keep_macs => {
            let given = std::mem::replace(&mut row.macs, old.macs.clone());
            add_macs(&mut row, &given);
        }
        _ => {}
    }
    merge(row, old.map(AsRef::as_ref))
}

fn merge_rows(snapshot: &Snapshot, serials: &Serials, rows: Rows, keep_macs: bool) -> Result<Rows> {
    let mut nameless = HashMap::new();
    for (origin, row) in rows.iter().filter(|(_, row)| row.name.is_empty()) {
        let serial = serial_in(&row.labels).unwrap_or_default();
        if let Some(other) = nameless.insert(serial, origin).filter(|_| !serial.is_empty()) {
            return Err(Refusal::invalid(format!(
                "{origin}: {other} has the serial number {serial:?} too; if they are one machine, put its MACs in one row, and otherwise give each a name"
            )));
        }
    }
    let merged = |(origin, row)| match merge_row(snapshot, serials, row, keep_macs) {
        Ok(machine) => Ok((origin, machine)),
        Err(cause) => Err(Refusal::invalid(format!("{origin}: {cause}"))),
    };
    rows.into_iter().map(merged).collect()
}

impl Inventory {
    /// Each row has a name for errors to use. With `keep_macs`, its MACs join those of its machine.
    pub async fn import_machines(
        self: &Arc<Self>,
        rows: Vec<(String, Machine)>,
        keep_macs: bool,
        dry_run: bool,
        caller: &Actor,
    ) -> Result<Edited> {
        let mut serials = Serials::new();
        if rows.iter().any(|(_, row)| row.name.is_empty()) {
            for status in self.status.machines().await? {
                if let Some(serial) = status.serial().filter(|_| status.subject.declared.is_some())
                {
                    serials
                        .entry(serial.to_lowercase())
                        .or_default()
                        .push(status.subject.name.clone());
                }
            }
        }
        let plan = move |snapshot: &Snapshot| merge_rows(snapshot, &serials, rows, keep_macs);
        self.edit_machines(dry_run, caller, plan).await
    }
}
