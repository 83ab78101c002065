//! Minting and verifying tokens and tickets, and sealing secrets. Pure.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod issuer;
mod jwt;
mod key;
mod seal;
mod ticket;

pub use jwt::{Claims, KeptKey, Keyring, mint};
pub use key::SigningKey;
pub use seal::SealingKey;
pub use ticket::{Purpose, TicketKey};

/// Why a credential is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("this server did not issue the token")]
    Invalid,
    #[error("the token is dated in the future; check the server's clock")]
    TooEarly,
    #[error("the token has expired")]
    Expired,
    #[error("a token of a later boot of this machine has been used")]
    Superseded,
    #[error("the token was revoked")]
    Revoked,
}

impl Rejection {
    /// The word that clients see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::TooEarly => "too_early",
            Self::Expired => "expired",
            Self::Superseded => "superseded",
            Self::Revoked => "revoked",
        }
    }
}
