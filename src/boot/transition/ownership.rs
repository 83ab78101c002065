//! Whose a machine is, and which hardware it is.

use super::{
    Effect,
    draft::{Belief, Draft},
    orders::ended,
};
use crate::{
    boot::{Allocation, Ending, Lifecycle, MachineState, Refusal, Tenancy},
    model::{Outcome, Stage},
};

fn end_tenancy(draft: &mut Draft) {
    let machine = draft.machine();
    machine.tenancy = Tenancy { released: true, ..Tenancy::default() };
    machine.keyed_provision = None;
}

/// Its allocation, key, tokens and secrets end together, so a crash leaves none to the next owner.
pub fn release(draft: &mut Draft, id: &str) -> Result<(), Refusal> {
    let operation = draft.live_with_id(id).filter(|live| live.releases());
    let operation = operation.ok_or_else(ended)?;
    let options = operation.options.clone();
    operation.options.releases = false;
    draft.machine().check_owner(&options.owner)?;
    end_tenancy(draft);
    draft.revoke(false);
    if !options.keep_secrets {
        draft.effect(Effect::DropSecrets);
    }
    let gone = if options.keep_secrets { "tokens and key" } else { "tokens, key and secrets" };
    let disk = if options.releases { "is erased next" } else { "is as it was left" };
    let detail = format!("released: its {gone} are gone, and its disk {disk}");
    if !options.releases {
        draft.succeed(&detail);
    }
    draft.note(Stage::Agent, Outcome::Done, detail);
    Ok(())
}

/// Gives a free machine to an owner, or changes the selector of the one who has it.
pub fn allocate(draft: &mut Draft, allocation: Allocation, by: &str) -> Result<(), Refusal> {
    let (now, machine) = (draft.now, draft.machine());
    let held = machine.tenancy.allocation.as_mut().filter(|held| held.owner == allocation.owner);
    if let Some(held) = held {
        held.selector = allocation.selector;
        return Ok(());
    }
    if let Some(why) = machine.hindrance(now) {
        return Err(Refusal::broken(format!("it is {why}")));
    }
    let said = format!("{by} allocated it to {:?}", allocation.owner);
    // The owner's key may be the same as the one that the pool was installed with.
    (machine.tenancy.allocation, machine.keyed_provision) = (Some(allocation), None);
    draft.note(Stage::Power, Outcome::Done, said);
    Ok(())
}

pub fn undeclare(draft: &mut Draft) -> Result<(), Refusal> {
    let machine = draft.machine();
    let name = &machine.name;
    if machine.key.as_ref().is_some_and(|key| key.on_disk || !key.ended) {
        return Err(Refusal::invalid(format!(
            "{name} has an enrolled agent, which would go on getting tokens; run `rackboot machine release {name}` first"
        )));
    }
    // Its TPM may now be pinned to another, and no longer approves a key.
    machine.key.iter_mut().for_each(|key| key.tpm.pinned = None);
    draft.revoke_previous_key();
    draft.abort(Ending::Cancelled, "the machine was deleted", Belief::Nothing);
    draft.close_boot();
    draft.machine().declared = false;
    draft.machine().invitations.clear();
    draft.effect(Effect::DropSecrets);
    Ok(())
}

pub fn move_to(draft: &mut Draft, hardware: &MachineState, by: &str) {
    draft.abort(Ending::Cancelled, "the machine has new hardware", Belief::Nothing);
    draft.close_boot();
    draft.record.owns_macs = true;
    let machine = draft.machine();
    (machine.name, machine.macs) = (hardware.name.clone(), hardware.macs.clone());
    (machine.declared, machine.uuid) = (true, hardware.uuid.clone());
    (machine.boot_mode, machine.inspection) = (hardware.boot_mode, hardware.inspection.clone());
    machine.locked |= hardware.locked;
    machine.former_ids.extend(hardware.ids().filter(|id| *id != 0));
    let said = format!(
        "{by} gave the id {} to this hardware, with its secrets, key and history",
        machine.id
    );
    draft.note(Stage::Token, Outcome::Done, said);
    draft.effect(Effect::WakeAgent);
}

/// Keeps what the later state knew of disks: which are installed or locked, and whose they were.
pub fn restored(draft: &mut Draft, later: &MachineState, is_same_hardware: bool) {
    let machine = draft.machine();
    if later.lifecycle == Lifecycle::Installed && machine.lifecycle != Lifecycle::Installed {
        machine.enter(Lifecycle::Installed, "it was installed after the backup", later.since);
        machine.uuid.clone_from(&later.uuid);
    }
    if is_same_hardware && later.lifecycle == Lifecycle::Installed && later.since >= machine.since {
        machine.installed_from.clone_from(&later.installed_from);
    }
    // Its installer may be running, and must not pass for the system that the backup knew.
    if is_same_hardware && later.lifecycle == Lifecycle::Installing {
        machine.enter(
            Lifecycle::Failed,
            "a restore ended its install; check its disk",
            later.since,
        );
    }
    machine.held = machine.held.take().or_else(|| later.held.clone());
    if later.lifecycle == Lifecycle::Failed {
        machine.held.get_or_insert_with(|| {
            "an install failed after the backup; run `rackboot machine provision`".into()
        });
    }
    machine.locked |= later.locked;
    // A used machine boots before it is allocated, so this release came later.
    if is_same_hardware && later.is_used() && later.boots >= machine.boots {
        end_tenancy(draft);
    }
    if later.may_hold_an_owners_data() {
        draft.machine().tenancy.mark_used();
    }
}

pub fn restore_allocation(draft: &mut Draft, allocation: Option<Allocation>) {
    end_tenancy(draft);
    if allocation.is_some() {
        draft.machine().tenancy = Tenancy { allocation, ..Tenancy::default() };
    }
}

/// Whatever was issued or revoked after the backup stays so.
pub fn restore_credentials(draft: &mut Draft, later: MachineState) {
    let machine = draft.machine();
    // An invitation names the id that it was made for.
    machine.invitations = if machine.id == later.id { later.invitations } else { Vec::new() };
    (machine.boots, machine.presented, machine.revoked) =
        (later.boots, later.presented, later.revoked);
    (machine.key, machine.revoked_key) = (later.key, later.revoked_key);
    (machine.addresses, machine.instance) = (later.addresses, later.instance);
    machine.declared |= later.declared;
}
