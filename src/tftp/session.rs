//! The task that serves one address and port.

mod port;

use std::{
    io,
    net::{IpAddr, SocketAddr, SocketAddrV6},
    pin::pin,
    sync::Arc,
};

use nix::sys::socket::{getsockopt, sockopt};
use port::Port;
use tftpd::ErrorCode;
use tokio::{
    net::UdpSocket,
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{
    error_packet,
    request::{Limits, Request},
    shared::{PATIENCE, Shared},
    source::{READERS, Source, to_netascii},
    transfer::{Burst, End, Step, Transfer},
};
use crate::{
    boot::RefusalKind,
    transport::{Holder, Permit},
};

/// What the listening socket received from a session's client.
pub enum Message {
    /// With the address of ours that it was sent to.
    Request(Request, IpAddr),
    Datagram(Vec<u8>),
}

pub struct Session {
    pub shared: Arc<Shared>,
    pub peer: SocketAddr,
    pub inbox: mpsc::Receiver<Message>,
    pub holder: Arc<Holder>,
}

/// The way to the client, from the address that it asked.
struct Link {
    local: IpAddr,
    /// `None` if we answer from the listening port.
    port: Option<Port>,
    limits: Limits,
}

enum Finish {
    Ended(End),
    Replaced(Request, IpAddr),
}

impl Session {
    /// Serves `request`, and then whatever `next_request` finds, until that finds nothing.
    pub async fn run(
        mut self,
        request: Request,
        local: IpAddr,
        mut next_request: impl FnMut(&mut mpsc::Receiver<Message>) -> Option<(Request, IpAddr)>,
    ) {
        let mut next = Some((request, local));
        while let Some((request, local)) = next {
            let evicted = self.holder.evicted();
            let served = tokio::select! {
                served = self.serve(&request, local) => served,
                () = evicted => {
                    self.shared.count("yielded");
                    Ok(None)
                }
            };
            next = served.unwrap_or_else(|error| {
                let (name, peer) = (request.name.escape_ascii(), self.peer.ip());
                let what = format_args!("cannot send {name} to {peer} over TFTP: {error}");
                self.shared.warn("failed", what);
                None
            });
            next = next.or_else(|| next_request(&mut self.inbox));
        }
    }

    async fn connect(&self, local: IpAddr) -> io::Result<Link> {
        let (from, headers) = match (local, self.peer) {
            (IpAddr::V6(ip), SocketAddr::V6(to)) => {
                (SocketAddrV6::new(ip, 0, 0, to.scope_id()).into(), 52)
            }
            _ => (SocketAddr::new(local, 0), 32),
        };
        let socket = UdpSocket::bind(from).await?;
        socket.connect(self.peer).await?;
        // Much firmware cannot reassemble fragments. Linux answers this for IPv6 sockets too.
        let fits =
            u16::try_from(getsockopt(&socket, sockopt::IpMtu)? - headers).unwrap_or(u16::MAX);
        let options = &self.shared.options;
        let limits = Limits { block: options.max_block_size.min(fits), window: options.max_window };
        let port = (!options.single_port).then(|| Port::new(socket));
        Ok(Link { local, port, limits })
    }

    /// What cannot be sent is lost like any other datagram, and sent again.
    async fn send(&self, link: &mut Link, burst: &Burst) {
        let Some(port) = &mut link.port else {
            let send = |datagram| _ = self.shared.socket.send(datagram, link.local, self.peer);
            return burst.datagrams().for_each(send);
        };
        port.send(burst).await;
    }

    async fn refuse(&self, link: &mut Link, code: ErrorCode, message: &str) {
        link.port.iter_mut().for_each(Port::stop_offload);
        self.send(link, &Burst::of_one(error_packet(code, message))).await;
    }

    /// Serves one request. Returns the request that cut it short, if one did.
    async fn serve(
        &mut self,
        request: &Request,
        local: IpAddr,
    ) -> io::Result<Option<(Request, IpAddr)>> {
        let (shared, peer) = (self.shared.clone(), self.peer.ip());
        let Ok(stranger) = timeout(PATIENCE, shared.unanswered.wait(peer)).await else {
            shared.count("too_many_unanswered");
            return Ok(None);
        };
        let mut link = self.connect(local).await?;
        let shown = request.name.escape_ascii().to_string();
        let alias = shared.options.aliases.iter().find(|(name, _)| *name == shown);
        let name = alias.map_or(&request.name[..], |(_, file)| file.as_bytes());
        let file = match shared.netboot.tftp_file(name, peer, local, &READERS).await {
            Ok(file) => file,
            // The client will ask again.
            Err(refusal) if refusal.kind == RefusalKind::Unavailable => {
                shared.count("unavailable");
                return Ok(None);
            }
            Err(refusal) => {
                // shim and GRUB try many names that are not expected to exist.
                tracing::debug!("{peer} asked for {shown} over TFTP: {refusal}");
                let (code, counter, text) = match refusal.kind {
                    RefusalKind::Absent => (ErrorCode::FileNotFound, "not_found", "file not found"),
                    _ => (ErrorCode::AccessViolation, "refused", "refused; see the server's log"),
                };
                shared.count(counter);
                self.refuse(&mut link, code, text).await;
                return Ok(None);
            }
        };

        let size = file.contents.size();
        let transfer = Transfer::new(request.settle(link.limits, size));
        let mut stranger = Some(stranger);
        let finish = self
            .drive(&mut link, request, transfer, Source::new(file.contents), &mut stranger)
            .await;
        if finish.is_err() {
            self.refuse(&mut link, ErrorCode::NotDefined, "cannot read the file").await;
        }
        match finish? {
            Finish::Replaced(request, local) => return Ok(Some((request, local))),
            Finish::Ended(End::Complete) => {
                shared.netboot.note_download(peer, &file.role, size);
                shared.count("sent");
            }
            Finish::Ended(End::Aborted) => shared.count("ended_by_client"),
            Finish::Ended(End::TimedOut) if stranger.is_some() => shared.count("never_answered"),
            Finish::Ended(End::TimedOut) => shared.count("timed_out"),
        }
        Ok(None)
    }

    async fn drive(
        &mut self,
        link: &mut Link,
        request: &Request,
        mut transfer: Transfer,
        mut source: Source,
        stranger: &mut Option<Permit>,
    ) -> io::Result<Finish> {
        let start = Instant::now();
        // Left to ring early, once in many blocks, which costs less than putting it off for each.
        let mut timer = pin!(sleep_until(start));
        loop {
            let deadline = match transfer.step(start.elapsed()) {
                Step::End(end) => return Ok(Finish::Ended(end)),
                Step::Wait(deadline) => start + deadline,
                Step::Read => {
                    let piece = source.read().await?;
                    transfer.feed(if request.netascii {
                        to_netascii(&piece).into()
                    } else {
                        piece
                    });
                    continue;
                }
                Step::Send(burst) => {
                    if transfer.has_just_moved() {
                        self.holder.note_progress();
                    }
                    self.send(link, &burst).await;
                    continue;
                }
            };
            if timer.is_elapsed() || deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            let own_port = async { Some(link.port.as_mut()?.receive().await) };
            let understood = tokio::select! {
                // An ERROR must be seen before the request that follows it.
                biased;
                Some(received) = own_port => match received {
                    Ok((start, length)) => transfer.receive(&start[..length]),
                    // ICMP says that the client has gone.
                    Err(_) => return Ok(Finish::Ended(End::Aborted)),
                },
                Some(message) = self.inbox.recv() => match message {
                    Message::Datagram(datagram) => self.shared.options.single_port && transfer.receive(&datagram),
                    Message::Request(again, _) if again == *request && !transfer.asked_again() => true,
                    Message::Request(other, local) => return Ok(Finish::Replaced(other, local)),
                },
                () = &mut timer => true,
            };
            if !understood {
                self.shared.count("malformed");
            }
            stranger.take_if(|_| transfer.answered());
        }
    }
}
