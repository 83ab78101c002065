//! The loop that feeds the state machines from one port of one interface.

mod sockets;
mod starts;

use std::{
    future, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use sockets::Sockets;
use starts::Starts;
use tokio::{sync::Semaphore, task, time};

use super::{Context, Interface, Mode, v4, v6};
use crate::{
    leases::Leases, metrics::Metrics, model::Timestamp, netboot::Netboot, settings::Settings,
    transport::udp::Envelope,
};

/// How often we look for a change in the interface's addresses.
const REFRESH: Duration = Duration::from_secs(1);
/// Replies that may wait for the disk at once. Past that we drop them, and clients ask again.
const MAX_WAITING: usize = 4096;
/// More than a jumbo frame, so that nothing is cut short.
const MAX_DATAGRAM: usize = 16 << 10;
/// What one turn answers from the socket, and again from the line, before other work has its own.
const ANSWERS: usize = 128;
/// What one turn moves from the socket to the line: more than the socket holds.
const MOVES: usize = 8192;
/// How often a line that TFTP holds up looks again.
const HELD_UP: Duration = Duration::from_millis(20);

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

/// What every listener answers from.
#[derive(Clone)]
pub struct ListenerParts {
    pub leases: Arc<Leases>,
    pub metrics: Arc<Metrics>,
    pub netboot: Arc<Netboot>,
    pub settings: Arc<Settings>,
}

/// One port on one interface.
pub struct Listener {
    port: Port,
    options: Options,
    interface: Interface,
    parts: ListenerParts,
    /// `None` while there is nothing to serve, or the port cannot be opened again.
    sockets: Option<Arc<Sockets>>,
    waiting: Arc<Semaphore>,
    starts: Starts,
}

impl Listener {
    /// Binds every port that the mode needs on an interface.
    pub fn bind(
        interface: &Interface,
        options: Options,
        parts: &ListenerParts,
    ) -> anyhow::Result<Vec<Self>> {
        let ports: &[Port] = match options.mode {
            // Some firmware goes to port 4011 whatever the offer says.
            Mode::Server => &[Port::Dhcp, Port::Pxe, Port::Dhcpv6],
            Mode::Proxy => &[Port::Dhcp, Port::Pxe],
            Mode::Proxy4011 => &[Port::Pxe],
        };
        let bind = |&port| {
            let (interface, parts) = (interface.clone(), parts.clone());
            let waiting = Arc::new(Semaphore::new(MAX_WAITING));
            let mut listener = Self {
                port,
                options,
                interface,
                parts,
                sockets: None,
                waiting,
                starts: Starts::new(),
            };
            listener.open().map(|()| listener)
        };
        ports.iter().map(bind).collect()
    }

    fn open(&mut self) -> anyhow::Result<()> {
        let (any, settings) = (Ipv4Addr::UNSPECIFIED, self.parts.settings.network.load());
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
        self.sockets = Some(Arc::new(Sockets::open(address, &self.interface, otherwise)?));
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
            let pause = self.answer_starts();
            let receive = async {
                match &self.sockets {
                    Some(sockets) => (sockets.udp.receive(&mut buffer).await, sockets.clone()),
                    None => future::pending().await,
                }
            };
            let result = tokio::select! {
                (first, sockets) = receive => self.drain(&sockets, &mut buffer, first),
                Some(()) = async { time::sleep(pause?).await; Some(()) } => Ok(()),
                _ = refresh.tick() => self.refresh(),
            };
            if let Err(error) = result {
                let what = format_args!("DHCP on {}: {error}", self.interface.name);
                self.parts.metrics.network.warn(self.port.protocol(), "socket_error", what);
            }
            task::yield_now().await;
        }
    }

    /// Takes a turn's worth of datagrams. The `first` is in the buffer already.
    fn drain(
        &mut self,
        sockets: &Arc<Sockets>,
        buffer: &mut [u8],
        first: io::Result<(usize, Envelope)>,
    ) -> anyhow::Result<()> {
        // A proxy's offer counts only beside the other server's, so it cannot wait.
        let may_hold = self.port == Port::Dhcp && self.options.mode == Mode::Server;
        let (mut next, mut answered, mut moved) = (Some(first), 0, 0);
        while let Some((length, envelope)) = next.take().transpose()? {
            let datagram = &buffer[..length];
            match may_hold.then(|| self.starts.hold(datagram, envelope, Instant::now())).flatten() {
                Some(has_room) => {
                    moved += 1;
                    if !has_room {
                        let what =
                            format_args!("DHCP is dropping requests, as too many wait to boot");
                        self.parts.metrics.network.warn("dhcp", "overloaded", what);
                    }
                }
                None => {
                    answered += 1;
                    self.handle(sockets.clone(), datagram, envelope);
                }
            }
            if answered < ANSWERS && moved < MOVES {
                next = task::unconstrained(sockets.udp.receive(buffer)).now_or_never();
            }
        }
        Ok(())
    }

    /// Takes a turn's worth from the line. Returns how soon to come back, if any still wait.
    fn answer_starts(&mut self) -> Option<Duration> {
        let sockets = self.sockets.clone().filter(|_| !self.starts.is_empty())?;
        let crowd = self.parts.metrics.network.waiting_for_tftp.load(Ordering::Relaxed);
        // Half, so that the requests that these offers bring are answered as fast as they come.
        for _ in 0..ANSWERS / 2 {
            let Some((datagram, envelope)) = self.starts.next(crowd, Instant::now()) else {
                return (!self.starts.is_empty()).then_some(HELD_UP);
            };
            self.handle(sockets.clone(), &datagram, envelope);
        }
        Some(Duration::ZERO)
    }

    fn handle(&self, sockets: Arc<Sockets>, datagram: &[u8], envelope: Envelope) {
        let (parts, protocol) = (&self.parts, self.port.protocol());
        let counters = &parts.metrics.network;
        let Ok(permit) = self.waiting.clone().try_acquire_owned() else {
            let what = format_args!("DHCP is dropping requests, because the disk is too slow");
            return counters.warn(protocol, "overloaded", what);
        };
        let context = Context {
            mode: self.options.mode,
            interface: &self.interface,
            envelope,
            settings: &parts.settings.network.load(),
            backend: &parts.netboot.backend(),
            now: Timestamp::now(),
        };
        let (answer, saving) = parts.leases.change_leases(|leases| match self.port {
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
        let parts = parts.clone();
        tokio::spawn(async move {
            let counters = &parts.metrics.network;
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
