//! The life of an operation, apart from the requests of its boot.

use super::{
    Cancellation,
    draft::{Belief, Draft},
};
use crate::{
    boot::{Cause, Ending, Lifecycle, Operation, OperationKind, Refusal, Step},
    model::{EventKind, Outcome, Stage},
};

/// Stores an operation, in place of the live one.
pub fn order(
    draft: &mut Draft,
    mut operation: Operation,
    restarts: Option<&str>,
    declared: bool,
) -> Result<(), Refusal> {
    let (now, machine) = (draft.now, draft.machine());
    let Operation { kind, options, approval, ordered_by, .. } = &operation;
    if *kind != OperationKind::Stop {
        machine.check_owner(&options.owner)?;
    }
    if machine.is_locked_against(&operation) || (machine.locked && approval.may_install()) {
        return Err(Refusal::denied("it is locked; see `rackboot machine unlock`"));
    }
    if !options.force {
        machine.check_firmware_erase(now)?;
    }
    let twin = machine.provision_with_key(&options.key, now);
    if twin.is_some_and(|twin| Some(&*twin.id) != restarts) {
        return Err(Refusal::unavailable("another provision of it is under way; wait for that"));
    }
    if let Some(live) = machine.operation.as_deref().filter(|live| !may_replace(&operation, live)) {
        return Err(Refusal::unavailable(format!(
            "another {} of it is under way; wait for that, or run `rackboot operation cancel {}`",
            live.kind.name(),
            live.id
        )));
    }
    if kind.boots() {
        machine.declared = declared;
    }
    if let Some(live) = draft.live() {
        let reason =
            format!("{ordered_by} replaced its {} with a {}", live.kind.name(), kind.name());
        let ending = if kind.boots() { Ending::Replaced } else { Ending::Cancelled };
        let belief = if *kind == OperationKind::Stop { Belief::Disk } else { Belief::Nothing };
        draft.abort(ending, &reason, belief);
        draft.note(Stage::Power, Outcome::Warning, reason);
    }
    (operation.created, operation.step_since) = (now, now);
    draft.machine().operation = Some(operation.into());
    Ok(())
}

/// Two runners must not drive one machine in opposite directions, or run its hooks at once.
fn may_replace(new: &Operation, live: &Operation) -> bool {
    let is_running = live.step != Step::Queued && live.step.needs_runner();
    match (new.kind, live.kind) {
        _ if new.options.force => true,
        _ if live.releases() => false,
        (OperationKind::Stop, OperationKind::Stop) => false,
        (new, live) if new.boots() && live.boots() => !is_running,
        _ => true,
    }
}

pub fn ended() -> Refusal {
    Refusal::broken("its operation has ended").because(Cause::OperationEnded)
}

/// Refused unless the operation is still where its runner left it, so no step is taken twice, and
/// none after a cancel.
pub fn step(draft: &mut Draft, id: &str, from: Step, to: Step) -> Result<(), Refusal> {
    let (now, has_system) = (draft.now, draft.machine().lifecycle == Lifecycle::Installed);
    let operation = draft.live_with_id(id).ok_or_else(ended)?;
    // A quick machine may have asked for its script before the BMC answered.
    if operation.step == Step::Booting && from == Step::PoweringOn {
        return Ok(());
    }
    let may_boot = (operation.kind.boots() && !operation.releases()) || to < Step::PoweringOn;
    if operation.step != from || to <= from || to == Step::Booting || !may_boot {
        return Err(ended());
    }
    let arms = !operation.awaits_script() && to >= Step::PoweringOn;
    let is_provision = operation.kind == OperationKind::Provision;
    // Only a machine that is on is drained, stopped or cut. With no BMC, that cannot be told.
    operation.work.was_running |=
        to < Step::PoweringOn || (arms && to != Step::PoweringOn && has_system);
    (operation.step, operation.step_since) = (to, now);
    if arms {
        draft.close_boot();
        // So that whoever waits hears of each address that asks from now on.
        draft.machine().addresses.refused.clear();
        draft.machine().addresses.admitted.clear();
        if is_provision {
            draft.machine().invitations.clear();
        }
    }
    Ok(())
}

pub fn finish(draft: &mut Draft, id: &str, result: Result<String, String>) {
    match (draft.live_with_id(id).map(|operation| operation.kind), result) {
        (Some(OperationKind::Stop), Ok(detail)) => draft.succeed(&detail),
        (Some(_), Err(cause)) => draft.abort(Ending::Failed, &cause, Belief::Nothing),
        _ => {}
    }
}

/// An installer that has its config and has not given up may be writing the disk, or may go on once
/// its question is answered. It is left running, and has no further try.
pub fn boot_failed(draft: &mut Draft, id: &str, cause: &str) {
    let is_stopped = draft.machine().stopped;
    let Some(operation) = draft.live_with_id(id) else { return };
    let may_go_on = !operation.try_failed && (operation.config_served || is_stopped);
    if operation.work.is_writing || (operation.is_installing() && may_go_on) {
        operation.is_last_try = true;
    } else {
        draft.abort(Ending::Failed, cause, Belief::Nothing);
    }
}

/// Once the script is served, the machine may be writing its disk, so only the wait ends.
pub fn timed_out(draft: &mut Draft, id: &str, cause: &str) {
    if draft.live_with_id(id).is_some_and(|operation| operation.step < Step::Booting) {
        draft.abort(Ending::Cancelled, cause, Belief::Nothing);
    }
}

pub fn cancel(
    draft: &mut Draft,
    id: Option<&str>,
    how: Cancellation,
    reason: &str,
) -> Result<(), Refusal> {
    let guard = draft.record.machine.check_firmware_erase(draft.now);
    let Some(operation) = draft.live().filter(|live| id.is_none_or(|id| live.id == id)) else {
        return Ok(());
    };
    let belief = match how {
        Cancellation::IfQueued if operation.step != Step::Queued => return Ok(()),
        // Cutting the power only helps those two along.
        Cancellation::PowerOff if !operation.kind.boots() => return Ok(()),
        Cancellation::Ordered | Cancellation::PowerOff if guard.is_err() => return guard,
        Cancellation::Ordered | Cancellation::Forced | Cancellation::IfQueued => Belief::Nothing,
        Cancellation::PowerOff => Belief::Disk,
        Cancellation::Restore => Belief::DiskUnknown,
    };
    let detail =
        format!("its {} is cancelled: {}", operation.kind.name(), operation.with_damage(reason));
    draft.abort(Ending::Cancelled, reason, belief);
    draft.note(EventKind::PoweredOff, Outcome::Done, detail);
    Ok(())
}

pub fn lock(draft: &mut Draft, locked: bool, by: &str) -> Result<(), Refusal> {
    if locked {
        draft.record.machine.check_firmware_erase(draft.now)?;
    }
    if std::mem::replace(&mut draft.machine().locked, locked) == locked {
        return Ok(());
    }
    let said = format!("{by} {} it", if locked { "locked" } else { "unlocked" });
    // So that the next lock ends it, however that comes.
    if let Some(operation) = draft.live() {
        operation.approval.under_lock = false;
    }
    // An order was approved for a machine that was not locked, and its profile may be an
    // installer that is not marked as one.
    if locked && draft.live().is_some_and(|operation| operation.kind.yields_to_lock()) {
        cancel(draft, None, Cancellation::Ordered, &said)?;
    }
    draft.note(Stage::Power, Outcome::Done, said);
    Ok(())
}
