//! Minting tokens, and judging the tokens and tickets that come back.

use std::{net::IpAddr, ops::Range};

use serde_json::Value;

use super::Identity;
use crate::{
    boot::{
        self, Boot, InstallerReport, MachineEvent, MachineRecord, MachineRef, Refusal, Result,
        script,
    },
    model::{NamedAgent, Sensitive, Timestamp},
    records::Locator,
    token::{self, Claims, Purpose, Rejection},
};

impl Identity {
    /// The token that a boot's configs hold.
    pub fn mint(
        &self,
        machine: (&MachineRef, i64),
        boot: &Boot,
        agent: &NamedAgent,
    ) -> Result<Sensitive> {
        self.sign(machine, &boot.id, agent, Some(&boot.key_id), boot.started..boot.tokens_expire)
    }

    /// A verifier writes its policy on the claims, so none of them comes from a request.
    pub(super) fn sign(
        &self,
        (subject, machine_id): (&MachineRef, i64),
        boot_id: &str,
        agent: &NamedAgent,
        key_id: Option<&str>,
        life: Range<Timestamp>,
    ) -> Result<Sensitive> {
        let keys = self.keys.loaded()?;
        let key = keys.signing.key(agent.algorithm.unwrap_or_default(), key_id)?;
        // A slip in another file must not lock running machines out of their verifiers.
        let group = subject.macs.first().and_then(|mac| {
            boot::loaded_group(
                &self.records.snapshot(),
                &boot::Request::for_mac(*mac),
                Timestamp::now(),
            )
        });
        let claims = Claims {
            iss: keys.issuer.clone(),
            sub: subject.name.clone(),
            aud: agent.audiences().into(),
            iat: life.start.seconds(),
            exp: life.end.seconds(),
            boot: boot_id.into(),
            agent: agent.name.as_str().into(),
            machine_id: Some(machine_id.to_string()),
            group,
            labels: subject
                .declared
                .as_ref()
                .map(|machine| machine.labels.clone())
                .unwrap_or_default(),
        };
        token::mint(&key, &claims).ok_or_else(|| {
            Refusal::broken(format!(
                "the key {} cannot sign; run `rackboot token rotate-key`",
                key.id
            ))
        })
    }

    /// Judges a token. The first of a boot to be presented ends those of every earlier boot, and
    /// that is on disk before the answer.
    pub async fn verify_and_record_use(
        &self,
        token: &str,
    ) -> Result<std::result::Result<Claims, Rejection>> {
        let claims = match self.keys.loaded()?.signing.verify(token)? {
            Ok(claims) => claims,
            Err(rejection) => return Ok(Err(rejection)),
        };
        // We signed it, so its boot existed. Only later boots or an operator remove one.
        let Some((boot, record)) = self.records.store()?.read(|tx| tx.boot(&claims.boot))? else {
            return Ok(Err(Rejection::Revoked));
        };
        let mut machine = record.machine().clone();
        if machine.standing(&boot).is_ok() && machine.presented < boot.number {
            let event = MachineEvent::TokenPresented(boot.clone().into());
            let record = self.records.apply(Locator::Id(machine.id), event).await?.record;
            // The boot may have been revoked meanwhile.
            if record.boot().is_some_and(|latest| latest.id == boot.id && latest.revoked) {
                return Ok(Err(Rejection::Revoked));
            }
            machine = record.machine().clone();
        }
        Ok(machine.standing(&boot).map(|()| claims))
    }

    /// The boot that a genuine ticket names, whether or not it is over.
    pub fn boot_of(&self, purpose: Purpose, ticket: &str) -> Result<(Boot, MachineRecord)> {
        let unknown = || Refusal::absent("no boot has this ticket");
        let id =
            self.keys.loaded()?.tickets.current().check(purpose, ticket).ok_or_else(unknown)?;
        self.records.store()?.read(|tx| tx.boot(id))?.ok_or_else(unknown)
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
        report: InstallerReport,
    ) -> Result<()> {
        let id = boot_id.to_owned();
        let reported = self.records.write(self.records.snapshot(), move |writer| {
            let record = writer.find(Locator::Boot(id.clone()))?;
            // Anyone can get a token by MAC, and the real installer has the ticket.
            let needs_ticket = |boot: &Boot| {
                let profile = boot::plan_for_ticket(writer.snapshot, boot).map(|plan| plan.profile);
                profile.is_ok_and(|entry| {
                    entry.profile.boot.as_ref().is_some_and(script::needs_ticket)
                })
            };
            let latest = record.boot().filter(|boot| boot.id == id && record.is_current(boot));
            if latest.is_some_and(|boot| {
                bearer.is_some() && bearer != boot.claimant && needs_ticket(boot)
            }) {
                return Err(Refusal::invalid(
                    "this address did not begin the boot; post to ${boot_url}/installed or /failed",
                ));
            }
            writer.apply(&record, MachineEvent::InstallerReported { boot: id, report }).map(drop)
        });
        reported.await
    }

    pub fn issuer(&self) -> Result<&str> {
        Ok(&self.keys.loaded()?.issuer)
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

    /// Makes the keys that the catalog's agents need, so that a verifier has each before any token of it.
    pub fn prepare_keys(&self) -> Result<()> {
        self.keys.loaded()?.signing.prepare(&self.records.snapshot())
    }

    pub fn jwks(&self) -> Result<Value> {
        Ok(self.keys.loaded()?.signing.jwks())
    }

    /// Whether what needs state can be served, or is refused by design.
    pub fn ready(&self) -> Result<()> {
        let Ok(store) = self.records.store() else { return Ok(()) };
        self.records.state.fault().map_or(Ok(()), |fault| Err(Refusal::unavailable(fault)))?;
        Ok(store.read(|tx| tx.setting("issuer").map(drop))?)
    }
}
