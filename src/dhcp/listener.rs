//! The loop that feeds the state machines from one port of one interface.

mod prober;
mod probes;
mod sockets;
mod starts;

use std::{
    future, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use prober::Prober;
use probes::Probes;
use sockets::Sockets;
use starts::Starts;
use tokio::{
    sync::{Semaphore, mpsc},
    task, time,
};

use super::{Context, Interface, Mode, Reply, v4, v6};
use crate::{
    leases::Leases, metrics::Metrics, model::Timestamp, netboot::Netboot, settings::Settings,
    transport::udp::Envelope,
};

/// How often we look for a change in the interface's addresses.
const REFRESH: Duration = Duration::from_secs(1);
/// Replies that may wait for the disk at once. Past that we drop them, and clients ask again.
const MAX_WAITING: usize = 4096;
/// Offers that may wait for their probes at once.
const MAX_PROBING: usize = 16_384;
/// How many addresses that turn out to be in use one request goes through. The client asks again.
const MAX_CONFLICTS: u8 = 32;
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
    /// Ask whether an address is in use before offering it.
    pub probe: bool,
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

/// A request whose offer was of an address in use, and how often that has happened to it.
type Retry = (Box<[u8]>, Envelope, u8);

/// One port on one interface.
pub struct Listener {
    port: Port,
    options: Options,
    interface: Interface,
    parts: ListenerParts,
    /// `None` while there is nothing to serve, or the port cannot be opened again.
    sockets: Option<Arc<Sockets>>,
    waiting: Arc<Semaphore>,
    prober: Option<Arc<Prober>>,
    probing: Arc<Semaphore>,
    retries: (mpsc::Sender<Retry>, mpsc::Receiver<Retry>),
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
                prober: None,
                probing: Arc::new(Semaphore::new(MAX_PROBING)),
                retries: mpsc::channel(MAX_PROBING),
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
        if self.options.probe && self.options.mode == Mode::Server && self.port != Port::Pxe {
            self.prober = self.prober(address.is_ipv4());
        }
        Ok(())
    }

    fn prober(&self, ipv4: bool) -> Option<Arc<Prober>> {
        let probes = Probes::open(&self.interface, ipv4).inspect_err(|error| {
            tracing::warn!(
                "addresses on {} are offered with no check that they are free ({error}); give this \
                 process CAP_NET_RAW",
                self.interface.name
            )
        });
        let ListenerParts { leases, metrics, netboot, settings, .. } = self.parts.clone();
        let (probes, progress) = (probes.ok()?, Default::default());
        Some(Arc::new(Prober { leases, metrics, netboot, settings, probes, progress }))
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
        let mut turn = time::interval(prober::TURN);
        turn.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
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
                _ = turn.tick(), if self.prober.is_some() => {
                    self.prober.iter().for_each(|prober| prober.look_ahead(&self.interface));
                    Ok(())
                }
                Some((datagram, envelope, conflicts)) = self.retries.1.recv() => {
                    if let Some(sockets) = self.sockets.clone() {
                        self.handle(sockets, &datagram, envelope, conflicts);
                    }
                    Ok(())
                }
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
                    self.handle(sockets.clone(), datagram, envelope, 0);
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
            self.handle(sockets.clone(), &datagram, envelope, 0);
        }
        Some(Duration::ZERO)
    }

    /// Sends a reply once no host has answered at the addresses that it offers.
    fn deliver(
        &self,
        sockets: &Arc<Sockets>,
        reply: Reply,
        (datagram, envelope, conflicts): (&[u8], Envelope, u8),
    ) {
        let (counters, protocol) = (&self.parts.metrics.network, self.port.protocol());
        let probed = self.prober.as_ref().and_then(|prober| {
            let waits =
                reply.to_probe.iter().map(|(address, _)| prober.probe(&self.interface, *address));
            Some((prober.clone(), waits.flatten().max()?))
        });
        let Some((prober, wait)) = probed else {
            return sockets.deliver(&reply, counters, protocol);
        };
        let Ok(permit) = self.probing.clone().try_acquire_owned() else {
            let what =
                format_args!("DHCP is dropping requests, as too many offers wait for a probe");
            return counters.warn(protocol, "overloaded", what);
        };
        let (sockets, retries) = (sockets.clone(), self.retries.0.clone());
        // What no client sends is not worth its memory.
        let datagram =
            (datagram.len() <= 1500 && conflicts < MAX_CONFLICTS).then(|| datagram.into());
        tokio::spawn(async move {
            time::sleep(wait).await;
            prober.collect();
            let is_in_use = prober.leases.with_table(|table| {
                let mut offered = reply.to_probe.iter();
                offered.any(|(address, mac)| table.is_contested(*address, *mac, Timestamp::now()))
            });
            match (is_in_use, datagram) {
                (false, _) => sockets.deliver(&reply, &prober.metrics.network, protocol),
                (true, Some(datagram)) => {
                    drop(retries.try_send((datagram, envelope, conflicts + 1)))
                }
                (true, None) => prober.metrics.network.add(protocol, "address_in_use"),
            }
            drop(permit);
        });
    }

    fn handle(&self, sockets: Arc<Sockets>, datagram: &[u8], envelope: Envelope, conflicts: u8) {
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
            self.deliver(&sockets, reply, (datagram, envelope, conflicts));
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
