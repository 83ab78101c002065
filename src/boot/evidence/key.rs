//! What an enrolled key earns. It works from any address, but for one run of one agent at a time.

use super::verdict::{Credentials, Verdict};
use crate::boot::{AgentCaller, Enrolment, Finding};

#[derive(Clone, Copy, Debug)]
pub struct KeyEvidence {
    /// By an operator, or by a proof of the TPM that an approved agent pinned.
    pub is_approved: bool,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It holds the key, and has proved the machine's TPM if one is pinned.
    Holder,
    /// Another run may be the machine.
    Contested,
    /// It failed the TPM's proof, or something else has shown that it is a copy.
    NotTheMachine,
}

impl KeyEvidence {
    /// `key` has taken account of the caller's check-in.
    pub fn of(key: &Enrolment, caller: &AgentCaller) -> Self {
        let standing = match key.rival(caller).map(|rival| &rival.finding) {
            _ if key.is_held_by(caller) && !key.is_disputed() => Standing::Holder,
            Some(Finding::Copy | Finding::Unproved(_)) => Standing::NotTheMachine,
            _ => Standing::Contested,
        };
        Self { is_approved: key.role.cleared.is_some(), standing }
    }

    pub(super) fn credentials(self) -> Credentials {
        let (token, secrets) = match self.standing {
            Standing::Holder => (Verdict::Granted, Verdict::granted_if(self.is_approved)),
            Standing::Contested => (Verdict::Waits, Verdict::Waits),
            Standing::NotTheMachine => (Verdict::Refused, Verdict::Refused),
        };
        Credentials::new(token, secrets)
    }
}
