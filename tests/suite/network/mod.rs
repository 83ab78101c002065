//! DHCP, TFTP and the loaders, with captured packets and real clients.

pub mod clients;
mod conflicts;
mod dns;
mod guests;
mod interfaces;
mod parity;
mod scripts;
mod snippets;
mod tftp;
pub mod wire;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    rack::{Rack, image},
    support::{PATIENCE, Process, Server, wait_for},
};

fn packets() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/packets")
}

/// A datagram that real firmware sent.
pub fn capture(name: &str) -> Vec<u8> {
    hex::decode(fs::read_to_string(packets().join(format!("{name}.hex"))).unwrap().trim()).unwrap()
}

/// The address, MAC and state of each lease that `lease list` shows.
fn leases(server: &Server) -> Vec<String> {
    let leases = server.cli(&["lease", "list", "--json"]).json();
    let words = |lease: &serde_json::Value| {
        ["address", "mac", "state"].map(|key| lease[key].as_str().unwrap()).join(" ")
    };
    leases.as_array().unwrap().iter().map(words).collect()
}

fn wait_for_count(server: &Server, protocol: &str, event: &str, least: u64) {
    let what = format!("{protocol} to count {least} of {event}");
    wait_for(&what, PATIENCE, || (count(server, protocol, event) >= least).then_some(()));
}

/// One of the counters that `dhcp status` shows.
pub fn count(server: &Server, protocol: &str, event: &str) -> u64 {
    let status = server.cli(&["dhcp", "status", "--json"]).json();
    let mut counters = status["counters"].as_array().unwrap().iter();
    let counter = counters.find(|it| it["protocol"] == protocol && it["event"] == event);
    counter.map_or(0, |it| it["count"].as_u64().unwrap())
}

/// A daemon that `tests/rack/image` unpacked, on one of the rack's hosts, or on the server's if
/// `host` is empty.
pub fn peer(rack: &Rack, host: &str, program: &str) -> Command {
    let root = image("peers");
    let program = root.join("usr/sbin").join(program);
    let mut command =
        if host.is_empty() { rack.command(program) } else { rack.command_on(host, program) };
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
