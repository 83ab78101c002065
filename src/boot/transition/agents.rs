//! Tokens, and an agent's key: how it is enrolled, what it earns, and what ends it.

use std::{net::IpAddr, time::Duration};

use super::{Effect, NewBoot, boots::adopt_disc, draft::Draft};
use crate::{
    boot::{
        AgentBuild, AgentCaller, AgentRole, Boot, Enrolment, Invitation, Lifecycle, Refusal,
        Request, Step, unknown_key,
    },
    model::{EventKind, Outcome, Stage, Topic},
    token::Purpose,
};

/// The first token of a boot to be presented ends those of every earlier boot.
pub fn token_presented(draft: &mut Draft, boot: &Boot) {
    let machine = draft.machine();
    if machine.standing(boot).is_ok() && machine.presented < boot.number {
        machine.presented = boot.number;
        let detail = format!("the token of boot {} is in use, and earlier ones are not", boot.id);
        draft.note(Stage::Token, Outcome::Done, detail);
        draft.effect(Effect::WakeAgent);
    }
}

pub fn invite(draft: &mut Draft, invitation: Invitation, declared: bool) {
    draft.machine().declared = declared;
    draft.invite(invitation);
}

/// The role that a credential earns, if it is still good.
fn role_for(draft: &Draft, purpose: Purpose, id: &str) -> Option<AgentRole> {
    let (record, now) = (&draft.record, draft.now);
    if !matches!(purpose, Purpose::Boot | Purpose::BootByMac) {
        let invitation = record.invitation(purpose, now).filter(|known| known.id == id);
        return invitation.map(|invitation| invitation.role.clone());
    }
    let is_it = |boot: &&Boot| boot.id == id && !boot.install && !boot.ticket_spent;
    record.open_boot(now).filter(is_it).filter(|boot| record.is_current(boot)).map(Boot::role)
}

/// Trades a genuine credential for a key.
pub fn enrol(
    draft: &mut Draft,
    (purpose, id): (Purpose, &str),
    caller: &AgentCaller,
    occupied: bool,
    new: NewBoot,
) -> Result<(), Refusal> {
    let on_disk = !matches!(purpose, Purpose::Boot | Purpose::BootByMac);
    let mut role = role_for(draft, purpose, id).ok_or_else(|| {
        Refusal::denied(
            "its enrolment token was used, has expired, or was replaced; provision the machine, or use `rackboot machine join-token`",
        )
    })?;
    if matches!(purpose, Purpose::BootByMac | Purpose::DiskByMac) {
        role.cleared = None;
    }
    if purpose == Purpose::DiskByMac {
        adopt_disc(draft);
    }
    let is_rescue = !on_disk && draft.record.boot().is_some_and(|boot| boot.rescue);
    match &draft.record.machine.key {
        Some(old) if old.on_disk && is_rescue => {
            return Err(Refusal::denied("this is a rescue boot, and the disk keeps its key"));
        }
        // The key itself is proof enough to keep what was approved for it.
        Some(old) if old.fingerprint == caller.fingerprint => {
            role.cleared = role.cleared.or(old.role.cleared.clone());
        }
        Some(_) if role.cleared.is_some() || purpose == Purpose::Disk => {}
        Some(old) if old.on_disk => {
            return Err(Refusal::denied(
                "the machine already has a key; provision it, or use `rackboot machine join-token`",
            ));
        }
        Some(old) if occupied && !old.ended => {
            return Err(Refusal::unavailable(
                "another agent of this machine is still checking in; if the machine did not just restart, one of the two is an impostor",
            ));
        }
        _ => {}
    }

    if on_disk {
        // What anyone could fetch must not use up what only the installer could.
        let by_mac = purpose == Purpose::DiskByMac;
        let machine = draft.machine();
        machine.invitations.retain(|invitation| by_mac && invitation.purpose != purpose);
        machine.profile = None;
        if machine.lifecycle != Lifecycle::Installed || machine.unconfirmed {
            let reason = "its agent checked in from the disk";
            draft.installed(reason);
            draft.note(Stage::Install, Outcome::Done, reason);
        }
        draft.begin_boot((&role.group, &role.profile), &request_of(caller), new);
    }
    let unapproved = "; it gets no secrets until `rackboot machine approve`";
    let caveat = if role.cleared.is_some() { "" } else { unapproved };
    draft.machine().key = Some(Enrolment {
        fingerprint: caller.fingerprint.clone(),
        role,
        on_disk,
        claimant: Some(caller.peer),
        kernel_boot: caller.kernel_boot.clone(),
        boot: String::new(),
        number: 0,
        started: draft.now,
        ready: false,
        ended: false,
        build: AgentBuild::default(),
    });
    let boot = give_boot_to_key(draft);
    let said = format!(
        "enrolled key {:.16} from {} in boot {boot}{caveat}",
        caller.fingerprint, caller.peer
    );
    draft.note(EventKind::Enrolled, Outcome::Done, said);
    draft.effect(Effect::WakeAgent);
    Ok(())
}

/// Begins a boot for the enrolled key, if it needs one before it gets tokens.
pub fn check_in(
    draft: &mut Draft,
    caller: &AgentCaller,
    build: AgentBuild,
    new: NewBoot,
) -> Result<(), Refusal> {
    let machine = draft.machine();
    let key = machine.key.as_mut().filter(|key| key.fingerprint == caller.fingerprint);
    let key = key.ok_or_else(unknown_key)?;
    let restarted = key.kernel_boot != caller.kernel_boot;
    if !key.on_disk && (restarted || key.ended) {
        return Err(Refusal::denied(
            "its key was for one boot; boot it from the network, or if it has a disk, use `rackboot machine join-token`",
        ));
    }
    key.build = build;
    let (outcome, why) = match () {
        () if restarted => (Outcome::Done, "from its disk"),
        () if key.number <= machine.revoked => (Outcome::Done, "since its tokens were revoked"),
        // A key that still speaks outranks a boot that anyone could have begun with its MAC.
        () if key.number < machine.presented => {
            (Outcome::Warning, "since someone else used its MAC to get a token, which is now ended")
        }
        () => return Ok(()),
    };
    key.ready &= !restarted;
    (key.kernel_boot, key.ended) = (caller.kernel_boot.clone(), false);
    let AgentRole { group, profile, .. } = key.role.clone();
    draft.end_restarted_live_boot();
    draft.begin_boot((&group, &profile), &request_of(caller), new);
    let said = format!("began boot {} at {}, {why}", give_boot_to_key(draft), caller.peer);
    draft.note(Topic(Stage::Agent, restarted.then_some(EventKind::DiskBoot)), outcome, said);
    Ok(())
}

/// A check-in ends the boot's ticket, and counts as presenting its token. Returns the boot's id.
fn give_boot_to_key(draft: &mut Draft) -> String {
    let record = &mut draft.record;
    let (Some(key), Some(boot)) = (&mut record.machine.key, &mut record.boot) else {
        return String::new();
    };
    (key.boot, key.number, key.started) = (boot.id.clone(), boot.number, boot.started);
    (record.machine.presented, boot.ticket_spent) = (boot.number, true);
    boot.id.clone()
}

fn request_of(caller: &AgentCaller) -> Request {
    Request { peer: Some(caller.peer), ..Request::default() }
}

pub fn ready(draft: &mut Draft, ready: bool) {
    if let Some(key) = &mut draft.machine().key {
        key.ready = ready;
    }
    match ready {
        true => draft.note(
            Stage::Ready,
            Outcome::Done,
            "its tokens are written, and its start hooks have run",
        ),
        false => draft.note(Stage::Ready, Outcome::Failed, "a start hook failed"),
    }
}

/// Approves a boot or a key. A key that was approved before moves to the new role.
pub fn approve(
    draft: &mut Draft,
    id: &str,
    role: AgentRole,
    occupied: bool,
    token_lifetime: Duration,
    by: &str,
) -> Result<(), Refusal> {
    let (now, record) = (draft.now, &mut draft.record);
    let from =
        |claimant: Option<IpAddr>| claimant.map_or("nowhere".into(), |peer| peer.to_string());
    let boot = record.unapproved_boot(now).filter(|boot| boot.id.starts_with(id));
    let boot = boot.map(|boot| format!("boot {} from {}", boot.id, from(boot.claimant)));
    let key = record.machine.key.as_ref().filter(|key| {
        // While a key is in use, a newer boot is the likelier impostor.
        let is_asked_for = occupied || boot.is_none();
        is_asked_for && (key.on_disk || !key.ended) && key.fingerprint.starts_with(id)
    });
    let key = key.map(|key| format!("key {:.16} from {}", key.fingerprint, from(key.claimant)));
    let secrets = match role.group.as_str() {
        "" => String::new(),
        group => format!(", for the secrets of group {group:?}"),
    };
    let what = match (boot, key, &mut record.boot, &mut record.machine.key) {
        (Some(boot), Some(key), ..) => {
            return Err(Refusal::invalid(format!(
                "both {boot} and {key} could be approved, and one may be an impostor; choose with --id"
            )));
        }
        (Some(what), None, Some(boot), _) => {
            // A boot that was kept waiting has had no token yet, so its token starts now.
            if boot.waiting_since.take().is_some() && !boot.config_fetched {
                (boot.started, boot.tokens_expire) = (now, now + token_lifetime);
            }
            boot.armed.clone_from(&role.cleared);
            if let Some(operation) = draft.live().filter(|live| live.step == Step::Booting) {
                operation.approval.clearance = role.cleared;
            }
            draft.invite_disk();
            what
        }
        (None, Some(what), _, Some(key)) => {
            match key.role.cleared {
                None => key.role.cleared = role.cleared,
                Some(_) => key.role = role,
            }
            what
        }
        _ => {
            return Err(Refusal::absent("it has no such boot or key; see `rackboot machine show`"));
        }
    };
    draft.note(Stage::Token, Outcome::Done, format_args!("{by} approved {what}{secrets}"));
    draft.effect(Effect::Approved(what + &secrets));
    draft.effect(Effect::WakeAgent);
    Ok(())
}

pub fn revoke(draft: &mut Draft, keep_key: bool, by: &str) {
    draft.revoke(keep_key);
    let what = if keep_key { "its tokens" } else { "its tokens and its key" };
    draft.note(Stage::Token, Outcome::Warning, format_args!("{by} revoked {what}"));
}
