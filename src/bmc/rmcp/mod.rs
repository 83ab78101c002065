//! IPMI over the LAN (RMCP and RMCP+) as state machines.
//!
//! Nothing here does I/O: datagrams, the time and randomness are passed in. Section numbers refer
//! to the IPMI specification, version 2.0.

mod crypto;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod handshake;
mod login;
mod session;
mod sol;
#[cfg(test)]
mod tests;
mod wire;

pub use crypto::Suite;
pub use handshake::Handshake;
pub use login::{AuthType, Candidates, Login};
pub use session::{Event, Session};
pub use sol::{Sol, SolInput};
pub use wire::{Hop, Reply, Request};

/// Fills a buffer with unpredictable bytes.
pub type Random = fn(&mut [u8]);

/// Why a datagram was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ignored {
    Malformed,
    BadChecksum,
    /// It lacks the signature or the encryption that the login agreed on.
    NotAuthentic,
    /// A repeat, a late answer, or part of another login.
    Stale,
}
