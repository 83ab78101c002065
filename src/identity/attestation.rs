//! Challenging an agent's TPM. A challenge's secret is derived and never stored, so any replica can
//! take the answer, and so can a server that has restarted.

use std::time::Duration;

use rand::rngs::OsRng;

use crate::{
    boot::{AgentCaller, MachineRecord, Refusal, Result, TpmEvidence, TpmFailure},
    model::Timestamp,
    token::TicketKey,
    tpm::{self, AttestationKey, Challenge, EndorsementKey},
};

/// A TPM that must first derive its endorsement key may take a minute.
const LIFETIME: Duration = Duration::from_secs(120);

/// What an agent says of its TPM.
#[derive(Clone, Default)]
pub struct TpmOffer {
    pub endorsement_key: Vec<u8>,
    pub attestation_key: Vec<u8>,
    pub challenge: String,
    pub proof: Vec<u8>,
    pub fault: String,
}

/// One agent's claim to a TPM, as one machine.
pub struct Attestation<'a> {
    pub tickets: &'a TicketKey,
    pub caller: &'a AgentCaller,
    pub record: &'a MachineRecord,
    pub now: Timestamp,
}

fn keys(offer: &TpmOffer) -> Option<(EndorsementKey, AttestationKey)> {
    EndorsementKey::parse(&offer.endorsement_key).zip(AttestationKey::parse(&offer.attestation_key))
}

impl Attestation<'_> {
    /// It names a time, and the proofs so far, so that an answer counts briefly and once.
    fn id(&self, issued: Timestamp) -> String {
        let proofs = self.record.machine().key.as_ref().map_or(0, |key| key.tpm.proofs);
        format!("{}.{proofs}", issued.0)
    }

    fn is_current(&self, id: &str) -> bool {
        let issued = id.split('.').next().and_then(|issued| issued.parse().ok()).map(Timestamp);
        issued.is_some_and(|issued| {
            u128::from(issued.0.abs_diff(self.now.0)) < LIFETIME.as_millis()
                && id == self.id(issued)
        })
    }

    fn secret(
        &self,
        id: &str,
        (endorsement, attestation): &(EndorsementKey, AttestationKey),
    ) -> [u8; 32] {
        let (machine, run) = (self.record.id(), self.caller.run());
        let keys = format!("{} {}", endorsement.fingerprint(), hex::encode(attestation.area()));
        self.tickets.challenge_secret(&format!("{id} {machine} {run} {keys}"))
    }

    /// With its id; or `None` until the agent has sent its keys.
    pub fn challenge(&self, offer: Option<&TpmOffer>) -> Result<Option<(String, Challenge)>> {
        let Some(keys) = offer.and_then(keys) else { return Ok(None) };
        let id = self.id(self.now);
        let challenge = Challenge::new((&keys.0, &keys.1), &self.secret(&id, &keys), &mut OsRng);
        Ok(Some((id, challenge.map_err(Refusal::broken)?)))
    }

    pub fn evidence(&self, offer: Option<&TpmOffer>) -> TpmEvidence {
        let faulty = |fault: &str| TpmEvidence::Failed(TpmFailure::Faulty(fault.into()));
        let Some(offer) = offer else { return TpmEvidence::Failed(TpmFailure::Missing) };
        let keys = match keys(offer) {
            _ if !offer.fault.is_empty() => return faulty(&offer.fault),
            None if offer.endorsement_key.is_empty() => return TpmEvidence::Unread,
            None => return faulty("its keys are not of the standard templates"),
            Some(keys) => keys,
        };
        let key = keys.0.fingerprint();
        if !self.is_current(&offer.challenge) {
            return TpmEvidence::Offered(key);
        }
        let claimant = (&*self.caller.kernel_boot, &*self.caller.fingerprint);
        match tpm::is_proof(&offer.proof, &self.secret(&offer.challenge, &keys), claimant) {
            true => TpmEvidence::Proved { key, pinned_to: None },
            false => TpmEvidence::Failed(TpmFailure::WrongProof),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        boot::MachineState,
        tpm::fuzz::{attestation_area, endorsement_area},
    };

    const NOW: Timestamp = Timestamp(1_000_000);

    fn record(id: i64) -> MachineRecord {
        MachineRecord::stored(MachineState::new("n1", &[], NOW)).saved_as(id)
    }

    #[test]
    fn a_proof_is_for_one_run_one_machine_one_pair_of_keys_and_two_minutes() {
        let (tickets, machine) = (TicketKey::new(b"key"), record(1));
        let [fingerprint, kernel_boot, session] = ["key", "boot", "session"].map(String::from);
        let caller = AgentCaller { fingerprint, kernel_boot, session, peer: [192, 0, 2, 1].into() };
        let asked = Attestation { tickets: &tickets, caller: &caller, record: &machine, now: NOW };
        let (endorsement_key, attestation_key) = (endorsement_area(), attestation_area());
        let mut offer = TpmOffer { endorsement_key, attestation_key, ..TpmOffer::default() };
        offer.challenge = asked.challenge(Some(&offer)).unwrap().unwrap().0;
        let secret = asked.secret(&offer.challenge, &keys(&offer).unwrap());
        offer.proof = tpm::proof(&secret, ("boot", "key"));
        let judge = |attestation: &Attestation<'_>, offer: &TpmOffer| match attestation
            .evidence(Some(offer))
        {
            TpmEvidence::Proved { .. } => "proved",
            TpmEvidence::Offered(_) => "stale",
            TpmEvidence::Failed(TpmFailure::WrongProof) => "wrong",
            other => panic!("{other:?}"),
        };

        for (seconds, want) in [(0, "proved"), (119, "proved"), (120, "stale"), (-120, "stale")] {
            let now = Timestamp(NOW.0 + seconds * 1000);
            assert_eq!(judge(&Attestation { now, ..asked }, &offer), want, "{seconds}");
        }
        assert_eq!(judge(&Attestation { record: &record(2), ..asked }, &offer), "wrong");
        for caller in [
            AgentCaller { fingerprint: "other".into(), ..caller.clone() },
            AgentCaller { kernel_boot: "other".into(), ..caller.clone() },
            AgentCaller { session: "other".into(), ..caller.clone() },
        ] {
            assert_eq!(judge(&Attestation { caller: &caller, ..asked }, &offer), "wrong");
        }
        type Change = fn(&mut TpmOffer);
        let changes: [(Change, _); 6] = [
            (|offer| offer.endorsement_key[100] ^= 1, "wrong"),
            (|offer| offer.attestation_key[30] ^= 1, "wrong"),
            (|offer| offer.proof.clear(), "wrong"),
            (|offer| offer.challenge = "1000001.0".into(), "wrong"),
            // Another proof has been accepted since.
            (|offer| offer.challenge = "1000000.1".into(), "stale"),
            (|offer| offer.challenge = format!("{}.0", i64::MIN), "stale"),
        ];
        for (change, want) in changes {
            let mut changed = offer.clone();
            change(&mut changed);
            assert_eq!(judge(&asked, &changed), want, "{}", changed.challenge);
        }
    }
}
