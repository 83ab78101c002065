//! Telling a machine's next boot from a clone.
//!
//! A new run looks the same in both cases. What differs is that beside a clone the old run goes on
//! calling, so it is asked to, and the new run waits for a moment.

use std::{net::IpAddr, time::Duration};

use super::{CheckIn, Effect, draft::Draft};
use crate::{
    boot::{AgentCaller, Enrolment, Finding, RIVAL_SILENCE, Rival},
    model::{Outcome, Stage, Timestamp},
};

/// For the holder to call again, once its waiting call has been ended.
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// For every agent to find a server that has just started.
const RECONNECT_TIME: Duration = Duration::from_secs(6);
/// A holder that falls silent beside a clone may be the machine, in a slow self-test.
const REBOOT_TIME: Duration = Duration::from_secs(900);
/// How stale a stored sighting may be, so that not every call is a write.
const SIGHTING: Duration = Duration::from_secs(5);
/// Of those that failed a proof, and of the rest.
const MOST_RIVALS: usize = 8;

fn sight(seen: &mut Timestamp, now: Timestamp) {
    if now.since(*seen) >= SIGHTING {
        *seen = now;
    }
}

fn warn(draft: &mut Draft, run: &str) {
    let machine = &draft.record.machine;
    let Some(key) = &machine.key else { return };
    let rival = key.rivals.iter().find(|rival| rival.run == run);
    if let Some(problem) = rival.and_then(|rival| rival.problem(&machine.name, key.address)) {
        draft.note(Stage::Agent, Outcome::Warning, problem);
    }
    draft.effect(Effect::WakeAgent);
}

/// Records what was found of a caller, and says so if it is news.
pub fn record(draft: &mut Draft, caller: &AgentCaller, finding: Finding) {
    let (now, run, address) = (draft.now, caller.run(), caller.peer);
    let Some(Enrolment { rivals, .. }) = &mut draft.machine().key else { return };
    if let Some(known) =
        rivals.iter_mut().find(|rival| rival.run == run && rival.finding == finding)
    {
        known.address = address;
        return sight(&mut known.seen, now);
    }
    let new = Rival { run: run.clone(), address, since: now, seen: now, finding, approved: false };
    // The last boot of the same host, which an operator has not spoken for.
    let is_former = |rival: &Rival| {
        (rival.address, &rival.finding) == (address, &new.finding)
            && !rival.is_running(now)
            && !rival.approved
    };
    rivals.retain(|rival| rival.run != run && !is_former(rival));
    let is_alike = |rival: &Rival| rival.is_unproved() == new.is_unproved();
    if rivals.iter().filter(|rival| is_alike(rival)).count() >= MOST_RIVALS {
        let gone = rivals.iter().position(|rival| is_alike(rival) && !rival.is_running(now));
        let Some(gone) = gone else { return };
        rivals.remove(gone);
    }
    rivals.push(new);
    warn(draft, &run);
}

/// A failed proof stays until the machine is heard again, for the operator who replaced its board.
pub fn forget_the_silent(draft: &mut Draft, call: &CheckIn) {
    let (now, caller) = (draft.now, call.caller.run());
    let Some(key) = draft.machine().key.as_mut().filter(|_| call.served_for >= RIVAL_SILENCE)
    else {
        return;
    };
    let is_gone =
        |rival: &mut Rival| !rival.is_running(now) && !rival.is_unproved() && rival.run != caller;
    let gone: Vec<_> = key.rivals.extract_if(.., is_gone).collect();
    for rival in gone.iter().filter(|rival| matches!(rival.finding, Finding::Clone | Finding::Copy))
    {
        let said = format!("the second agent with its key, at {}, has gone", rival.address);
        draft.note(Stage::Agent, Outcome::Done, said);
        draft.effect(Effect::WakeAgent);
    }
}

/// Whether the address of the holder, or of a rival, is one that is known to be the machine's.
fn is_placed(call: &CheckIn, address: Option<IpAddr>) -> bool {
    address.is_some_and(|address| call.confirmed.contains(&address))
}

pub fn holder_called(draft: &mut Draft, call: &CheckIn) {
    let now = draft.now;
    let Some(key) = &mut draft.machine().key else { return };
    key.address = Some(call.caller.peer);
    // While the machine runs, an agent that failed its proof and left was not its new board.
    key.rivals.retain(|rival| !rival.is_unproved() || rival.is_running(now) || rival.approved);
    let is_holder_placed = is_placed(call, key.address);
    let mut exposed = Vec::new();
    for rival in &mut key.rivals {
        match rival.finding {
            Finding::Newcomer => (rival.finding, key.heard) = (Finding::Overlapping, now),
            Finding::Clone if is_holder_placed && !is_placed(call, Some(rival.address)) => {
                rival.finding = Finding::Copy;
                exposed.push(rival.run.clone());
            }
            Finding::Clone => sight(&mut key.heard, now),
            _ => {}
        }
    }
    exposed.iter().for_each(|run| warn(draft, run));
}

/// What becomes of a run that has the key and does not hold it.
pub enum Succession {
    /// It is the machine's next boot, or the only run that is left.
    Follows,
    /// It is the machine, and the holder was a clone.
    Displaces,
    Waits,
}

pub fn other_called(draft: &mut Draft, call: &CheckIn) -> Succession {
    let (now, caller) = (draft.now, &call.caller);
    let Some(key) = &draft.record.machine.key else { return Succession::Waits };
    let is_vacant = key.ended || !call.is_holder_listening;
    let known = key.rival(caller).filter(|rival| !rival.is_unproved());
    let is_copys_host = is_placed(call, key.address)
        && !is_placed(call, Some(caller.peer))
        && key
            .rivals
            .iter()
            .any(|rival| rival.finding == Finding::Copy && rival.address == caller.peer);
    let finding = match known.map(|rival| (&rival.finding, now.since(rival.since))) {
        None if is_copys_host => Finding::Copy,
        None | Some((Finding::Newcomer | Finding::Overlapping, _)) if is_vacant => {
            return Succession::Follows;
        }
        Some((Finding::Newcomer, waited))
            if waited >= ANSWER_TIME && call.served_for >= RECONNECT_TIME =>
        {
            return Succession::Follows;
        }
        Some((Finding::Clone, _))
            if now.since(key.heard) >= REBOOT_TIME && call.served_for >= RIVAL_SILENCE =>
        {
            return Succession::Follows;
        }
        Some((Finding::Overlapping | Finding::Clone, _)) => {
            match (is_placed(call, key.address), is_placed(call, Some(caller.peer))) {
                (true, false) => Finding::Copy,
                (false, true) => return Succession::Displaces,
                _ => Finding::Clone,
            }
        }
        Some((Finding::Copy, _)) => Finding::Copy,
        None | Some((Finding::Newcomer | Finding::Unproved(_), _)) => Finding::Newcomer,
    };
    record(draft, caller, finding);
    Succession::Waits
}

/// The machine is known, so every clone is a copy. With `and_holder`, so is the present holder.
pub fn expose_clones(draft: &mut Draft, and_holder: bool) {
    let now = draft.now;
    let Some(key) = &mut draft.machine().key else { return };
    for rival in key.rivals.iter_mut().filter(|rival| rival.finding == Finding::Clone) {
        rival.finding = Finding::Copy;
    }
    if let Some(address) = key.address.filter(|_| and_holder && !key.kernel_boot.is_empty()) {
        let (run, finding) = (key.run(), Finding::Copy);
        key.rivals.push(Rival { run, address, since: now, seen: now, finding, approved: false });
        key.kernel_boot.clear();
    }
}

/// Whichever of two clones outlives the machine's power was not the machine.
pub fn powered_off(draft: &mut Draft) {
    if draft.record.machine.key.as_ref().is_some_and(Enrolment::is_disputed) {
        expose_clones(draft, true);
    }
}

/// Makes the caller the key's holder.
pub fn succeed(draft: &mut Draft, caller: &AgentCaller, is_displacing: bool) {
    let (now, run) = (draft.now, caller.run());
    let Some(former) = draft.record.machine.key.as_ref().map(Enrolment::run) else { return };
    if is_displacing {
        expose_clones(draft, true);
    }
    let Some(key) = &mut draft.machine().key else { return };
    key.rivals.retain(|rival| rival.run != run && (rival.is_running(now) || !rival.is_unproved()));
    // What they overlapped is no longer the holder.
    for rival in key.rivals.iter_mut().filter(|rival| rival.finding == Finding::Overlapping) {
        (rival.finding, rival.since) = (Finding::Newcomer, now);
    }
    (key.session, key.address, key.heard) = (caller.session.clone(), Some(caller.peer), now);
    if is_displacing {
        warn(draft, &former);
    }
    draft.effect(Effect::WakeAgent);
}
