use std::fmt::Display;

/// Why a request was not carried out. The message names the object, the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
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
        Self { kind, message: message.to_string() }
    }

    pub fn absent(message: impl Display) -> Self {
        Self::new(RefusalKind::Absent, message)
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
