//! Whether there is a BMC at an address. No login is tried.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    time::Duration,
};

use tokio::{net::TcpStream, time::timeout};

use super::{
    Cause,
    backoff::Backoff,
    ipmi::open_socket,
    redfish::{ServiceRoot, read_root},
    rmcp::{Handshake, Login},
};
use crate::{
    host::fill_random,
    model::{BmcAddress, BmcScheme},
};

/// Long enough for TCP to send a second SYN, and ARP a second request.
const WAIT: Duration = Duration::from_secs(2);
const TRIES: u32 = 3;
/// The kernel takes some seconds to free the neighbour entries of silent addresses.
const SHORTAGE: Duration = Duration::from_secs(15);

pub enum Answer {
    Ipmi,
    Redfish(ServiceRoot),
}

/// An error means that there may be one.
pub async fn probe(scheme: BmcScheme, peer: SocketAddr) -> Result<Option<Answer>, Cause> {
    use ErrorKind::*;
    let (host, mut backoff) = (peer.ip().to_string(), Backoff::new(SHORTAGE));
    let is_there = loop {
        let knocked = match scheme {
            BmcScheme::Ipmi => knock(&host, peer.port()).await,
            _ => timeout(WAIT, TcpStream::connect(peer))
                .await
                .map_or(Ok(false), |it| it.map(|_| true)),
        };
        match knocked {
            Ok(is_there) => break is_there,
            Err(error) => match error.kind() {
                // The last is what a broadcast address gives.
                ConnectionRefused | ConnectionReset | HostUnreachable | NetworkUnreachable
                | PermissionDenied => break false,
                // This host is short of sockets or of neighbour entries.
                _ if backoff.wait().await => {}
                _ => {
                    return Err(Cause::Other(format!(
                        "it could not be asked: {error}; try a smaller range"
                    )));
                }
            },
        }
    };
    match scheme {
        _ if !is_there => Ok(None),
        BmcScheme::Ipmi => Ok(Some(Answer::Ipmi)),
        BmcScheme::Redfish { .. } => {
            let address = BmcAddress { scheme, host, port: peer.port(), system: None };
            Ok(read_root(&address).await?.map(Answer::Redfish))
        }
    }
}

/// Sends the first message of a login, which names no user and takes no slot.
async fn knock(host: &str, port: u16) -> io::Result<bool> {
    let (socket, mut buffer) = (open_socket(host, port).await?, [0; 128]);
    let mut handshake = Handshake::new(Login::default(), fill_random);
    for attempt in 0..TRIES {
        socket.send(&handshake.datagram(attempt > 0)).await?;
        if let Ok(length) = timeout(WAIT / TRIES, socket.recv(&mut buffer)).await
            && handshake.receive(&buffer[..length?]).is_ok()
        {
            return Ok(true);
        }
    }
    Ok(false)
}
