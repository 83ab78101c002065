//! Which machine an agent's call is for, and whether that agent is the machine.

use std::net::IpAddr;

use super::{
    Identity,
    attestation::{Attestation, TpmOffer},
};
use crate::{
    boot::{
        self, AgentBuild, AgentCaller, Cause, CheckIn, Claim, KeyEvidence, MachineEvent,
        MachineRecord, MachineRef, Placement, Refusal, Result, TpmEvidence, Verdict, unknown_key,
    },
    model::{Facts, Outcome, Sensitive, Stage, Timestamp},
    records::{Locator, Writer},
    token::Purpose,
    tpm::Challenge,
};

pub struct AgentCall {
    pub caller: AgentCaller,
    pub build: AgentBuild,
    pub credential: Sensitive,
    pub revision: String,
    pub tpm: Option<TpmOffer>,
}

/// Adds to a proof the other machine that has pinned the same TPM. It is read in the transaction
/// that would pin it, so that two machines cannot both.
fn with_owner(
    writer: &Writer<'_>,
    record: &MachineRecord,
    evidence: TpmEvidence,
) -> Result<TpmEvidence> {
    let pinned = record.machine().key.as_ref().and_then(|key| key.tpm.pinned.as_ref());
    Ok(match evidence {
        TpmEvidence::Proved { key, .. } if pinned != Some(&key) => {
            let other = writer.tx.other_with_tpm(&key, record.id())?;
            let pinned_to = other.map(|other| MachineRef::of_record(writer.snapshot, &other).name);
            TpmEvidence::Proved { key, pinned_to }
        }
        evidence => evidence,
    })
}

impl Identity {
    fn attest<T>(
        &self,
        call: &AgentCall,
        record: &MachineRecord,
        work: impl FnOnce(Attestation<'_>) -> T,
    ) -> Result<T> {
        let tickets = &self.keys.loaded()?.tickets.current();
        Ok(work(Attestation { tickets, caller: &call.caller, record, now: Timestamp::now() }))
    }

    fn evidence(&self, call: &AgentCall, record: &MachineRecord) -> Result<TpmEvidence> {
        self.attest(call, record, |attestation| attestation.evidence(call.tpm.as_ref()))
    }

    pub(super) fn challenge(
        &self,
        call: &AgentCall,
        row: i64,
    ) -> Result<Option<(String, Challenge)>> {
        let record = self.records.find_record(&Locator::Id(row))?;
        self.attest(call, &record, |attestation| attestation.challenge(call.tpm.as_ref()))?
    }

    fn credential_of<'a>(&self, call: &'a AgentCall) -> Result<Option<(Purpose, i64, &'a str)>> {
        Ok(self.keys.loaded()?.tickets.current().check_credential(call.credential.expose()))
    }

    /// The row of the machine that its credential names.
    pub(super) fn row_offered(&self, call: &AgentCall) -> Result<i64> {
        Ok(self.credential_of(call)?.ok_or_else(unknown_key)?.1)
    }

    /// Enrols the key if the credential is still good. Returns the row of the key's machine, and
    /// what is still to be made of the caller's TPM.
    pub(super) async fn admit(&self, call: &AgentCall) -> Result<(i64, TpmEvidence)> {
        let caller = &call.caller;
        let refusal = match self.credential_of(call)? {
            Some((purpose, row, id)) => match self.enrol(call, purpose, row, id).await {
                Ok((record, evidence)) => {
                    self.earned(&record, caller)?;
                    return Ok((row, evidence.spent()));
                }
                Err(refusal) if refusal.cause == Some(Cause::NeedsTpmProof) => return Err(refusal),
                Err(refusal) => Some((row, refusal)),
            },
            None => None,
        };
        match (self.records.store()?.read(|tx| tx.record_of_key(&caller.fingerprint))?, refusal) {
            (Some(record), _) => Ok((record.id(), self.evidence(call, &record)?)),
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
        call: &AgentCall,
        purpose: Purpose,
        row: i64,
        id: &str,
    ) -> Result<(MachineRecord, TpmEvidence)> {
        let (caller, id, new) = (call.caller.clone(), id.to_owned(), self.keys.new_boot()?);
        let occupied = self.presence.may_be_online(row);
        let record = self.records.store()?.read(|tx| tx.record_of_row(row))?;
        let evidence = self.evidence(call, &record.ok_or_else(unknown_key)?)?;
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
            let tpm = with_owner(writer, &record, evidence.clone())?;
            let event =
                MachineEvent::Enrolled { purpose, id, caller: caller.clone(), tpm, occupied, new };
            let record = writer.apply(&record, event)?.record;
            if record.machine().key.as_ref().is_some_and(|key| key.is_held_by(&caller)) {
                writer.tx.put_facts(row, &Facts::default())?;
            }
            Ok((record, evidence))
        });
        enrolled.await
    }

    pub(super) fn name_of(&self, record: &MachineRecord) -> String {
        MachineRef::of_record(&self.records.snapshot(), record.machine()).name
    }

    /// Tells the machine's timeline, unless it knows.
    pub(super) fn refused(&self, row: i64, refusal: Refusal) -> Refusal {
        let record =
            self.records.store().and_then(|store| Ok(store.read(|tx| tx.record_of_row(row))?));
        if let Ok(Some(record)) = record
            && refusal.cause != Some(Cause::NeedsTpmProof)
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

    /// The verdict on its secrets, if the caller earns tokens. `None` while that is being found out.
    pub(super) fn earned(
        &self,
        record: &MachineRecord,
        caller: &AgentCaller,
    ) -> Result<Option<Verdict>> {
        let key = record.machine().key.as_ref().ok_or_else(unknown_key)?;
        let subject = MachineRef::of_record(&self.records.snapshot(), record.machine());
        let claim = Claim::Key(KeyEvidence::of(key, caller));
        let earned = boot::credentials(self.records.trust(Some(&subject)), claim);
        if earned.token == Verdict::Granted {
            return Ok(Some(earned.secrets));
        }
        let rival = if key.is_held_by(caller) { key.clones().next() } else { key.rival(caller) };
        // No denial, so that it calls again soon, and an approval takes effect at once.
        match rival.map(|rival| rival.problem(&subject.name, key.address)) {
            Some(None) => Ok(None),
            Some(Some(problem)) => Err(Refusal::unavailable(problem)),
            None => Err(Refusal::unavailable("too many agents claim to be this machine")),
        }
    }

    /// The record once it has taken account of the call. It has no key if the caller's is revoked.
    pub(super) async fn checked_in(
        &self,
        call: &AgentCall,
        (evidence, is_new_call): (&TpmEvidence, bool),
    ) -> Result<MachineRecord> {
        let key = Locator::Key(call.caller.fingerprint.clone());
        let record = self.records.find_record(&key)?;
        if record.machine().key.is_none() {
            return Ok(record);
        }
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
        let mut check_in = Box::new(CheckIn {
            caller: call.caller.clone(),
            build: call.build.clone(),
            tpm: evidence.clone(),
            is_new_call,
            is_holder_listening: self.presence.may_be_listening(record.id()),
            served_for: self.presence.served_for(),
            confirmed: self.confirmed_addresses(&subject, &record, &call.caller),
            new: self.keys.new_boot()?,
        });
        if !matches!(evidence, TpmEvidence::Proved { .. }) {
            return Ok(self
                .records
                .apply_if_needed(key, MachineEvent::CheckedIn(check_in))
                .await?
                .record);
        }
        let applied = self.records.write(self.records.snapshot(), move |writer| {
            let record = writer.find(key)?;
            check_in.tpm = with_owner(writer, &record, check_in.tpm.clone())?;
            writer.apply(&record, MachineEvent::CheckedIn(check_in))
        });
        Ok(applied.await?.record)
    }

    /// An address counts only between clones.
    fn confirmed_addresses(
        &self,
        subject: &MachineRef,
        record: &MachineRecord,
        caller: &AgentCaller,
    ) -> Vec<IpAddr> {
        let key = record.machine().key.as_ref().filter(|key| !key.rivals.is_empty());
        let Some(key) = key else { return Vec::new() };
        let all =
            key.rivals.iter().map(|rival| rival.address).chain(key.address).chain([caller.peer]);
        let is_confirmed = |address: &IpAddr| {
            self.records.placement(subject, record, *address) == Placement::Confirmed
        };
        all.filter(is_confirmed).collect()
    }
}
