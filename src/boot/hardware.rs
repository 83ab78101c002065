//! UUIDs and serial numbers, which firmware reports and several boards may share.

use super::{MachineRef, Refusal, Request};
use crate::{
    model::{SystemUuid, identifies_nobody},
    snapshot::{GroupEntry, Snapshot},
};

/// The labels that are meant to be one board's own.
pub const HARDWARE_LABELS: [&str; 3] = ["uuid", "serial", "board-serial"];

/// What a decision may need of the state beyond the machine's own record. Few need any.
pub trait Lookup {
    /// The name of the one installed machine that has this UUID.
    fn installed_with_uuid(&self, uuid: SystemUuid) -> Result<Option<String>, Refusal>;
    /// The declared machines that last reported this value.
    fn machines_reporting(&self, label: &str, value: &str) -> Result<Vec<String>, Refusal>;
    fn is_automation_paused(&self) -> Result<bool, Refusal>;
}

/// One spelling for each value, whichever byte order a UUID came in.
pub fn reported_hardware(request: &Request, label: &str) -> Option<String> {
    let value = request.labels.get(label).filter(|value| !identifies_nobody(label, value))?;
    Some(match SystemUuid::parse(value).filter(|_| label == "uuid") {
        Some(uuid) => uuid.to_string().min(uuid.swapped().to_string()),
        None => value.clone(),
    })
}

/// The fault of a group that was chosen by a UUID or a serial number that two declared machines have
/// reported, as the nodes of one chassis do. To ignore the value would fall to a broader group.
pub(super) fn shared_hardware(
    snapshot: &Snapshot,
    lookup: &dyn Lookup,
    group: &GroupEntry,
    request: &Request,
) -> Result<Option<Refusal>, Refusal> {
    let (mut shared, selector) = (None, &group.selector);
    for label in HARDWARE_LABELS.into_iter().filter(|label| selector.contains_key(*label)) {
        let subject = request.mac().map(|mac| MachineRef::of_mac(snapshot, mac));
        let subject = subject.filter(|subject| subject.declared.is_some());
        let Some(subject) = subject.filter(|_| !selector.contains_key("mac")) else { break };
        let Some(value) = reported_hardware(request, label) else { continue };
        let mut owners = lookup.machines_reporting(label, &value)?.into_iter();
        match owners.find(|name| *name != subject.name && snapshot.machines.get(name).is_some()) {
            Some(other) => shared = Some((label, subject.name, other)),
            None => return Ok(None),
        }
    }
    Ok(shared.map(|(label, name, other)| {
        Refusal::broken(format!(
            "group {:?} selects by a {label} that {name} shares with {other}, so it identifies \
             neither; select by mac or board-serial",
            group.key
        ))
    }))
}
