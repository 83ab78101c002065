//! The sockets of one interface, and the loop that feeds the state machines.

use std::{
    future,
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use anyhow::anyhow;
use tokio::{sync::Semaphore, time};

use super::{Context, Destination, Interface, Mode, Reply, frame::FrameSocket, v4, v6};
use crate::{
    model::Timestamp,
    service::{
        Service,
        network::{Counters, Envelope, ServerSocket},
    },
};

/// How often we look for a change in the interface's addresses.
const REFRESH: Duration = Duration::from_secs(1);
/// Replies that may wait for the disk at once. Past that we drop them, and clients ask again.
const MAX_WAITING: usize = 4096;
/// More than a jumbo frame, so that nothing is cut short.
const MAX_DATAGRAM: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub mode: Mode,
    /// Tell iPXE that it need not wait for an IPv6 router.
    pub cut_ipv6_wait: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Port {
    Dhcp,
    Pxe,
    Dhcpv6,
}

impl Port {
    fn protocol(self) -> &'static str {
        match self {
            Self::Dhcp => "dhcp",
            Self::Pxe => "pxe",
            Self::Dhcpv6 => "dhcpv6",
        }
    }
}

struct Sockets {
    udp: ServerSocket,
    /// Without it, replies to a client that has no address are broadcast.
    frames: Option<FrameSocket>,
}

/// One port on one interface.
pub struct Listener {
    port: Port,
    options: Options,
    interface: Interface,
    service: Arc<Service>,
    /// None while there is nothing to serve, or the interface is gone.
    sockets: Option<Arc<Sockets>>,
    waiting: Arc<Semaphore>,
}

impl Listener {
    /// Binds every port that the mode needs on an interface.
    pub fn bind(
        interface: &Interface,
        options: Options,
        service: &Arc<Service>,
    ) -> anyhow::Result<Vec<Self>> {
        let ports: &[Port] = match options.mode {
            // Some firmware goes to port 4011 whatever the offer says.
            Mode::Server => &[Port::Dhcp, Port::Pxe, Port::Dhcpv6],
            Mode::Proxy => &[Port::Dhcp, Port::Pxe],
            Mode::Proxy4011 => &[Port::Pxe],
        };
        let bind = |&port| {
            let (interface, service) = (interface.clone(), service.clone());
            let waiting = Arc::new(Semaphore::new(MAX_WAITING));
            let mut listener = Self { port, options, interface, service, sockets: None, waiting };
            listener.open().map(|()| listener)
        };
        ports.iter().map(bind).collect()
    }

    fn open(&mut self) -> anyhow::Result<()> {
        let (any, settings) = (Ipv4Addr::UNSPECIFIED, self.service.network.settings.load());
        let (address, otherwise): (SocketAddr, _) = match self.port {
            Port::Dhcp => {
                ((any, v4::SERVER_PORT).into(), "leave port 67 to it with --dhcp proxy-4011")
            }
            Port::Pxe => ((any, v4::PXE_PORT).into(), "run rackboot on another host"),
            Port::Dhcpv6 if settings.subnets.iter().any(|it| it.network.addr().is_ipv6()) => {
                ((Ipv6Addr::UNSPECIFIED, v6::SERVER_PORT).into(), "remove the IPv6 subnets")
            }
            Port::Dhcpv6 => return Ok(()),
        };
        let Interface { name, index, .. } = &self.interface;
        let failed = |error| {
            let why = explain_bind_error(&error, address.port(), otherwise);
            anyhow!("cannot serve DHCP on {name}: {why}")
        };
        let udp = ServerSocket::bind(address, Some(name)).map_err(failed)?;
        if self.port == Port::Dhcpv6 {
            for group in v6::GROUPS {
                udp.inner().join_multicast_v6(&group, *index).map_err(failed)?;
            }
        }
        let frames = FrameSocket::open(&self.interface);
        if let (Port::Dhcp, Err(error)) = (self.port, &frames) {
            tracing::warn!(
                "DHCP replies on {name} are broadcast, and iPXE will wait 13 s for IPv6, because \
                 raw frames cannot be sent ({error}); give this process CAP_NET_RAW"
            );
        }
        self.sockets = Some(Arc::new(Sockets { udp, frames: frames.ok() }));
        Ok(())
    }

    /// Follows the interface as its addresses change, or as it is deleted and made again.
    fn refresh(&mut self) -> anyhow::Result<()> {
        let fresh = Interface::read(&self.interface.name)?;
        if fresh.link != self.interface.link {
            self.sockets = None;
        }
        self.interface = fresh;
        if self.sockets.is_none() { self.open() } else { Ok(()) }
    }

    /// Serves until it is dropped.
    pub async fn run(mut self) {
        let mut buffer = vec![0; MAX_DATAGRAM];
        let mut refresh = time::interval(REFRESH);
        refresh.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
        loop {
            let receive = async {
                match &self.sockets {
                    Some(sockets) => (sockets.udp.receive(&mut buffer).await, sockets.clone()),
                    None => future::pending().await,
                }
            };
            let result = tokio::select! {
                (received, sockets) = receive => received
                    .map(|(length, envelope)| self.handle(sockets, &buffer[..length], envelope))
                    .map_err(anyhow::Error::from),
                _ = refresh.tick() => self.refresh(),
            };
            if let Err(error) = result {
                let what = format_args!("DHCP on {}: {error}", self.interface.name);
                self.service.network.counters.warn(self.port.protocol(), "socket_error", what);
            }
        }
    }

    fn handle(&self, sockets: Arc<Sockets>, datagram: &[u8], envelope: Envelope) {
        let (service, protocol) = (&self.service, self.port.protocol());
        let counters = &service.network.counters;
        let Ok(permit) = self.waiting.clone().try_acquire_owned() else {
            let what = format_args!("DHCP is dropping requests, because the disk is too slow");
            return counters.warn(protocol, "overloaded", what);
        };
        let context = Context {
            mode: self.options.mode,
            interface: &self.interface,
            envelope,
            settings: &service.network.settings.load(),
            site: &service.site(),
            now: Timestamp::now(),
        };
        let (answer, saving) = service.change_leases(|leases| match self.port {
            Port::Dhcp => v4::answer(datagram, &context, leases),
            Port::Pxe => v4::answer_pxe(datagram, &context),
            Port::Dhcpv6 => v6::answer(datagram, &context, leases),
        });
        let mut reply = answer.inspect_err(|silence| {
            tracing::debug!(from = %envelope.from, "{protocol}: no reply: {silence:?}");
            counters.add(protocol, silence.name());
        });
        if let (Ok(reply), false) = (&mut reply, self.options.cut_ipv6_wait) {
            reply.ready_ipxe = None;
        }
        let mut reply = reply.ok();
        let waits = saving.as_ref().is_some_and(|saving| saving.granted);
        if let Some(reply) = reply.take_if(|_| !waits) {
            sockets.deliver(&reply, counters, protocol);
        }
        let Some(saving) = saving else { return };
        let service = service.clone();
        tokio::spawn(async move {
            let counters = &service.network.counters;
            match saving.done.await {
                Ok(()) => reply.iter().for_each(|reply| sockets.deliver(reply, counters, protocol)),
                Err(error) => {
                    let what = format_args!("no lease is granted, as none can be saved: {error}");
                    counters.warn(protocol, "not_saved", what);
                }
            }
            drop(permit);
        });
    }
}

/// `otherwise` is what to do if another program must keep the port.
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

impl Sockets {
    fn deliver(&self, reply: &Reply, counters: &Counters, protocol: &'static str) {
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
