//! What a claim earns.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub token: Verdict,
    /// What an agent enrols its key with.
    pub enrolment: Verdict,
    pub secrets: Verdict,
}

impl Credentials {
    pub(super) fn new(token: Verdict, secrets: Verdict) -> Self {
        Self { token, enrolment: token, secrets }
    }

    /// An agent need not wait for an operator if it must prove a TPM before its key earns anything.
    pub(super) fn for_pinned(self, is_pinned: bool) -> Self {
        match self.enrolment {
            Verdict::Waits if is_pinned => Self { enrolment: Verdict::Granted, ..self },
            _ => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Granted,
    /// An operator's approval would grant it.
    Waits,
    Refused,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Granted => "granted",
            Self::Waits => "waits",
            Self::Refused => "refused",
        }
    }

    pub(super) fn granted_if(is_granted: bool) -> Self {
        if is_granted { Self::Granted } else { Self::Waits }
    }
}
