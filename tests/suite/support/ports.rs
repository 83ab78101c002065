//! Ports for child processes. One that is bound and released for a child may go to another test.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
};

use super::Process;

/// A UDP port of loopback for a child that cannot take port 0. Keep it until the child listens.
pub struct ReservedPort {
    pub port: u16,
    /// The TCP port of the same number, which keeps other reservations away.
    _lock: TcpListener,
}

impl ReservedPort {
    /// It is below those that the kernel hands out, so no other socket gets it by chance.
    pub fn new() -> Self {
        let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap();
        let first: u16 = range.split_whitespace().next().unwrap().parse().unwrap();
        let reserve = |port| {
            let lock = TcpListener::bind(("127.0.0.1", port)).ok()?;
            UdpSocket::bind(("127.0.0.1", port)).ok()?;
            Some(Self { port, _lock: lock })
        };
        (1024..first).rev().find_map(reserve).expect("a port is free")
    }
}

impl Process {
    /// The ports that it listens on, for a child that asked for port 0. `protocol` is `tcp` or `udp`.
    pub fn ports(&self, protocol: &str) -> Vec<u16> {
        let dir = format!("/proc/{}", self.0.id());
        let descriptors = fs::read_dir(format!("{dir}/fd")).into_iter().flatten().flatten();
        let open: Vec<_> = descriptors.flat_map(|entry| fs::read_link(entry.path())).collect();
        let table = |version| fs::read_to_string(format!("{dir}/net/{protocol}{version}"));
        let sockets = ["", "6"].map(|version| table(version).unwrap_or_default()).concat();
        // The kernel's codes for a TCP listener, and for a UDP socket with no peer.
        let listening = if protocol == "tcp" { "0A" } else { "07" };
        let port = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let is_own = open.contains(&format!("socket:[{}]", fields.get(9)?).into());
            let port = u16::from_str_radix(fields[1].split_once(':')?.1, 16).ok()?;
            (is_own && fields[3] == listening).then_some(port)
        };
        sockets.lines().filter_map(port).collect()
    }
}
