//! Asking whether anybody has an address: by ARP or neighbour discovery on our link, and by ping
//! behind a router.

use std::{
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6},
    os::fd::AsRawFd,
};

use nix::sys::socket::{SockaddrIn6, recvfrom};
use socket2::{Domain, Protocol, Socket, Type};

use crate::{
    dhcp::{Interface, frame::checksum},
    model::MacAddr,
};

const ARP: [u8; 2] = [8, 6];
/// The start of an ARP packet about Ethernet and IPv4.
const ARP_HEADER: [u8; 6] = [0, 1, 8, 0, 6, 4];
/// The identifier and the sequence number of our pings.
const ECHO_ID: [u8; 4] = *b"rack";
const ECHO_REPLY: u8 = 0;
const ECHO_REQUEST: u8 = 8;
const ECHO_REQUEST_V6: u8 = 128;
const ECHO_REPLY_V6: u8 = 129;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
/// What one look reads from a socket, so that a flood cannot hold it.
const MAX_ANSWERS: usize = 4096;
const BUFFER: usize = 1 << 20;

/// An address that is in use, and the card that has it if that is on our link.
pub type Answer = (IpAddr, Option<MacAddr>);

/// They need `CAP_NET_RAW`, and never block.
pub enum Probes {
    V4 { arp: Socket, icmp: Socket },
    V6(Socket),
}

impl Probes {
    pub fn open(interface: &Interface, ipv4: bool) -> io::Result<Self> {
        let open = |domain, protocol| {
            let socket = Socket::new(domain, Type::RAW, Some(protocol))?;
            socket.set_nonblocking(true)?;
            socket.set_recv_buffer_size(BUFFER)?;
            socket.set_send_buffer_size(BUFFER)?;
            socket.bind_device(Some(interface.name.as_bytes()))?;
            io::Result::Ok(socket)
        };
        if !ipv4 {
            let socket = open(Domain::IPV6, Protocol::ICMPV6)?;
            // A solicitation with any other limit is dropped (RFC 4861, section 7.1.1).
            socket.set_multicast_hops_v6(255)?;
            socket.set_multicast_loop_v6(false)?;
            return Ok(Self::V6(socket));
        }
        let arp = open(Domain::PACKET, i32::from(u16::from_ne_bytes(ARP)).into())?;
        nix::sys::socket::bind(
            arp.as_raw_fd(),
            &interface.link.ok_or(io::ErrorKind::Unsupported)?,
        )?;
        Ok(Self::V4 { arp, icmp: open(Domain::IPV4, Protocol::ICMPV4)? })
    }

    /// `ours` is our own address on its network, if that is on this link.
    pub fn send(
        &self,
        interface: &Interface,
        address: IpAddr,
        ours: Option<IpAddr>,
    ) -> io::Result<()> {
        let (mac, host) = (&interface.mac.0, SocketAddr::new(address, 0).into());
        let echo = |kind, sum: [u8; 2]| [&[kind, 0][..], &sum, &ECHO_ID].concat();
        match (self, address, ours) {
            // From no address, it would make a client that is checking its new lease decline it.
            (Self::V4 { arp, .. }, IpAddr::V4(address), Some(IpAddr::V4(ours))) => {
                let ethernet = [&[0xff; 6][..], mac, &ARP].concat();
                let about = [&mac[..], &ours.octets(), &[0; 6], &address.octets()].concat();
                arp.send(&[&ethernet[..], &ARP_HEADER, &[0, 1], &about].concat())
            }
            (Self::V4 { icmp, .. }, ..) => {
                icmp.send_to(&echo(ECHO_REQUEST, checksum(&[&echo(ECHO_REQUEST, [0; 2])])), &host)
            }
            // The kernel fills in ICMPv6's checksum.
            (Self::V6(icmp), IpAddr::V6(address), Some(_)) => {
                let group = 0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff;
                let group = SocketAddrV6::new(Ipv6Addr::from_bits(group), 0, 0, interface.index);
                let header = [SOLICITATION, 0, 0, 0, 0, 0, 0, 0];
                icmp.send_to(
                    &[&header[..], &address.octets(), &[1, 1], mac].concat(),
                    &group.into(),
                )
            }
            (Self::V6(icmp), ..) => icmp.send_to(&echo(ECHO_REQUEST_V6, [0; 2]), &host),
        }
        .map(drop)
    }

    /// What has been heard since the last call, whether we asked or not.
    pub fn answers(&self) -> Vec<Answer> {
        let (mut buffer, mut answers) = ([0; 128], Vec::new());
        match self {
            Self::V4 { arp, icmp } => {
                for (mut socket, read) in [(arp, read_arp as fn(&[u8]) -> _), (icmp, read_echo)] {
                    for _ in 0..MAX_ANSWERS {
                        let Ok(length) = socket.read(&mut buffer) else { break };
                        answers.extend(read(&buffer[..length]));
                    }
                }
            }
            Self::V6(icmp) => {
                for _ in 0..MAX_ANSWERS {
                    let received = recvfrom::<SockaddrIn6>(icmp.as_raw_fd(), &mut buffer);
                    let Ok((length, Some(from))) = received else { break };
                    answers.extend(read_icmpv6(&buffer[..length], from.ip()));
                }
            }
        }
        answers
    }
}

/// A host's own question shows its address as well as an answer does.
fn read_arp(frame: &[u8]) -> Option<Answer> {
    let sender = frame.get(14..)?.strip_prefix(&ARP_HEADER)?.get(2..)?;
    let (mac, rest) = sender.split_first_chunk()?;
    Some((Ipv4Addr::from(*rest.first_chunk::<4>()?).into(), Some(MacAddr(*mac))))
}

fn read_echo(packet: &[u8]) -> Option<Answer> {
    let message = packet.get(usize::from(packet.first()? & 15) * 4..)?;
    let source = Ipv4Addr::from(*packet.get(12..)?.first_chunk::<4>()?);
    (*message.first()? == ECHO_REPLY && message.get(4..8)? == ECHO_ID)
        .then_some((source.into(), None))
}

fn read_icmpv6(message: &[u8], source: Ipv6Addr) -> Option<Answer> {
    match *message.first()? {
        ECHO_REPLY_V6 if message.get(4..8)? == ECHO_ID => Some((source.into(), None)),
        ADVERTISEMENT => {
            let (target, options) = message.get(8..)?.split_first_chunk::<16>()?;
            let mac = options.strip_prefix(&[2, 1]).and_then(<[u8]>::first_chunk);
            Some((Ipv6Addr::from(*target).into(), mac.copied().map(MacAddr)))
        }
        _ => None,
    }
}
