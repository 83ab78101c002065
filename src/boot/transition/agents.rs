//! Tokens, and an agent's key: how it is enrolled, what it earns, and what ends it.

use std::{net::IpAddr, time::Duration};

use super::{
    CheckIn, Effect, NewBoot,
    boots::adopt_disc,
    draft::Draft,
    rivals::{self, Succession},
    tpm::{self, Proof},
};
use crate::{
    boot::{
        AgentBuild, AgentCaller, AgentRole, Boot, Enrolment, Invitation, Lifecycle, MachineRecord,
        Pinning, Refusal, Request, Step, TpmEvidence, TpmPin, unknown_key,
    },
    model::{EventKind, Outcome, Stage, Timestamp, Topic},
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

/// Trades a genuine credential for a key. A caller that fails its TPM's proof is only recorded.
pub fn enrol(
    draft: &mut Draft,
    (purpose, id): (Purpose, &str),
    (caller, evidence): (&AgentCaller, &TpmEvidence),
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
    let is_approved = role.cleared.is_some();
    tpm::spend_proof(draft, evidence);
    let old = draft.record.machine.key.as_ref();
    let (mut pin, cleared) =
        old.map(|old| (old.tpm.clone(), old.role.cleared.clone())).unwrap_or_default();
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
        // Its TPM will show whether it is the machine, which has then restarted.
        Some(_) if pin.pinned.is_some() => {}
        Some(old) if occupied && !old.ended => {
            return Err(Refusal::unavailable(
                "another agent of this machine is still checking in; if the machine did not just restart, one of the two is an impostor",
            ));
        }
        _ => {}
    }
    // A rescue system may lack the TPM's driver, and must not cost the machine its pin.
    pin.pinning = if is_approved && !is_rescue { Pinning::Holder } else { Pinning::Closed };
    let is_proof_needed = !is_approved && pin.pinned.is_some();
    if is_proof_needed {
        match tpm::check(draft, caller, evidence)? {
            Proof::Passed => {}
            Proof::Waived => pin.pinning = Pinning::Holder,
            Proof::Failed => return Ok(()),
        }
        role.cleared = cleared;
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
    let caveat = match role.cleared {
        None => unapproved,
        Some(_) if is_proof_needed && pin.pinning == Pinning::Closed => "; its TPM approves it",
        Some(_) => "",
    };
    draft.machine().revoked_key = None;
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
        session: caller.session.clone(),
        address: Some(caller.peer),
        heard: draft.now,
        rivals: Vec::new(),
        tpm: TpmPin { trouble: String::new(), ..pin },
    });
    let boot = give_boot_to_key(draft);
    let said = format!(
        "enrolled key {:.16} from {} in boot {boot}{caveat}",
        caller.fingerprint, caller.peer
    );
    draft.note(EventKind::Enrolled, Outcome::Done, said);
    draft.effect(Effect::WakeAgent);
    tpm::pin(draft, evidence)
}

/// Makes a run the key's holder if it has earned that, and returns whether it has.
fn take_key(draft: &mut Draft, call: &CheckIn) -> Result<bool, Refusal> {
    let (caller, key) = (&call.caller, draft.record.machine.key.as_ref());
    let known = key.and_then(|key| key.rival(caller)).filter(|rival| !rival.is_unproved());
    // Such a rival has passed already.
    let approved = known.map(|rival| rival.approved);
    let proof = match approved {
        Some(true) => Proof::Waived,
        Some(false) => Proof::Passed,
        None => tpm::check(draft, caller, &call.tpm)?,
    };
    let is_displacing = match proof {
        Proof::Failed => return Ok(false),
        Proof::Waived => approved.is_some() && call.is_holder_listening,
        Proof::Passed => match rivals::other_called(draft, call) {
            Succession::Waits => return Ok(false),
            Succession::Follows => false,
            Succession::Displaces => true,
        },
    };
    rivals::succeed(draft, caller, is_displacing);
    if let Some(TpmPin { pinning, .. }) = draft.machine().key.as_mut().map(|key| &mut key.tpm) {
        let may_pin = proof == Proof::Waived || *pinning == Pinning::Next;
        *pinning = if may_pin { Pinning::Holder } else { Pinning::Closed };
    }
    Ok(true)
}

/// Finds out whether the caller holds the enrolled key, and if so begins a boot for it, where it
/// needs one before it gets tokens.
pub fn check_in(draft: &mut Draft, call: CheckIn) -> Result<(), Refusal> {
    let caller = &call.caller;
    let key = draft.machine().key.as_ref().filter(|key| key.fingerprint == caller.fingerprint);
    let key = key.ok_or_else(unknown_key)?;
    let restarted = key.kernel_boot != caller.kernel_boot;
    if !key.on_disk && (restarted || key.ended) {
        return Err(Refusal::denied(
            "its key was for one boot; boot it from the network, or if it has a disk, use `rackboot machine join-token`",
        ));
    }
    let is_holder = key.is_held_by(caller);
    tpm::spend_proof(draft, &call.tpm);
    if call.is_new_call {
        rivals::forget_the_silent(draft, &call);
    }
    match (is_holder, call.is_new_call) {
        (true, true) => rivals::holder_called(draft, &call),
        (true, false) => {}
        (false, true) if take_key(draft, &call)? => {}
        (false, _) => return Ok(()),
    }
    let is_proved = matches!(call.tpm, TpmEvidence::Proved { .. });
    let machine = draft.machine();
    let key = machine.key.as_mut().ok_or_else(unknown_key)?;
    key.kernel_boot.clone_from(&caller.kernel_boot);
    key.build = call.build;
    let (outcome, why) = match () {
        () if restarted && is_proved => (Outcome::Done, "from its disk, and proved its TPM"),
        () if restarted => (Outcome::Done, "from its disk"),
        () if key.number <= machine.revoked => (Outcome::Done, "since its tokens were revoked"),
        // A key that still speaks outranks a boot that anyone could have begun with its MAC.
        () if key.number < machine.presented => {
            (Outcome::Warning, "since someone else used its MAC to get a token, which is now ended")
        }
        () => return tpm::pin(draft, &call.tpm),
    };
    key.ready &= !restarted;
    key.ended = false;
    let AgentRole { group, profile, .. } = key.role.clone();
    draft.end_restarted_live_boot();
    draft.begin_boot((&group, &profile), &request_of(caller), call.new);
    let said = format!("began boot {} at {}, {why}", give_boot_to_key(draft), caller.peer);
    draft.note(Topic(Stage::Agent, restarted.then_some(EventKind::DiskBoot)), outcome, said);
    tpm::pin(draft, &call.tpm)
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

/// Approves a boot, a key or a rival of that key. A key that was approved before moves to the new role.
pub fn approve(
    draft: &mut Draft,
    id: &str,
    role: AgentRole,
    (occupied, is_holder_listening): (bool, bool),
    token_lifetime: Duration,
    by: &str,
) -> Result<(), Refusal> {
    let (now, record) = (draft.now, &mut draft.record);
    let from =
        |claimant: Option<IpAddr>| claimant.map_or("nowhere".into(), |peer| peer.to_string());
    if let Some(what) = approve_rival(record, id, is_holder_listening, now)? {
        announce_approval(draft, by, what);
        return Ok(());
    }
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
            let is_awaited = !is_holder_listening && key.tpm.pinned.is_none();
            key.tpm.pinning = if is_awaited { Pinning::Next } else { Pinning::Holder };
            rivals::expose_clones(draft, false);
            what
        }
        _ => {
            return Err(Refusal::absent("it has no such boot or key; see `rackboot machine show`"));
        }
    };
    announce_approval(draft, by, what + &secrets);
    Ok(())
}

fn announce_approval(draft: &mut Draft, by: &str, what: String) {
    draft.note(Stage::Token, Outcome::Done, format_args!("{by} approved {what}"));
    draft.effect(Effect::Approved(what));
    draft.effect(Effect::WakeAgent);
}

/// Approves the rival that `id` names, or with no id the only claimant there is, and says which.
fn approve_rival(
    record: &mut MachineRecord,
    id: &str,
    is_holder_listening: bool,
    now: Timestamp,
) -> Result<Option<String>, Refusal> {
    let boot = record.unapproved_boot(now);
    let began = boot.map(|boot| boot.started).unwrap_or_default();
    let boot = boot.map(|boot| (boot.id.clone(), boot.claimant));
    let Some(key) = &mut record.machine.key else { return Ok(None) };
    let mut named = key.notable_rivals(is_holder_listening, now);
    named
        .retain(|rival| rival.run.starts_with(id) && (rival.is_running(now) || rival.seen > began));
    let Some(chosen) = named.first().map(|rival| rival.run.clone()) else { return Ok(None) };
    let describe = |kind: &str, id: &str, address: Option<IpAddr>| {
        let address = address.map_or("nowhere".into(), |address| address.to_string());
        format!("{kind} {id:.16} from {address}")
    };
    let mut all: Vec<_> =
        named.iter().map(|rival| describe("agent", &rival.run, Some(rival.address))).collect();
    if (is_holder_listening || key.is_disputed()) && key.fingerprint.starts_with(id) {
        all.push(describe("key", &key.fingerprint, key.address));
    }
    // A diskless machine's agent came with the boot from its address.
    let is_another = |(boot, from): &(String, Option<IpAddr>)| {
        boot.starts_with(id) && named.iter().all(|rival| Some(rival.address) != *from)
    };
    all.extend(boot.filter(is_another).map(|(boot, from)| describe("boot", &boot, from)));
    let [what] = &all[..] else {
        return Err(Refusal::invalid(format!(
            "{} could each be approved, and only one is the machine; choose with --id",
            all.join(" and ")
        )));
    };
    key.rivals.iter_mut().for_each(|rival| rival.approved = rival.run == chosen);
    Ok(Some(format!("{what} as the machine, with the TPM that it has")))
}

pub fn emptied(draft: &mut Draft, caller: &AgentCaller) {
    let key = draft.machine().revoked_key.as_mut();
    if let Some(key) = key.filter(|key| key.run == caller.run() && !key.emptied) {
        key.emptied = true;
        draft.note(Stage::Agent, Outcome::Done, "its agent has deleted its tokens and secrets");
    }
}

pub fn revoke(draft: &mut Draft, keep_key: bool, by: &str) {
    draft.revoke(keep_key);
    let what = if keep_key { "its tokens" } else { "its tokens and its key" };
    draft.note(Stage::Token, Outcome::Warning, format_args!("{by} revoked {what}"));
}
