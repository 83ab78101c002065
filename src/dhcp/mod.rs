//! DHCP, as a server and as a proxy.
//!
//! [`v4`] and [`v6`] are state machines: each takes a datagram and the time, and returns a reply
//! or a named reason for silence. [`Listener`] owns the sockets.

mod context;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod interface;
mod listener;
mod outcome;
mod rivals;
pub mod snippet;
#[cfg(any(test, fuzzing))]
pub mod testing;
mod v4;
mod v6;

use context::Context;
pub use context::Mode;
pub use interface::Interface;
pub use listener::{Listener, ListenerParts, Options};
use outcome::{Destination, Reply, Silence, seconds};
pub use rivals::{Rival, other_servers};
