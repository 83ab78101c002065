//! TCP listeners that outlive bad luck, and errors that say what to do.

use std::{
    fmt::Display,
    io::{self, ErrorKind},
    net::SocketAddr,
    time::Duration,
};

use anyhow::anyhow;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, lookup_host};

/// A whole hall may connect in the same second. The kernel lowers this to its own limit.
const BACKLOG: i32 = 16_384;
/// Ends a connection whose peer takes no data at all for this long. A slow one is left alone.
const STALL: Duration = Duration::from_secs(120);

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// Binds `HOST:PORT`. As in Go, an empty or wildcard host means every address of both families.
    pub async fn bind(protocol: &str, flag: &str, address: &str) -> anyhow::Result<Self> {
        let fail = |error| explain_bind_error(protocol, flag, address, &error);
        let port_of_all = address.strip_prefix(':').or(address.strip_prefix("0.0.0.0:"));
        let mut candidates: Vec<SocketAddr> = match port_of_all {
            Some(port) => [format!("[::]:{port}"), format!("0.0.0.0:{port}")]
                .iter()
                .flat_map(|it| it.parse())
                .collect(),
            None => lookup_host(address).await.map_err(fail)?.collect(),
        };
        if port_of_all.is_none() {
            candidates.sort_by_key(SocketAddr::is_ipv6);
        }
        let mut result = Err(ErrorKind::InvalidInput.into());
        for candidate in candidates {
            result = Self::listen(candidate);
            if !result.as_ref().is_err_and(|error| error.kind() != ErrorKind::AddrInUse) {
                break;
            }
        }
        result.map_err(fail)
    }

    fn listen(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let socket = TcpListener::from_std(socket.into())?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// The next connection, with its peer's address and the address that it reached.
    pub async fn accept(&self) -> (TcpStream, SocketAddr, SocketAddr) {
        let canonical = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    if let Ok(local) = tune(&stream) {
                        return (stream, canonical(peer), canonical(local));
                    }
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Usually out of file descriptors, which only time can mend.
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            }
        }
    }
}

fn tune(stream: &TcpStream) -> io::Result<SocketAddr> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    socket.set_tcp_user_timeout(Some(STALL))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL))?;
    stream.local_addr()
}

/// Says why a TCP or UDP port cannot be had, and what to do about it.
pub fn explain_bind_error(
    protocol: &str,
    flag: &str,
    address: impl Display,
    error: &io::Error,
) -> anyhow::Error {
    let cause = match error.kind() {
        ErrorKind::AddrInUse => format!(
            "the port is in use; stop what holds it (`ss -tulpn` shows who), or change {flag}"
        ),
        ErrorKind::PermissionDenied => format!(
            "permission denied; ports below 1024 need root or CAP_NET_BIND_SERVICE, or change {flag}"
        ),
        ErrorKind::AddrNotAvailable => format!("this host has no such address; change {flag}"),
        ErrorKind::InvalidInput => format!("that is not an address; give {flag} as HOST:PORT"),
        _ => format!("{error}; check {flag}"),
    };
    anyhow!("cannot listen for {protocol} on {address}: {cause}")
}
