//! Asking another server for a name that is not ours.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use hickory_proto::op::ResponseCode;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::answer::{Client, Exchange, MAX_QUERY, Outcome};
use crate::{
    host,
    transport::{PerAddressLimit, Permit},
};

/// For each server. A resolver gives up after 5 s, so it hears from a second one.
const PATIENCE: Duration = Duration::from_secs(2);
/// Queries under way, in all and for one client. Each holds a socket.
const MOST_OPEN: usize = 1024;
const MOST_OPEN_EACH: usize = 64;
/// Queries in a second, in all and for one client.
const RATE: u32 = 5000;
const RATE_EACH: u32 = 500;

pub struct Forwarder {
    servers: Vec<SocketAddr>,
    /// The one that answered last.
    preferred: AtomicUsize,
    open: PerAddressLimit,
    /// When this second began, its queries, and each client's.
    rates: Mutex<(Instant, u32, HashMap<IpAddr, u32>)>,
}

impl Forwarder {
    pub fn new(servers: Vec<SocketAddr>) -> Self {
        let open = PerAddressLimit::new(MOST_OPEN, MOST_OPEN_EACH);
        let rates = Mutex::new((Instant::now(), 0, HashMap::new()));
        Self { servers, preferred: 0.into(), open, rates }
    }

    pub fn is_on(&self) -> bool {
        !self.servers.is_empty()
    }

    /// `None` if the client, or everyone, is over a limit.
    pub fn admit(&self, client: IpAddr, now: Instant) -> Option<Permit> {
        let (since, all, each) = &mut *self.rates.lock();
        if now.duration_since(*since) >= Duration::from_secs(1) {
            (*since, *all) = (now, 0);
            each.clear();
        }
        if *all >= RATE || each.get(&client).is_some_and(|own| *own >= RATE_EACH) {
            return None;
        }
        let permit = self.open.admit(client)?;
        *all += 1;
        *each.entry(client).or_default() += 1;
        Some(permit)
    }

    pub async fn forward(&self, exchange: Exchange, client: Client) -> Outcome {
        let first = self.preferred.load(Ordering::Relaxed);
        let servers = self.servers.iter().enumerate().cycle().skip(first).take(self.servers.len());
        for (index, server) in servers {
            let Ok(Ok(mut bytes)) =
                timeout(PATIENCE, ask(*server, &exchange, client.over_tcp)).await
            else {
                continue;
            };
            self.preferred.store(index, Ordering::Relaxed);
            if bytes.len() > exchange.room {
                return exchange.truncated();
            }
            bytes[..2].copy_from_slice(&exchange.query.metadata.id.to_be_bytes());
            return Outcome::Reply("forwarded", bytes);
        }
        exchange.fail("forward_failed", ResponseCode::ServFail)
    }
}

/// Each query has a new port and a new id, which a forger must guess (RFC 5452).
async fn ask(server: SocketAddr, exchange: &Exchange, over_tcp: bool) -> io::Result<Vec<u8>> {
    let id = u16::from_be_bytes(host::random_bytes());
    let query = exchange.forwarded(id).ok_or(io::ErrorKind::InvalidInput)?;
    if over_tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_message(&mut stream, &query).await?;
        let reply = read_message(&mut stream, usize::MAX).await?;
        let is_sound = exchange.is_answered_by(&reply, id);
        return is_sound.then_some(reply).ok_or(io::ErrorKind::InvalidData.into());
    }
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&query).await?;
    let mut reply = vec![0; MAX_QUERY];
    loop {
        let length = socket.recv(&mut reply).await?;
        if exchange.is_answered_by(&reply[..length], id) {
            reply.truncate(length);
            return Ok(reply);
        }
    }
}

/// Over TCP, a message follows its length.
pub async fn read_message(stream: &mut TcpStream, most: usize) -> io::Result<Vec<u8>> {
    let length = usize::from(stream.read_u16().await?);
    if length > most {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_client_has_its_share_of_open_queries_and_of_each_second() {
        let (forwarder, now) = (Forwarder::new(Vec::new()), Instant::now());
        let [one, two] = [1, 2].map(|byte| IpAddr::from([byte; 4]));
        let open = Vec::from_iter((0..1000).filter_map(|_| forwarder.admit(one, now)));
        assert_eq!(open.len(), MOST_OPEN_EACH);
        drop(open);
        let more = (0..1000).filter(|_| forwarder.admit(one, now).is_some()).count();
        assert_eq!(more + MOST_OPEN_EACH, RATE_EACH as usize);
        assert!(forwarder.admit(two, now).is_some());
        assert!(forwarder.admit(one, now + Duration::from_secs(1)).is_some());
    }
}
