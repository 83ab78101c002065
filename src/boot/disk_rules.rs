//! Whether the catalog leaves any doubt about the disk that an install will write.

use std::collections::BTreeSet;

use super::{
    Approved, ConfigKind, DiskChoice, MachineRecord, Plan, Refusal, Request, select::label_sets,
};
use crate::{
    model::{Hardware, Machine},
    snapshot::{ProfileEntry, Snapshot},
};

/// The keys of `rackboot` that a profile's templates read.
fn rackboot_keys<'a>(snapshot: &'a Snapshot, profile: &ProfileEntry) -> BTreeSet<&'a str> {
    let named = ConfigKind::TEMPLATED.into_iter().filter(|part| part.source(profile).is_some());
    let templates = named.filter_map(|part| part.template(snapshot, profile).ok()?);
    templates.flat_map(|template| template.rackboot_keys(snapshot)).collect()
}

/// Whether the disk is chosen while the machine boots, from those that it then has.
pub fn chooses_disk_at_boot(snapshot: &Snapshot, profile: &ProfileEntry) -> bool {
    profile.profile.rackboot.image.is_some()
        || rackboot_keys(snapshot, profile).contains("disk_script")
}

/// What an order for `plan` fixes, with the disk that the machine's inspection shows it to mean.
pub(super) fn fix_with_disk(
    snapshot: &Snapshot,
    plan: &Plan,
    (declared, record): (Option<&Machine>, &MachineRecord),
    request: &Request,
) -> Result<Approved, Refusal> {
    let mut approved = plan.fix(snapshot, declared);
    if !plan.install {
        return Ok(approved);
    }
    let (keys, choice) = (rackboot_keys(snapshot, &plan.profile), &mut approved.candidate.choice);
    if declared.is_none_or(|machine| machine.disk.is_none()) {
        check_ties(snapshot, plan, choice, request)?;
        check_label(
            declared.filter(|_| !keys.contains("labels") && !keys.contains("*")),
            plan,
            choice,
        )?;
    }
    let at_boot = chooses_disk_at_boot(snapshot, &plan.profile);
    let needs_path = keys.contains("disk") || (choice.outranks_metadata && !at_boot);
    if !at_boot && !needs_path {
        return Ok(approved);
    }
    let is_installer = plan.profile.profile.rackboot.image.is_none();
    let is_left_to_it = |known: &&Hardware| is_installer && choice.is_unlisted_path(&known.storage);
    let hardware = record.machine.hardware().filter(|known| !is_left_to_it(known));
    choice.pin(hardware).map_err(Refusal::invalid)?;
    if needs_path && choice.path(None).is_none() {
        return Err(Refusal::invalid(match &choice.pinned {
            Some(disk) => format!(
                "{plan} needs a path for {disk}, which has none that lasts; give `disk` as a path"
            ),
            None => format!(
                "{plan} needs the path of its disk, and its disks are not known; run `rackboot machine inspect` first"
            ),
        }));
    }
    approved.candidate.disk = match choice.describe() {
        unknown if unknown.is_empty() => "its only fixed disk".into(),
        known => known,
    };
    Ok(approved)
}

/// A group that was added to change one machine's disk may lose to one that is no broader.
fn check_ties(
    snapshot: &Snapshot,
    plan: &Plan,
    choice: &DiskChoice,
    request: &Request,
) -> Result<(), Refusal> {
    let rivals = snapshot.groups.as_specific_as(&plan.group, &label_sets(snapshot, request)?);
    for rival in rivals.iter().filter(|rival| rival.group.profile == plan.profile.key) {
        let theirs = DiskChoice::of(&plan.profile.profile, &rival.group, None).selector;
        if let Some(theirs) = theirs.filter(|theirs| Some(theirs) != choice.selector.as_ref()) {
            return Err(Refusal::invalid(format!(
                "it matches group {:?} and, as closely, group {:?}, whose disk is {theirs}; put `disk` in the machine's file, or make one selector longer",
                plan.group.key, rival.key
            )));
        }
    }
    Ok(())
}

/// A label is not a selector, and this one looks as if it was meant as one.
fn check_label(machine: Option<&Machine>, plan: &Plan, choice: &DiskChoice) -> Result<(), Refusal> {
    let label = machine.and_then(|machine| machine.labels.get("disk"));
    let is_ignored = |path: &&String| {
        path.starts_with("/dev/")
            && choice.path(None).as_ref() != Some(path)
            && !plan.group.selector.contains_key("disk")
    };
    label.filter(is_ignored).map_or(Ok(()), |path| {
        Err(Refusal::invalid(format!(
            "it has the label disk={path}, which {plan} does not read; write `disk: {path}` in the machine's file, or rename the label"
        )))
    })
}
