//! What the ramdisk reports, and the disks that an installer offers.

use std::time::Duration;

use super::{
    Effect, InstallerReport, boots,
    draft::{Belief, Draft},
    orders::ended,
};
use crate::{
    boot::{
        Ending, Inspection, Lifecycle, Operation, OperationKind, Refusal, Tenancy, image_configs,
    },
    model::{
        EventKind, Hardware, ImageLayout, Outcome, PhysicalDisk, Stage, Storage,
        ramdisk::{Erasure, Report},
    },
};

/// A report that says nothing new is stored only this often.
const HEARTBEAT: Duration = Duration::from_secs(20);
const MOST_CHANGES: usize = 64;

/// The live operation, if `boot` is its own.
fn operation_of<'a>(draft: &'a mut Draft, boot: &str) -> Result<&'a mut Operation, Refusal> {
    let record = &draft.record;
    let own = record.boot().filter(|own| own.id == boot && record.is_current(own));
    own.filter(|own| own.approved.is_some() && !own.called_off).ok_or_else(ended)?;
    draft.live().filter(|live| live.has_script()).ok_or_else(ended)
}

/// `layout` is that of the operation's image. The ramdisk may say anything twice.
pub fn report(
    draft: &mut Draft,
    boot: &str,
    report: Report,
    layout: Option<&ImageLayout>,
) -> Result<(), Refusal> {
    let now = draft.now;
    // An image that is whole counts, though the server has not heard from its ramdisk for long.
    let is_image = |boot: &crate::boot::Boot| boot.install && boot.is_ramdisk() && boot.called_off;
    if matches!(report, Report::Done(_)) && draft.record.boot().is_some_and(is_image) {
        return boots::report(draft, boot, InstallerReport::Installed);
    }
    let operation = operation_of(draft, boot)?;
    if !operation.uses_ramdisk() {
        return Err(Refusal::invalid("this boot is not the ramdisk's"));
    }
    if now.since(operation.step_since) >= HEARTBEAT {
        operation.step_since = now;
    }
    let (kind, work) = (operation.kind, &mut operation.work);
    let is_ready = !work.disks.is_empty() || work.covers_all;
    match report {
        Report::Started => draft.record.boot.iter_mut().for_each(|boot| boot.config_fetched = true),
        Report::Inspected(hardware) if kind == OperationKind::Inspect => {
            inspected(draft, *hardware)
        }
        Report::Found { .. } if work.is_writing => {}
        Report::Found { storage, is_uefi } if kind != OperationKind::Inspect => {
            if let Err(cause) = choose(operation, &storage, layout.map(|own| (own, is_uefi))) {
                fail(draft, &cause);
            }
        }
        Report::Ready if work.is_writing => {}
        Report::Ready if is_ready => begin(draft),
        Report::Progress(words) if words == work.progress => {}
        Report::Progress(words) => {
            work.progress.clone_from(&words);
            draft.note(EventKind::Progress, Outcome::Done, words);
        }
        Report::Erased(erasure) if work.erased.contains(&erasure) => {}
        Report::Erased(erasure) if work.is_writing && work.disks.contains(&erasure.disk) => {
            work.erased.push(erasure.clone());
            draft.note(
                EventKind::Progress,
                Outcome::Done,
                format!("erased {}", words_for(&erasure)),
            );
        }
        Report::Done(disks) if work.is_writing => {
            note_contents(draft, disks);
            return match kind {
                OperationKind::Erase => erased(draft),
                _ => boots::report(draft, boot, InstallerReport::Installed),
            };
        }
        Report::Failed(cause) => fail(draft, &cause),
        _ => return Err(Refusal::invalid("the ramdisk's report is out of turn")),
    }
    Ok(())
}

fn fail(draft: &mut Draft, cause: &str) {
    let Some(operation) = draft.live() else { return };
    let reason = match operation.work.has_begun || operation.kind == OperationKind::Inspect {
        true => cause.into(),
        false => format!("{cause}. No disk was written"),
    };
    let said = operation.with_damage(&reason);
    let stage = if operation.uses_ramdisk() { Stage::Ramdisk } else { Stage::Install };
    draft.abort(Ending::Failed, &reason, Belief::Nothing);
    draft.note(stage, Outcome::Failed, said);
}

fn choose(
    operation: &mut Operation,
    storage: &Storage,
    image: Option<(&ImageLayout, bool)>,
) -> Result<(), String> {
    let Operation { approval, work, .. } = operation;
    if let Some(order) = &approval.erase {
        (work.disks, work.covers_all) = order.choose(storage)?;
        return Ok(());
    }
    let found = approval.candidates.first_mut().zip(approval.profiles.values().next());
    let (candidate, fixed) = found.ok_or("its operation is damaged")?;
    let disk = candidate.choice.choose(storage)?;
    if let Some(source) = &fixed.profile.rackboot.image {
        let (layout, is_uefi) = image.ok_or("its image is not ready")?;
        let configs = image_configs(&fixed.profile);
        let fits = layout.check_configs(configs).and(layout.check_fit(&disk, configs));
        fits.and(layout.check_firmware(is_uefi))
            .map_err(|fault| format!("the image {} {fault}", source.asset()))?;
        let mut others = storage.disks.iter().filter(|other| other.name != disk.name);
        if let Some((other, twin)) = others.find_map(|it| Some((it, layout.twin_on(it, configs)?)))
        {
            let selector = match other.stable_path().filter(|_| other.serial.is_empty()) {
                Some(path) => path.into(),
                None => format!("serial={}", other.serial),
            };
            return Err(format!(
                "{other} has the {} filesystem {:?}, which the new system could take for its own; erase that disk with `rackboot machine erase NAME --disk {selector}`",
                twin.kind, twin.label
            ));
        }
    }
    // A later try must find the same one, since this one may be half written.
    let is_lasting = !disk.serial.is_empty() || disk.stable_path().is_some();
    (candidate.disk, candidate.choice.pinned) =
        (disk.to_string(), is_lasting.then(|| disk.clone()));
    work.disks = vec![disk];
    Ok(())
}

/// An installer asks which disk to write. A refusal ends its operation, with the record as it was.
pub fn disks_offered(draft: &mut Draft, boot: &str, storage: &Storage) -> Result<(), Refusal> {
    boots::adopt_disc(draft);
    let operation = operation_of(draft, boot)?;
    if !operation.is_installing() || operation.uses_ramdisk() {
        return Err(ended());
    }
    let choice = operation.approval.shown().map(|candidate| &candidate.choice);
    let is_unlisted = choice.is_some_and(|choice| choice.is_unlisted_path(storage));
    match if is_unlisted { Ok(()) } else { choose(operation, storage, None) } {
        Ok(()) => {
            operation.work.has_begun = true;
            let disk = operation.work.disks.first().cloned();
            draft.machine().system_disk = disk.map(Box::new);
        }
        Err(cause) => {
            // It asks before it writes, so only an earlier try can have.
            operation.work.has_begun |= operation.tries > 1;
            operation.config_served = operation.work.has_begun;
            fail(draft, &cause);
        }
    }
    Ok(())
}

/// Whether an erase takes the system that the machine had.
pub fn takes_system(operation: &Operation, system: Option<&PhysicalDisk>) -> bool {
    let mut disks = operation.work.disks.iter();
    operation.work.covers_all || system.is_some_and(|system| disks.any(|disk| disk.is_same(system)))
}

/// The last check before the first write.
fn begin(draft: &mut Draft) {
    let (now, system) = (draft.now, draft.machine().system_disk.clone());
    let Some(operation) = draft.live() else { return };
    (operation.work.has_begun, operation.work.is_writing, operation.step_since) = (true, true, now);
    if operation.kind != OperationKind::Erase {
        let disk = operation.work.disks.first().cloned();
        draft.machine().system_disk = disk.map(Box::new);
    } else if takes_system(operation, system.as_deref()) {
        draft.enter(Lifecycle::Discovered, "an erase has begun");
        draft.drop_key();
        let machine = draft.machine();
        (machine.revoked, machine.keyed_provision) = (machine.boots - 1, None);
        (machine.system_disk, machine.tenancy.erased) = (None, true);
        machine.held =
            Some("only some of its disks were erased; run `rackboot machine provision`".into());
        draft.effect(Effect::WakeAgent);
    } else if system.is_none() && draft.machine().lifecycle == Lifecycle::Installed {
        let said = "it is not known which disk has its system, so it still counts as installed; if that is this disk, provision it";
        draft.note(EventKind::Progress, Outcome::Warning, said);
    }
}

fn words_for(Erasure { disk, method }: &Erasure) -> String {
    format!("{disk} by {}", method.name())
}

/// The ramdisk has stopped, so whatever asks next is another system.
fn finish(draft: &mut Draft, detail: String) {
    draft.succeed(&detail);
    boots::leave_boot(draft);
    draft.note(Stage::Ramdisk, Outcome::Done, detail);
}

fn erased(draft: &mut Draft) -> Result<(), Refusal> {
    let work = draft.live().ok_or_else(ended)?.work.clone();
    if work.erased.len() != work.disks.len() {
        return Err(Refusal::invalid("the ramdisk has not erased every disk"));
    }
    let detail = match Vec::from_iter(work.erased.iter().map(words_for)).join(", ") {
        none if none.is_empty() => "it has no fixed disk to erase".into(),
        all => format!("erased and verified: {all}"),
    };
    if work.covers_all {
        draft.enter(Lifecycle::Discovered, "its disks were erased");
        let machine = draft.machine();
        let allocation = machine.tenancy.allocation.take();
        machine.tenancy = Tenancy { allocation, erased: true, ..Tenancy::default() };
        (machine.held, machine.predecessor) = (None, None);
    }
    finish(draft, detail);
    Ok(())
}

/// So that `machine show` does not list what is gone.
fn note_contents(draft: &mut Draft, disks: Vec<PhysicalDisk>) {
    let known =
        draft.machine().inspection.iter_mut().flat_map(|own| &mut own.hardware.storage.disks);
    for known in known {
        if let Some(disk) = disks.iter().find(|disk| disk.is_same(known)) {
            known.contents.clone_from(&disk.contents);
        }
    }
}

pub fn identified(draft: &mut Draft, operation: &str, hardware: Hardware) -> Result<(), Refusal> {
    draft
        .live_with_id(operation)
        .filter(|live| live.approval.sought.is_some())
        .ok_or_else(ended)?;
    let macs = Vec::from_iter(draft.machine().macs.iter().map(ToString::to_string)).join(", ");
    let said = format!("its BMC was found in the host that has {macs}, and its file now says so");
    draft.note(Stage::Script, Outcome::Done, said);
    inspected(draft, hardware);
    Ok(())
}

fn inspected(draft: &mut Draft, hardware: Hardware) {
    let (at, restarts) = (draft.now, draft.live().is_some_and(|live| live.work.was_running));
    let machine = draft.machine();
    let earlier = machine.hardware().map(|earlier| hardware.changes_since(earlier));
    let mut changes = earlier.clone().unwrap_or_default();
    changes.truncate(MOST_CHANGES);
    machine.system_disk.take_if(|own| !hardware.storage.disks.iter().any(|disk| disk.is_same(own)));
    // Its restart may be a network boot, which nobody meant to install.
    let has_data = hardware.storage.disks.iter().any(|disk| !disk.contents.is_empty());
    if restarts && has_data && machine.lifecycle == Lifecycle::Discovered {
        let why = "it was running, and its disks hold data; run `rackboot machine provision`";
        machine.held.get_or_insert(why.into());
    }
    (machine.boot_mode, machine.forced_mode) = match machine.forced_mode {
        None => (serde_json::from_value(hardware.firmware.mode.as_str().into()).ok(), None),
        forced => (machine.boot_mode, forced),
    };
    let detail = match earlier.map(|changes| changes.len()) {
        None => format!("inspected: {}", hardware.summary()),
        Some(0) => format!("inspected, and nothing has changed: {}", hardware.summary()),
        Some(1) => format!("inspected, and a part has changed: {}", hardware.summary()),
        Some(count) => format!("inspected, and {count} parts have changed: {}", hardware.summary()),
    };
    machine.inspection = Some(Inspection { at, hardware, changes: changes.clone() }.into());
    draft.effect(Effect::Inspected);
    changes.iter().for_each(|change| draft.note(EventKind::Progress, Outcome::Warning, change));
    finish(draft, detail);
}
