//! Finding the other DHCP servers of a link.

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use dhcproto::{
    Decodable, Encodable,
    v4::{DhcpOption, Flags, Message, MessageType, OptionCode},
};
use socket2::{Domain, Socket, Type};
use tokio::{net::UdpSocket, time::timeout};

use super::v4::{CLIENT_PORT, SERVER_PORT};
use crate::model::MacAddr;

/// Locally administered. rackboot itself never answers it.
pub(super) const MAC: MacAddr = MacAddr(*b"\x02rboot");
/// dnsmasq pings an address for three seconds before it offers it.
const LISTEN: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Rival {
    pub leases: bool,
    pub boots: bool,
}

/// Asks as a PXE client would, and takes no offer.
pub async fn other_servers(interface: &str) -> io::Result<BTreeMap<Ipv4Addr, Rival>> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.bind_device(Some(interface.as_bytes()))?;
    socket.set_broadcast(true)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, CLIENT_PORT)).into())?;
    let socket = UdpSocket::from_std(socket.into())?;

    let none = Ipv4Addr::UNSPECIFIED;
    let mut discover = Message::new(none, none, none, none, &MAC.0);
    discover.set_flags(Flags::default().set_broadcast());
    let options = discover.opts_mut();
    options.insert(DhcpOption::MessageType(MessageType::Discover));
    options.insert(DhcpOption::ClassIdentifier(b"PXEClient:Arch:00000:UNDI:002001".into()));
    options.insert(DhcpOption::ClientSystemArchitecture(0.into()));
    options.insert(DhcpOption::ParameterRequestList(vec![OptionCode::BootfileName]));
    let mut datagram = discover.to_vec().map_err(io::Error::other)?;
    // Some servers and relays drop what is shorter than a BOOTP message.
    datagram.resize(datagram.len().max(300), 0);
    socket.send_to(&datagram, (Ipv4Addr::BROADCAST, SERVER_PORT)).await?;

    let (mut rivals, mut buffer) = (BTreeMap::<_, Rival>::new(), [0; 1500]);
    let listen = async {
        while let Ok((length, SocketAddr::V4(from))) = socket.recv_from(&mut buffer).await {
            let offer = Message::from_bytes(&buffer[..length]).ok();
            let Some(offer) = offer.filter(|it| it.xid() == discover.xid()) else { continue };
            let option = |code| offer.opts().get(code);
            let server = match option(OptionCode::ServerIdentifier) {
                Some(DhcpOption::ServerIdentifier(id)) => *id,
                _ => *from.ip(),
            };
            let rival = rivals.entry(server).or_default();
            rival.leases |= !offer.yiaddr().is_unspecified();
            rival.boots |= offer.fname().is_some()
                || option(OptionCode::BootfileName)
                    .or(option(OptionCode::ClassIdentifier))
                    .is_some();
            if rivals.len() > 16 {
                break;
            }
        }
    };
    let _ = timeout(LISTEN, listen).await;
    Ok(rivals)
}
