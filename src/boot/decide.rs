//! What a machine boots, and why.

use super::{
    Boot, Candidate, Cause, Lifecycle, Lookup, MachineRecord, Operation, OperationKind, Placement,
    Plan, Policy, Reach, Refusal, RefusalKind, Request, Step, check_placeholders,
    disk_rules::fix_with_disk,
    hardware::shared_hardware,
    installers::{is_plain, looks_like_an_installer},
    script, select,
    select::{check_install, label_sets},
};
use crate::{
    model::{Machine, Timestamp},
    snapshot::Snapshot,
};

const DEFAULT_TRIES: u32 = 3;

#[derive(Clone, Debug)]
pub struct Decision {
    pub action: Action,
    pub reason: String,
}

#[derive(Clone, Debug)]
pub enum Action {
    Boot(Plan),
    LocalDisk,
    /// The install has no try left. Fail it, and boot the local disk.
    GiveUp,
    /// The order did not list the request's group or its MAC. Fail it, and boot the local disk.
    Unapproved,
    /// A second address asked for an armed boot. Revoke it, and refuse.
    Contested,
    Refuse(RefusalKind, Option<Cause>),
}

impl From<Refusal> for Decision {
    fn from(refusal: Refusal) -> Self {
        Self { action: Action::Refuse(refusal.kind, refusal.cause), reason: refusal.message }
    }
}

fn local(reason: String) -> Decision {
    Decision { action: Action::LocalDisk, reason }
}

fn boot(plan: Plan, note: &str) -> Decision {
    Decision { reason: format!("{plan}{note}"), action: Action::Boot(plan) }
}

/// Decides a request for the boot script where there is no record: `lack` says that the server keeps
/// no state, and otherwise the request has no MAC.
pub fn decide_without_state(
    snapshot: &Snapshot,
    policy: Policy,
    lack: Option<&Refusal>,
    request: &Request,
    now: Timestamp,
) -> Decision {
    match (Plan::choose(snapshot, policy, request, now).and_then(Plan::require_boot), lack) {
        (Err(refusal), _) => refusal.into(),
        (Ok(plan), _) if !plan.install => boot(plan, ""),
        (Ok(plan), Some(lack)) => {
            Refusal::unavailable(format!("{plan} installs, which needs state: {lack}")).into()
        }
        (Ok(plan), None) => {
            local(format!("{plan} installs, and a request with no MAC cannot be tracked"))
        }
    }
}

/// Decides a machine's request for the boot script. It fails only if `lookup` does.
pub fn decide(
    snapshot: &Snapshot,
    policy: Policy,
    record: &MachineRecord,
    lookup: &dyn Lookup,
    request: &Request,
    now: Timestamp,
) -> Result<Decision, Refusal> {
    let declared = request.mac().and_then(|mac| snapshot.machines.by_mac(mac));
    let case =
        Case { snapshot, policy, record, declared: declared.map(AsRef::as_ref), request, now };
    let decision = match Reach::of_script(record, request, now) {
        Reach::Everything => match case.contested().or_else(|| case.under_operation()) {
            Some(decision) => decision,
            None => case.unordered(lookup)?,
        },
        Reach::Timeline | Reach::Nothing => case.for_stranger(lookup)?,
    };
    let Action::Boot(plan) = &decision.action else { return Ok(decision) };
    if let Some(refusal) = shared_hardware(snapshot, lookup, &plan.group, request)? {
        return Ok(refusal.into());
    }
    // Only an install waits for its placeholders, so that an example can be tried as it is.
    let check = || check_placeholders(&plan.group, &plan.metadata_of(case.declared), &plan.profile);
    Ok(match plan.install.then(check) {
        // A refusal ends the wait of whoever provisioned it, which the local disk would not.
        Some(Err(refusal)) if record.machine.is_armed(now) => refusal.into(),
        Some(Err(refusal)) => local(refusal.message),
        _ => decision,
    })
}

struct Case<'a> {
    snapshot: &'a Snapshot,
    policy: Policy,
    record: &'a MachineRecord,
    declared: Option<&'a Machine>,
    request: &'a Request,
    now: Timestamp,
}

impl Case<'_> {
    /// It gets what a boot that nobody ordered would get, if that needs no record. It may yet be the
    /// machine, which during an operation must boot nothing but what was approved.
    fn for_stranger(&self, lookup: &dyn Lookup) -> Result<Decision, Refusal> {
        let operation = self.record.machine.live_operation(self.now);
        let operation = operation.filter(|operation| operation.expects_requests());
        let decision = self.unordered(lookup)?;
        let is_harmless = match &decision.action {
            Action::Boot(plan) => {
                let is_approved = |live: &Operation| {
                    let is_it = |own: &Candidate| own.profile == plan.profile.key && !own.install;
                    live.approval.candidates.iter().any(is_it)
                };
                !plan.install
                    && !plan.profile.profile.boot.iter().any(script::needs_ticket)
                    && operation.is_none_or(is_approved)
            }
            _ => operation.is_none(),
        };
        let refusal = Refusal::denied("its script was asked for from another address");
        Ok(if is_harmless { decision } else { refusal.because(Cause::OtherAddress).into() })
    }

    fn may_repeat(&self, boot: &Boot) -> bool {
        boot.may_repeat(self.request.peer, self.record.place(self.request), self.now)
    }

    fn contested(&self) -> Option<Decision> {
        let machine = &self.record.machine;
        let installed = machine.lifecycle == Lifecycle::Installed;
        // Once its token is in use or its install is over, an armed boot has nothing left to steal,
        // and a stranger must not be able to revoke it.
        let boot = self.record.open_boot(self.now).filter(|boot| {
            boot.armed.is_some() && machine.presented < boot.number && !(boot.install && installed)
        })?;
        let [first, second] = [boot.claimant, self.request.peer]
            .map(|peer| peer.map_or("an unknown address".into(), |peer| peer.to_string()));
        let reason = format!(
            "both {first} and {second} claim this machine's MAC, so its boot is revoked; find out \
             which is the impostor, then provision again"
        );
        let is_own_card = boot.confirmed && self.record.place(self.request) == Placement::Confirmed;
        (boot.claimant != self.request.peer && !is_own_card)
            .then_some(Decision { action: Action::Contested, reason })
    }

    /// `None` if no operation has a say in this boot.
    fn under_operation(&self) -> Option<Decision> {
        let Self { snapshot, record, request, now, .. } = *self;
        let operation = record.machine.live_operation(now);
        let installing = operation.filter(|operation| operation.is_installing());
        let booting = operation.filter(|live| live.awaits_script() || live.is_installing());
        if let Some(why) = booting.and_then(|live| live.approval.excludes(snapshot, request.mac()?))
        {
            let action = if installing.is_some() { Action::GiveUp } else { Action::Unapproved };
            return Some(Decision { action, reason: format!("{why}; give the order again") });
        }
        let repeated = record.boot().filter(|boot| self.may_repeat(boot));
        let repeated = repeated.filter(|boot| match boot.install {
            true => installing.is_some_and(|operation| !operation.is_last_try),
            // Its order may be over, and the machine locked since.
            false => {
                boot.rescue
                    || operation.is_some_and(|live| live.step == Step::Booting)
                    || !record.machine.locked
            }
        });
        let decided = match (repeated.and_then(|boot| boot.approved.clone()), operation) {
            (Some(approved), _) => Plan::of_approved(snapshot, *approved)
                .map(|plan| boot(Plan { retry: true, ..plan }, ", asked again")),
            (None, Some(operation)) if operation.awaits_script() => self.first_script(operation),
            (None, _) => self.next_try(installing?),
        };
        let decision = decided.unwrap_or_else(Decision::from);
        Some(match &decision.action {
            // It may have been locked, or the profile's templates edited, since the order.
            Action::Boot(plan)
                if record.machine.locked && looks_like_an_installer(snapshot, &plan.profile) =>
            {
                local(format!("it is locked, and {plan} looks like an installer"))
            }
            _ => decision,
        })
    }

    /// Fixes the candidate that the request's own labels choose. Later edits have no say.
    fn first_script(&self, operation: &Operation) -> Result<Decision, Refusal> {
        let Self { snapshot, request, now, .. } = *self;
        let sets = label_sets(snapshot, request)?;
        let chosen = operation.approval.candidates.iter().find(|candidate| {
            sets.iter().any(|labels| {
                let label = |key| labels.get(key).map_or("", String::as_str);
                candidate.requires.iter().all(|(key, wanted)| label(key) == wanted)
            })
        });
        // A group that only the request's own labels choose must not yield to a broader one.
        let group =
            |request: &Request| select(snapshot, request, now).ok().map(|group| group.key.clone());
        let by_mac = request.mac().and_then(|mac| group(&Request::for_mac(mac)));
        let claimed = group(request).filter(|claimed| {
            operation.kind == OperationKind::Provision && Some(claimed) != by_mac.as_ref()
        });
        if let (Some(chosen), Some(claimed)) = (chosen, &claimed)
            && *claimed != chosen.group
            && let Some(plan) = self.harmless_alternative(operation, chosen)
        {
            return Ok(boot(plan?, ", as provisioned"));
        }
        let Some(candidate) =
            chosen.filter(|chosen| claimed.as_ref().is_none_or(|claimed| *claimed == chosen.group))
        else {
            let choice = claimed.map_or("no group that was approved".into(), |group| {
                format!("group {group:?}, which was not approved")
            });
            let reason = format!(
                "the labels of its request choose {choice}; see `rackboot explain`, and provision it again"
            );
            return Ok(Decision { action: Action::Unapproved, reason });
        };
        let plan = Plan::of_candidate(snapshot, &operation.approval, candidate, self.declared)?;
        Ok(boot(
            plan,
            if operation.kind == OperationKind::Provision {
                ", as provisioned"
            } else {
                ", as ordered"
            },
        ))
    }

    /// The plan of a group that a site's own labels choose, if it does nothing to the disk but what
    /// `chosen` would. No order can list those, since any label may be sent.
    fn harmless_alternative(
        &self,
        operation: &Operation,
        chosen: &Candidate,
    ) -> Option<Result<Plan, Refusal>> {
        let Self { snapshot, policy, request, now, .. } = *self;
        let plan =
            Plan::choose(snapshot, policy, request, now).and_then(Plan::require_boot).ok()?;
        let own = plan.fix(snapshot, self.declared);
        if own.candidate.profile == chosen.profile
            && own.candidate.disks.metadata == chosen.disks.metadata
            && own.candidate.choice.selector == chosen.choice.selector
        {
            let Candidate { group, hashes, .. } = own.candidate;
            let candidate = Candidate { group, hashes, ..chosen.clone() };
            return Some(Plan::of_candidate(
                snapshot,
                &operation.approval,
                &candidate,
                self.declared,
            ));
        }
        let machine = &self.record.machine;
        let is_guarded = machine.locked || machine.lifecycle != Lifecycle::Discovered;
        let writes = (is_guarded && is_plain(&plan.profile))
            || chosen.install
            || plan.install
            || looks_like_an_installer(snapshot, &plan.profile);
        (!writes).then(|| Plan::of_approved(snapshot, own))
    }

    fn next_try(&self, operation: &Operation) -> Result<Decision, Refusal> {
        let Operation { approval, tries, .. } = operation;
        let candidate =
            approval.shown().ok_or_else(|| Refusal::broken("its operation is damaged"))?;
        let plan = Plan::of_candidate(self.snapshot, approval, candidate, self.declared)?;
        let most = plan.profile.profile.rackboot.max_attempts.unwrap_or(DEFAULT_TRIES);
        if *tries < most && !operation.is_last_try {
            return Ok(boot(plan, &format!(", try {} of {most}", tries + 1)));
        }
        let count = if *tries == 1 { "1 try".into() } else { format!("{tries} tries") };
        let name = self.declared.map_or(&self.record.machine.name, |machine| &machine.name);
        let reason = format!(
            "the install did not report success in {count}; check `rackboot console {name} --log`, then run `rackboot machine provision {name}`"
        );
        Ok(Decision { action: Action::GiveUp, reason })
    }

    /// A boot that nobody asked for.
    fn unordered(&self, lookup: &dyn Lookup) -> Result<Decision, Refusal> {
        let Self { snapshot, record, request, now, .. } = *self;
        let machine = &record.machine;
        let plan = Plan::choose(snapshot, self.policy, request, now).and_then(Plan::require_boot);
        let is_own_live_profile =
            |plan: &Plan| machine.profile.as_ref() == Some(&plan.profile.key) && !plan.install;
        if machine.lifecycle == Lifecycle::Installed
            && !plan.as_ref().is_ok_and(is_own_live_profile)
        {
            let since = machine.since;
            return Ok(local(format!(
                "installed since {since}; provision it to boot from the network"
            )));
        }
        let may_wipe = plan.as_ref().is_ok_and(|plan| plan.install);
        if machine.lifecycle == Lifecycle::Discovered
            && (self.declared.is_none() || may_wipe)
            && let Some(uuid) = request.uuid()
            && let Some(twin) = lookup.installed_with_uuid(uuid)?
        {
            return Ok(local(format!("it has the UUID of the installed machine {twin}")));
        }
        let mut plan = match plan {
            Ok(plan) => plan,
            Err(refusal) => return Ok(refusal.into()),
        };
        let could_install = |plan: &Plan| {
            plan.install
                || is_plain(&plan.profile)
                || looks_like_an_installer(snapshot, &plan.profile)
        };
        if machine.locked && could_install(&plan) {
            return Ok(local(format!(
                "it is locked, and {plan} could install; `rackboot machine boot` boots it once"
            )));
        }
        if !plan.install {
            plan.retry = record.boot().is_some_and(|boot| {
                let is_same = boot.group == plan.group.key && boot.profile == plan.profile.key;
                is_same && boot.approved.is_none() && self.may_repeat(boot)
            });
            return Ok(boot(plan, ""));
        }
        if let Err(refusal) = check_install(snapshot, request) {
            return Ok(refusal.into());
        }
        if let Some(why) = self.obstacle(&plan) {
            return Ok(local(why));
        }
        if lookup.is_automation_paused()? {
            return Ok(local(format!(
                "{plan} would install by itself, and automation is paused; run `rackboot automation resume`"
            )));
        }
        plan.approved = match fix_with_disk(snapshot, &plan, (self.declared, record), request) {
            Ok(approved) => Some(approved.into()),
            Err(refusal) => {
                return Ok(local(format!("{plan} would install by itself, but {refusal}")));
            }
        };
        Ok(boot(plan, ", which installs by itself"))
    }

    /// Why an installer may not start by itself.
    fn obstacle(&self, plan: &Plan) -> Option<String> {
        let machine = &self.record.machine;
        let refuse =
            |why: &str| format!("{plan} installs, and {why}; run `rackboot machine provision`");
        // Anyone could have sent the labels that chose this group.
        let has_agent =
            machine.key.as_ref().is_some_and(|key| key.role.cleared.is_some() || !key.ended);
        Some(match (machine.lifecycle, machine.operation.as_deref()) {
            (Lifecycle::Failed, _) => format!("its install failed: {}", machine.reason),
            (_, Some(operation))
                if operation.is_live(self.now) && operation.step < Step::Booting =>
            {
                format!(
                    "{plan} installs, and its {} is not waiting for a boot",
                    operation.kind.name()
                )
            }
            (_, Some(operation)) => refuse(&format!("its {} is over", operation.kind.name())),
            _ if has_agent => refuse("the machine has an agent"),
            (Lifecycle::Discovered, None) if plan.auto_install => {
                format!("{plan} would install by itself, but {}", machine.held.as_ref()?)
            }
            _ => refuse("nobody asked for it"),
        })
    }
}
