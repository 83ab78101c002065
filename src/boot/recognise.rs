//! Which stored record is a machine's own. An id follows the MACs, and the name only until it has any.

use super::{Lifecycle, MachineRecord, MachineRef, MachineState};
use crate::{model::Timestamp, snapshot::Snapshot};

/// The records that could be a machine's.
#[derive(Clone, Default)]
pub struct Found {
    pub by_mac: Vec<MachineState>,
    /// The one that has its name, and none of its MACs.
    pub by_name: Option<MachineState>,
}

fn is_installed(record: &MachineState) -> bool {
    record.lifecycle == Lifecycle::Installed
}

/// Picks a machine's record, or makes a blank one. Whatever has moved between machines, no disk that
/// may hold data comes out looking new.
pub fn recognise(
    snapshot: &Snapshot,
    subject: &MachineRef,
    mut found: Found,
    now: Timestamp,
) -> MachineRecord {
    // If a file had lost its MACs for a while, the record from before that is the machine's.
    let has_predecessor =
        |it: &MachineState| found.by_mac.iter().any(|old| it.predecessor == Some(old.id));
    let without_macs = found.by_name.take_if(|it| it.macs.is_empty() && !has_predecessor(it));
    found.by_mac.extend(without_macs);
    let is_anothers = |record: &MachineState| {
        record.name != subject.name && {
            let holder = MachineRef::of_record(snapshot, record);
            holder.declared.is_some() && holder.name != subject.name
        }
    };
    let (others, mut own): (Vec<_>, Vec<_>) = found.by_mac.into_iter().partition(is_anothers);
    own.sort_by_key(|record| {
        let is_free = record.tenancy.allocation.is_none();
        (record.name != subject.name, is_free, !is_installed(record), record.boots == 0)
    });
    let mut own = own.into_iter();
    let mut machine =
        own.next().unwrap_or_else(|| MachineState::new(&subject.name, &subject.macs, now));
    let merged: Vec<_> = own.filter(|record| record.id != machine.id).collect();
    let stored_name = machine.name.clone();
    let mut is_stale = !others.is_empty() || !merged.is_empty() || found.by_name.is_some();

    if !others.is_empty() || merged.iter().any(MachineState::may_hold_an_owners_data) {
        let had_owner = merged.iter().chain(&others).any(MachineState::may_hold_an_owners_data);
        machine.tenancy.mark_inherited(had_owner);
    }
    for other in merged.iter().chain(&others) {
        machine.locked |= other.locked;
        // The card moved or the names did, and only the operator knows which. Both disks are safe.
        if machine.lifecycle == Lifecycle::Discovered && other.lifecycle != Lifecycle::Discovered {
            let reason = format!("its MAC was that of the installed machine {}", other.name);
            machine.enter(Lifecycle::Installed, &reason, other.since);
        }
    }
    // A card that was declared as part of another machine brings none of that one's secrets.
    let cards = merged.iter().filter(|record| record.is_named_by_mac() && record.has_secrets);
    machine.former_ids.extend(cards.flat_map(MachineState::ids));

    if subject.declared.is_some() {
        if let Some(former) = &found.by_name {
            take_name_of(former, &mut machine);
        }
        if !machine.declared || machine.name != subject.name || machine.macs != subject.macs {
            (machine.declared, is_stale) = (true, true);
            if machine.macs.is_empty() {
                machine.instance = MachineState::new(&subject.name, &subject.macs, now).instance;
            }
            machine.name.clone_from(&subject.name);
            machine.macs.clone_from(&subject.macs);
        }
    }
    MachineRecord { machine, boot: None, stored_name, is_stale, owns_macs: true }
}

/// It may hold the disks of the machine that had its name, as after a new motherboard.
fn take_name_of(former: &MachineState, machine: &mut MachineState) {
    machine.locked |= former.locked;
    if !machine.declared {
        machine.predecessor = Some(former.id);
    }
    if former.unseen {
        return;
    }
    let name = &former.name;
    machine.held = Some(format!(
        "it took the name {name} from other hardware, whose disks it may hold; if it is that machine, run `rackboot machine approve {name} --same-machine`"
    ));
    if !machine.declared || former.may_hold_an_owners_data() {
        machine.tenancy.mark_inherited(former.may_hold_an_owners_data());
    }
}
