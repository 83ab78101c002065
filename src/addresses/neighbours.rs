//! The kernel's neighbour table, which ARP and IPv6's neighbour discovery fill.

use std::{
    collections::{HashMap, HashSet},
    io,
    net::IpAddr,
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::{
    RouteNetlinkMessage,
    neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState},
};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

use crate::model::MacAddr;

const REREAD_AFTER: Duration = Duration::from_millis(250);
/// The kernel keeps a stale entry for ever while its table is small. In hundredths of a second.
const OLDEST: u32 = 600 * 100;
/// The most that the kernel puts in one datagram of a dump.
const DATAGRAM: usize = 32 << 10;

/// A recent copy of the table.
#[derive(Default)]
pub struct Neighbours {
    read_at: Option<Instant>,
    by_address: HashMap<IpAddr, MacAddr>,
    by_card: HashMap<MacAddr, Vec<IpAddr>>,
    /// Peers that a reading did not have, as those behind a router never are.
    absent: HashSet<IpAddr>,
    has_failed: bool,
}

impl Neighbours {
    /// The entries of the cards, and that of the peer.
    pub fn find(
        &mut self,
        cards: &[MacAddr],
        peer: Option<IpAddr>,
        now: Instant,
    ) -> Vec<(MacAddr, IpAddr)> {
        let is_old = self.read_at.is_none_or(|at| now - at >= REREAD_AFTER);
        if is_old {
            self.read_at = Some(now);
            self.absent.clear();
        }
        // The peer's own connection may only just have made its entry.
        let peer = peer.filter(|peer| !peer.is_loopback());
        let is_new =
            peer.is_some_and(|at| !self.by_address.contains_key(&at) && self.absent.insert(at));
        if is_old || is_new {
            self.read();
        }
        let own = cards.iter().flat_map(|card| self.by_card.get(card)).flatten().copied();
        let addresses = own.filter(|address| Some(*address) != peer).chain(peer);
        addresses.filter_map(|address| Some((*self.by_address.get(&address)?, address))).collect()
    }

    fn read(&mut self) {
        let entries = dump().unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.has_failed, true) {
                tracing::warn!(
                    "cannot read the neighbour table, so it places no machine: {error}; allow AF_NETLINK"
                );
            }
            Vec::new()
        });
        self.by_address.clear();
        for (address, card) in entries {
            // An address that two links have, as a link-local one may, names no card.
            if self.by_address.insert(address, card).is_some_and(|other| other != card) {
                self.by_address.insert(address, MacAddr([0; 6]));
            }
        }
        self.by_card.clear();
        for (address, card) in &self.by_address {
            self.by_card.entry(*card).or_default().push(*address);
        }
    }
}

fn dump() -> io::Result<Vec<(IpAddr, MacAddr)>> {
    let (flags, protocol) = (SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute);
    let kernel = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?;
    let mut request =
        NetlinkMessage::from(RouteNetlinkMessage::GetNeighbour(NeighbourMessage::default()));
    request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    request.finalize();
    let (mut buffer, mut entries) = (vec![0; DATAGRAM], Vec::new());
    request.serialize(&mut buffer[..request.buffer_len()]);
    socket::send(kernel.as_raw_fd(), &buffer[..request.buffer_len()], MsgFlags::empty())?;
    loop {
        // The kernel writes each part of a dump during the call that reads the one before.
        let length = socket::recv(kernel.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT)?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or(&[]);
            match message.payload {
                NetlinkPayload::Done(_) => return Ok(entries),
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewNeighbour(neighbour)) => {
                    entries.extend(entry(neighbour))
                }
                _ => {}
            }
        }
    }
}

fn entry(neighbour: NeighbourMessage) -> Option<(IpAddr, MacAddr)> {
    let (mut address, mut card, mut age) = (None, None, u32::MAX);
    for attribute in neighbour.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(v4)) => {
                address = Some(v4.into())
            }
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(v6)) => {
                address = Some(v6.into())
            }
            NeighbourAttribute::LinkLayerAddress(bytes) => {
                card = bytes.try_into().ok().map(MacAddr)
            }
            NeighbourAttribute::CacheInfo(times) => age = times.confirmed.min(times.updated),
            _ => {}
        }
    }
    use NeighbourState::{Delay, Permanent, Probe, Reachable, Stale};
    let stands = match neighbour.header.state {
        Reachable | Delay | Probe | Permanent => true,
        Stale => age < OLDEST,
        _ => false,
    };
    address.zip(card).filter(|_| stands)
}
