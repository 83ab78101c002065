//! An agent's calls: what it is given, and what it reports.

use std::{collections::BTreeMap, time::Duration};

use ring::digest;
use tokio::time::{Instant, sleep, sleep_until};

use super::{AgentCall, Identity, agent_settings::AgentSettings};
use crate::{
    boot::{
        AgentCaller, Cause, Enrolment, Finding, MachineEvent, MachineRecord, MachineRef, Refusal,
        RefusalKind, Result, SecretAccess, TpmEvidence, Verdict, unknown_key,
    },
    model::{EventKind, Facts, Hooks, Outcome, Sensitive, Stage, Timestamp, Topic},
    presence::{AgentOrder, AgentUpgrade, POLL, Presence, Signal},
    records::Locator,
    secrets::Secret,
    tpm::Challenge,
};

/// Between the calls of a run that waits to hear whether the one before it has gone.
const NEWCOMERS_PAUSE: Duration = Duration::from_millis(200);

pub enum CheckInAnswer {
    Unchanged,
    Assignment(Box<Assignment>),
    /// With its id. `None` asks for the TPM's keys.
    Challenge(Option<(String, Challenge)>),
}

pub struct Assignment {
    pub machine: String,
    pub boot_id: String,
    pub tokens: BTreeMap<String, Sensitive>,
    /// Or what they wait for, if it has secrets and may not have them yet.
    pub secrets: std::result::Result<Vec<Secret>, String>,
    pub hooks: Hooks,
    pub order: Option<AgentOrder>,
    pub is_revoked: bool,
    pub upgrade: Option<AgentUpgrade>,
    pub announced_server: String,
    pub authorities: Vec<String>,
}

impl Assignment {
    /// Changes when anything in it does.
    pub fn revision(&self) -> String {
        let mut hash = digest::Context::new(&digest::SHA256);
        // An order that is given again keeps its id, and the agent must answer it again.
        let order = self.order.as_ref().map(|order| (&order.id, order.until));
        let sizes: Vec<_> = self
            .secrets
            .iter()
            .flatten()
            .map(|it| (&it.name, &it.restart, it.value.len()))
            .collect();
        hash.update(
            serde_json::json!([
                self.machine,
                self.tokens,
                self.hooks,
                order,
                sizes,
                self.secrets.is_err(),
                self.upgrade.as_ref().map(|upgrade| &upgrade.id),
                self.announced_server,
                self.authorities
            ])
            .to_string()
            .as_bytes(),
        );
        self.secrets.iter().flatten().for_each(|secret| hash.update(&secret.value));
        hex::encode(hash.finish())
    }
}

pub enum AgentReport {
    Facts(Facts),
    Hook { title: String, ok: bool, outcome: String, output: String },
    Ready(bool),
    Order { id: String, ok: bool },
    Upgrade { id: String, fault: String },
    Leaving,
    Trouble(String),
}

/// Says that an agent has hung up, if its call is dropped while it waits.
struct Waiting<'a>(Option<(&'a Presence, i64)>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some((presence, row)) = self.0 {
            presence.signal(Signal::HungUp(row));
        }
    }
}

impl Identity {
    /// Answers once the assignment is not the caller's, or if it stays so for a while.
    pub async fn check_in(&self, call: &AgentCall) -> Result<CheckInAnswer> {
        let admitted = self.admit(call).await;
        let (row, answer) = match admitted {
            Ok((row, evidence)) => (Some(row), self.attend(call, row, evidence).await),
            Err(refusal) => (None, Err(refusal)),
        };
        match answer {
            Err(refusal) if refusal.cause == Some(Cause::NeedsTpmProof) => {
                let row = row.map_or_else(|| self.row_offered(call), Ok)?;
                self.challenge(call, row).map(CheckInAnswer::Challenge)
            }
            answer => answer,
        }
    }

    async fn attend(
        &self,
        call: &AgentCall,
        row: i64,
        mut evidence: TpmEvidence,
    ) -> Result<CheckInAnswer> {
        let AgentCall { caller, build, revision, .. } = call;
        let (line, deadline) = (self.presence.line(row), Instant::now() + POLL);
        let (mut news, mut catalog) = (line.subscribe(), self.secrets.catalog_changes());
        let mut is_new_call = true;
        loop {
            let order = news.borrow_and_update().clone();
            let order = order.filter(|order| {
                order.kernel_boot == caller.kernel_boot && Timestamp::now() < order.until
            });
            // An agent would take an order that it does not know for a shutdown.
            let order = order.filter(|order| build.understands(order.phase));
            let record = self.checked_in(call, (&evidence, is_new_call)).await;
            let record = record.map_err(|refusal| self.refused(row, refusal))?;
            evidence = evidence.spent();
            let Some(key) = &record.machine().key else { return self.empty(call, &record).await };
            let is_holder = key.is_held_by(caller);
            if is_holder && is_new_call {
                self.presence.signal(Signal::Arrived(row));
            }
            // Only another call shows that an agent still runs.
            let is_questioned = key.rivals.iter().any(|rival| rival.finding == Finding::Newcomer);
            if !std::mem::take(&mut is_new_call) && (is_questioned || !is_holder) {
                return Ok(CheckInAnswer::Unchanged);
            }
            let Some(secrets) = self.earned(&record, caller)? else {
                sleep(NEWCOMERS_PAUSE).await;
                return Ok(CheckInAnswer::Unchanged);
            };
            let group = self.secrets_group(&record);
            let (assignment, renew_in) = self
                .assignment(&record, secrets, order)
                .map_err(|refusal| self.refused(row, refusal))?;
            if assignment.revision() != *revision {
                return Ok(CheckInAnswer::Assignment(assignment.into()));
            }
            // A thousand waiting agents must not each hold their group's secrets.
            drop(assignment);
            // Most changes to the catalog concern other machines.
            let regrouped = async {
                while catalog.changed().await.is_ok() && self.secrets_group(&record) == group {}
            };
            let mut waiting = Waiting(Some((&self.presence, row)));
            let answer = tokio::select! {
                _ = news.changed() => None,
                () = regrouped => None,
                () = sleep(renew_in) => None,
                () = sleep_until(deadline) => Some(Ok(CheckInAnswer::Unchanged)),
                () = self.shutdown.begun() => Some(Err(Refusal::unavailable("the server is stopping"))),
            };
            waiting.0 = None;
            if let Some(answer) = answer {
                return answer;
            }
        }
    }

    /// Tells the agent of a revoked key to hold nothing. Its next call shows that it has done so.
    async fn empty(&self, call: &AgentCall, record: &MachineRecord) -> Result<CheckInAnswer> {
        let assignment = Assignment {
            machine: String::new(),
            boot_id: String::new(),
            tokens: BTreeMap::new(),
            secrets: Ok(Vec::new()),
            hooks: Hooks::default(),
            order: None,
            is_revoked: true,
            upgrade: None,
            announced_server: String::new(),
            authorities: Vec::new(),
        };
        // At its first assignment, an agent of the first release would take its start hooks for done.
        let is_starting = call.caller.session.is_empty() && call.revision.is_empty();
        if assignment.revision() == call.revision {
            let event = MachineEvent::AgentEmptied(call.caller.clone());
            self.records.apply_if_needed(Locator::Id(record.id()), event).await?;
        } else if !is_starting {
            return Ok(CheckInAnswer::Assignment(assignment.into()));
        }
        Err(self.refused(record.id(), unknown_key()))
    }

    fn secrets_group(&self, record: &MachineRecord) -> Result<Option<String>> {
        let subject = MachineRef::of_record(&self.records.snapshot(), record.machine());
        self.secrets.group_of(&subject, &access_of(key_of(record)?))
    }

    /// Also returns how long its tokens stay as they are.
    fn assignment(
        &self,
        record: &MachineRecord,
        secrets: Verdict,
        order: Option<AgentOrder>,
    ) -> Result<(Assignment, Duration)> {
        let (snapshot, key) = (self.records.snapshot(), key_of(record)?);
        let subject = MachineRef::of_record(&snapshot, record.machine());
        let AgentSettings { agents, hooks } =
            AgentSettings::of_role(&snapshot, &key.role, &subject);

        // A token is renewed at half its life. Its dates follow from the clock, so nothing is stored.
        let (lifetime, now) = (self.settings.token_lifetime, Timestamp::now());
        let period = (lifetime.as_millis() as i64 / 2).max(500);
        let issued = Timestamp(now.0 - (now.0 - key.started.0).rem_euclid(period));
        let mut tokens = BTreeMap::new();
        for agent in agents {
            let token = self.sign(
                (&subject, record.id()),
                &key.boot,
                &agent,
                None,
                issued..issued + lifetime,
            )?;
            tokens.insert(agent.name.as_str().to_owned(), token);
        }
        let secrets = match secrets {
            Verdict::Granted => self.secrets.secrets_for(&subject, &access_of(key)).map(Ok),
            _ => self.secrets.stored_for(&subject, &access_of(key)).map(|stored| {
                stored.is_empty().then(Vec::new).ok_or("`rackboot machine approve`".into())
            }),
        };
        let secrets = match secrets {
            // An agent of the first release would take "withheld" for "none", and delete its own.
            Err(doubt) if doubt.cause == Some(Cause::GroupInDoubt) && !key.session.is_empty() => {
                Err(format!("the catalog: {doubt}"))
            }
            secrets => secrets?,
        };
        let assignment = Assignment {
            machine: subject.name,
            boot_id: key.boot.clone(),
            tokens,
            secrets,
            hooks,
            order,
            is_revoked: false,
            upgrade: self.presence.upgrade(record.id()),
            announced_server: self.announced_address()?,
            authorities: self.listener.authorities()?,
        };
        Ok((assignment, Timestamp(issued.0 + period).since(now)))
    }

    pub async fn handle_report(&self, caller: &AgentCaller, news: AgentReport) -> Result<()> {
        let key = Locator::Key(caller.fingerprint.clone());
        let record = self.records.find_record(&key)?;
        if !key_of(&record)?.is_held_by(caller) {
            return Err(Refusal::new(RefusalKind::Invalid, "check in before reporting"));
        }
        let (name, row) = (self.name_of(&record), record.id());
        let outcome = |ok| if ok { Outcome::Done } else { Outcome::Failed };
        match news {
            AgentReport::Facts(facts) => {
                let facts = facts.bounded();
                self.records.store()?.write(move |tx| tx.put_facts(row, &facts)).await?;
            }
            AgentReport::Hook { title, ok, outcome: ended, output } => {
                let output = if output.is_empty() { output } else { format!(": {output}") };
                self.timeline.record_for(
                    &name,
                    Stage::Hook,
                    outcome(ok),
                    format!("{title} {ended}{output}"),
                );
            }
            AgentReport::Ready(ok) => {
                _ = self.records.apply(key, MachineEvent::AgentReady(ok)).await?
            }
            AgentReport::Order { id, ok } => {
                // Whoever waits on another replica must hear of the hooks first.
                self.timeline.flush().await;
                self.presence.signal(Signal::Answered { machine: row, order: id, ok });
            }
            AgentReport::Upgrade { id, fault } => {
                let (outcome, said) = match fault.as_str() {
                    "" => (Outcome::Done, "its agent is upgraded".into()),
                    fault => (Outcome::Warning, format!("its agent keeps its old binary: {fault}")),
                };
                self.timeline.record_for(&name, Stage::Agent, outcome, said);
                if let Some(offer) = self.presence.upgrade(row).filter(|offer| offer.id == id) {
                    let answered = AgentUpgrade { fault: Some(fault), ..offer };
                    self.presence.signal(Signal::Upgrade(row, Some(answered)));
                }
            }
            AgentReport::Leaving => {
                self.records.apply(key, MachineEvent::AgentLeft).await?;
                self.presence.left(row);
                self.timeline.record_for(
                    &name,
                    Topic(Stage::Agent, Some(EventKind::PoweredOff)),
                    Outcome::Done,
                    "the machine is shutting down",
                );
            }
            AgentReport::Trouble(cause) => {
                self.timeline.record_for(&name, Stage::Agent, Outcome::Warning, cause)
            }
        }
        Ok(())
    }
}

fn key_of(record: &MachineRecord) -> Result<&Enrolment> {
    record.machine().key.as_ref().ok_or_else(unknown_key)
}

/// What it has, or what an approval would give it.
fn access_of(key: &Enrolment) -> SecretAccess {
    key.role.cleared.clone().unwrap_or_else(|| SecretAccess::to(Some(key.role.group.clone())))
}
