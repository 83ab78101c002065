//! The network cards, and giving one an address.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    os::fd::AsRawFd,
    path::PathBuf,
};

use ipnet::Ipv4Net;
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    address::{AddressAttribute, AddressMessage},
    link::{LinkFlags, LinkMessage},
    route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType},
};
use nix::sys::socket::{self, MsgFlags, SockFlag, SockProtocol, SockType};

use crate::{disks::sysfs, model::MacAddr};

#[derive(Clone)]
pub struct Card {
    pub name: String,
    pub index: u32,
    pub mac: MacAddr,
    pub dir: PathBuf,
}

/// Those that are Ethernet, and hardware.
pub fn cards() -> Vec<Card> {
    let card = |dir: PathBuf| {
        let is_card = dir.join("device").exists() && sysfs::read(dir.join("type")) == "1";
        let name = dir.file_name().filter(|_| is_card)?.to_str()?.into();
        let (index, mac) = (sysfs::read(dir.join("ifindex")), sysfs::read(dir.join("address")));
        Some(Card { name, index: index.parse().ok()?, mac: mac.parse().ok()?, dir })
    };
    sysfs::entries("/sys/class/net").into_iter().filter_map(card).collect()
}

fn tell_kernel(message: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
    let (family, protocol) = (socket::AddressFamily::Netlink, SockProtocol::NetlinkRoute);
    let kernel = socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    let mut request = NetlinkMessage::from(message);
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    request.finalize();
    let mut buffer = vec![0; 4096];
    request.serialize(&mut buffer[..request.buffer_len()]);
    socket::send(kernel.as_raw_fd(), &buffer[..request.buffer_len()], MsgFlags::empty())?;
    let length = socket::recv(kernel.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
    let answer = NetlinkMessage::<RouteNetlinkMessage>::deserialize(&buffer[..length]);
    match answer.map_err(io::Error::other)?.payload {
        NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
        _ => Ok(()),
    }
}

impl Card {
    pub fn has_link(&self) -> bool {
        sysfs::read(self.dir.join("carrier")) == "1"
    }

    pub fn bring_up(&self) -> io::Result<()> {
        let mut link = LinkMessage::default();
        link.header.index = self.index;
        (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        tell_kernel(RouteNetlinkMessage::SetLink(link), 0)
    }

    pub fn set_address(&self, network: Ipv4Net) -> io::Result<()> {
        let (mut message, address) = (AddressMessage::default(), IpAddr::from(network.addr()));
        message.header.family = AddressFamily::Inet;
        (message.header.index, message.header.prefix_len) = (self.index, network.prefix_len());
        message.attributes =
            vec![AddressAttribute::Local(address), AddressAttribute::Address(address)];
        tell_kernel(RouteNetlinkMessage::NewAddress(message), NLM_F_CREATE | NLM_F_REPLACE)
    }

    /// With an unspecified `router`, the network is on the link.
    pub fn add_route(&self, to: Ipv4Net, router: Ipv4Addr) -> io::Result<()> {
        let mut route = RouteMessage::default();
        route.header = RouteHeader {
            address_family: AddressFamily::Inet,
            destination_prefix_length: to.prefix_len(),
            table: RouteHeader::RT_TABLE_MAIN,
            protocol: RouteProtocol::Dhcp,
            scope: if router.is_unspecified() { RouteScope::Link } else { RouteScope::Universe },
            kind: RouteType::Unicast,
            ..RouteHeader::default()
        };
        let address = |address: Ipv4Addr| IpAddr::from(address).into();
        route.attributes = vec![
            RouteAttribute::Destination(address(to.network())),
            RouteAttribute::Oif(self.index),
        ];
        route
            .attributes
            .extend((!router.is_unspecified()).then(|| RouteAttribute::Gateway(address(router))));
        tell_kernel(RouteNetlinkMessage::NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE)
    }
}
