//! What a claim earns.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// A token, or what enrols a key that would earn one.
    pub token: Verdict,
    pub secrets: Verdict,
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
