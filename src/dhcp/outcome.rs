//! What becomes of a datagram: a reply, or silence.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use crate::model::MacAddr;

#[derive(Debug, PartialEq, Eq)]
pub struct Reply {
    /// The name of its counter.
    pub kind: &'static str,
    pub bytes: Vec<u8>,
    pub from: IpAddr,
    pub to: Destination,
    /// An iPXE on this link that now has all it needs, and should not wait for IPv6 as well.
    pub ready_ipxe: Option<MacAddr>,
    /// The addresses that it offers, which some host may be using, and whom it offers them.
    pub to_probe: Vec<(IpAddr, Option<MacAddr>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Address(SocketAddr),
    Broadcast,
    /// A client that cannot answer ARP yet, because this reply is what gives it the address.
    Frame(MacAddr, Ipv4Addr),
}

/// Why a datagram gets no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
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
    pub fn name(self) -> &'static str {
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
pub fn seconds(time: Duration) -> [u8; 4] {
    u32::try_from(time.as_secs()).unwrap_or(u32::MAX).to_be_bytes()
}
