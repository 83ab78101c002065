//! Which group and profile answer a request for a config.

use std::time::Duration;

use super::{Approved, Boot, ConfigKind, Lifecycle, MachineRecord, Plan, Policy, Refusal, Request};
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
    let machine = &record.machine;
    let operation = machine.live_operation(now).filter(|operation| {
        request.mac().is_none_or(|mac| operation.approval.excludes(snapshot, mac).is_none())
    });
    let installing = operation.is_some_and(|operation| operation.is_installing());
    let is_second_stage = request.labels.get("os").is_some_and(|os| os == "installed");
    let is_under_way = |boot: &&Boot| match boot.install {
        true => installing,
        false => boot.is_open(now) && !boot.ticket_spent,
    };
    let approved = record.boot().filter(is_under_way).and_then(|boot| boot.approved.clone());
    if let Some(approved) = approved.filter(|_| !is_second_stage) {
        return Plan::of_approved(snapshot, *approved);
    }

    let plan = Plan::choose(snapshot, policy, request, now)?;
    if !plan.install || (is_second_stage && plan.group.selector.contains_key("os")) {
        return Ok(plan);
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
        return Plan::of_candidate(
            snapshot,
            &operation.approval,
            candidate,
            declared.map(AsRef::as_ref),
        );
    }
    // An installed system may fetch the same config at each start.
    let came_by_network = record.boot().is_some_and(|boot| {
        // Refused its seed, the disk's cloud-init would take the machine for a new one.
        let may_still_run = !boot.left_behind && now < boot.started + INSTALLER_START;
        (boot.called_off && (may_still_run || !part.is_seed()))
            || (boot.scripted && !boot.install && may_still_run)
    });
    if machine.lifecycle == Lifecycle::Installed && !installing && !came_by_network {
        return Ok(plan);
    }
    Err(Refusal::denied(format!(
        "{plan} installs, and no provision is under way for it; run `rackboot machine provision`, or `rackboot render` to read the config"
    )))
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
