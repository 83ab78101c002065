//! A boot's requests: its script, its configs and its installer's report.

use std::time::Duration;

use super::{
    ConfigByMac, InstallerReport, NewBoot,
    draft::{Belief, DISK_INVITATION, Draft},
    orders::ended,
    rivals,
};
use crate::{
    boot::{
        Action, AgentRole, Approval, Approved, Boot, Candidate, ConfigKind, Decision, Ending,
        Invitation, Lifecycle, MachineState, Operation, OperationKind, OrderedHardware, Placement,
        Plan, Previous, Reach, Refusal, Request, SecretAccess, Step, boots_ramdisk,
    },
    model::{EventKind, Outcome, Stage},
    token::Purpose,
};

/// An address that took a boot which installs nothing has this long to fetch its configs.
const LIVE_BOOT: Duration = Duration::from_secs(3600);

/// Carries out the decision on a request for the script.
pub fn script(draft: &mut Draft, decision: &Decision, request: &Request, new: NewBoot) {
    if Reach::of_script(&draft.record, request, draft.now) != Reach::Everything {
        return;
    }
    let reason = &decision.reason;
    match &decision.action {
        Action::Refuse(..) => {}
        // The machine may have turned to another of its cards, and so to another of our addresses.
        Action::Boot(plan) if plan.retry => {
            let boot = draft.record.boot.as_mut().filter(|boot| boot.claimant != request.peer);
            if let Some(boot) = boot {
                (boot.claimant, boot.base_url) = (request.peer, request.base_url.clone());
            }
        }
        Action::Boot(plan) => match &plan.approved {
            Some(approved) => ordered_boot(draft, plan, approved, reason, request, new),
            None => {
                draft.end_restarted_live_boot();
                begin(draft, plan, request, new);
            }
        },
        Action::LocalDisk => {
            draft.end_restarted_live_boot();
            leave_boot(draft);
        }
        Action::GiveUp => draft.abort(Ending::Failed, reason, Belief::DiskUnknown),
        Action::Unapproved => {
            draft.abort(Ending::Failed, reason, Belief::Nothing);
            draft.machine().reported = request.labels.clone();
        }
        Action::Contested => {
            draft.machine().addresses.admitted.clear();
            let Some(boot) = &mut draft.record.boot else { return };
            (boot.closed, boot.revoked) = (true, true);
            if !boot.rescue {
                draft.drop_key();
            }
            if draft.live().is_some_and(|operation| operation.step == Step::Booting) {
                draft.abort(Ending::Failed, reason, Belief::DiskUnknown);
            }
        }
    }
}

fn begin<'a>(draft: &'a mut Draft, plan: &Plan, request: &Request, new: NewBoot) -> &'a mut Boot {
    let machine = draft.machine();
    machine.uuid = request.uuid().map(|uuid| uuid.to_string()).or(machine.uuid.take());
    machine.reported.clear();
    machine.called_off = None;
    machine.addresses.admitted.clear();
    let boot = draft.begin_boot((&plan.group.key, &plan.profile.key), request, new);
    (boot.scripted, boot.install) = (true, plan.install);
    boot
}

/// A boot under the live operation, or under a new one if the install is automatic.
fn ordered_boot(
    draft: &mut Draft,
    plan: &Plan,
    approved: &Approved,
    reason: &str,
    request: &Request,
    new: NewBoot,
) {
    let number = draft.machine().boots + 1;
    let (clearance, is_rescue) = begin_try(draft, approved, reason, (&new.id, number));
    let boot = begin(draft, plan, request, new);
    (boot.armed, boot.approved, boot.rescue) =
        (clearance, Some(approved.clone().into()), is_rescue);
    admit(draft, request);
    draft.invite_disk();
    if !plan.install
        && !ConfigKind::any_main(&plan.profile)
        && !boots_ramdisk(&plan.profile.profile)
    {
        draft.succeed("it has its script");
    }
}

/// An address that nothing places, and that has taken part in an operation, may finish its boot
/// after the operation has ended. After an install, that is the disk's first boot.
fn admit(draft: &mut Draft, request: &Request) {
    let (now, is_unknown) = (draft.now, draft.record.place(request) == Placement::Unknown);
    let live = draft.live().filter(|live| live.expects_requests());
    let span =
        live.map(|live| if live.approval.may_install() { DISK_INVITATION } else { LIVE_BOOT });
    let addresses = &mut draft.machine().addresses;
    if let (Some(peer), Some(span), Some(_)) = (request.peer, span, &request.whereabouts)
        && is_unknown
        && !addresses.admits(Some(peer), now)
    {
        addresses.admit(peer, now + span);
    }
}

/// An installer that had no script has been heard from, so its boot becomes the operation's.
pub fn adopt_disc(draft: &mut Draft) {
    let awaits = draft.live().is_some_and(|operation| operation.awaits_script());
    let boot = draft.record.boot().filter(|boot| awaits && boot.is_from_disc()).cloned();
    if let Some(Boot { approved: Some(approved), id, number, .. }) = boot {
        let reason = "its installer had no script, as when it comes from a disc";
        begin_try(draft, &approved, reason, (&id, number));
        draft.note(EventKind::Install, Outcome::Done, reason);
    }
}

/// Moves the operation on to a boot with this id and number. Returns its clearance, and whether it
/// is a rescue.
fn begin_try(
    draft: &mut Draft,
    approved: &Approved,
    reason: &str,
    (id, number): (&str, i64),
) -> (Option<SecretAccess>, bool) {
    let Candidate { install, profile, .. } = approved.candidate.clone();
    let (now, machine) = (draft.now, draft.machine());
    let mut operation = machine.operation.take().unwrap_or_else(|| {
        let hardware =
            Some(OrderedHardware { macs: machine.macs.clone(), declared: None, bmc: None });
        let (approval, options) =
            (Approval { hardware, ..Approval::default() }, Default::default());
        Operation::new(id.into(), OperationKind::Provision, String::new(), approval, options, now)
            .into()
    });
    let is_rescue = operation.kind != OperationKind::Provision;
    let stopped = std::mem::take(&mut operation.work.is_writing).then(|| {
        operation.with_damage(&format!(
            "try {} stopped while it was {}",
            operation.tries, operation.work.progress
        ))
    });
    let installed = machine.lifecycle == Lifecycle::Installed;
    if !is_rescue && operation.tries == 0 {
        operation.previous = Some(Box::new(Previous {
            lifecycle: machine.lifecycle,
            since: machine.since,
            reason: machine.reason.clone(),
            unconfirmed: machine.unconfirmed,
            instance: machine.instance.clone(),
            key: machine.key.clone(),
            released: machine.tenancy.released,
            reinstalled: machine.tenancy.reinstalled,
        }));
    }
    let clearance = operation.approval.clearance.clone();
    operation.approval.keep_only(approved.clone());
    (operation.step, operation.step_since, operation.try_failed) = (Step::Booting, now, false);
    operation.tries += 1;
    operation.first_boot.get_or_insert(number);
    machine.operation = Some(operation);

    if !is_rescue {
        let tenancy = &mut machine.tenancy;
        tenancy.unerased |= tenancy.released && !tenancy.unowned;
        tenancy.erased = false;
        if install && tenancy.released {
            (tenancy.released, tenancy.reinstalled) = (false, true);
        }
        // A live system replaces all that a diskless machine ran.
        if machine.lifecycle == Lifecycle::Discovered {
            tenancy.released = false;
        }
        if install || !installed {
            machine.instance = format!("rackboot-{id}");
        }
        machine.predecessor = None;
        if install {
            machine.held = None;
            machine.enter(Lifecycle::Installing, reason, now);
        } else if installed {
            machine.profile = Some(profile);
        }
        draft.drop_key();
    }
    stopped.iter().for_each(|said| draft.note(EventKind::Progress, Outcome::Warning, said));
    (clearance, is_rescue)
}

fn mark_fetched(boot: &mut Boot, part: ConfigKind) {
    boot.config_fetched = true;
    boot.user_data_fetched |= part == ConfigKind::UserData;
}

fn over(boot: &str) -> Refusal {
    Refusal::absent(format!("boot {boot} is over"))
}

pub fn config_by_ticket(draft: &mut Draft, id: &str, part: ConfigKind) -> Result<(), Refusal> {
    let boot =
        draft.record.boot.as_mut().filter(|boot| boot.id == id && !boot.closed && !boot.called_off);
    boot.map(|boot| mark_fetched(boot, part)).ok_or_else(|| over(id))
}

/// Finds or begins the boot that the request belongs to, if it needs one.
pub fn config_by_mac(draft: &mut Draft, config: ConfigByMac) {
    let ConfigByMac {
        part,
        request,
        group,
        profile,
        needs_boot,
        has_credential,
        invites,
        disc,
        new,
    } = config;
    let disc = disc.filter(|_| draft.live().is_some_and(|operation| operation.awaits_script()));
    let is_believed = Reach::of_config(&draft.record, &request) == Reach::Everything;
    if !is_believed || (draft.record.is_keyed() && disc.is_none()) {
        return;
    }
    if has_credential {
        admit(draft, &request);
        draft.machine().addresses.accept(request.peer);
    }
    let (now, id) = (draft.now, new.id.clone());
    let is_ordered = draft.live().is_some_and(|operation| operation.step == Step::Booting);
    // cloud-init asks for meta-data first, so asking again after user-data means a reboot. A
    // stranger's asking must not end the ticket of a boot that an operator started.
    let is_current = |boot: &&mut Boot| {
        let guarded = boot.armed.is_some() && !boot.ticket_spent && boot.claimant != request.peer;
        boot.is_open(now)
            && (disc.is_none() || boot.is_from_disc())
            && (guarded || !(part == ConfigKind::MetaData && boot.user_data_fetched))
    };
    match draft.record.boot.as_mut().filter(is_current) {
        Some(boot) => mark_fetched(boot, part),
        None if needs_boot => {
            // The operation keeps what it fixed, through a restart into the disk.
            let approved = draft
                .record
                .boot()
                .filter(|_| is_ordered)
                .map(|boot| (boot.approved.clone(), boot.install));
            let boot = draft.begin_boot((&group, &profile), &request, new);
            let disc = disc.map(|approved| (Some(approved), true));
            (boot.approved, boot.install) = disc.or(approved).unwrap_or_default();
            mark_fetched(boot, part);
        }
        None => {}
    }
    let has_operation = draft.live().is_some_and(|operation| operation.expects_requests());
    if let Some(boot) = draft.record.boot.as_mut().filter(|_| has_credential && has_operation) {
        boot.taker = boot.taker.or(request.peer);
    }
    let (purpose, role) = (Purpose::DiskByMac, AgentRole { group, profile, cleared: None });
    if invites && draft.record.invitation(purpose, now).is_none_or(|known| known.role != role) {
        draft.invite(Invitation { purpose, id, until: now + DISK_INVITATION, role });
    }
}

pub fn config_held(draft: &mut Draft, id: &str, why: String) {
    let boot = draft.record.boot.as_mut().filter(|boot| boot.id == id && boot.armed.is_none());
    if let Some(boot) = boot.filter(|boot| boot.waiting_since.is_none()) {
        boot.waiting_since = Some(draft.now);
        draft.note(EventKind::AwaitsApproval, Outcome::Warning, why);
    }
}

/// The last check before a config leaves, so that none follows a cancel.
pub fn config_served(draft: &mut Draft, id: &str, templates: String) -> Result<(), Refusal> {
    draft.record.boot().filter(|boot| boot.id == id && !boot.called_off).ok_or_else(|| over(id))?;
    let Some(operation) = draft.live().filter(|operation| operation.step == Step::Booting) else {
        return Ok(());
    };
    operation.config_served = true;
    let is_changed = operation.approval.profiles.values().any(|fixed| fixed.templates != templates);
    if is_changed && !std::mem::replace(&mut operation.templates_changed, true) {
        let detail = "its templates have changed since it was ordered, and the new ones are served";
        draft.note(Stage::Config, Outcome::Warning, detail);
    }
    if let Some(approved) = draft.record.boot.as_mut().and_then(|boot| boot.approved.as_mut()) {
        approved.candidate.hashes.templates = templates;
    }
    if !draft.is_installing() {
        draft.succeed("it has its config");
    }
    Ok(())
}

/// The same for an installer that had no script, as from a disc.
pub fn config_served_early(draft: &mut Draft, id: &str, part: ConfigKind) -> Result<(), Refusal> {
    // The system that is there asks for its seed at each start.
    let may_be_disks = part.is_seed() && draft.machine().lifecycle == Lifecycle::Installed;
    draft.live_with_id(id).ok_or_else(ended)?.config_served |= !may_be_disks;
    Ok(())
}

/// Installers fetch the disk's config before they write the disk, and anyone can, so it counts only
/// during an install.
pub fn second_stage_served(draft: &mut Draft) {
    if draft.is_installing() {
        draft.installed("the installer fetched the disk's config");
        draft.machine().unconfirmed = true;
    }
}

/// The installer of the latest boot says how it went. It may say so twice.
pub fn report(draft: &mut Draft, id: &str, report: InstallerReport) -> Result<(), Refusal> {
    let record = &draft.record;
    let boot = record.boot().filter(|boot| boot.id == id && record.is_current(boot));
    if !boot.ok_or_else(|| over(id))?.install {
        return Err(Refusal::invalid(
            "this boot is not an install; set `rackboot.install` in its profile",
        ));
    }
    adopt_disc(draft);
    let MachineState { lifecycle, unconfirmed, .. } = draft.record.machine;
    let (why, is_question) = match report {
        InstallerReport::Installed => {
            if lifecycle != Lifecycle::Installed || unconfirmed {
                draft.installed(match draft.record.boot().is_some_and(Boot::is_ramdisk) {
                    true => "its image was written and verified",
                    false => "the installer reported success",
                });
            }
            let reason = draft.machine().reason.clone();
            draft.note(Stage::Install, Outcome::Done, reason);
            return Ok(());
        }
        InstallerReport::Failed(why) => (why, false),
        InstallerReport::Stopped(why) => (why, true),
    };
    let now = draft.now;
    let detail = match draft.live().filter(|operation| operation.is_installing()) {
        // It stays in this state, so that the next network boot is the next try.
        Some(operation) => {
            (operation.step_since, operation.try_failed) = (now, !is_question);
            let reason = format!("try {} failed: {why}", operation.tries);
            draft.enter(Lifecycle::Installing, &reason);
            draft.machine().stopped = true;
            reason
        }
        None if unconfirmed && !is_question => {
            let reason = format!("the installer failed after it fetched the disk's config: {why}");
            draft.enter(Lifecycle::Failed, &reason);
            reason
        }
        None => format!(
            "it is already {}, and its installer reports a failure: {why}",
            lifecycle.name()
        ),
    };
    draft.note(Stage::Install, Outcome::Failed, detail);
    Ok(())
}

pub fn install_resumed(draft: &mut Draft) {
    let is_stopped = draft.machine().stopped;
    if let Some(operation) = draft.live().filter(|_| is_stopped) {
        operation.try_failed = false;
        let reason = format!("try {} went on after a stop", operation.tries);
        draft.enter(Lifecycle::Installing, &reason);
    }
}

/// Whatever the boot was running has stopped.
pub fn leave_boot(draft: &mut Draft) {
    draft.machine().called_off = None;
    if let Some(boot) = &mut draft.record.boot {
        (boot.closed, boot.left_behind) = (true, true);
    }
}

pub fn powered_off(draft: &mut Draft) {
    leave_boot(draft);
    rivals::powered_off(draft);
    draft.agent_went_down();
}
