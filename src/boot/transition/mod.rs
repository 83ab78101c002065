//! The one way in which a machine's record changes.

mod addresses;
mod agents;
mod boots;
mod draft;
mod event;
mod orders;
mod ownership;
mod ramdisk;
mod rivals;
mod tpm;

use draft::Draft;
pub use event::{
    AddressApproval, Applied, Cancellation, CheckIn, ConfigByMac, Effect, InstallerReport,
    MachineEvent, NewBoot,
};
pub use ramdisk::takes_system;

use super::{MachineRecord, Refusal};
use crate::model::Timestamp;

/// The record after an event, and what must follow from it. A refusal changes nothing.
pub fn apply(
    record: &MachineRecord,
    event: MachineEvent,
    now: Timestamp,
) -> Result<Applied, Refusal> {
    use MachineEvent::*;
    let mut draft = Draft::new(record.clone(), now);
    draft.end_lapsed_operation();
    draft.end_locked_provision();
    let is_unseen = record.machine.unseen || !record.is_stored();
    draft.machine().unseen = is_unseen && !event.shows_machine();
    match event {
        Refreshed | Seen => {}
        FirmwareSeen(mode) => draft.machine().see_firmware(mode),
        FirmwareForced { mode, persistent } => draft.machine().force_firmware(mode, persistent),
        SecretStored => draft.machine().has_secrets = true,

        Script { decision, request, new } => boots::script(&mut draft, &decision, &request, new),
        ConfigByTicket { boot, part } => boots::config_by_ticket(&mut draft, &boot, part)?,
        ConfigByMac(config) => boots::config_by_mac(&mut draft, *config),
        ConfigHeld { boot, why } => boots::config_held(&mut draft, &boot, why),
        AddressRefused { address, waits, why } => {
            addresses::refuse(&mut draft, address, waits, why)
        }
        AddressApproved { approval, by } => addresses::approve(&mut draft, approval, &by)?,
        ConfigServed { boot, templates } => boots::config_served(&mut draft, &boot, templates)?,
        ConfigServedEarly { operation, part } => {
            boots::config_served_early(&mut draft, &operation, part)?
        }
        SecondStageServed => boots::second_stage_served(&mut draft),
        InstallerReported { .. } if record.boot().is_some_and(|boot| boot.is_ramdisk()) => {
            return Err(Refusal::invalid("this boot is the ramdisk's, which reports for itself"));
        }
        Ramdisk { boot, report, layout } => {
            ramdisk::report(&mut draft, &boot, *report, layout.as_deref())?
        }
        Identified { operation, hardware } => {
            ramdisk::identified(&mut draft, &operation, *hardware)?
        }
        DisksOffered { boot, storage } => ramdisk::disks_offered(&mut draft, &boot, &storage)?,
        InstallerReported { boot, report } => boots::report(&mut draft, &boot, report)?,
        InstallResumed => boots::install_resumed(&mut draft),
        PoweredOff => {
            draft.machine().end_forced_boot();
            boots::powered_off(&mut draft)
        }

        Ordered { operation, restarts, declared } => {
            orders::order(&mut draft, *operation, restarts.as_deref(), declared)?
        }
        Stepped { operation, from, to } => orders::step(&mut draft, &operation, from, to)?,
        Finished { operation, result } => orders::finish(&mut draft, &operation, result),
        BootFailed { operation, cause } => orders::boot_failed(&mut draft, &operation, &cause),
        WaitTimedOut { operation, cause } => orders::timed_out(&mut draft, &operation, &cause),
        Cancelled { operation, how, reason } => {
            orders::cancel(&mut draft, operation.as_deref(), how, &reason)?
        }
        Locked { locked, by } => orders::lock(&mut draft, locked, &by)?,

        Released { operation } => ownership::release(&mut draft, &operation)?,
        Allocated { allocation, by } => ownership::allocate(&mut draft, allocation, &by)?,
        Renamed(name) => draft.machine().name = name,
        Undeclared => ownership::undeclare(&mut draft)?,
        MovedTo { hardware, by } => ownership::move_to(&mut draft, &hardware, &by),
        Restored { later, is_same_hardware } => {
            ownership::restored(&mut draft, &later, is_same_hardware)
        }
        AllocationRestored(allocation) => ownership::restore_allocation(&mut draft, allocation),
        CredentialsRestored(later) => ownership::restore_credentials(&mut draft, *later),

        TokenPresented(boot) => agents::token_presented(&mut draft, &boot),
        Invited { invitation, declared } => agents::invite(&mut draft, invitation, declared),
        Enrolled { purpose, id, caller, tpm, occupied, new } => {
            agents::enrol(&mut draft, (purpose, &id), (&caller, &tpm), occupied, new)?
        }
        CheckedIn(call) => agents::check_in(&mut draft, *call)?,
        AgentReady(ready) => agents::ready(&mut draft, ready),
        AgentLeft => draft.agent_went_down(),
        AgentEmptied(caller) => agents::emptied(&mut draft, &caller),
        Approved { id, role, occupied, is_holder_listening, token_lifetime, by } => {
            agents::approve(
                &mut draft,
                &id,
                role,
                (occupied, is_holder_listening),
                token_lifetime,
                &by,
            )?
        }
        Revoked { keep_key, by } => agents::revoke(&mut draft, keep_key, &by),
    }
    Ok(draft.finish(record))
}
