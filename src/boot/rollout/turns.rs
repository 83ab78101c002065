//! Which of a rollout's machines are down, and so whether another may begin.

use super::{Contact, Member, MemberState, Rollout, RolloutSettings, progress::is_ready};
use crate::{
    boot::{Lifecycle, MachineState},
    model::{Stage, Timestamp},
};

/// A message names no more machines than this.
const NAMED: usize = 5;

/// Each string is words that follow the machine's name.
#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Up,
    /// It may be up, so it is not taken for the one that can be spared.
    Unknown,
    Down(String),
    /// Someone else's operation has it.
    Busy(String),
}

#[derive(Debug, PartialEq)]
pub enum Turn {
    Of(usize),
    /// As many are running as may, or none is left.
    Nobodys,
    /// Machines that are down hold the next one back.
    Blocked(String),
}

/// With no agent, only its BMC can say that an installed machine is down.
pub fn needs_power_reading(member: &Member, machine: &MachineState) -> bool {
    member.hardware.bmc.is_some()
        && machine.key.is_none()
        && machine.lifecycle == Lifecycle::Installed
}

/// A machine that has never had a system serves nothing, so it does not count as down.
pub fn health(
    member: &Member,
    (machine, contact): (&MachineState, Contact),
    settings: &RolloutSettings,
    now: Timestamp,
) -> Health {
    let down = |why: &str| Health::Down(why.into());
    match machine.live_operation(now) {
        Some(live) if Some(&live.id) == member.operation.as_ref() => {
            return down("has not finished its provision");
        }
        Some(live) => {
            return Health::Busy(format!("is busy with the {} {}", live.kind.name(), live.id));
        }
        None => {}
    }
    let needs_agent = settings.until >= Stage::Agent;
    let is_back = |since: Timestamp| match &machine.key {
        Some(key) => key.started > since,
        None => !needs_agent && machine.lifecycle == Lifecycle::Installed && machine.since > since,
    };
    let is_done = member.state == MemberState::Done;
    match (&machine.key, contact) {
        _ if machine.lifecycle == Lifecycle::Failed => down("has failed to install"),
        _ if !is_done && member.taken_down.is_some_and(|since| !is_back(since)) => {
            down("has not come back from its provision")
        }
        (None, _) if is_done && needs_agent => down("has lost its agent"),
        (None, _) => Health::Up,
        (Some(key), _) if key.ended => down("has shut down"),
        (Some(_), Contact::Gone) => down("has an agent that is offline"),
        (Some(_), Contact::Unknown) => Health::Unknown,
        (Some(key), Contact::Listening) if is_ready(key) => Health::Up,
        (Some(_), Contact::Listening) => down("is not ready"),
    }
}

impl Rollout {
    /// Whether a machine could begin if none were down. Until one is done, they go one at a time.
    pub fn has_room(&self) -> bool {
        let is_proven = self.count(MemberState::Done) > 0;
        let at_once = if is_proven { self.settings.max_unavailable } else { 1 };
        self.count(MemberState::Pending) > 0 && self.count(MemberState::Running) < at_once
    }
}

/// `all` has the name and health of each member. Once the chosen machine is down too, no more than
/// `max_unavailable` are. One that is down already goes first, since that costs nothing.
pub fn next_turn(rollout: &Rollout, all: &[(String, Health)]) -> Turn {
    if !rollout.has_room() {
        return Turn::Nobodys;
    }
    let members = || rollout.members.iter().zip(all).enumerate();
    let unavailable = members()
        .filter(|(_, (member, (_, health)))| {
            member.state == MemberState::Running || *health != Health::Up
        })
        .map(|(_, unavailable)| unavailable);
    let (unavailable, most) = (Vec::from_iter(unavailable), rollout.settings.max_unavailable);
    let pending = || {
        let pending = members().filter(|(_, (member, _))| member.state == MemberState::Pending);
        pending.map(|(place, (_, (_, health)))| (place, health))
    };
    let down = pending().find(|(_, health)| matches!(health, Health::Down(_)));
    let next = pending().find(|(_, health)| !matches!(health, Health::Busy(_)));
    match (down, next) {
        (Some((place, _)), _) if unavailable.len() <= most => return Turn::Of(place),
        (None, Some((place, Health::Up))) if unavailable.len() < most => return Turn::Of(place),
        _ => {}
    }

    let others = unavailable.iter().filter(|(member, _)| member.state != MemberState::Running);
    let mut said = Vec::from_iter(others.clone().filter_map(|(_, (name, health))| match health {
        Health::Down(why) | Health::Busy(why) => Some(format!("{name} {why}")),
        Health::Up | Health::Unknown => None,
    }));
    if said.is_empty() {
        return Turn::Blocked("it waits to hear from its machines' agents".into());
    }
    if said.len() > NAMED {
        let rest = said.split_off(NAMED).len();
        said.push(format!("{rest} more are down"));
    }
    let advice = match others.clone().any(|(member, _)| member.state == MemberState::Failed) {
        true => format!("run {}", rollout.command("resume --retry")),
        false => "use a rollout that leaves it out or has a higher --max-unavailable".into(),
    };
    Turn::Blocked(format!(
        "it waits, since at most {most} may be down, and {}; bring back what is down, or {advice}",
        said.join(", and ")
    ))
}
