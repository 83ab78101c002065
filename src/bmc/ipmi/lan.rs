//! The task that owns one login's socket. It outlives its caller for long enough to log out.

use std::{
    collections::VecDeque,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Instant,
};

use tokio::{
    net::{UdpSocket, lookup_host},
    sync::{mpsc, oneshot},
    time::{self, sleep_until},
};

use super::command::{Command, Serial, deactivation};
use crate::{
    bmc::{
        Cause,
        rmcp::{Event, Login, Reply, Session, Sol, SolInput, Suite},
    },
    host::fill_random,
};

pub type Ready = oneshot::Sender<Result<Option<Suite>, Cause>>;

/// Logs in, serves `commands` until their sender is dropped, and logs out.
pub async fn run(
    (host, port): (String, u16),
    login: Login,
    ready: Ready,
    commands: mpsc::Receiver<Command>,
) {
    let socket = match connect(&host, port).await {
        Ok(socket) => socket,
        Err(error) => return drop(ready.send(Err(Cause::Unreachable(error.to_string())))),
    };
    let session = Session::new(login, fill_random, now());
    Driver { socket, session, ready: Some(ready), waiting: VecDeque::new(), serial: None }
        .run(commands)
        .await;
}

pub async fn connect(host: &str, port: u16) -> io::Result<UdpSocket> {
    // Few BMCs listen on IPv6, so a name that has both kinds of address is taken to mean IPv4.
    let peer = lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6);
    let peer = peer.ok_or_else(|| io::Error::other("the name has no address"))?;
    let socket = match peer {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
    };
    socket.connect(peer).await?;
    Ok(socket)
}

fn now() -> Instant {
    time::Instant::now().into_std()
}

struct Driver {
    socket: UdpSocket,
    session: Session,
    ready: Option<Ready>,
    waiting: VecDeque<oneshot::Sender<Result<Reply, Cause>>>,
    serial: Option<Serial>,
}

impl Driver {
    async fn run(&mut self, mut commands: mpsc::Receiver<Command>) {
        let mut buffer = [0; 2048];
        let (mut heard, mut wanted) = (false, true);
        loop {
            while let Some(event) = self.next_event() {
                match event {
                    Event::Send(datagram) => {
                        // Later on, a failed send is one more lost packet.
                        if let (Err(error), false) = (self.socket.send(&datagram).await, heard) {
                            return self.ended(Cause::Unreachable(error.to_string()));
                        }
                    }
                    Event::Ready(suite) => drop(self.ready.take().map(|it| it.send(Ok(suite)))),
                    Event::Answer(answer) => {
                        drop(self.waiting.pop_front().map(|it| it.send(answer)))
                    }
                    Event::Sol(payload) => self.step_serial(|sol, output| {
                        sol.receive(&payload, now(), |text| output.try_send(text.to_vec()).is_ok())
                    }),
                    Event::Ended(cause) => return self.ended(cause.unwrap_or(Cause::NoAnswer)),
                }
            }
            let resend = self.serial.as_ref().and_then(|serial| serial.sol.deadline());
            let deadline = resend.into_iter().fold(self.session.deadline(), Instant::min);
            tokio::select! {
                // What has arrived is read before a timer may call it lost.
                biased;
                command = commands.recv(), if wanted => match command {
                    Some(Command::Request(request, answer)) => {
                        self.waiting.push_back(answer);
                        self.session.request(request, now());
                    }
                    Some(Command::Attach(serial)) => self.serial = Some(*serial),
                    Some(Command::Detach) => self.serial = None,
                    None => {
                        wanted = false;
                        let last = self.serial.take().map(|_| deactivation());
                        self.session.close(last, now());
                    }
                },
                Some(input) = next_input(&mut self.serial) => self.step_serial(|sol, _| {
                    sol.write(input, now());
                    Ok(())
                }),
                received = self.socket.recv(&mut buffer) => match received {
                    Ok(length) => {
                        heard = true;
                        if let Err(reason) = self.session.receive(&buffer[..length], now()) {
                            tracing::debug!(?reason, "ignored a packet from a BMC");
                        }
                    }
                    Err(error) if !heard => return self.ended(Cause::Unreachable(error.to_string())),
                    Err(error) => tracing::debug!(%error, "lost a packet to a BMC"),
                },
                () = sleep_until(deadline.into()) => {}
            }
            self.session.tick(now());
            self.step_serial(|sol, _| sol.tick(now()));
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        while let Some(payload) = self.serial.as_mut().and_then(|serial| serial.sol.poll()) {
            self.session.send_sol(&payload);
        }
        self.session.poll()
    }

    fn step_serial(
        &mut self,
        step: impl FnOnce(&mut Sol, &mpsc::Sender<Vec<u8>>) -> Result<(), Cause>,
    ) {
        let Some(serial) = &mut self.serial else { return };
        if let Err(cause) = step(&mut serial.sol, &serial.output) {
            // Logging out frees the payload if it is still ours. Deactivating it by name could
            // cut off whoever took it over.
            drop(self.serial.take().map(|serial| serial.dropped.send(cause)));
            self.session.close(None, now());
        }
    }

    fn ended(&mut self, cause: Cause) {
        for answer in self.waiting.drain(..) {
            drop(answer.send(Err(cause.clone())));
        }
        drop(self.ready.take().map(|ready| ready.send(Err(cause))));
    }
}

async fn next_input(serial: &mut Option<Serial>) -> Option<SolInput> {
    serial.as_mut().filter(|serial| serial.sol.is_idle())?.input.recv().await
}

impl Drop for Driver {
    /// Still logs out when the runtime shuts down beneath the task.
    fn drop(&mut self) {
        if let Some(datagram) = self.session.last_words() {
            drop(socket2::SockRef::from(&self.socket).send(&datagram));
        }
    }
}
