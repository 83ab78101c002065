//! Working out what an order approves, before anything is stored or any power is cut.

use std::sync::Arc;

use super::{
    Approval, Cause, DiskChoice, EraseOrder, Lookup, MachineRecord, MachineRef, Plan, Policy,
    Refusal, Request, SecretAccess,
    disk_rules::fix_with_disk,
    hardware::shared_hardware,
    looks_like_an_installer,
    plan::group_named,
    ramdisk::{RAMDISK_PROFILE, bare_profile},
    select::{check_install, label_sets, select},
};
use crate::{
    model::{DiskSelector, Timestamp},
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

/// Each is stored with the operation.
const MOST_CANDIDATES: usize = 4096;

/// The request that a machine is likely to make: its MAC, and what it last said of itself.
pub fn likely_request(subject: &MachineRef, record: Option<&MachineRecord>) -> Request {
    let last = record.and_then(|record| match &record.machine.reported {
        reported if reported.is_empty() => {
            record.boot().filter(|boot| boot.scripted).map(|boot| boot.request())
        }
        reported => Some(Request { labels: reported.clone(), ..Request::default() }),
    });
    let is_own = |request: &Request| request.mac().is_some_and(|mac| subject.macs.contains(&mac));
    last.filter(is_own).unwrap_or_else(|| by_mac_alone(subject))
}

fn by_mac_alone(subject: &MachineRef) -> Request {
    subject.macs.first().map_or_else(Request::default, |mac| Request::for_mac(*mac))
}

/// An approval that has no candidates yet.
fn approval_for(snapshot: &Snapshot, subject: &MachineRef, now: Timestamp) -> Approval {
    let group = select(snapshot, &by_mac_alone(subject), now).ok();
    Approval {
        clearance: Some(SecretAccess::to(group.map(|group| group.key.clone()))),
        hardware: Some(subject.hardware()),
        ..Approval::default()
    }
}

fn locked(subject: &MachineRef, plan: &Plan) -> Refusal {
    Refusal::denied(format!(
        "it is locked, and {plan} writes to its disk; if you mean that, run `rackboot machine unlock {}`",
        subject.name
    ))
}

/// Lists every group that the machine's request could choose. Also returns the plan that it is
/// expected to choose, unless only what it has yet to report can say.
pub fn approve_provision(
    snapshot: &Snapshot,
    policy: Policy,
    (subject, record): (&MachineRef, &MachineRecord),
    lookup: &dyn Lookup,
    now: Timestamp,
) -> Result<(Approval, Option<Plan>), Refusal> {
    let request = likely_request(subject, Some(record));
    let expected = Plan::choose(snapshot, policy, &request, now).and_then(Plan::require_boot);
    let best = expected.as_ref().ok().map(|plan| &*plan.group);
    let rivals = snapshot.groups.could_outrank(best, &label_sets(snapshot, &request)?);
    if rivals.len() > MOST_CANDIDATES {
        return Err(Refusal::invalid(format!(
            "any of {} groups could match what it will report; boot it once, or select its group by MAC",
            rivals.len()
        )));
    }
    let plan_of = |group: &&Arc<GroupEntry>| {
        let mut request = request.clone();
        request.labels.extend(group.selector.clone());
        Plan::of_group(snapshot, policy, (*group).clone(), &request, now)?.require_boot()
    };
    let mut plans: Vec<_> = rivals.iter().flat_map(plan_of).collect();
    let expected = match expected {
        Err(refusal) if refusal.cause == Some(Cause::NoGroup) && !plans.is_empty() => None,
        expected => Some(expected?),
    };
    if let Some(plan) = &expected {
        shared_hardware(snapshot, lookup, &plan.group, &request)?.map_or(Ok(()), Err)?;
    }
    plans.extend(expected.clone());
    if plans.iter().any(|plan| plan.install) {
        check_install(snapshot, &request)?;
    }
    if record.machine.locked {
        let writes = |plan: &Plan| plan.install || looks_like_an_installer(snapshot, &plan.profile);
        if let Some(plan) = expected.as_ref().or(plans.first()).filter(|plan| writes(plan)) {
            return Err(locked(subject, plan));
        }
        plans.retain(|plan| !writes(plan));
    }

    let mut approval = approval_for(snapshot, subject, now);
    approval.under_lock = record.machine.locked;
    for plan in plans {
        let machine = (subject.declared.as_deref(), record);
        let approved = match fix_with_disk(snapshot, &plan, machine, &request) {
            Ok(approved) => approved,
            Err(refusal) if expected.as_ref().is_none_or(|own| own.group.key == plan.group.key) => {
                return Err(refusal);
            }
            // If the machine's request chooses this group after all, it is not approved.
            Err(_) => continue,
        };
        approval.profiles.insert(approved.candidate.profile.clone(), approved.fixed);
        approval.candidates.push(approved.candidate);
    }
    Ok((approval, expected))
}

/// One boot of a named profile, with the metadata of the machine's own group.
pub fn approve_rescue(
    snapshot: &Snapshot,
    (subject, record): (&MachineRef, &MachineRecord),
    profile: &str,
    now: Timestamp,
) -> Result<(Approval, Option<Plan>), Refusal> {
    let entry = snapshot.profiles.get(profile).ok_or_else(|| {
        Refusal::absent(format!("no profile is named {profile:?}; see `rackboot profile list`"))
    })?;
    if entry.profile.rackboot.install || looks_like_an_installer(snapshot, entry) {
        return Err(Refusal::invalid(format!(
            "profile {profile:?} installs to disk; choose one that does not, or run `rackboot machine provision`"
        )));
    }
    let group = match select(snapshot, &likely_request(subject, Some(record)), now) {
        Err(refusal) if refusal.cause == Some(Cause::NoGroup) => group_named(snapshot, "")?,
        group => group?,
    };
    let plan = Plan::new(group, entry.clone()).require_boot()?;
    let mut approved = plan.fix(snapshot, subject.declared.as_deref());
    approved.candidate.requires.clear();
    let mut approval = approval_for(snapshot, subject, now);
    approval.keep_only(approved);
    Ok((approval, Some(plan)))
}

/// An inspection; or an erase, of the disks that `erase` names, and by firmware if it says so.
pub fn approve_ramdisk(
    snapshot: &Snapshot,
    (subject, record): (&MachineRef, &MachineRecord),
    erase: Option<(&[DiskSelector], bool)>,
    now: Timestamp,
) -> Result<(Approval, Option<Plan>), Refusal> {
    // A request must not choose the kernel's arguments.
    let mut labels = likely_request(subject, Some(record)).labels;
    labels.retain(|label, _| label == "arch");
    let hardware = record.machine.hardware();
    labels.extend(hardware.map(|hardware| ("arch".into(), hardware.arch.clone())));
    labels.extend(subject.declared.iter().flat_map(|machine| machine.labels.clone()));
    let (key, profile) = (RAMDISK_PROFILE.into(), bare_profile(&labels));
    let entry = ProfileEntry { key, file: String::new(), profile };
    let plan = Plan::new(group_named(snapshot, "")?, entry.into());
    let (mut approved, mut approval) =
        (plan.fix(snapshot, None), approval_for(snapshot, subject, now));
    if let Some((selectors, secure)) = erase {
        let mut order = EraseOrder {
            secure,
            was_inspected: hardware.is_some(),
            system: record.machine.system_disk.as_deref().cloned(),
            ..EraseOrder::default()
        };
        for selector in selectors {
            let mut choice = DiskChoice::by(Some(selector.clone()));
            choice.pin(hardware).map_err(Refusal::invalid)?;
            order.disks.push(choice);
        }
        let known = hardware.iter().flat_map(|hardware| &hardware.storage.disks);
        order.expected =
            known.filter(|disk| disk.is_fixed()).map(|disk| disk.without_contents()).collect();
        (approved.candidate.disk, approval.erase) = (order.describe(), Some(order));
    }
    approval.keep_only(approved);
    Ok((approval, Some(plan)))
}
