//! Requests by MAC from an address that is not believed to be the machine's.

use super::Netboot;
use crate::{
    boot::{self, MachineEvent, MachineRecord, MachineRef, Request},
    model::Timestamp,
};

/// What an operator can do for a machine that nothing places.
pub(super) fn ways_to_place(name: &str) -> String {
    format!("run `rackboot machine approve {name}`, give it an `ip`, or set `trust: open`")
}

impl Netboot {
    /// Tells the machine's timeline, and keeps the address for `machine approve --address`.
    /// `what` is what was asked for. The request `waits` if nothing contradicts its address.
    pub(super) async fn record_stranger(
        &self,
        (subject, record): (&MachineRef, &MachineRecord),
        request: &Request,
        what: &str,
        waits: bool,
    ) {
        let (Some(address), name) = (request.peer, &subject.name) else { return };
        // An approval that names no address must not hand one host's boot to another.
        let waits = waits && !record.is_booting_elsewhere(request.peer, Timestamp::now());
        let why = match request.whereabouts.as_ref().filter(|_| !waits) {
            Some(whereabouts) => format!(
                "{address} asked for its {what}, but {}. That request got no credential and changed nothing. If it was this machine, run `rackboot machine approve {name} --address {address}`, and start it again",
                whereabouts.objection(&record.machine().addresses.approved, address)
            ),
            None => format!(
                "nothing shows that {address} is this machine, so its {what} gets no token yet; if it is, {}",
                ways_to_place(name)
            ),
        };
        let event = MachineEvent::AddressRefused { address, waits, why };
        let trial = boot::apply(record, event.clone(), Timestamp::now());
        if trial.is_ok_and(|trial| trial.changed)
            && self.records.check_capacity(subject, record, false).is_ok()
        {
            // The store has logged any failure, and the answer does not depend on it.
            let _ = self.records.apply(subject.into(), event).await;
        }
    }
}
