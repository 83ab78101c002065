use std::fmt::Display;

use crate::render::{MissingKey, RenderError};

pub type Result<T> = std::result::Result<T, Refusal>;

/// Why a request was not carried out. The message names the object, the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    /// Set where other code acts on the cause. Nothing reads the message.
    pub cause: Option<Cause>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NoGroup,
    /// No machine has the name, the MAC or the labels that a command gave.
    NoMachine,
    MissingAsset,
    BadTemplate,
    /// A template looks up a key that it was not given.
    MissingKey(MissingKey),
    /// The operation was cancelled or replaced, or ran out of time.
    OperationEnded,
    /// The request came from an address that is not its machine's.
    OtherAddress,
    /// Nothing places the request's address, so it waits for an approval.
    UnknownAddress,
    /// An agent gets an answer only once its TPM has opened a challenge.
    NeedsTpmProof,
    /// The catalog cannot say just now whose secrets a machine gets.
    GroupInDoubt,
    /// The machine has no BMC, or its BMC takes no login.
    NoLogin,
}

impl From<RenderError> for Refusal {
    fn from(error: RenderError) -> Self {
        let cause = error.missing_key().map_or(Cause::BadTemplate, Cause::MissingKey);
        Self::broken(error).because(cause)
    }
}

/// Each protocol has its own status for these, and clients act on the difference: Ignition gives
/// up on "absent" and retries "broken" and "unavailable".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Absent,
    /// The request itself is wrong.
    Invalid,
    Denied,
    /// The catalog or a device is at fault, and someone must mend it.
    Broken,
    /// Worth trying again.
    Unavailable,
}

impl Refusal {
    pub fn new(kind: RefusalKind, message: impl Display) -> Self {
        Self { kind, cause: None, message: message.to_string() }
    }

    pub fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// The same refusal in other words.
    pub fn reworded(&self, message: impl Display) -> Self {
        Self { kind: self.kind, cause: self.cause, message: message.to_string() }
    }

    pub fn absent(message: impl Display) -> Self {
        Self::new(RefusalKind::Absent, message)
    }

    pub fn no_machine(message: impl Display) -> Self {
        Self::absent(message).because(Cause::NoMachine)
    }

    pub fn unseen(mac: &str) -> Self {
        Self::no_machine(format!("no machine with the MAC {mac} is declared or has been seen"))
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(RefusalKind::Invalid, message)
    }

    pub fn denied(message: impl Display) -> Self {
        Self::new(RefusalKind::Denied, message)
    }

    pub fn broken(message: impl Display) -> Self {
        Self::new(RefusalKind::Broken, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(RefusalKind::Unavailable, message)
    }
}
