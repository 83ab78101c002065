//! Whose secrets a machine gets.

use super::{Cause, MachineRef, Request, Result, SecretAccess, select};
use crate::{model::Timestamp, snapshot::Snapshot};

/// The group that a machine's MAC and declared labels choose now. It refuses where a boot would,
/// as when a file about the machine does not load.
pub fn secrets_group(
    snapshot: &Snapshot,
    subject: &MachineRef,
    access: &SecretAccess,
    now: Timestamp,
) -> Result<Option<String>> {
    let mut request = subject.macs.first().map(|mac| Request::for_mac(*mac)).unwrap_or_default();
    // The first release stored only the group's name.
    let named = access.group.as_ref().and_then(|name| snapshot.groups.get_even_if_deleted(name));
    let os = named.and_then(|group| group.selector.get("os"));
    if access.second_stage || os.is_some_and(|os| os == "installed") {
        request.labels.insert("os".into(), "installed".into());
    }
    match select(snapshot, &request, now) {
        Ok(group) => Ok(Some(group.key.clone())),
        Err(refusal) if refusal.cause == Some(Cause::NoGroup) => Ok(None),
        Err(refusal) => Err(refusal),
    }
}
