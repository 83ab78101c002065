//! A DHCP client, since the distribution's kernel has none.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use dhcproto::{
    Decodable, Encodable,
    v4::{DhcpOption, Flags, Message, MessageType, Opcode, OptionCode},
};
use ipnet::Ipv4Net;
use socket2::{Domain, Socket, Type};

use super::{
    console::say,
    links::{Card, cards},
};
use crate::model::MacAddr;

const NONE: Ipv4Addr = Ipv4Addr::UNSPECIFIED;
/// dnsmasq pings an address for three seconds before it offers it.
const ANSWER_TIME: Duration = Duration::from_secs(4);
const WANTED: [OptionCode; 4] = [
    OptionCode::SubnetMask,
    OptionCode::ClasslessStaticRoute,
    OptionCode::Router,
    OptionCode::DomainNameServer,
];

/// Gets a lease on the card that booted, or with `None` on whichever answers, and keeps it. It tries
/// for ever, since a switch may keep a port closed for a minute.
pub fn keep_address(booted: Option<MacAddr>) -> ! {
    let (mut held, mut complaint) = (None::<(MacAddr, Ipv4Addr)>, String::new());
    loop {
        let wanted = held.map(|(mac, _)| mac).or(booted);
        let mut all = cards();
        all.retain(|card| wanted.is_none_or(|mac| mac == card.mac) && card.bring_up().is_ok());
        let mut fault = match wanted.filter(|_| all.is_empty()) {
            Some(mac) => format!("no driver has taken the card {mac}"),
            None => "no link yet".into(),
        };
        for card in all.iter().filter(|card| card.has_link()) {
            match lease(card, held.map(|(_, address)| address)) {
                Ok((address, lifetime)) => {
                    if held.replace((card.mac, address)).is_none() {
                        say(format_args!("{} has the address {address}", card.mac));
                    }
                    thread::sleep((lifetime / 2).max(ANSWER_TIME));
                    fault.clear();
                    break;
                }
                Err(error) => fault = format!("{}: {error:#}", card.mac),
            }
        }
        if !fault.is_empty() && fault != complaint {
            say(&fault);
        }
        complaint = fault;
        thread::sleep(Duration::from_millis(200));
    }
}

fn exchange(socket: &UdpSocket, message: &Message, wanted: MessageType) -> anyhow::Result<Message> {
    let mut datagram = message.to_vec()?;
    // Some servers and relays drop what is shorter than a BOOTP message.
    datagram.resize(datagram.len().max(300), 0);
    socket.send_to(&datagram, (Ipv4Addr::BROADCAST, 67))?;
    let (began, mut buffer) = (Instant::now(), [0; 1500]);
    while began.elapsed() < ANSWER_TIME {
        let length = socket.recv(&mut buffer).ok().context("no DHCP server has answered")?;
        // A proxy's offer has no address.
        let is_answer = |reply: &Message| {
            (reply.opcode(), reply.xid()) == (Opcode::BootReply, message.xid())
                && reply.opts().msg_type() == Some(wanted)
                && reply.yiaddr() != NONE
        };
        if let Some(reply) = Message::from_bytes(&buffer[..length]).ok().filter(is_answer) {
            return Ok(reply);
        }
    }
    anyhow::bail!("no DHCP server has given it an address")
}

/// With `held`, it asks any server to extend that.
fn lease(card: &Card, held: Option<Ipv4Addr>) -> anyhow::Result<(Ipv4Addr, Duration)> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.bind_device(Some(card.name.as_bytes()))?;
    socket.set_broadcast(true)?;
    socket.set_read_timeout(Some(ANSWER_TIME))?;
    socket.bind(&SocketAddr::from((NONE, 68)).into())?;
    let socket = UdpSocket::from(socket);

    let mut message = Message::new(held.unwrap_or(NONE), NONE, NONE, NONE, &card.mac.0);
    message.opts_mut().insert(DhcpOption::ParameterRequestList(WANTED.into()));
    if held.is_none() {
        // With no address, only a broadcast gets through the kernel.
        message.set_flags(Flags::default().set_broadcast());
        message.opts_mut().insert(DhcpOption::MessageType(MessageType::Discover));
        let offer = exchange(&socket, &message, MessageType::Offer)?;
        let server = offer.opts().get(OptionCode::ServerIdentifier).cloned();
        for option in server.into_iter().chain([DhcpOption::RequestedIpAddress(offer.yiaddr())]) {
            message.opts_mut().insert(option);
        }
    }
    message.opts_mut().insert(DhcpOption::MessageType(MessageType::Request));
    let lease = exchange(&socket, &message, MessageType::Ack)?;

    let (mut mask, mut seconds) = (Ipv4Addr::new(255, 255, 255, 0), 3600);
    let (mut default, mut classless) = (None, None);
    for (_, option) in lease.opts().iter() {
        match option {
            DhcpOption::SubnetMask(given) => mask = *given,
            DhcpOption::AddressLeaseTime(given) => seconds = *given,
            DhcpOption::Router(routers) => {
                default = routers.first().map(|router| vec![(Ipv4Net::default(), *router)])
            }
            DhcpOption::ClasslessStaticRoute(routes) => classless = Some(routes.clone()),
            DhcpOption::DomainNameServer(servers) => {
                let lines = servers.iter().map(|server| format!("nameserver {server}\n"));
                fs::write("/etc/resolv.conf", String::from_iter(lines))?;
            }
            _ => {}
        }
    }
    card.set_address(Ipv4Net::with_netmask(lease.yiaddr(), mask)?)?;
    // RFC 3442 has the routes replace the router.
    for (to, router) in classless.or(default).unwrap_or_default() {
        if let Err(error) = card.add_route(to, router) {
            say(format_args!("cannot add the route to {to} by {router}: {error}"));
        }
    }
    Ok((lease.yiaddr(), Duration::from_secs(seconds.into())))
}
