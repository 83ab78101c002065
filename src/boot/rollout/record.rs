//! A rollout as it is stored, and what changes it. A field's name is part of the state's format.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Difference, Fixed, Headway, Member, MemberState, RolloutSettings};
use crate::{
    boot::{Operation, Refusal, Result, Step, sources::short_hash},
    model::Timestamp,
};

/// It may wait this long for a machine to come back, so that a forgotten one wipes no disk days later.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutState {
    /// Only in a dry run.
    Proposed,
    Running,
    Paused,
    Succeeded,
    /// Every machine has had its turn, and some have failed.
    Failed,
    Aborted,
}

impl RolloutState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Proposed => "proposed",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Aborted => "aborted",
        }
    }
}

/// Whoever started or resumed a rollout. Its orders are given on their authority.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sponsor {
    pub name: String,
    /// The key of their certificate, if they called with one.
    pub certificate: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub id: String,
    /// The caller's name for it, or empty.
    pub key: String,
    pub settings: RolloutSettings,
    pub started_by: String,
    pub sponsor: Sponsor,
    pub members: Vec<Member>,
    pub state: RolloutState,
    /// Why it is paused, has ended, or begins no machine.
    pub reason: String,
    /// The failures since it was started or last resumed.
    pub failures: usize,
    pub created: Timestamp,
    /// When a machine's turn last ended, or it was started or resumed.
    pub moved: Timestamp,
    pub ended: Option<Timestamp>,
}

/// How it stands, for the log.
impl Display for Rollout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rollout {}: {}", self.id, self.state.name())?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", self.reason) }
    }
}

impl Rollout {
    pub fn proposed(
        key: String,
        settings: RolloutSettings,
        sponsor: Sponsor,
        members: Vec<Member>,
        now: Timestamp,
    ) -> Self {
        Self {
            id: String::new(),
            key,
            settings,
            started_by: sponsor.name.clone(),
            sponsor,
            members,
            state: RolloutState::Proposed,
            reason: String::new(),
            failures: 0,
            created: now,
            moved: now,
            ended: None,
        }
    }

    pub fn start(&mut self, id: String, now: Timestamp) {
        (self.id, self.state, self.created, self.moved) = (id, RolloutState::Running, now, now);
        self.conclude(now);
    }

    /// Names what a dry run showed, so that a start can be refused if that has changed.
    pub fn digest(&self) -> String {
        let each = |member: &Member| json!([member.hardware, member.fixed.digest(), member.wipes]);
        short_hash(&self.members.iter().map(each).collect())
    }

    pub fn count(&self, state: MemberState) -> usize {
        self.members.iter().filter(|member| member.state == state).count()
    }

    pub fn is_live(&self) -> bool {
        matches!(self.state, RolloutState::Running | RolloutState::Paused)
    }

    /// Whether a server has something to do for it. Machines that have begun are followed to the end.
    pub fn needs_driver(&self) -> bool {
        self.state == RolloutState::Running || self.count(MemberState::Running) > 0
    }

    /// The command that does `what` to it, for a message.
    pub fn command(&self, what: &str) -> String {
        format!("`rackboot rollout {what} {}`", self.id)
    }

    pub fn require_live(&self) -> Result<()> {
        let (id, state) = (&self.id, self.state.name());
        self.is_live().then_some(()).ok_or_else(|| {
            Refusal::invalid(format!(
                "rollout {id} has ended, as {state}; `rackboot rollout start --changed` begins another"
            ))
        })
    }

    /// The first reason is kept.
    pub fn pause(&mut self, reason: impl Display) {
        if self.state == RolloutState::Running {
            (self.state, self.reason) = (RolloutState::Paused, reason.to_string());
        }
    }

    /// For a cause that a plain resume gets past.
    pub fn pause_until_resumed(&mut self, cause: impl Display) {
        self.pause(format!("{cause}; {} goes on", self.command("resume")));
    }

    pub fn pause_for(&mut self, difference: &Difference, name: &str) {
        self.pause(match difference {
            Difference::ProfileOrDisk => self.unapproved(name),
            Difference::Contents(parts) => format!(
                "the {parts} of {name} changed during the rollout; {} goes on with the change",
                self.command("resume")
            ),
        });
    }

    fn unapproved(&self, name: &str) -> String {
        format!(
            "the profile or the disk of {name} is not the one that the rollout began with; put it back and run {}, or run {} and start another",
            self.command("resume"),
            self.command("abort")
        )
    }

    /// No machine may begin just now.
    pub fn wait(&mut self, reason: String, now: Timestamp) {
        if self.count(MemberState::Running) == 0 && !now.is_within(self.moved, LONGEST_WAIT) {
            let resume = self.command("resume");
            self.pause(format!(
                "it could begin no machine for an hour: {reason}. Then run {resume}"
            ));
        } else if self.state == RolloutState::Running {
            self.reason = reason;
        }
    }

    /// Whether a resume gives this machine a turn.
    pub fn awaits_turn(member: &Member, retry: bool) -> bool {
        member.state == MemberState::Pending || (retry && member.state == MemberState::Failed)
    }

    /// Takes a waiting machine's templates and metadata as they are now, for a resume.
    pub fn accept(&mut self, place: usize, name: &str, present: Fixed) -> Result<()> {
        let unapproved = self.unapproved(name);
        let Some(member) = self.members.get_mut(place) else { return Ok(()) };
        if member.fixed.difference(&present) == Some(Difference::ProfileOrDisk) {
            return Err(Refusal::broken(unapproved));
        }
        member.fixed = present;
        Ok(())
    }

    pub fn resume(&mut self, sponsor: Sponsor, retry: bool, now: Timestamp) -> Result<()> {
        self.require_live()?;
        for member in &mut self.members {
            member.has_new_templates |= member.state == MemberState::Running;
            if retry && member.state == MemberState::Failed {
                (member.state, member.was_reordered) = (MemberState::Pending, false);
                member.detail = "it is to be tried again".into();
            }
        }
        (self.state, self.reason) = (RolloutState::Running, String::new());
        (self.sponsor, self.failures, self.moved) = (sponsor, 0, now);
        Ok(())
    }

    pub fn abort(&mut self, reason: &str, now: Timestamp) {
        if !self.is_live() {
            return;
        }
        for member in self.members.iter_mut().filter(|it| it.state == MemberState::Pending) {
            (member.state, member.detail) = match member.operation {
                None => (MemberState::Skipped, "it was not touched".into()),
                Some(_) => (MemberState::Failed, "it was not tried again".into()),
            };
        }
        (self.state, self.reason, self.ended) = (RolloutState::Aborted, reason.into(), Some(now));
    }

    /// Its provision is stored with this change.
    pub fn begin(&mut self, place: usize, operation: &str) {
        let Some(member) = self.members.get_mut(place) else { return };
        (member.state, member.detail) = (MemberState::Running, "queued".into());
        member.operation = Some(operation.into());
        member.known_order.clone_from(&member.operation);
        (member.restarted, member.has_new_templates) = (None, false);
        self.reason.clear();
    }

    /// Notes how a machine's provision stands. One that has failed can still turn out to be done.
    pub fn follow(
        &mut self,
        (place, name): (usize, &str),
        operation: &Operation,
        headway: &Headway,
        now: Timestamp,
    ) {
        let (until, is_live) = (self.settings.until, self.is_live());
        let Some(member) = self.members.get_mut(place) else { return };
        if member.state != MemberState::Running && !matches!(headway, Headway::Done) {
            return;
        }
        if operation.step > Step::Draining {
            member.taken_down.get_or_insert(operation.created);
        }
        if operation.expects_requests() {
            member.restarted.get_or_insert(now);
        }
        let has_new_templates = operation.templates_changed
            && !std::mem::replace(&mut member.has_new_templates, true)
            && member.state == MemberState::Running;
        match headway {
            Headway::Going(activity) => member.detail.clone_from(activity),
            Headway::Done => {
                member.state = MemberState::Done;
                (member.detail, self.moved) = (format!("reached the {until} stage"), now);
            }
            Headway::Interrupted(_) if is_live => {
                (member.state, member.was_reordered) = (MemberState::Pending, true);
                member.detail = "its power was not cut, so it is to be ordered again".into();
                self.moved = now;
            }
            Headway::Interrupted(why) | Headway::Failed(why, _) => {
                self.fail((place, name), why, now)
            }
        }
        if has_new_templates {
            self.pause_for(&Difference::Contents("templates".into()), name);
        }
    }

    pub fn fail(&mut self, (place, name): (usize, &str), why: &str, now: Timestamp) {
        let Some(member) = self.members.get_mut(place) else { return };
        (member.state, member.detail) = (MemberState::Failed, why.into());
        (self.failures, self.moved) = (self.failures + 1, now);
        // Only a resume begins the count again, so later failures find it paused.
        if self.failures - 1 != self.settings.max_failures {
            return;
        }
        let spent = format!(
            "{name} failed: {why}. {} tries it again, and {} goes on without it",
            self.command("resume --retry"),
            self.command("resume")
        );
        // A resume forgives the failure, so whoever resumes must hear of it.
        if self.state == RolloutState::Paused {
            self.reason += &format!(". Since then, {spent}");
        }
        self.pause(spent);
    }

    /// Ends it if every machine has had its turn.
    pub fn conclude(&mut self, now: Timestamp) {
        let (done, failed) = (self.count(MemberState::Done), self.count(MemberState::Failed));
        if self.state != RolloutState::Running || done + failed < self.members.len() {
            return;
        }
        (self.state, self.reason) = match (done, failed) {
            (0, 0) => (RolloutState::Succeeded, "no machine needed it".into()),
            (_, 0) => (RolloutState::Succeeded, "every machine is done".into()),
            _ => (
                RolloutState::Failed,
                format!(
                    "{failed} of {} machines failed; see {}",
                    done + failed,
                    self.command("status")
                ),
            ),
        };
        self.ended = Some(now);
    }
}
