//! A run of datagrams against one server, so that each finds the leases of those before it.

use std::net::Ipv4Addr;

use super::{
    Mode, Reply,
    testing::{Bench, GUEST, captures, ip},
    v4, v6,
};
use crate::fuzz::{Target, messages, seed};

pub const V4: Target = Target { name: "dhcpv4", run: run_v4, seeds: || seeds("_dhcp-") };
pub const V6: Target = Target { name: "dhcpv6", run: run_v6, seeds: || seeds("_dhcpv6-") };

/// The pools are small, so that they run out.
const SUBNETS: &str = "[
    {network: 10.77.0.0/24, ranges: [10.77.0.157-10.77.0.158], dns: [10.77.0.53], domain: lab.example},
    {network: 10.78.0.0/24, ranges: [10.78.0.1-10.78.0.3]},
    {network: 'fd77::/64', ranges: ['fd77::1e5-fd77::1e6'], dns: ['fd77::53'], domain: lab.example},
    {network: 'fd78::/64', ranges: ['fd78::1-fd78::2']}]";

const UNICAST: u8 = 1;
const PXE: u8 = 2;
const PROXY: u8 = 4;
const DECLARED: u8 = 8;
const LATER: u8 = 16;
const CRASH: u8 = 32;
const NO_GROUP: u8 = 64;

thread_local!(static EMPTY: Bench = Bench::new(SUBNETS));

fn run(input: &[u8], exchange: impl Fn(&mut Bench, u8, &[u8]) -> Option<Reply>) -> bool {
    let mut bench = Bench::new("[]");
    bench.settings.subnets = EMPTY.with(|it| it.settings.subnets.clone());
    let answered = messages(input).filter_map(|(control, datagram)| {
        let has = |flag| control & flag != 0;
        bench.mode = if has(PROXY) { Mode::Proxy } else { Mode::Server };
        bench.catalog.machines =
            Vec::from_iter(has(DECLARED).then(|| (GUEST, Some(ip("10.77.0.9")))));
        bench.catalog.boots_nothing = has(NO_GROUP);
        bench.pass(if has(LATER) { 3000 } else { 1 });
        if has(CRASH) {
            bench.crash();
        }
        exchange(&mut bench, control, datagram)
    });
    answered.count() > 0
}

fn run_v4(input: &[u8]) -> bool {
    run(input, |bench, control, datagram| {
        let port = if control & PXE == 0 { v4::SERVER_PORT } else { v4::PXE_PORT };
        let from = if control & UNICAST == 0 { "0.0.0.0:68" } else { "10.77.0.157:68" };
        let reply = bench.receive(datagram, from, port, control & UNICAST != 0).ok()?;
        assert!((300..=1472).contains(&reply.bytes.len()), "it must fit one frame");
        assert_eq!((reply.bytes[0], &reply.bytes[4..8]), (2, &datagram[4..8]));
        let given = Ipv4Addr::from(*reply.bytes[16..].first_chunk::<4>().unwrap());
        if reply.kind == "ack" && !given.is_unspecified() {
            assert!(bench.disk[&given.into()].expires > bench.now, "a lease is saved first");
        }
        Some(reply)
    })
}

fn run_v6(input: &[u8]) -> bool {
    run(input, |bench, control, datagram| {
        let unicast = control & UNICAST != 0;
        let from = if unicast { "[fd78::1]:547" } else { "[fe80::5054:ff:fe12:3456]:546" };
        let reply = bench.receive(datagram, from, v6::SERVER_PORT, unicast).ok()?;
        // Each relay's header goes back with it, and a plain reply's options fill it exactly.
        let mut options = &reply.bytes[if reply.bytes[0] == 13 { 34 } else { 4 }..];
        while let [_, _, high, low, rest @ ..] = options {
            options = &rest[u16::from_be_bytes([*high, *low]).into()..];
        }
        assert!(options.is_empty());
        Some(reply)
    })
}

/// Each capture alone, and with the next, which is often the same client's.
fn seeds(part: &str) -> Vec<Vec<u8>> {
    let all = Vec::from_iter(captures(part).into_iter().map(|(name, datagram)| {
        (if name.contains("port4011") { PXE | PROXY | UNICAST } else { 0 }, datagram)
    }));
    let mut seeds = Vec::from_iter(all.chunks(1).chain(all.windows(2)).map(|it| seed(it.to_vec())));
    if part.contains("v6") {
        let relay = "0c00fd780000000000000000000000000001fe8000000000000000000000000000090009";
        seeds.extend(all.iter().map(|(_, inner)| {
            let length = (inner.len() as u16).to_be_bytes();
            seed([(UNICAST, [&hex::decode(relay).unwrap()[..], &length, inner].concat())])
        }));
    }
    seeds
}
