//! TPM 2.0: the two keys that identify one, the challenge that only it can open, and the commands
//! that have it do so. Pure.
//!
//! The names of structures and the numbers are those of the TCG's TPM 2.0 Library, parts 1 to 3.

mod commands;
mod credential;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod keys;

pub use commands::{Tpm, Transport};
pub use credential::{Challenge, is_proof, proof};
pub use keys::{AttestationKey, EndorsementKey};
