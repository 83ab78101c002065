//! What must be stored, or refused, just before a config leaves.

use super::{
    ConfigKind, Lifecycle, MachineEvent, MachineRecord, Placement, Reach, Refusal, Request,
    templates_hash,
};
use crate::snapshot::{ProfileEntry, Snapshot};

/// The event that a config's leaving is. It is refused if a cancel has come between `planned`, the
/// record that the config was chosen by, and its own commit. `approved` is the profile, if it came
/// from an approval.
pub fn last_check(
    planned: &MachineRecord,
    latest: &MachineRecord,
    part: ConfigKind,
    by_mac: Option<&Request>,
    approved: Option<(&Snapshot, &ProfileEntry)>,
) -> Result<Option<MachineEvent>, Refusal> {
    if by_mac.is_some_and(|request| Reach::of_config(planned, request) != Reach::Everything) {
        return Ok(None);
    }
    let installers = by_mac.filter(|request| may_be_installer(planned, request));
    if installers.is_some_and(Request::is_second_stage)
        && latest.machine.lifecycle == Lifecycle::Installing
    {
        return Ok(Some(MachineEvent::SecondStageServed));
    }
    let Some((snapshot, profile)) = approved.filter(|_| part.is_main()) else { return Ok(None) };
    if let Some(live) = planned.machine.operation.as_ref().filter(|live| live.awaits_script()) {
        return Ok(Some(MachineEvent::ConfigServedEarly { operation: live.id.clone(), part }));
    }
    if planned.boot().is_none_or(|boot| boot.approved.is_none()) {
        return Ok(None);
    }
    let boot = latest.boot().filter(|boot| boot.approved.is_some());
    let boot = boot.ok_or_else(|| Refusal::absent("its boot is over"))?.id.clone();
    Ok(Some(MachineEvent::ConfigServed { boot, templates: templates_hash(snapshot, profile) }))
}

/// An installer that has a ticket reports by that, so its word by MAC counts only from its own address.
fn may_be_installer(record: &MachineRecord, request: &Request) -> bool {
    record.place(request) == Placement::Confirmed
        || record.boot().is_none_or(|boot| {
            boot.claimant == request.peer
                || boot.taker == request.peer
                || !boot.was_approved_with_ticket()
        })
}
