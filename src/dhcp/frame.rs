//! Whole Ethernet frames, for a client that the kernel cannot address yet.

use std::{io, net::SocketAddrV4, os::fd::AsRawFd};

use socket2::{Domain, Socket, Type};

use super::Interface;
use crate::model::MacAddr;

const UDP: u8 = 17;
const ICMPV6: u8 = 58;

/// Sends frames and receives none. It needs `CAP_NET_RAW`.
pub struct FrameSocket {
    socket: Socket,
    mac: MacAddr,
}

impl FrameSocket {
    pub fn open(interface: &Interface) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
        let link = interface.link.ok_or(io::ErrorKind::Unsupported)?;
        nix::sys::socket::bind(socket.as_raw_fd(), &link)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, mac: interface.mac })
    }

    pub fn send_udp(
        &self,
        mac: MacAddr,
        from: SocketAddrV4,
        to: SocketAddrV4,
        payload: &[u8],
    ) -> io::Result<()> {
        self.send(mac, 0x0800, &udp_packet(from, to, payload))
    }

    /// Tells one host that there is nothing to learn about IPv6 here.
    ///
    /// iPXE configures IPv4 and IPv6 side by side and waits for both, which takes 13 s where no
    /// router answers. An advertisement with no prefix and a router lifetime of zero ends the
    /// wait and configures nothing (RFC 4861, section 4.2).
    pub fn send_empty_router_advertisement(&self, mac: MacAddr) -> io::Result<()> {
        let [from, to] = [self.mac, mac].map(|MacAddr([a, b, c, d, e, f])| {
            [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f]
        });
        let mut message = [0; 16];
        message[0] = 134;
        let sum = checksum(&[&from, &to, &[0, 16, 0, ICMPV6], &message]);
        message[2..4].copy_from_slice(&sum);
        let header = [0x60, 0, 0, 0, 0, 16, ICMPV6, 255];
        self.send(mac, 0x86dd, &[&header[..], &from, &to, &message].concat())
    }

    fn send(&self, to: MacAddr, ether_type: u16, packet: &[u8]) -> io::Result<()> {
        let frame = [&to.0[..], &self.mac.0, &ether_type.to_be_bytes(), packet].concat();
        self.socket.send(&frame).map(drop)
    }
}

fn udp_packet(from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    let length = |headers| u16::try_from(headers + payload.len()).unwrap_or(u16::MAX).to_be_bytes();
    let addresses = [from.ip().octets(), to.ip().octets()].concat();

    let mut ip = [&[0x45, 0][..], &length(28), &[0, 0, 0, 0, 64, UDP, 0, 0], &addresses].concat();
    let sum = checksum(&[&ip]);
    ip[10..12].copy_from_slice(&sum);

    let udp = [from.port().to_be_bytes(), to.port().to_be_bytes(), length(8)].concat();
    let sum = checksum(&[&addresses, &[0, UDP], &length(8), &udp, payload]);
    // Zero would mean that there is no checksum (RFC 768).
    let sum = if sum == [0, 0] { [0xff, 0xff] } else { sum };
    [&ip[..], &udp, &sum, payload].concat()
}

/// RFC 1071. Only the last part may have an odd length.
pub(super) fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    let sum = words.fold(0u16, |sum, pair| {
        let word = u16::from_be_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]);
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    });
    (!sum).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_that_of_rfc_1071s_example() {
        assert_eq!(checksum(&[&[0x00, 0x01, 0xf2, 0x03], &[0xf4, 0xf5, 0xf6, 0xf7]]), [0x22, 0x0d]);
        assert_eq!(checksum(&[&[0x01]]), [0xfe, 0xff]);
    }
}
