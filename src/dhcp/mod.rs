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
mod probe;
pub mod snippet;
#[cfg(any(test, fuzzing))]
pub mod testing;
mod v4;
mod v6;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use context::Context;
pub use interface::Interface;
pub use listener::{Listener, Options};
pub use probe::{Rival, other_servers};

use crate::model::MacAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Server,
    /// Another server gives addresses, and we add the boot file.
    Proxy,
    /// As `Proxy`, on a host where that other server holds port 67.
    Proxy4011,
}

#[derive(Debug, PartialEq, Eq)]
struct Reply {
    /// The name of its counter.
    kind: &'static str,
    bytes: Vec<u8>,
    from: IpAddr,
    to: Destination,
    /// An iPXE on this link that now has all it needs, and should not wait for IPv6 as well.
    ready_ipxe: Option<MacAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Destination {
    Address(SocketAddr),
    Broadcast,
    /// A client that cannot answer ARP yet, because this reply is what gives it the address.
    Frame(MacAddr, Ipv4Addr),
}

/// Why a datagram gets no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Silence {
    Malformed(&'static str),
    /// A reply, plain BOOTP, a link that is not Ethernet, or a message that we do not serve.
    Unsupported,
    NoServerAddress,
    NoSubnet,
    UnknownMachine,
    PoolExhausted,
    ForAnotherServer,
    NotOurLease,
    NotABootClient,
    NothingToBoot,
    Released,
    Declined,
}

impl Silence {
    /// The name of its counter.
    fn name(self) -> &'static str {
        match self {
            Self::Malformed(_) => "malformed",
            Self::Unsupported => "unsupported",
            Self::NoServerAddress => "no_server_address",
            Self::NoSubnet => "no_subnet",
            Self::UnknownMachine => "unknown_machine",
            Self::PoolExhausted => "pool_exhausted",
            Self::ForAnotherServer => "for_another_server",
            Self::NotOurLease => "not_our_lease",
            Self::NotABootClient => "not_a_boot_client",
            Self::NothingToBoot => "nothing_to_boot",
            Self::Released => "released",
            Self::Declined => "declined",
        }
    }
}

/// A time as options hold it.
fn seconds(time: Duration) -> [u8; 4] {
    u32::try_from(time.as_secs()).unwrap_or(u32::MAX).to_be_bytes()
}
