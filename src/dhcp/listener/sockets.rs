//! Opening one port on one interface, and sending a reply by the way that reaches its client.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4},
};

use anyhow::anyhow;

use crate::{
    dhcp::{Destination, Interface, Reply, frame::FrameSocket, v4, v6},
    metrics::Counters,
    transport::udp::ServerSocket,
};

pub struct Sockets {
    pub udp: ServerSocket,
    /// Without it, replies to a client that has no address are broadcast.
    frames: Option<FrameSocket>,
}

impl Sockets {
    /// `otherwise` is what to do if another program must keep the port.
    pub fn open(
        address: SocketAddr,
        interface: &Interface,
        otherwise: &str,
    ) -> anyhow::Result<Self> {
        let Interface { name, index, .. } = interface;
        let failed = |error| {
            let why = explain_bind_error(&error, address.port(), otherwise);
            anyhow!("cannot serve DHCP on {name}: {why}")
        };
        let udp = ServerSocket::bind(address, Some(name)).map_err(failed)?;
        if address.is_ipv6() {
            for group in v6::GROUPS {
                udp.inner().join_multicast_v6(&group, *index).map_err(failed)?;
            }
        }
        let frames = FrameSocket::open(interface);
        if let (v4::SERVER_PORT, Err(error)) = (address.port(), &frames) {
            tracing::warn!(
                "DHCP replies on {name} are broadcast, and iPXE will wait 13 s for IPv6, because \
                 raw frames cannot be sent ({error}); give this process CAP_NET_RAW"
            );
        }
        Ok(Self { udp, frames: frames.ok() })
    }

    pub(super) fn deliver(&self, reply: &Reply, counters: &Counters, protocol: &'static str) {
        let Reply { bytes, from, .. } = reply;
        let everyone = (Ipv4Addr::BROADCAST, v4::CLIENT_PORT).into();
        let sent = match (reply.to, &self.frames, *from) {
            (Destination::Address(to), ..) => self.udp.send(bytes, *from, to),
            (Destination::Frame(mac, to), Some(frames), IpAddr::V4(from)) => {
                let from = SocketAddrV4::new(from, v4::SERVER_PORT);
                frames.send_udp(mac, from, SocketAddrV4::new(to, v4::CLIENT_PORT), bytes)
            }
            _ => self.udp.send(bytes, *from, everyone),
        };
        let sent = sent.and_then(|()| match (reply.ready_ipxe, &self.frames) {
            (Some(mac), Some(frames)) => frames.send_empty_router_advertisement(mac),
            _ => Ok(()),
        });
        match sent {
            Ok(()) => counters.add(protocol, reply.kind),
            Err(error) => {
                let what = format_args!("cannot send a DHCP reply to {:?}: {error}", reply.to);
                counters.warn(protocol, "send_failed", what);
            }
        }
    }
}

fn explain_bind_error(error: &io::Error, port: u16, otherwise: &str) -> String {
    match error.kind() {
        ErrorKind::AddrInUse => format!(
            "UDP port {port} is in use; stop what holds it (`ss -ulpn` shows who), or {otherwise}"
        ),
        ErrorKind::PermissionDenied => format!(
            "permission denied for UDP port {port}; run as root, or with CAP_NET_BIND_SERVICE and \
             CAP_NET_RAW"
        ),
        _ => error.to_string(),
    }
}
