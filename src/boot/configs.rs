//! Which group and profile answer a request for a config.

use std::time::Duration;

use super::{
    Approved, Boot, Cause, ConfigKind, Lifecycle, MachineRecord, MachineRef, Placement, Plan,
    Policy, Refusal, Request, installers::drives_installer, looks_like_an_installer,
};
use crate::{model::Timestamp, snapshot::Snapshot};

/// By then, an installer that was called off has asked for its config, or never will.
const INSTALLER_START: Duration = Duration::from_secs(3600);

/// A live system and its installer often share a kernel, and only the config tells them apart. So a
/// boot that an operation began keeps its profile, and an installer's config needs an operation.
pub fn plan_for_config(
    snapshot: &Snapshot,
    policy: Policy,
    record: Option<&MachineRecord>,
    part: ConfigKind,
    request: &Request,
    now: Timestamp,
) -> Result<Plan, Refusal> {
    let Some(record) = record else { return Plan::choose(snapshot, policy, request, now) };
    let plan = plan_by_record(snapshot, policy, record, part, request, now)?;
    if plan.approved.is_some() && super::boots_ramdisk(&plan.profile.profile) {
        return Err(Refusal::denied(format!(
            "{plan} boots the ramdisk, which alone gets its configs; `rackboot render` shows them"
        )));
    }
    // Its request would not count, and so a disk would be written with no record of it.
    let does = match plan.install && plan.approved.is_some() {
        true => Some("installs"),
        false => ends_install(record, request, now).then_some("ends an install"),
    };
    match does.filter(|_| record.place(request) == Placement::Contradicted) {
        Some(does) => Err(Refusal::denied(format!(
            "{plan} {does}, and its config was asked for from another address"
        ))
        .because(Cause::OtherAddress)),
        None => Ok(plan),
    }
}

/// Whether this request is all that we will hear of an install's end. One with a ticket reports by that.
fn ends_install(record: &MachineRecord, request: &Request, now: Timestamp) -> bool {
    request.is_second_stage()
        && record.machine.live_operation(now).is_some_and(|live| live.is_installing())
        && !record.boot().is_some_and(Boot::was_approved_with_ticket)
}

fn plan_by_record(
    snapshot: &Snapshot,
    policy: Policy,
    record: &MachineRecord,
    part: ConfigKind,
    request: &Request,
    now: Timestamp,
) -> Result<Plan, Refusal> {
    let machine = &record.machine;
    let operation = machine.live_operation(now).filter(|operation| {
        request.mac().is_none_or(|mac| operation.approval.excludes(snapshot, mac).is_none())
    });
    let installing = operation.is_some_and(|operation| operation.is_installing());
    let is_second_stage = request.is_second_stage();
    let is_under_way = |boot: &&Boot| match boot.install {
        true => installing,
        false => boot.is_open(now) && !boot.ticket_spent,
    };
    let approved = record.boot().filter(is_under_way).and_then(|boot| boot.approved.clone());
    if let Some(approved) = approved.filter(|_| !is_second_stage) {
        let is_rescue = record.boot().is_some_and(|boot| boot.rescue);
        return spare_disk(snapshot, record, is_rescue, Plan::of_approved(snapshot, *approved)?);
    }

    let plan = Plan::choose(snapshot, policy, request, now)?;
    if is_second_stage && plan.group.selector.contains_key("os") {
        return Ok(plan);
    }
    let running =
        record.boot().filter(|boot| !boot.left_behind && now < boot.started + INSTALLER_START);
    let has_kernel =
        running.is_some_and(|boot| boot.called_off || (boot.scripted && !boot.install));
    // An installer from a disc has no boot on record, and may be as late.
    let lapsed = machine.operation.as_ref().filter(|_| operation.is_none());
    let may_have_disc = machine.called_off.is_some_and(|at| now < at + INSTALLER_START)
        || lapsed.is_some_and(|lapsed| lapsed.awaits_script() && lapsed.approval.may_install());
    // Refused its seed, the disk's cloud-init would take the machine for a new one.
    let is_disks_seed = part.is_seed() && !has_kernel && !may_have_disc;
    let is_installers = |plan: &Plan| drives_installer(snapshot, &plan.profile, part);
    if !plan.install {
        let is_ordered = operation.is_some_and(|operation| {
            operation.awaits_script() && operation.approval.profiles.contains_key(&plan.profile.key)
        });
        // The kernel of a boot that was called off would act on whichever config it got.
        let is_late = running.is_some_and(|boot| {
            let is_anothers = boot.profile != plan.profile.key && !part.is_seed();
            boot.called_off && (is_anothers || looks_like_an_installer(snapshot, &plan.profile))
        });
        return match is_late && !is_ordered {
            true => Err(Refusal::denied(format!(
                "its boot was called off, so it does not get {plan}; restart it"
            ))),
            false if is_disks_seed => {
                let is_spared = machine.locked && looks_like_an_installer(snapshot, &plan.profile);
                Ok(Plan { is_inert: is_spared && is_installers(&plan), ..plan })
            }
            false => spare_disk(snapshot, record, false, plan),
        };
    }
    // An installer may also be started from a disc, and ask for its config with no script.
    if let Some(operation) = operation.filter(|operation| installing || operation.awaits_script())
        && let Some(candidate) = operation.approval.candidates.iter().find(|candidate| {
            candidate.install
                && candidate.group == plan.group.key
                && candidate.profile == plan.profile.key
        })
    {
        let declared = request.mac().and_then(|mac| snapshot.machines.by_mac(mac));
        let declared = declared.map(AsRef::as_ref);
        let plan = Plan::of_candidate(snapshot, &operation.approval, candidate, declared)?;
        let may_be_disks = machine.lifecycle == Lifecycle::Installed && !is_installers(&plan);
        return Ok(Plan { from_disc: operation.awaits_script() && !may_be_disks, ..plan });
    }
    // An installed system may fetch its config at each start, but a disc could ask for it too.
    let is_disks_own = is_disks_seed
        || !(has_kernel
            || may_have_disc
            || machine.locked
            || record.boot().is_some_and(|boot| boot.called_off));
    if machine.lifecycle == Lifecycle::Installed && !installing && is_disks_own {
        let is_inert = is_installers(&plan);
        if !is_inert || part.is_seed() {
            return Ok(Plan { is_inert, ..plan });
        }
    }
    Err(Refusal::denied(format!(
        "{plan} installs, and no provision is under way for it; run `rackboot machine provision`, or `rackboot render` to read the config"
    )))
}

/// A request that names no machine gets an installer's own config only as part of the install that
/// began at its address. `booting` is the machine that last asked for its script there.
pub fn plan_for_nameless_config(
    snapshot: &Snapshot,
    plan: Plan,
    part: ConfigKind,
    booting: Option<&MachineRecord>,
    now: Timestamp,
) -> Result<Plan, Refusal> {
    let installing = booting.filter(|record| {
        record.machine.live_operation(now).is_some_and(|live| live.is_installing())
    });
    let approved = installing.and_then(|record| record.boot()?.approved.clone());
    match approved.filter(|approved| approved.candidate.profile == plan.profile.key) {
        Some(approved) => Plan::of_approved(snapshot, *approved),
        None if drives_installer(snapshot, &plan.profile, part) => Err(Refusal::denied(format!(
            "{plan} installs, and the request for its {part} names no machine that is being provisioned; add mac=..."
        ))),
        None => Ok(plan),
    }
}

/// Refuses a locked machine or a rescue boot whatever could install, since a template may have been
/// edited after the order.
fn spare_disk(
    snapshot: &Snapshot,
    record: &MachineRecord,
    is_rescue: bool,
    plan: Plan,
) -> Result<Plan, Refusal> {
    let why = match (record.machine.locked, is_rescue) {
        (true, _) => "it is locked; see `rackboot machine unlock`",
        (_, true) => "this is a rescue boot; see `rackboot machine provision`",
        _ => return Ok(plan),
    };
    match looks_like_an_installer(snapshot, &plan.profile) {
        true => Err(Refusal::denied(format!("{plan} looks like an installer, and {why}"))),
        false => Ok(plan),
    }
}

/// What a ticket fetches now. An order's ticket is void once its hardware is not that machine.
pub fn plan_for_ticket_config(
    snapshot: &Snapshot,
    record: &MachineRecord,
    boot: &Boot,
    now: Timestamp,
) -> Result<Plan, Refusal> {
    let machine = &record.machine;
    let is_ordered = boot.approved.is_some() && boot.armed.is_some();
    let is_gone = machine.declared && MachineRef::of_record(snapshot, machine).declared.is_none();
    let why = match machine.live_operation(now).filter(|live| live.is_installing()) {
        Some(live) => boot.request().mac().and_then(|mac| live.approval.excludes(snapshot, mac)),
        None => (is_ordered && is_gone).then(|| format!("{} is no longer declared", machine.name)),
    };
    match why {
        Some(why) => Err(Refusal::denied(format!("{why}; give the order again"))),
        None => spare_disk(snapshot, record, boot.rescue, plan_for_ticket(snapshot, boot)?),
    }
}

/// A ticket's configs come from the group and profile that its script came from.
pub fn plan_for_ticket(snapshot: &Snapshot, boot: &Boot) -> Result<Plan, Refusal> {
    if let Some(approved) = &boot.approved {
        return Plan::of_approved(snapshot, Approved::clone(approved));
    }
    let plan = Plan::by_names(snapshot, &boot.group, &boot.profile)?;
    if plan.profile.profile.rackboot.install && !boot.install && boot.scripted {
        return Err(Refusal::denied(format!(
            "{plan} has become an installer since this boot began; run `rackboot machine provision`"
        )));
    }
    Ok(plan)
}
