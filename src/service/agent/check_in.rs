//! An agent's calls: what it is given, and what it reports.

use std::{collections::BTreeMap, time::Duration};

use ring::digest;
use tokio::time::{Instant, sleep_until};

use super::{
    Duties,
    presence::{Order, POLL, Signal},
};
use crate::{
    boot::{Enrolment, History, Refusal, RefusalKind, Subject, Visit, unknown_key},
    model::{Facts, Hooks, Mark, Outcome, Sensitive, Stage, Timestamp, Topic},
    service::{Result, Service, secrets::Secret},
    token::Purpose,
};

pub struct Assignment {
    pub machine: String,
    pub boot_id: String,
    pub tokens: BTreeMap<String, Sensitive>,
    pub secrets: Vec<Secret>,
    pub hooks: Hooks,
    pub order: Option<Order>,
}

impl Assignment {
    /// Changes when anything in it does.
    pub fn revision(&self) -> String {
        let mut hash = digest::Context::new(&digest::SHA256);
        let order = self.order.as_ref().map(|order| &order.id);
        let sizes: Vec<_> =
            self.secrets.iter().map(|it| (&it.name, &it.restart, it.value.len())).collect();
        hash.update(
            serde_json::json!([self.tokens, self.hooks, order, sizes]).to_string().as_bytes(),
        );
        self.secrets.iter().for_each(|secret| hash.update(&secret.value));
        hex::encode(hash.finish())
    }
}

pub enum News {
    Facts(Facts),
    Hook { title: String, ok: bool, outcome: String, output: String },
    Ready(bool),
    Order { id: String, ok: bool },
    Leaving,
    Trouble(String),
}

impl Service {
    /// Returns the assignment once it is not `revision`, or `None` if it stays so for a while.
    pub async fn check_in(
        &self,
        visit: &Visit,
        credential: &str,
        revision: &str,
    ) -> Result<Option<Assignment>> {
        let row = self.admit(visit, credential).await?;
        let (line, deadline) = (self.presence.line(row), Instant::now() + POLL);
        let mut news = line.subscribe();
        let mut is_first = true;
        loop {
            let order = news.borrow_and_update().clone();
            let order = order
                .filter(|it| it.kernel_boot == visit.kernel_boot && Timestamp::now() < it.until);
            let history =
                self.with_current_boot(visit).await.map_err(|it| self.refused(row, it))?;
            if std::mem::take(&mut is_first) {
                self.presence.signal(Signal::Arrived(row));
            }
            let (assignment, renew_in) =
                self.assignment(&history, order).map_err(|it| self.refused(row, it))?;
            if assignment.revision() != revision {
                return Ok(Some(assignment));
            }
            tokio::select! {
                _ = news.changed() => {}
                () = tokio::time::sleep(renew_in) => {}
                () = sleep_until(deadline) => return Ok(None),
                () = self.stopping() => return Err(Refusal::unavailable("the server is stopping")),
            }
        }
    }

    /// Enrols the key if the credential is still good, and returns the row of the key's machine.
    async fn admit(&self, visit: &Visit, credential: &str) -> Result<i64> {
        let offered = self.keys()?.tickets.check_credential(credential);
        let refusal = match offered {
            Some((purpose, row, id)) => match self.enrol(visit, purpose, row, id).await {
                Ok(()) => return Ok(row),
                Err(refusal) => Some((row, refusal)),
            },
            None => None,
        };
        match (self.store()?.read(|tx| tx.history_of_key(&visit.fingerprint))?, refusal) {
            (Some(history), _) => Ok(history.machine.id),
            (None, Some((row, refusal))) => {
                let from =
                    Refusal::new(refusal.kind, format!("{refusal} (asked from {})", visit.peer));
                Err(self.refused(row, from))
            }
            (None, None) => {
                self.record_request(
                    (None, Some(visit.peer)),
                    Stage::Agent,
                    Outcome::Warning,
                    unknown_key(),
                );
                Err(unknown_key())
            }
        }
    }

    async fn enrol(&self, visit: &Visit, purpose: Purpose, row: i64, id: &str) -> Result<()> {
        let (visit, id, new) = (visit.clone(), id.to_owned(), self.new_boot()?);
        let (occupied, peer) = (self.presence.may_be_online(row), visit.peer);
        let enrolled = self.store()?.write(move |tx| {
            if let Some(other) =
                tx.history_of_key(&visit.fingerprint)?.filter(|it| it.machine.id != row)
            {
                let other = other.machine.name;
                return Err(Refusal::denied(format!(
                    "its key is that of {other}; delete the key's file"
                )));
            }
            let mut history = tx.history_of_row(row)?.ok_or_else(unknown_key)?;
            let before = (history.machine.lifecycle, history.machine.unconfirmed);
            history.enrol((purpose, &id), &visit, occupied, new)?;
            tx.save_but_macs(&mut history)?;
            tx.put_facts(row, &Facts::default())?;
            Ok((before != (history.machine.lifecycle, history.machine.unconfirmed), history))
        });
        let (installed, history) = enrolled.await?;
        let (name, key) = (self.name_of(&history), key_of(&history)?);
        if installed {
            self.record_for(&name, Stage::Install, Outcome::Done, &history.machine.reason);
        }
        let note = if key.role.cleared.is_some() {
            ""
        } else {
            "; it gets no secrets until `rackboot machine approve`"
        };
        let said =
            format!("enrolled key {:.16} from {peer} in boot {}{note}", key.fingerprint, key.boot);
        self.record_for(&name, Mark::Enrolled, Outcome::Done, said);
        self.presence.wake(row);
        Ok(())
    }

    fn name_of(&self, history: &History) -> String {
        Subject::of_record(&self.snapshot(), &history.machine).name
    }

    /// Tells the machine's timeline, unless it knows.
    fn refused(&self, row: i64, refusal: Refusal) -> Refusal {
        let history = self.store().and_then(|store| Ok(store.read(|tx| tx.history_of_row(row))?));
        if let Ok(Some(history)) = history
            && self.presence.is_new_refusal(row, &refusal.message)
        {
            self.record_for(
                &self.name_of(&history),
                Stage::Agent,
                Outcome::Warning,
                format!("refused: {refusal}"),
            );
        }
        refusal
    }

    fn history_of_key(&self, visit: &Visit) -> Result<History> {
        self.store()?.read(|tx| tx.history_of_key(&visit.fingerprint))?.ok_or_else(unknown_key)
    }

    /// Like [`Service::update`], for the machine that a key belongs to.
    async fn update_by_key<T: Send + 'static>(
        &self,
        visit: &Visit,
        change: impl FnOnce(&mut History, &Visit) -> Result<T> + Send + 'static,
    ) -> Result<(History, T)> {
        let visit = visit.clone();
        let written = self.store()?.write(move |tx| {
            let mut history = tx.history_of_key(&visit.fingerprint)?.ok_or_else(unknown_key)?;
            let result = change(&mut history, &visit)?;
            tx.save_but_macs(&mut history)?;
            Ok((history, result))
        });
        written.await
    }

    async fn with_current_boot(&self, visit: &Visit) -> Result<History> {
        let history = self.history_of_key(visit)?;
        if !history.needs_boot(visit)? {
            return Ok(history);
        }
        let (old, new) = (key_of(&history)?, self.new_boot()?);
        let (outcome, why) = match old.kernel_boot == visit.kernel_boot {
            false => (Outcome::Done, "from its disk"),
            true if old.number <= history.machine.revoked => {
                (Outcome::Done, "since its tokens were revoked")
            }
            true => (
                Outcome::Warning,
                "since someone else used its MAC to get a token, which is now ended",
            ),
        };
        let mark = (old.kernel_boot != visit.kernel_boot).then_some(Mark::DiskBoot);
        let begun = self.update_by_key(visit, move |history, visit| {
            let needed = history.needs_boot(visit)?;
            if needed {
                history.begin_for_key(visit, new);
            }
            Ok(needed)
        });
        let (history, began) = begun.await?;
        if began {
            let said = format!("began boot {} at {}, {why}", key_of(&history)?.boot, visit.peer);
            self.record_for(&self.name_of(&history), Topic(Stage::Agent, mark), outcome, said);
        }
        Ok(history)
    }

    /// Also returns how long its tokens stay as they are.
    fn assignment(
        &self,
        history: &History,
        order: Option<Order>,
    ) -> Result<(Assignment, Duration)> {
        let (snapshot, key) = (self.snapshot(), key_of(history)?);
        let subject = Subject::of_record(&snapshot, &history.machine);
        let Duties { agents, hooks } = Duties::of_role(&snapshot, &key.role, &subject);

        // A token is renewed at half its life. Its dates follow from the clock, so nothing is stored.
        let (lifetime, now) = (self.settings.token_lifetime, Timestamp::now());
        let period = (lifetime.as_millis() as i64 / 2).max(500);
        let issued = Timestamp(now.0 - (now.0 - key.started.0).rem_euclid(period));
        let mut tokens = BTreeMap::new();
        for agent in agents {
            let token = self.sign(&subject, &key.boot, &agent, None, issued..issued + lifetime)?;
            tokens.insert(agent, token);
        }
        let secrets = key.role.cleared.as_ref().map(|cleared| self.secrets_for(&subject, cleared));
        let secrets = secrets.transpose()?.unwrap_or_default();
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

    pub async fn hear(&self, visit: &Visit, news: News) -> Result<()> {
        let history = self.history_of_key(visit)?;
        if key_of(&history)?.kernel_boot != visit.kernel_boot {
            return Err(Refusal::new(RefusalKind::Invalid, "check in before reporting"));
        }
        let (name, row) = (self.name_of(&history), history.machine.id);
        let outcome = |ok| if ok { Outcome::Done } else { Outcome::Failed };
        match news {
            News::Facts(facts) => {
                let facts = facts.bounded();
                self.store()?.write(move |tx| tx.put_facts(row, &facts)).await?;
            }
            News::Hook { title, ok, outcome: ended, output } => {
                let output = if output.is_empty() { output } else { format!(": {output}") };
                self.record_for(
                    &name,
                    Stage::Hook,
                    outcome(ok),
                    format!("{title} {ended}{output}"),
                );
            }
            News::Ready(ok) => {
                let noted = self.update_by_key(visit, move |history, _| {
                    history.machine.key.iter_mut().for_each(|key| key.ready = ok);
                    Ok(())
                });
                noted.await?;
                let said = if ok {
                    "its tokens are written, and its start hooks have run"
                } else {
                    "a start hook failed"
                };
                self.record_for(&name, Stage::Ready, outcome(ok), said);
            }
            News::Order { id, ok } => {
                // Whoever waits on another replica must hear of the hooks first.
                self.flush().await;
                self.presence.signal(Signal::Answered { machine: row, order: id, ok });
            }
            News::Leaving => {
                let noted = self.update_by_key(visit, |history, _| {
                    history.went_down();
                    Ok(())
                });
                noted.await?;
                self.presence.left(row);
                self.record_for(
                    &name,
                    Topic(Stage::Agent, Some(Mark::PoweredOff)),
                    Outcome::Done,
                    "the machine is shutting down",
                );
            }
            News::Trouble(cause) => self.record_for(&name, Stage::Agent, Outcome::Warning, cause),
        }
        Ok(())
    }
}

fn key_of(history: &History) -> Result<&Enrolment> {
    history.machine.key.as_ref().ok_or_else(unknown_key)
}
