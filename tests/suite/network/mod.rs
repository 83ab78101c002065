//! DHCP, TFTP and the loaders, with captured packets and real clients.

use std::{fs, process::Command};

use crate::{
    rack::{Rack, image},
    support::{Process, Server},
};

/// One of the counters that `dhcp status` shows.
pub fn count(server: &Server, protocol: &str, event: &str) -> u64 {
    let status = server.cli(&["dhcp", "status", "--json"]).json();
    let mut counters = status["counters"].as_array().unwrap().iter();
    let counter = counters.find(|it| it["protocol"] == protocol && it["event"] == event);
    counter.map_or(0, |it| it["count"].as_u64().unwrap())
}

/// A daemon that `tests/rack/image` unpacked, on one of the rack's hosts.
pub fn peer(rack: &Rack, host: &str, program: &str) -> Command {
    let root = image("peers");
    let mut command = rack.command_on(host, root.join("usr/sbin").join(program));
    command
        .env("LD_LIBRARY_PATH", root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)));
    command
}

/// Starts dnsmasq, to lease 10.77.0.200 and up.
pub fn dnsmasq(rack: &Rack, mut command: Command, more: &str) -> Process {
    let config = rack.dir().join("dnsmasq.conf");
    let base = "port=0\nno-ping\nleasefile-ro\ndhcp-range=10.77.0.200,10.77.0.250";
    fs::write(&config, format!("{base}\n{more}\n")).unwrap();
    rack.start(command.args(["--no-daemon", "-C"]).arg(config), "IP range")
}
