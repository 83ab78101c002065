//! The listening socket, and the table of clients that are being served.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use nix::net::if_::if_nametoindex;
use parking_lot::Mutex;
use tftpd::ErrorCode;
use tokio::sync::mpsc;

use super::{
    MAX_REQUEST, error_packet,
    request::{NotARequest, Request},
    session::{Message, Session},
    shared::{Options, PATIENCE, Shared},
};
use crate::{
    metrics::Metrics,
    netboot::Netboot,
    transport::{Holder, NoRoom, Place, RequestQueue, udp::Envelope},
};

const INBOX: usize = 32;
/// With the length of the line, this bounds its memory. A longer name must be asked for again.
const MAX_WAITING_NAME: usize = 128;

type Waiting = RequestQueue<SocketAddr, (Request, IpAddr)>;
type Sessions = HashMap<SocketAddr, mpsc::Sender<Message>>;

pub struct Server {
    shared: Arc<Shared>,
    sessions: Mutex<Sessions>,
    /// Locked after `sessions`.
    line: Mutex<Waiting>,
    stopping: AtomicBool,
}

impl Server {
    pub fn bind(
        address: SocketAddr,
        options: Options,
        netboot: Arc<Netboot>,
        metrics: Arc<Metrics>,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared::bind(address, options, netboot, metrics)?);
        let (sessions, stopping) = Default::default();
        let line = Mutex::new(RequestQueue::new(PATIENCE));
        Ok(Self { shared, sessions, line, stopping })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.shared.socket.inner().local_addr()
    }

    /// Serves until `stop`, and then until the transfers that are under way have ended.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let server = Arc::new(self);
        let drained = async {
            stop.await;
            server.stopping.store(true, Ordering::Relaxed);
            while !server.sessions.lock().is_empty() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let listen = async {
            let mut buffer = vec![0; MAX_REQUEST + 1];
            loop {
                match server.shared.socket.receive(&mut buffer).await {
                    Ok((length, envelope)) => server.handle(&buffer[..length], envelope),
                    Err(error) => server.shared.warn("socket_error", format_args!("TFTP: {error}")),
                }
            }
        };
        tokio::select! { () = drained => {}, () = listen => {} }
    }

    fn serves(&self, envelope: Envelope) -> bool {
        let names = &self.shared.options.interfaces;
        let named = |name: &String| if_nametoindex(name.as_str()) == Ok(envelope.interface);
        let here = names.is_empty() || envelope.local.is_loopback() || names.iter().any(named);
        here && envelope.unicast && envelope.from.port() != 0
    }

    fn handle(self: &Arc<Self>, datagram: &[u8], envelope: Envelope) {
        let Envelope { from, local, .. } = envelope;
        let message = match Request::parse(datagram) {
            Ok(_) | Err(NotARequest::Write) if !self.serves(envelope) => {
                return self.shared.count("not_served_here");
            }
            Ok(request) => Message::Request(request, local),
            Err(NotARequest::Other) => Message::Datagram(datagram.into()),
            Err(NotARequest::Malformed) => return self.shared.count("malformed"),
            Err(NotARequest::Write) => {
                let refusal = error_packet(ErrorCode::AccessViolation, "read-only server");
                let _ = self.shared.socket.send(&refusal, local, from);
                return self.shared.count("write_refused");
            }
        };
        let mut sessions = self.sessions.lock();
        match (sessions.get(&from).filter(|inbox| !inbox.is_closed()), message) {
            // A full inbox loses the datagram, as a full socket would.
            (Some(inbox), message) => _ = inbox.try_send(message),
            (None, Message::Datagram(_)) => self.shared.count("no_transfer"),
            (None, _) if self.stopping.load(Ordering::Relaxed) => {}
            (None, Message::Request(request, local)) => match self.admit(from) {
                Ok(admitted) => {
                    self.with_line(|line| line.leave(from));
                    self.begin(&mut sessions, from, (request, local), admitted);
                }
                // An error would end the boot.
                Err(NoRoom::ForAnyone) => {
                    if request.name.len() <= MAX_WAITING_NAME {
                        self.with_line(|line| line.join(from, (request, local), Instant::now()));
                    }
                    self.shared.warn(
                        "overloaded",
                        format_args!(
                            "TFTP clients are waiting their turn; raise --tftp-max-transfers"
                        ),
                    );
                }
                // It may not fill the line either, since that holds DHCP back.
                Err(NoRoom::ForAddress) => self.shared.warn(
                    "too_many_from_one",
                    format_args!(
                        "{} has its share of TFTP's transfers; raise --tftp-max-transfers",
                        from.ip()
                    ),
                ),
            },
        }
    }

    fn admit(&self, peer: SocketAddr) -> Result<(Arc<Holder>, Place), NoRoom> {
        let holder = Holder::new(peer.ip());
        self.shared.transfers.admit(&holder, 1).map(|place| (holder, place))
    }

    /// DHCP begins no more boots while the line is long, so it hears of each change.
    fn with_line<T>(&self, change: impl FnOnce(&mut Waiting) -> T) -> T {
        let mut line = self.line.lock();
        let result = change(&mut line);
        self.shared.metrics.network.waiting_for_tftp.store(line.waiting(), Ordering::Relaxed);
        result
    }

    fn begin(
        self: &Arc<Self>,
        sessions: &mut Sessions,
        peer: SocketAddr,
        (request, local): (Request, IpAddr),
        (holder, place): (Arc<Holder>, Place),
    ) {
        let (sender, inbox) = mpsc::channel(INBOX);
        sessions.insert(peer, sender);
        let (server, mut place) = (self.clone(), Some(place));
        let session = Session { shared: self.shared.clone(), peer, inbox, holder: holder.clone() };
        tokio::spawn(session.run(request, local, move |inbox| {
            if holder.is_evicted() {
                server.sessions.lock().remove(&peer);
                return None;
            }
            server.next_request(peer, inbox, &mut place)
        }));
    }

    /// Ends a session, unless its client has asked for something more. Firmware asks for the file
    /// right after it has asked for the size, and may do so from the same port.
    fn next_request(
        self: &Arc<Self>,
        peer: SocketAddr,
        inbox: &mut mpsc::Receiver<Message>,
        place: &mut Option<Place>,
    ) -> Option<(Request, IpAddr)> {
        let mut sessions = self.sessions.lock();
        while let Ok(message) = inbox.try_recv() {
            if let Message::Request(request, local) = message {
                return Some((request, local));
            }
        }
        sessions.remove(&peer);
        *place = None;
        while !self.stopping.load(Ordering::Relaxed)
            && let Some((peer, asked)) = self.with_line(|line| line.next(Instant::now()))
        {
            match self.admit(peer) {
                Ok(admitted) => self.begin(&mut sessions, peer, asked, admitted),
                Err(NoRoom::ForAddress) => continue,
                Err(NoRoom::ForAnyone) => {}
            }
            break;
        }
        None
    }
}
