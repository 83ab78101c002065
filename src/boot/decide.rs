//! What a machine boots, and why.

use std::{sync::Arc, time::Duration};

use super::{History, Lifecycle, Refusal, RefusalKind, Request, Subject};
use crate::{
    model::{Labels, SystemUuid, Timestamp, identifies_nobody},
    snapshot::{GroupEntry, ProfileEntry, Selection, Snapshot},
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

/// The labels to match: the request's under the machine's own, once for each of its MACs and
/// for each byte order of its UUID.
pub(super) fn label_sets(snapshot: &Snapshot, request: &Request) -> Result<Vec<Labels>, Refusal> {
    let mut sets = vec![request.labels.clone()];
    sets[0].retain(|label, value| !identifies_nobody(label, value));
    match request.mac().map(|mac| (mac, snapshot.machines.claiming_mac(mac))) {
        None | Some((_, [])) => {}
        Some((mac, [machine])) => {
            sets[0].extend(machine.labels.clone());
            for other in machine.macs.iter().filter(|other| **other != mac) {
                let mut labels = sets[0].clone();
                labels.insert("mac".into(), other.to_string());
                sets.push(labels);
            }
        }
        Some((mac, [one, two, ..])) => {
            return Err(Refusal::unavailable(format!(
                "machines {:?} and {:?} both declare {mac}; remove it from one",
                one.name, two.name
            )));
        }
    }
    if let Some(uuid) = sets[0].get("uuid").and_then(|uuid| SystemUuid::parse(uuid)) {
        let swapped = sets.clone().into_iter().map(|mut labels| {
            labels.insert("uuid".into(), uuid.swapped().to_string());
            labels
        });
        sets.extend(swapped);
    }
    Ok(sets)
}

/// The group for a request, by matchbox's rules. It refuses rather than fall to a broader one.
pub fn select(
    snapshot: &Snapshot,
    request: &Request,
    now: Timestamp,
) -> Result<Arc<GroupEntry>, Refusal> {
    let sets = label_sets(snapshot, request)?;
    let mut unread = snapshot.unread.values();
    if let Some(unread) = unread.find(|file| sets.iter().any(|labels| file.mentions(labels))) {
        return Err(Refusal::unavailable(format!(
            "{} mentions this machine but does not load; mend or remove it (see `rackboot check`)",
            unread.file
        )));
    }
    if let Some(group) = selected_by_placeholder(snapshot, request, &sets, now) {
        return Err(Refusal::unavailable(format!(
            "group {:?} selects this machine by a placeholder that many boards share; select it by its MAC",
            group.key
        )));
    }
    if let Some(group) = hidden_second_stage(snapshot, request, &sets, now) {
        return Err(Refusal::unavailable(format!(
            "the machine's own label \"os\" hides the os=installed that group {:?} waits for; rename that label",
            group.key
        )));
    }
    match snapshot.groups.select(&sets, now) {
        Selection::Group(group) => Ok(group.clone()),
        Selection::Replacing(group) => Err(Refusal::unavailable(format!(
            "group {:?} was deleted less than a minute ago, and may be about to return",
            group.key
        ))),
        Selection::None => {
            let said = sets[0].iter().filter(|(_, value)| !value.is_empty());
            let pairs: Vec<_> = said.map(|(key, value)| format!("{key}={value}")).collect();
            Err(Refusal::absent(format!(
                "no group matches the labels {{{}}}; add a group whose selector does",
                pairs.join(", ")
            )))
        }
    }
}

/// The group that matchbox would choose on the strength of a label that identifies nobody.
fn selected_by_placeholder<'a>(
    snapshot: &'a Snapshot,
    request: &Request,
    sets: &[Labels],
    now: Timestamp,
) -> Option<&'a GroupEntry> {
    let placeholders =
        request.labels.iter().filter(|(label, value)| identifies_nobody(label, value));
    let placeholders: Labels =
        placeholders.map(|(label, value)| (label.clone(), value.clone())).collect();
    if placeholders.is_empty() {
        return None;
    }
    let sets: Vec<Labels> = sets
        .iter()
        .map(|labels| placeholders.clone().into_iter().chain(labels.clone()).collect())
        .collect();
    match snapshot.groups.select(&sets, now) {
        Selection::Group(group) if group.placeholder().is_some() => Some(group),
        _ => None,
    }
}

/// Without it, a disk would be given the installer's own config.
fn hidden_second_stage<'a>(
    snapshot: &'a Snapshot,
    request: &Request,
    sets: &[Labels],
    now: Timestamp,
) -> Option<&'a GroupEntry> {
    let said = request
        .labels
        .get("os")
        .filter(|os| *os == "installed" && sets[0].get("os") != Some(os))?;
    let mut sets = sets.to_vec();
    sets.iter_mut().for_each(|labels| _ = labels.insert("os".into(), said.clone()));
    match snapshot.groups.select(&sets, now) {
        Selection::Group(group) if group.selector.contains_key("os") => Some(group),
        _ => None,
    }
}

pub fn profile_of(snapshot: &Snapshot, group: &GroupEntry) -> Result<Arc<ProfileEntry>, Refusal> {
    let (key, name) = (&group.key, &group.group.profile);
    if let Some(profile) = snapshot.profiles.get(name) {
        return Ok(profile.clone());
    }
    Err(match snapshot.faults.get(&format!("profiles/{name}")).and_then(|all| all.first()) {
        Some(fault) => Refusal::broken(&fault.message),
        None if name.is_empty() => {
            Refusal::absent(format!("group {key:?} names no profile; give it one"))
        }
        None => Refusal::absent(format!(
            "group {key:?} names profile {name:?}, which does not exist; create it or change the group"
        )),
    })
}

/// Whether a refusal for want of a group could turn out otherwise once the machine's script
/// reports its UUID, serial number and so on. DHCP and `provision` know only the MAC.
pub fn may_boot(snapshot: &Snapshot, request: &Request) -> bool {
    let sets = label_sets(snapshot, request).unwrap_or_default();
    sets.iter().any(|labels| snapshot.groups.may_match_at_boot(labels))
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
    fn boot(self, note: &str) -> Decision {
        Decision { reason: format!("{self}{note}"), action: Action::Boot(self.plan) }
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
        return choice.map_or_else(Decision::from, |choice| choice.boot(", as provisioned"));
    }

    let same_profile = |choice: &Choice| machine.profile.as_ref() == Some(&choice.plan.profile.key);
    if installed && !choice.as_ref().is_ok_and(|it| same_profile(it) && !it.plan.install) {
        let since = machine.since;
        return local(format!("installed since {since}; provision it to boot from the network"));
    }
    let declared = request.mac().and_then(|mac| Subject::of_mac(snapshot, mac).declared);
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
