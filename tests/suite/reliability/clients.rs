//! HTTP and DHCP clients that put up with a server that dies.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket},
    panic,
    process::Command,
    thread,
    time::Duration,
};

use dhcproto::{
    Decodable, Encodable,
    v4::{DhcpOption, Flags, Message, MessageType, OptionCode},
};
use nix::sched::{CloneFlags, unshare};
use socket2::{Domain, Socket, Type};

use crate::support::{PATIENCE, Server, have, run, skip, wait_for};

pub fn shell(script: &str) {
    run(Command::new("sh").args(["-c", script]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")).ok();
}

/// Runs a test in a network namespace that has only loopback.
pub fn in_own_network(test: fn()) {
    let is_root = nix::unistd::geteuid().is_root() || skip("a thread's own network needs root");
    if is_root && have(&["ip"]) {
        let test = thread::spawn(move || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            shell("ip link set lo up");
            test();
        });
        test.join().unwrap_or_else(|it| panic::resume_unwind(it));
    }
}

/// The body of a 200 that arrived whole.
pub fn ask(server: impl ToSocketAddrs, method: &str, target: &str, token: &str) -> Option<String> {
    let (mut stream, mut reply) = (TcpStream::connect(server).ok()?, String::new());
    let request = format!(
        "{method} {target} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    (head.starts_with("HTTP/1.1 200") && head.contains(&format!("Content-Length: {}", body.len())))
        .then(|| body.into())
}

pub fn ticket_of(script: &str) -> Option<&str> {
    script[script.find("/boot/")?..].split_whitespace().next()
}

/// The far end of a cable. Any number of machines may speak through it.
pub struct Nic(UdpSocket);

impl Nic {
    /// Makes the server's interface too. It is for use in [`in_own_network`].
    pub fn plug_into(interface: &str, address: &str) -> Self {
        let nic = format!("{interface}-nic");
        shell(&format!(
            "ip link add {interface} type veth peer name {nic} && ip address add {address} dev {interface} \
             && ip link set {interface} up && ip link set {nic} up \
             && echo 1 | tee /proc/sys/net/ipv4/conf/*/accept_local && echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter"
        ));
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        socket.bind_device(Some(nic.as_bytes())).unwrap();
        socket.set_broadcast(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        socket.bind(&SocketAddr::from(([0; 4], 68)).into()).unwrap();
        Self(socket.into())
    }

    fn ask(&self, mac: [u8; 6], kind: MessageType, options: Vec<DhcpOption>) -> Option<Message> {
        let none = Ipv4Addr::UNSPECIFIED;
        let mut message = Message::new(none, none, none, none, &mac);
        message.set_flags(Flags::default().set_broadcast());
        for option in options.into_iter().chain([DhcpOption::MessageType(kind)]) {
            message.opts_mut().insert(option);
        }
        self.0.send_to(&message.to_vec().unwrap(), "255.255.255.255:67").unwrap();
        let mut buffer = [0; 1500];
        let mut replies = std::iter::from_fn(|| {
            Message::from_bytes(self.0.recv(&mut buffer).ok().map(|size| &buffer[..size])?).ok()
        });
        // A reply that comes late still counts, as it would for a client that sends its request again.
        replies.find(|reply| {
            let is_offer = reply.opts().msg_type() == Some(MessageType::Offer);
            reply.chaddr() == mac && is_offer == (kind == MessageType::Discover)
        })
    }

    pub fn discover(&self, mac: [u8; 6], wish: Option<Ipv4Addr>) -> Option<Message> {
        self.ask(
            mac,
            MessageType::Discover,
            Vec::from_iter(wish.map(DhcpOption::RequestedIpAddress)),
        )
    }

    /// Whether the answer was an ACK of the offered address.
    pub fn request(&self, mac: [u8; 6], offer: &Message) -> Option<bool> {
        let server = offer.opts().get(OptionCode::ServerIdentifier).unwrap().clone();
        let options = vec![DhcpOption::RequestedIpAddress(offer.yiaddr()), server];
        let reply = self.ask(mac, MessageType::Request, options)?;
        Some(reply.opts().msg_type() == Some(MessageType::Ack) && reply.yiaddr() == offer.yiaddr())
    }
}

/// Asks until an address is acknowledged.
pub fn lease(nic: &Nic, mac: [u8; 6]) -> Ipv4Addr {
    wait_for("a lease", PATIENCE, || {
        let offer = nic.discover(mac, None)?;
        (0..10).find_map(|_| nic.request(mac, &offer))?.then(|| offer.yiaddr())
    })
}

pub fn assert_leases(server: &Server, held: &BTreeMap<Ipv4Addr, [u8; 6]>) {
    let listed = server.cli(&["lease", "list"]).ok();
    let bound = listed.lines().filter(|line| line.contains(" bound ")).map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        (words[0].parse::<Ipv4Addr>().unwrap(), words[1].replace(':', ""))
    });
    let bound: BTreeMap<_, _> = bound.collect();
    for (address, mac) in held {
        assert_eq!(bound.get(address), Some(&hex::encode(mac)), "the lease of {address}");
    }
}
