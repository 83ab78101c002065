//! Which machine a request or a command is about.

use std::sync::Arc;

use super::{MachineState, OrderedHardware, Refusal};
use crate::{
    model::{MacAddr, Machine},
    snapshot::Snapshot,
};

/// The machine that a request is about.
#[derive(Clone, Debug)]
pub struct MachineRef {
    /// The declared name, or else the MAC.
    pub name: String,
    pub macs: Vec<MacAddr>,
    pub declared: Option<Arc<Machine>>,
}

impl MachineRef {
    pub fn of_mac(snapshot: &Snapshot, mac: MacAddr) -> Self {
        match snapshot.machines.by_mac(mac) {
            Some(machine) => Self::of_machine(machine),
            None => Self { name: mac.into(), macs: vec![mac], declared: None },
        }
    }

    pub fn of_machine(machine: &Arc<Machine>) -> Self {
        let (name, macs) = (machine.name.clone(), machine.macs.clone());
        Self { name, macs, declared: Some(machine.clone()) }
    }

    /// The machine that a record is about, as the catalog has it now. A name counts only if the
    /// record never had a MAC, since other hardware may have taken it.
    pub fn of_record(snapshot: &Snapshot, record: &MachineState) -> Self {
        let declared = || record.macs.iter().filter_map(|mac| snapshot.machines.by_mac(*mac));
        let own = declared().find(|machine| machine.name == record.name);
        let without_macs =
            || snapshot.machines.get(&record.name).filter(|_| record.macs.is_empty());
        match own.or_else(|| declared().next()).or_else(without_macs) {
            Some(machine) => Self::of_machine(machine),
            None => {
                let name =
                    record.macs.first().map_or_else(|| record.name.clone(), MacAddr::to_string);
                Self { name, macs: record.macs.clone(), declared: None }
            }
        }
    }

    /// What an order that is given now is held to.
    pub fn hardware(&self) -> OrderedHardware {
        let declared = self.declared.as_deref();
        OrderedHardware {
            macs: self.macs.clone(),
            declared: declared.map(|machine| machine.name.clone()),
            bmc: declared.and_then(|machine| Some(machine.bmc.as_ref()?.address.clone())),
        }
    }

    pub fn has_bmc(&self) -> bool {
        self.declared.as_ref().is_some_and(|machine| machine.bmc.is_some())
    }

    /// Finds a machine by its name, or by a MAC in any spelling.
    pub fn find(snapshot: &Snapshot, name: &str) -> Result<Self, Refusal> {
        if let Some(machine) = snapshot.machines.get(name) {
            return Ok(Self::of_machine(machine));
        }
        if let Some([fault, ..]) =
            snapshot.faults.get(&format!("machines/{name}")).map(Vec::as_slice)
        {
            return Err(Refusal::broken(&fault.message));
        }
        name.parse().map(|mac| Self::of_mac(snapshot, mac)).map_err(|_| {
            Refusal::no_machine(format!(
                "no machine is named {name:?}; see `rackboot machine list`, or add it with \
                 `rackboot machine add`"
            ))
        })
    }
}
