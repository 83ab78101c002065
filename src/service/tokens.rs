//! Minting tokens, and judging the tokens and tickets that come back.

use std::{net::IpAddr, ops::Range};

use serde_json::Value;

use super::{Result, Service};
use crate::{
    boot::{Boot, History, Lifecycle, Refusal, Subject, script},
    model::{Outcome, Sensitive, Stage, Timestamp},
    token::{Claims, Purpose, Rejection},
};

const AUDIENCE: &str = "rackboot";

impl Service {
    /// The token that a boot's configs hold.
    pub(super) fn mint(&self, subject: &Subject, boot: &Boot, agent: &str) -> Result<Sensitive> {
        self.sign(subject, &boot.id, agent, Some(&boot.key_id), boot.started..boot.tokens_expire)
    }

    pub(super) fn sign(
        &self,
        subject: &Subject,
        boot_id: &str,
        agent: &str,
        key_id: Option<&str>,
        life: Range<Timestamp>,
    ) -> Result<Sensitive> {
        let keys = self.keys()?;
        // Another replica may have only just made the key.
        if self.replicas.exist() && key_id.is_some_and(|id| keys.signing.load().get(id).is_none()) {
            self.reload_keyring()?;
        }
        let keyring = keys.signing.load();
        let key = key_id.and_then(|id| keyring.get(id)).unwrap_or(&keyring.current);
        Ok(key.mint(&Claims {
            iss: keys.issuer.clone(),
            sub: subject.name.clone(),
            aud: AUDIENCE.into(),
            iat: life.start.seconds(),
            exp: life.end.seconds(),
            boot: boot_id.into(),
            agent: agent.into(),
        }))
    }

    /// Judges a token. The first of a boot to be presented ends those of every earlier boot, and
    /// that is on disk before the answer.
    pub async fn present(&self, token: &str) -> Result<std::result::Result<Claims, Rejection>> {
        let keys = self.keys()?;
        let verify = || keys.signing.load().verify(token, Timestamp::now());
        let verdict = match verify() {
            Err(Rejection::Invalid) if self.replicas.exist() => {
                self.reload_keyring().map(|()| verify())?
            }
            verdict => verdict,
        };
        let claims = match verdict {
            Ok(claims) => claims,
            Err(rejection) => return Ok(Err(rejection)),
        };
        // We signed it, so its boot existed. Only later boots or an operator remove one.
        let Some((boot, history)) = self.store()?.read(|tx| tx.boot(&claims.boot))? else {
            return Ok(Err(Rejection::Revoked));
        };
        let mut standing = history.machine.standing(&boot);
        if standing.is_ok() && history.machine.presented < boot.number {
            let first;
            (standing, first) = self
                .update_boot(&boot.id, |boot, history| {
                    let standing = history.machine.standing(boot);
                    let first = standing.is_ok() && history.machine.presented < boot.number;
                    if first {
                        history.machine.presented = boot.number;
                    }
                    Ok((standing, first))
                })
                .await?;
            if first {
                let detail =
                    format!("the token of boot {} is in use, and earlier ones are not", boot.id);
                self.record_for(&history.machine.name, Stage::Token, Outcome::Done, detail);
                self.presence.wake(history.machine.id);
            }
        }
        Ok(standing.map(|()| claims))
    }

    /// Like [`Service::update`], for the machine that a boot belongs to.
    pub(super) async fn update_boot<T: Send + 'static>(
        &self,
        id: &str,
        change: impl FnOnce(&Boot, &mut History) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = id.to_owned();
        let written = self.store()?.write(move |tx| {
            let (boot, mut history) =
                tx.boot(&id)?.ok_or_else(|| Refusal::absent(format!("boot {id} is over")))?;
            let result = change(&boot, &mut history)?;
            tx.save_but_macs(&mut history)?;
            Ok(result)
        });
        written.await
    }

    /// The boot that a genuine ticket names, whether or not it is over.
    fn boot_of(&self, purpose: Purpose, ticket: &str) -> Result<(Boot, History)> {
        let unknown = || Refusal::absent("no boot has this ticket");
        let id = self.keys()?.tickets.check(purpose, ticket).ok_or_else(unknown)?;
        self.store()?.read(|tx| tx.boot(id))?.ok_or_else(unknown)
    }

    /// The open boot that a ticket names.
    pub(super) fn redeem(&self, ticket: &str) -> Result<(Boot, History)> {
        let (boot, history) = self.boot_of(Purpose::Config, ticket)?;
        if history.is_current(&boot) && boot.is_open(Timestamp::now()) && !boot.ticket_spent {
            return Ok((boot, history));
        }
        let refusal = Refusal::absent(format!(
            "the ticket of boot {} was used after {}",
            boot.id,
            if boot.ticket_spent { "its agent checked in" } else { "that boot ended" }
        ));
        self.record_for(&history.machine.name, Stage::Config, Outcome::Warning, &refusal);
        Err(refusal)
    }

    /// The id of the boot that an installer reports on. An install may outlast its ticket's configs.
    pub fn boot_of_installer(&self, ticket: &str) -> Result<String> {
        Ok(self.boot_of(Purpose::Config, ticket)?.0.id)
    }

    /// `bearer` is the address of one who has shown a token, and not the ticket.
    pub async fn report(
        &self,
        boot_id: &str,
        bearer: Option<IpAddr>,
        outcome: std::result::Result<(), String>,
    ) -> Result<()> {
        let (said, snapshot) = (outcome.clone(), self.snapshot());
        let reported = self.update_boot(boot_id, move |boot, history| {
            if !history.is_current(boot) {
                return Err(Refusal::absent(format!("boot {} is over", boot.id)));
            }
            // Anyone can get a token by MAC, and the real installer has the ticket.
            let profile =
                snapshot.profiles.get(&boot.profile).and_then(|it| it.profile.boot.as_ref());
            if bearer.is_some()
                && bearer != boot.claimant
                && profile.is_some_and(script::needs_ticket)
            {
                return Err(Refusal::invalid(
                    "this address did not begin the boot; post to ${boot_url}/installed or /failed",
                ));
            }
            history.report(said.as_ref().copied().map_err(String::as_str), Timestamp::now())?;
            Ok(history.machine.clone())
        });
        let machine = reported.await?;
        let (outcome, detail) = match outcome {
            Ok(()) => (Outcome::Done, machine.reason),
            Err(_) if machine.lifecycle == Lifecycle::Installing => {
                (Outcome::Failed, machine.reason)
            }
            Err(why) => (
                Outcome::Failed,
                format!(
                    "it is already {}, and its installer reports a failure: {why}",
                    machine.lifecycle.name()
                ),
            ),
        };
        self.record_for(&machine.name, Stage::Install, outcome, detail);
        Ok(())
    }

    pub fn issuer(&self) -> Result<&str> {
        Ok(&self.keys()?.issuer)
    }

    /// OpenID clients refuse a server whose issuer is not where they found it.
    pub fn issuer_advice(&self) -> Option<String> {
        let (kept, settings) = (self.issuer().ok()?, &self.settings);
        let is_local = settings.public_url.is_none() && settings.http.address.ip().is_loopback();
        (kept != settings.default_issuer && settings.issuer.is_none() && !is_local).then(|| format!(
            "tokens name the issuer {kept}, and the server is now at {}; pass the one that verifiers expect as --issuer",
            settings.default_issuer
        ))
    }

    pub fn jwks(&self) -> Result<Value> {
        Ok(self.keys()?.signing.load().jwks())
    }

    /// Whether what needs state can be served, or is refused by design.
    pub fn ready(&self) -> Result<()> {
        let Some((store, _)) = &self.state else { return Ok(()) };
        Ok(store.read(|tx| tx.setting("issuer").map(drop))?)
    }
}
