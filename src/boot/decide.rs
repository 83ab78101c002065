//! What a machine boots, and why.

use std::{sync::Arc, time::Duration};

use super::{
    History, Lifecycle, Refusal, RefusalKind, Request, check_placeholders, profile_of, select,
};
use crate::{
    model::Timestamp,
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

const DEFAULT_ATTEMPTS: u32 = 3;
/// An install that is silent this long may have worked, and its disk may hold data by now.
const INSTALL_PATIENCE: Duration = Duration::from_secs(6 * 3600);

/// The server's settings that bear on a decision.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Treats the first stage of matchbox's two-stage flow as an install that starts by itself.
    pub track_installs: bool,
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub action: Action,
    pub reason: String,
}

#[derive(Clone, Debug)]
pub enum Action {
    Boot(Plan),
    LocalDisk,
    /// Mark the install as failed, and boot the local disk.
    GiveUp,
    /// A second address asked for an armed boot. Revoke it, and refuse.
    Contested,
    Refuse(RefusalKind),
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub group: Arc<GroupEntry>,
    pub profile: Arc<ProfileEntry>,
    pub install: bool,
    /// The same boot, asking again.
    pub retry: bool,
}

impl From<Refusal> for Decision {
    fn from(refusal: Refusal) -> Self {
        Self { action: Action::Refuse(refusal.kind), reason: refusal.message }
    }
}

/// Decides a request for the boot script.
///
/// `history` is `None` when the request has no MAC, and an error when state cannot be read.
/// `twin` names an installed machine that has the request's UUID.
pub fn decide(
    snapshot: &Snapshot,
    policy: Policy,
    history: Result<Option<&History>, &Refusal>,
    twin: Option<&str>,
    request: &Request,
    now: Timestamp,
) -> Decision {
    let choice = choose(snapshot, policy, request, now);
    match (history, choice) {
        (Ok(Some(history)), choice) => with_history(snapshot, choice, history, twin, request, now),
        (_, Err(refusal)) => refusal.into(),
        (Err(refusal), Ok(choice)) if choice.plan.install => {
            Refusal::unavailable(format!("{choice} installs, which needs state: {refusal}")).into()
        }
        (_, Ok(choice)) if choice.plan.install => {
            local(format!("{choice} installs, and a request with no MAC cannot be tracked"))
        }
        (_, Ok(choice)) => choice.boot(""),
    }
}

/// What the catalog alone says.
struct Choice {
    plan: Plan,
    auto_install: bool,
}

impl Choice {
    /// Only an install waits for its placeholders, so that an example can be tried as it is.
    fn check(&self) -> Result<(), Refusal> {
        let Plan { group, profile, install, .. } = &self.plan;
        if *install { check_placeholders(group, profile) } else { Ok(()) }
    }

    fn boot(self, note: &str) -> Decision {
        match self.check() {
            Ok(()) => Decision { reason: format!("{self}{note}"), action: Action::Boot(self.plan) },
            Err(refusal) => local(refusal.message),
        }
    }
}

impl std::fmt::Display for Choice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "profile {:?} of group {:?}", self.plan.profile.key, self.plan.group.key)
    }
}

fn local(reason: String) -> Decision {
    Decision { action: Action::LocalDisk, reason }
}

fn choose(
    snapshot: &Snapshot,
    policy: Policy,
    request: &Request,
    now: Timestamp,
) -> Result<Choice, Refusal> {
    let group = select(snapshot, request, now)?;
    let profile = profile_of(snapshot, &group)?;
    let Some(boot) = &profile.profile.boot else {
        let key = &profile.key;
        return Err(Refusal::absent(format!("profile {key:?} has no \"boot\"; give it a kernel")));
    };
    let first_stage = policy.track_installs && has_second_stage(snapshot, &group, request, now)?;
    let install = !boot.kernel.is_empty() && (profile.profile.rackboot.install || first_stage);
    if install {
        super::select::check_install(snapshot, request)?;
    }
    let auto_install = group.group.rackboot.auto_install || first_stage;
    Ok(Choice { plan: Plan { group, profile, install, retry: false }, auto_install })
}

/// Whether another group waits for this machine to add `os=installed`.
fn has_second_stage(
    snapshot: &Snapshot,
    group: &GroupEntry,
    request: &Request,
    now: Timestamp,
) -> Result<bool, Refusal> {
    let mut later = request.clone();
    later.labels.insert("os".into(), "installed".into());
    match select(snapshot, &later, now) {
        Ok(second) => Ok(second.key != group.key && second.selector.contains_key("os")),
        Err(refusal) if refusal.kind == RefusalKind::Absent => Ok(false),
        Err(refusal) => Err(refusal),
    }
}

fn with_history(
    snapshot: &Snapshot,
    choice: Result<Choice, Refusal>,
    history: &History,
    twin: Option<&str>,
    request: &Request,
    now: Timestamp,
) -> Decision {
    let machine = &history.machine;
    let open = history.open_boot(now);
    let installed = machine.lifecycle == Lifecycle::Installed;

    // Once its token is in use or its install is over, an armed boot has nothing left to steal,
    // and a stranger must not be able to revoke it.
    let guarded = open.filter(|boot| {
        boot.armed.is_some() && machine.presented < boot.number && !(boot.install && installed)
    });
    if let Some(boot) = guarded.filter(|boot| boot.claimant != request.peer) {
        let [first, second] = [boot.claimant, request.peer]
            .map(|peer| peer.map_or("an unknown address".into(), |peer| peer.to_string()));
        let reason = format!(
            "both {first} and {second} claim this machine's MAC, so its boot is revoked; find out \
             which is the impostor, then provision again"
        );
        return Decision { action: Action::Contested, reason };
    }
    if machine.arming_at(now).is_some() {
        // A refusal ends the wait of whoever provisioned it, which the local disk would not.
        let choice = choice.and_then(|choice| choice.check().map(|()| choice));
        return choice.map_or_else(Decision::from, |choice| choice.boot(", as provisioned"));
    }

    let same_profile = |choice: &Choice| machine.profile.as_ref() == Some(&choice.plan.profile.key);
    if installed && !choice.as_ref().is_ok_and(|it| same_profile(it) && !it.plan.install) {
        let since = machine.since;
        return local(format!("installed since {since}; provision it to boot from the network"));
    }
    let declared = request.mac().and_then(|mac| snapshot.machines.by_mac(mac));
    let may_wipe = choice.as_ref().is_ok_and(|it| it.plan.install);
    let stranger = machine.lifecycle == Lifecycle::Discovered && (declared.is_none() || may_wipe);
    if let Some(twin) = twin.filter(|_| stranger) {
        return local(format!("it has the UUID of the installed machine {twin}"));
    }

    let mut choice = match choice {
        Ok(choice) => choice,
        Err(refusal) => return refusal.into(),
    };
    choice.plan.retry = open.is_some_and(|boot| {
        let Plan { group, profile, install, .. } = &choice.plan;
        let same = boot.group == group.key && boot.profile == profile.key;
        same && boot.install == *install && boot.may_repeat(request.peer, now)
    });
    let tries = choice.plan.profile.profile.rackboot.max_attempts.unwrap_or(DEFAULT_ATTEMPTS);
    let give_up = |reason| Decision { action: Action::GiveUp, reason };
    match machine.lifecycle {
        _ if !choice.plan.install => choice.boot(""),
        Lifecycle::Installing if choice.plan.retry => choice.boot(", asked again"),
        Lifecycle::Installing if !same_profile(&choice) => {
            local(format!("{choice} installs, but is not the install that is under way"))
        }
        Lifecycle::Installing if machine.attempts >= tries => give_up(format!(
            "the install did not report success in {tries} tries; mend it and provision again"
        )),
        Lifecycle::Installing if !now.is_within(machine.since, INSTALL_PATIENCE) => give_up(
            "the install reported nothing for six hours; check the disk, then provision again"
                .into(),
        ),
        Lifecycle::Installing => choice.boot(&format!(", try {} of {tries}", machine.attempts + 1)),
        // Anyone could have sent the labels that chose this group.
        Lifecycle::Discovered
            if machine.key.as_ref().is_some_and(|key| key.role.cleared.is_some() || !key.ended) =>
        {
            local(format!(
                "{choice} installs, and the machine has an agent; run `rackboot machine provision`"
            ))
        }
        Lifecycle::Discovered if choice.auto_install => choice.boot(", which installs by itself"),
        Lifecycle::Failed => local(format!("its install failed: {}", machine.reason)),
        Lifecycle::Discovered | Lifecycle::Installed => local(format!(
            "{choice} installs, and nobody asked for it; run `rackboot machine provision`"
        )),
    }
}
