//! Edits of machines, to and from the wire types.

use crate::{
    boot::Refusal,
    inventory::{Change, Edited, Update},
    model::MacAddr,
    proto::v1::{ImportMachinesResponse, Machine, MachineChange, UpdateMachinesRequest},
};

impl TryFrom<UpdateMachinesRequest> for Update {
    type Error = Refusal;

    fn try_from(request: UpdateMachinesRequest) -> Result<Self, Refusal> {
        let set = request.set.unwrap_or_default();
        if !set.name.is_empty() {
            return Err(Refusal::invalid("an update sets no name; use `rackboot machine rename`"));
        }
        let macs = |texts: &[String]| -> Result<Vec<MacAddr>, Refusal> {
            texts.iter().map(|mac| mac.parse().map_err(Refusal::invalid)).collect()
        };
        // An error in a value names the machines that it was meant for.
        let name = request.names.first().cloned().unwrap_or_else(|| "selected".into());
        Ok(Self {
            set: Machine { name, ..set }.try_into()?,
            unset: request.unset,
            add_macs: macs(&request.add_macs)?,
            remove_macs: macs(&request.remove_macs)?,
        })
    }
}

impl From<Edited> for ImportMachinesResponse {
    fn from(Edited { added, changed, unchanged, changes, notes }: Edited) -> Self {
        let change =
            |Change { machine, field, old, new }| MachineChange { machine, field, old, new };
        Self {
            added,
            changed,
            unchanged,
            changes: changes.into_iter().map(change).collect(),
            notes,
        }
    }
}
