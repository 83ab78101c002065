//! An agent's calls: what it is given, and what it reports.

use std::{collections::BTreeMap, time::Duration};

use ring::digest;
use tokio::time::{Instant, sleep_until};

use super::{Identity, agent_settings::AgentSettings};
use crate::{
    boot::{
        self, AgentBuild, AgentCaller, Claim, Enrolment, KeyEvidence, MachineEvent, MachineRecord,
        MachineRef, Refusal, RefusalKind, Result, SecretAccess, Verdict, unknown_key,
    },
    model::{EventKind, Facts, Hooks, Outcome, Sensitive, Stage, Timestamp, Topic},
    presence::{AgentOrder, POLL, Signal},
    records::Locator,
    secrets::Secret,
    token::Purpose,
};

pub struct Assignment {
    pub machine: String,
    pub boot_id: String,
    pub tokens: BTreeMap<String, Sensitive>,
    /// `None` if it has secrets, and this key may not have them yet.
    pub secrets: Option<Vec<Secret>>,
    pub hooks: Hooks,
    pub order: Option<AgentOrder>,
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
                self.secrets.is_none()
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
    Leaving,
    Trouble(String),
}

impl Identity {
    /// Returns the assignment once it is not `revision`, or `None` if it stays so for a while.
    pub async fn check_in(
        &self,
        caller: &AgentCaller,
        build: &AgentBuild,
        credential: &str,
        revision: &str,
    ) -> Result<Option<Assignment>> {
        let row = self.admit(caller, credential).await?;
        let (line, deadline) = (self.presence.line(row), Instant::now() + POLL);
        let mut news = line.subscribe();
        let mut is_first = true;
        loop {
            let order = news.borrow_and_update().clone();
            let order = order
                .filter(|it| it.kernel_boot == caller.kernel_boot && Timestamp::now() < it.until);
            // An agent would take an order that it does not know for a shutdown.
            let order = order.filter(|order| build.understands(order.phase));
            let record =
                self.with_current_boot(caller, build).await.map_err(|it| self.refused(row, it))?;
            if std::mem::take(&mut is_first) {
                self.presence.signal(Signal::Arrived(row));
            }
            let (assignment, renew_in) =
                self.assignment(&record, order).map_err(|it| self.refused(row, it))?;
            if assignment.revision() != revision {
                return Ok(Some(assignment));
            }
            tokio::select! {
                _ = news.changed() => {}
                () = tokio::time::sleep(renew_in) => {}
                () = sleep_until(deadline) => return Ok(None),
                () = self.shutdown.begun() => return Err(Refusal::unavailable("the server is stopping")),
            }
        }
    }

    /// Enrols the key if the credential is still good, and returns the row of the key's machine.
    async fn admit(&self, caller: &AgentCaller, credential: &str) -> Result<i64> {
        let offered = self.keys.loaded()?.tickets.check_credential(credential);
        let refusal = match offered {
            Some((purpose, row, id)) => match self.enrol(caller, purpose, row, id).await {
                Ok(()) => return Ok(row),
                Err(refusal) => Some((row, refusal)),
            },
            None => None,
        };
        match (self.records.store()?.read(|tx| tx.record_of_key(&caller.fingerprint))?, refusal) {
            (Some(record), _) => Ok(record.id()),
            (None, Some((row, refusal))) => {
                let from =
                    Refusal::new(refusal.kind, format!("{refusal} (asked from {})", caller.peer));
                Err(self.refused(row, from))
            }
            (None, None) => {
                self.timeline.record_request(
                    (None, Some(caller.peer)),
                    Stage::Agent,
                    Outcome::Warning,
                    unknown_key(),
                );
                Err(unknown_key())
            }
        }
    }

    async fn enrol(
        &self,
        caller: &AgentCaller,
        purpose: Purpose,
        row: i64,
        id: &str,
    ) -> Result<()> {
        let (caller, id, new) = (caller.clone(), id.to_owned(), self.keys.new_boot()?);
        let occupied = self.presence.may_be_online(row);
        let enrolled = self.records.write(self.records.snapshot(), move |writer| {
            if let Some(other) =
                writer.tx.record_of_key(&caller.fingerprint)?.filter(|other| other.id() != row)
            {
                let other = MachineRef::of_record(writer.snapshot, other.machine()).name;
                return Err(Refusal::denied(format!(
                    "its key is that of {other}; delete the key's file"
                )));
            }
            let record = writer.tx.record_of_row(row)?.ok_or_else(unknown_key)?;
            writer.apply(&record, MachineEvent::Enrolled { purpose, id, caller, occupied, new })?;
            Ok(writer.tx.put_facts(row, &Facts::default())?)
        });
        enrolled.await
    }

    fn name_of(&self, record: &MachineRecord) -> String {
        MachineRef::of_record(&self.records.snapshot(), record.machine()).name
    }

    /// Tells the machine's timeline, unless it knows.
    fn refused(&self, row: i64, refusal: Refusal) -> Refusal {
        let record =
            self.records.store().and_then(|store| Ok(store.read(|tx| tx.record_of_row(row))?));
        if let Ok(Some(record)) = record
            && self.presence.is_new_refusal(row, &refusal.message)
        {
            self.timeline.record_for(
                &self.name_of(&record),
                Stage::Agent,
                Outcome::Warning,
                format!("refused: {refusal}"),
            );
        }
        refusal
    }

    async fn with_current_boot(
        &self,
        caller: &AgentCaller,
        build: &AgentBuild,
    ) -> Result<MachineRecord> {
        let key = Locator::Key(caller.fingerprint.clone());
        let record = self.records.find_record(&key)?;
        let subject = MachineRef::of_record(&self.records.snapshot(), record.machine());
        // The agent keeps what it holds, since the file may come back.
        if record.machine().declared && subject.declared.is_none() {
            return Err(Refusal::denied(
                "its machine is no longer declared, so it gets nothing new; restore the machine's file, or run `rackboot machine release` with its MAC",
            ));
        }
        if self.records.refreshed(&subject).await?.id() != record.id() {
            return Err(Refusal::denied(format!(
                "its network card now belongs to {}, which is another machine; provision it",
                subject.name
            )));
        }
        let event = MachineEvent::CheckedIn {
            caller: caller.clone(),
            build: build.clone(),
            new: self.keys.new_boot()?,
        };
        Ok(self.records.apply_if_needed(key, event).await?.record)
    }

    /// Also returns how long its tokens stay as they are.
    fn assignment(
        &self,
        record: &MachineRecord,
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
        let evidence = KeyEvidence { is_approved: key.role.cleared.is_some() };
        let earned = boot::credentials(self.records.trust(Some(&subject)), Claim::Key(evidence));
        let secrets = match key.role.cleared.as_ref().filter(|_| earned.secrets == Verdict::Granted)
        {
            Some(cleared) => Some(self.secrets.secrets_for(&subject, cleared)?),
            None => {
                let cleared = SecretAccess { group: Some(key.role.group.clone()) };
                self.secrets.stored_for(&subject, &cleared)?.is_empty().then(Vec::new)
            }
        };
        let assignment = Assignment {
            machine: subject.name,
            boot_id: key.boot.clone(),
            tokens,
            secrets,
            hooks,
            order,
        };
        Ok((assignment, Timestamp(issued.0 + period).since(now)))
    }

    pub async fn handle_report(&self, caller: &AgentCaller, news: AgentReport) -> Result<()> {
        let key = Locator::Key(caller.fingerprint.clone());
        let record = self.records.find_record(&key)?;
        if key_of(&record)?.kernel_boot != caller.kernel_boot {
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
