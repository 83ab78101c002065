//! A read-only TFTP server (RFCs 1350, 2347 to 2349 and 7440).
//!
//! A [`transfer::Transfer`] is a state machine: it takes datagrams, file contents and the time,
//! and returns what to send. [`Server`] owns the sockets.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod request;
mod server;
mod session;
mod shared;
mod source;
#[cfg(test)]
mod tests;
mod transfer;

pub use server::Server;
pub use shared::Options;
use tftpd::{ErrorCode, Packet};

/// The most that a request may hold (RFC 2347 says 512), with room for a generated file's query.
const MAX_REQUEST: usize = 2048;

fn encode(packet: &Packet) -> Vec<u8> {
    // The codec has no packet that it cannot write.
    packet.serialize().unwrap_or_default()
}

fn error_packet(code: ErrorCode, message: &str) -> Vec<u8> {
    encode(&Packet::Error { code, msg: message.into() })
}
