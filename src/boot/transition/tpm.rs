//! Pinning a machine's TPM, and holding its later agents to that.

use super::{draft::Draft, rivals};
use crate::{
    boot::{AgentCaller, Cause, Finding, Pinning, Refusal, Rival, TpmEvidence, TpmFailure},
    model::{Outcome, Stage},
};

fn needs_proof() -> Refusal {
    Refusal::unavailable("its TPM has yet to answer a challenge").because(Cause::NeedsTpmProof)
}

/// So that no proof is taken twice.
pub fn spend_proof(draft: &mut Draft, evidence: &TpmEvidence) {
    if let (Some(key), TpmEvidence::Proved { .. }) = (&mut draft.machine().key, evidence) {
        key.tpm.proofs += 1;
    }
}

#[derive(PartialEq)]
pub enum Proof {
    /// It proved the pinned TPM, or none is pinned.
    Passed,
    /// An operator approved it after it had failed, so it pins anew.
    Waived,
    Failed,
}

/// Judges a run that is new to the machine, and records a failure.
pub fn check(
    draft: &mut Draft,
    caller: &AgentCaller,
    evidence: &TpmEvidence,
) -> Result<Proof, Refusal> {
    let Some(key) = &draft.record.machine.key else { return Ok(Proof::Passed) };
    let Some(pinned) = &key.tpm.pinned else { return Ok(Proof::Passed) };
    if key.rival(caller).is_some_and(|rival| rival.approved) {
        return Ok(Proof::Waived);
    }
    // The new board may have restarted since the operator saw it fail.
    let is_approved = |offered: &String| {
        let failure = Finding::Unproved(TpmFailure::Other(offered.clone()));
        key.rivals.iter().any(|rival: &Rival| rival.approved && rival.finding == failure)
    };
    let failure = match evidence {
        TpmEvidence::Unread => return Err(needs_proof()),
        TpmEvidence::Offered(offered) if offered == pinned || is_approved(offered) => {
            return Err(needs_proof());
        }
        TpmEvidence::Proved { key, .. } if key == pinned => return Ok(Proof::Passed),
        TpmEvidence::Proved { key, .. } if is_approved(key) => return Ok(Proof::Waived),
        TpmEvidence::Offered(key) | TpmEvidence::Proved { key, .. } => {
            TpmFailure::Other(key.clone())
        }
        TpmEvidence::Failed(failure) => failure.clone(),
    };
    rivals::record(draft, caller, Finding::Unproved(failure));
    Ok(Proof::Failed)
}

/// Pins the holder's TPM, if an operator's approval of it leaves that open.
pub fn pin(draft: &mut Draft, evidence: &TpmEvidence) -> Result<(), Refusal> {
    let name = draft.record.machine.name.clone();
    let key = draft.machine().key.as_mut().filter(|key| key.tpm.pinning != Pinning::Closed);
    let Some(key) = key else { return Ok(()) };
    let (tpm, again) = (&mut key.tpm, format!("`rackboot machine approve {name}`"));
    let trouble = match evidence {
        TpmEvidence::Unread | TpmEvidence::Offered(_) => return Err(needs_proof()),
        TpmEvidence::Proved { key: proved, pinned_to: None } => {
            (tpm.pinning, tpm.trouble) = (Pinning::Closed, String::new());
            if tpm.pinned.replace(proved.clone()).as_ref() != Some(proved) {
                // None of them has proved this one.
                key.rivals.retain(|rival| rival.is_unproved() && !rival.approved);
                draft.note(Stage::Agent, Outcome::Done, format_args!("pinned TPM {proved:.16}"));
            }
            return Ok(());
        }
        TpmEvidence::Proved { key: proved, pinned_to: Some(other) } => {
            // The board that it had is no longer approved, and may be in the other machine.
            (tpm.pinning, tpm.pinned) = (Pinning::Closed, None);
            format!(
                "TPM {proved:.16} is not pinned, since it is that of {other}; if the board has moved, \
                 approve {other} with its new board or run `rackboot token revoke {other}`, and then run {again}"
            )
        }
        TpmEvidence::Failed(failure) => {
            // A driver may load after the agent has started, but a TPM that hangs is asked only once.
            if *failure != TpmFailure::Missing {
                tpm.pinning = Pinning::Closed;
            }
            if tpm.pinned.take().is_none() && *failure == TpmFailure::Missing {
                return Ok(());
            }
            format!(
                "no TPM is pinned, since its agent {failure}; to pin one, mend that and run {again}"
            )
        }
    };
    if std::mem::replace(&mut tpm.trouble, trouble.clone()) != trouble {
        draft.note(Stage::Agent, Outcome::Warning, trouble);
    }
    Ok(())
}
