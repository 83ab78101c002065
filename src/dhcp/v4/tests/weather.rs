//! Bad networks and bad datagrams.

use std::collections::BTreeMap;

use super::*;
use crate::model::Timestamp;

const CLIENTS: usize = 12;
const LEASE_SECONDS: i64 = 60;

#[derive(Clone, Copy, Default)]
struct Client {
    /// Its address, and until when it believes that it may use it.
    holds: Option<([u8; 4], Timestamp)>,
    /// The id of its open exchange, and when that began.
    asked: Option<(u32, Timestamp)>,
}

enum Datagram {
    Up(Ask),
    Down(Reply),
}

/// More clients than addresses, which reboot and renew on a network that loses, repeats and
/// reorders one datagram in ten, while the server crashes and its catalog changes. Returns how
/// many leases clients took.
fn simulate(seed: u64) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bench = Bench::new(&format!(
        "[{{network: 10.77.0.0/24, ranges: [10.77.0.10-10.77.0.17], lease_seconds: {LEASE_SECONDS}}}]"
    ));
    let mut clients = [Client::default(); CLIENTS];
    let mut wire = BTreeMap::<(Timestamp, u64), (u8, Datagram)>::new();
    let mut granted = 0;
    for xid in 0..6000u32 {
        bench.now.0 += 100;
        let (now, mut outgoing) = (bench.now, Vec::new());
        match random.u16(..400) {
            0 => bench.crash(),
            1 => {
                let address = near(random.u8(8..20)).into();
                bench.catalog.machines = vec![(mac(random.u8(..CLIENTS as u8)), Some(address))];
            }
            2..200 => {
                let id = random.u8(..CLIENTS as u8);
                let client = &mut clients[usize::from(id)];
                let held = client.holds.filter(|held| held.1 > now).map(|held| held.0);
                let ask = match (held, random.u8(..20)) {
                    (Some(address), 0) => Ask::reboot(id, address),
                    (Some(address), 2..4) => Ask::extend(id, address),
                    (Some(_), 4..) => continue,
                    _ => Ask::new(Kind::Discover, id),
                };
                client.asked = Some((xid, now));
                outgoing.push((id, ask.put(4, &xid.to_be_bytes())));
            }
            _ => {}
        }

        let mut replies = Vec::new();
        while let Some(entry) = wire.first_entry().filter(|entry| entry.key().0 <= now) {
            let (id, reply) = match entry.remove() {
                (id, Datagram::Down(reply)) => (id, reply),
                (id, Datagram::Up(ask)) => {
                    replies.push((id, ask));
                    continue;
                }
            };
            let client = &mut clients[usize::from(id)];
            let xid = reply.message().xid();
            let Some((_, since)) = client.asked.filter(|asked| asked.0 == xid) else { continue };
            let until = Timestamp(since.0 + LEASE_SECONDS * 1000);
            match reply.kind {
                "offer" => {
                    outgoing.push((id, Ask::select(id, reply.address()).put(4, &xid.to_be_bytes())))
                }
                "nak" => *client = Client::default(),
                _ => *client = Client { holds: Some((reply.address(), until)), asked: None },
            }
            granted += usize::from(reply.kind == "ack");
        }

        let mut send = |id, datagram: &dyn Fn() -> Datagram| {
            for _ in 0..[0, 2, 1, 1, 1, 1, 1, 1, 1, 1][random.usize(..10)] {
                let delay = if random.u8(..10) == 0 { random.i64(200..8000) } else { 1 };
                wire.insert((Timestamp(now.0 + delay), random.u64(..)), (id, datagram()));
            }
        };
        for (id, ask) in replies {
            let Ok(reply) = bench.broadcast(ask) else { continue };
            send(id, &|| {
                Datagram::Down(Reply { bytes: reply.bytes.clone(), to_probe: Vec::new(), ..reply })
            });
        }
        outgoing.iter().for_each(|(id, ask)| send(*id, &|| Datagram::Up(ask.clone())));

        let mut in_use: Vec<_> =
            clients.iter().filter_map(|it| it.holds).filter(|held| held.1 > now).collect();
        in_use.sort();
        assert!(in_use.windows(2).all(|two| two[0].0 != two[1].0), "seed {seed}: {in_use:?}");
    }
    granted
}

#[test]
fn no_address_is_ever_held_twice() {
    for seed in 0..100 {
        assert!(simulate(seed) > 100, "seed {seed}");
    }
}

#[test]
fn what_is_malformed_is_told_from_what_is_not_served() {
    let ask = || Ask::new(Kind::Discover, 1);
    let cut_short = [&ask().0[..], &[code::SERVER_ID, 4, 10]].concat();
    let mut bench = Bench::new(POOL);
    let mut silence =
        |bytes: &[u8]| bench.receive(bytes, "0.0.0.0:68", SERVER_PORT, false).unwrap_err().name();
    assert_eq!([&[][..], &ask().0[..239], &cut_short].map(&mut silence), ["malformed"; 3]);
    for (ask, name) in [
        (ask().put(236, &[0]), "malformed"),
        (ask().put(2, &[200]), "malformed"),
        (ask().put(28, &[0xff; 6]), "malformed"),
        (ask().via([255; 4]), "malformed"),
        (ask().with(code::SERVER_ID, &[1]), "malformed"),
        (ask().with(code::MESSAGE_TYPE, &[3]), "malformed"),
        (Ask::new(Kind::Request, 1), "malformed"),
        (ask().put(0, &[2]), "unsupported"),
        (ask().put(1, &[32]), "unsupported"),
        (ask().put(240, &[0; 3]), "unsupported"),
        (Ask::new(Kind::Offer, 1), "unsupported"),
    ] {
        assert_eq!(silence(&ask.bytes()), name, "{:?}", ask.0);
    }
}

#[test]
fn a_damaged_capture_gets_silence_or_a_reply_that_fits_a_frame() {
    let mut random = fastrand::Rng::with_seed(4);
    let (mut server, mut answered) = (Bench::new(WITH_FAR), 0);
    for datagram in captures("_dhcp-").values() {
        for _ in 0..1500 {
            server.pass(10);
            server.mode = if random.bool() { Mode::Server } else { Mode::Proxy };
            let (start, port) =
                ([0, 240][random.usize(..2)], [SERVER_PORT, PXE_PORT][random.usize(..2)]);
            let damaged = damage(&mut random, datagram, start);
            if let Ok(reply) = server.receive(&damaged, "10.77.0.9:68", port, random.bool()) {
                assert!((300..=1472).contains(&reply.bytes.len()));
                assert_eq!(reply.codes()[..2], [code::MESSAGE_TYPE, code::SERVER_ID]);
                answered += 1;
            }
        }
    }
    assert!(answered > 1000);
}
