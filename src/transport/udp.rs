//! The UDP socket that DHCP and TFTP share: it knows which of our addresses a datagram came to,
//! and answers from the same one. NIC firmware ignores a reply from any other.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::AsRawFd,
};

use nix::{
    libc,
    sys::socket::{
        ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg,
        setsockopt, sockopt,
    },
};
use socket2::{Domain, Socket, Type};
use tokio::{io::Interest, net::UdpSocket};

/// Room for a whole rack that powers on at once. The kernel may grant less.
const RECEIVE_BUFFER: usize = 4 << 20;

pub struct ServerSocket(UdpSocket);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub from: SocketAddr,
    /// The address of ours to answer from.
    pub local: IpAddr,
    /// Whether it was sent to that address, and not to a broadcast or multicast one.
    pub unicast: bool,
    /// The index of the interface that it came in by.
    pub interface: u32,
}

impl ServerSocket {
    /// `[::]` takes IPv4 as well, unless the socket is tied to an interface.
    pub fn bind(address: SocketAddr, interface: Option<&str>) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if let Some(name) = interface {
            socket.bind_device(Some(name.as_bytes()))?;
            socket.set_broadcast(true)?;
        }
        if address.is_ipv6() {
            socket.set_only_v6(interface.is_some())?;
            setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
        }
        setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        UdpSocket::from_std(socket.into()).map(Self)
    }

    pub fn inner(&self) -> &UdpSocket {
        &self.0
    }

    /// Waits for a datagram, and returns its length. Cancel safe.
    pub async fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Envelope)> {
        let mut control = nix::cmsg_space!(libc::in_pktinfo, libc::in6_pktinfo);
        let read = || {
            let mut parts = [IoSliceMut::new(buffer)];
            let (fd, flags) = (self.0.as_raw_fd(), MsgFlags::empty());
            let message = recvmsg::<SockaddrStorage>(fd, &mut parts, Some(&mut control), flags)?;
            let from = message.address.as_ref().and_then(socket_address);
            match (from, message.cmsgs()?.find_map(destination)) {
                (Some(from), Some((local, unicast, interface))) => {
                    Ok((message.bytes, Envelope { from, local, unicast, interface }))
                }
                _ => Err(io::Error::other("the kernel gave a datagram no address")),
            }
        };
        self.0.async_io(Interest::READABLE, read).await
    }

    /// Sends without waiting: a datagram that the kernel has no room for is lost like any other.
    pub fn send(&self, bytes: &[u8], from: IpAddr, to: SocketAddr) -> io::Result<()> {
        let (v4, v6);
        let source = match from {
            IpAddr::V4(from) => {
                let ipi_spec_dst = libc::in_addr { s_addr: from.to_bits().to_be() };
                v4 = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr: ipi_spec_dst };
                ControlMessage::Ipv4PacketInfo(&v4)
            }
            IpAddr::V6(from) => {
                let ipi6_addr = libc::in6_addr { s6_addr: from.octets() };
                v6 = libc::in6_pktinfo { ipi6_ifindex: 0, ipi6_addr };
                ControlMessage::Ipv6PacketInfo(&v6)
            }
        };
        let (fd, to) = (self.0.as_raw_fd(), SockaddrStorage::from(to));
        sendmsg(fd, &[IoSlice::new(bytes)], &[source], MsgFlags::empty(), Some(&to))?;
        Ok(())
    }
}

/// An IPv4 peer of a dual-stack socket comes back as plain IPv4.
pub fn socket_address(address: &SockaddrStorage) -> Option<SocketAddr> {
    if let Some(v4) = address.as_sockaddr_in() {
        return Some((*v4).into());
    }
    let v6 = address.as_sockaddr_in6()?;
    Some(v6.ip().to_ipv4_mapped().map_or_else(|| (*v6).into(), |v4| (v4, v6.port()).into()))
}

fn destination(message: ControlMessageOwned) -> Option<(IpAddr, bool, u32)> {
    match message {
        ControlMessageOwned::Ipv4PacketInfo(info) => {
            let local = Ipv4Addr::from_bits(u32::from_be(info.ipi_spec_dst.s_addr));
            let unicast = info.ipi_spec_dst.s_addr == info.ipi_addr.s_addr;
            Some((local.into(), unicast, info.ipi_ifindex.cast_unsigned()))
        }
        ControlMessageOwned::Ipv6PacketInfo(info) => match Ipv6Addr::from(info.ipi6_addr.s6_addr) {
            // The IPv4 message that comes with this one says more.
            to if to.to_ipv4_mapped().is_some() => None,
            to if to.is_multicast() => {
                Some((Ipv6Addr::UNSPECIFIED.into(), false, info.ipi6_ifindex))
            }
            to => Some((to.into(), true, info.ipi6_ifindex)),
        },
        _ => None,
    }
}
