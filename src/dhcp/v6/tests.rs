use std::net::Ipv6Addr;

use dhcproto::v6::MessageType as Kind;

use super::{
    SERVER_PORT,
    message::{Options, code, option},
};
use crate::dhcp::{Destination, Reply, Silence, testing::*};

const POOL: &str = "[{network: 'fd77::/64', ranges: ['fd77::100-fd77::1ff'], dns: ['fd77::53'],
    domain: lab.example}, {network: 'fd78::/64', ranges: ['fd78::1-fd78::2']}]";
const LINK_LOCAL: &str = "fe80::5054:ff:fe12:3456";
const US: &[u8] = b"\0\x03\0\x01\x86\x89\x2a\x12\x62\xdd";

fn octets(address: &str) -> [u8; 16] {
    address.parse::<Ipv6Addr>().unwrap().octets()
}

/// A message with one association, which names our server where its kind must.
fn message(kind: Kind, client: u8, address: Option<&str>) -> Vec<u8> {
    let address = address.map(|it| option(code::IA_ADDRESS, &[&octets(it)[..], &[0; 8]].concat()));
    let names_us = matches!(kind, Kind::Request | Kind::Renew | Kind::Release | Kind::Decline);
    [
        vec![kind.into(), 1, 2, 3],
        option(code::CLIENT_ID, &[0, 2, 0, 0, 0, 9, client]),
        option(code::IA_NA, &[vec![0; 12], address.unwrap_or_default()].concat()),
        if names_us { option(code::SERVER_ID, US) } else { Vec::new() },
    ]
    .concat()
}

fn relayed(link: &str, more: &[u8], inner: &[u8]) -> Vec<u8> {
    let header = [&[Kind::RelayForw.into(), 0][..], &octets(link), &octets("fe80::9")].concat();
    [&header, more, &option(code::RELAY_MESSAGE, inner)].concat()
}

fn get(reply: &[u8], code: u16) -> Option<&[u8]> {
    Options::parse(&reply[4..]).unwrap().get(code)
}

/// Each address with its lifetime, and each status, inside the association and then outside it.
fn summary(reply: &[u8]) -> String {
    let inside = Options::parse(get(reply, code::IA_NA).map_or(&[], |it| &it[12..])).unwrap();
    let addresses = inside.all(code::IA_ADDRESS).map(|it| {
        let lifetime = u32::from_be_bytes(*it.last_chunk().unwrap());
        format!("{} for {lifetime}", Ipv6Addr::from(*it.first_chunk::<16>().unwrap()))
    });
    let names = ["success", "", "no addresses", "no binding", "not on link", "use multicast"];
    let statuses = inside.all(code::STATUS).chain(get(reply, code::STATUS));
    let statuses = statuses.map(|it| names[usize::from(it[1])].to_owned());
    addresses.chain(statuses).collect::<Vec<_>>().join(", ")
}

impl Bench {
    fn multicast(&mut self, datagram: &[u8]) -> Result<Reply, Silence> {
        self.receive(datagram, &format!("[{LINK_LOCAL}]:546"), SERVER_PORT, false)
    }

    fn ask(&mut self, kind: Kind, client: u8, address: &str) -> String {
        let answer =
            self.multicast(&message(kind, client, Some(address).filter(|it| !it.is_empty())));
        answer.map_or_else(|silence| silence.name().into(), |reply| summary(&reply.bytes))
    }
}

#[test]
fn a_reservation_passes_from_each_stage_of_a_boot_to_the_next() {
    let mut bench = Bench::new("[{network: 'fd77::/64'}]");
    bench.catalog.machines = vec![(GUEST, Some(ip("fd77::11")))];
    for name in [
        "ovmf-pxe-ipv6_dhcpv6-request",
        "ovmf-pxe-ipv6_dhcpv6-solicit-pxe",
        "ovmf-pxe-ipv6_dhcpv6-request-pxe",
        "ipxe2019-ipv6_dhcpv6-solicit-pxe",
        "ipxe2019-ipv6_dhcpv6-request-pxe",
    ] {
        let reply = bench.multicast(&capture(name)).unwrap();
        assert_eq!(summary(&reply.bytes), "fd77::11 for 3600", "{name}");
        assert!(reply.to_probe.is_empty());
    }
    assert!(bench.noticed("Offered(fd77::11)"));
    for system in [1, 2] {
        assert_eq!(bench.ask(Kind::Request, system, ""), "fd77::11 for 3600");
    }
    bench.ask(Kind::Release, 1, "fd77::11");
    assert_eq!(bench.ask(Kind::Renew, 2, "fd77::11"), "fd77::11 for 3600");

    let mut second_association = message(Kind::Solicit, 2, None);
    *second_association.iter_mut().nth_back(8).unwrap() = 1;
    assert_eq!(summary(&bench.multicast(&second_association).unwrap().bytes), "no addresses");
}

#[test]
fn ovmf_holds_two_addresses_and_releases_one_and_ipxe_gets_the_script() {
    let mut bench = Bench::new(POOL);
    let loader = Some(&b"tftp://[fd77::1]/loader"[..]);
    for (name, says, url) in [
        ("ovmf-pxe-ipv6_dhcpv6-request", "fd77::1e6 for 3600", None),
        ("ovmf-pxe-ipv6_dhcpv6-solicit", "fd77::1e6 for 3600", None),
        ("ovmf-pxe-ipv6_dhcpv6-solicit-pxe", "fd77::100 for 3600", loader),
        ("ovmf-pxe-ipv6_dhcpv6-request-pxe", "fd77::100 for 3600", loader),
        ("ovmf-pxe-ipv6_dhcpv6-release", "success", None),
        ("ipxe2019-ipv6_dhcpv6-solicit-pxe", "fd77::101 for 3600", Some(b"http://server/script")),
        ("ipxe2019-ipv6_dhcpv6-request-pxe", "fd77::101 for 3600", Some(b"http://server/script")),
    ] {
        let datagram = capture(name);
        let Reply { bytes, to, .. } = bench.multicast(&datagram).unwrap();
        assert_eq!((summary(&bytes).as_str(), get(&bytes, code::BOOT_URL)), (says, url), "{name}");
        assert_eq!(to, Destination::Address((octets(LINK_LOCAL), 546).into()));
        assert_eq!((&bytes[1..4], get(&bytes, code::SERVER_ID)), (&datagram[1..4], Some(US)));
        assert_eq!(get(&bytes, code::CLIENT_ID), get(&datagram, code::CLIENT_ID));
        assert_eq!(get(&bytes, code::PREFERENCE).is_some(), name.ends_with("solicit-pxe"));
        assert_eq!(get(&bytes, code::VENDOR_CLASS), None);
    }
    let held = bench.disk.values().filter(|lease| lease.expires > bench.now);
    assert_eq!(held.map(|lease| lease.mac).collect::<Vec<_>>(), [Some(GUEST); 2]);
    for client in bench.catalog.clients.take() {
        assert_eq!(client.uuid.unwrap().to_string(), "00112233-4455-6677-8899-aabbccddeeff");
    }
}

#[test]
fn http_boot_gets_a_url_and_its_class() {
    let wishes = [option(code::OPTION_REQUEST, &[0, 59]), option(code::ARCHITECTURE, &[0, 16])];
    let solicit = [message(Kind::Solicit, 1, None), wishes.concat()].concat();
    let bytes = Bench::new(POOL).multicast(&solicit).unwrap().bytes;
    assert_eq!(get(&bytes, code::BOOT_URL).unwrap(), b"http://server/loader");
    assert_eq!(get(&bytes, code::VENDOR_CLASS).unwrap(), b"\0\0\x01\x57\0\x0aHTTPClient");
}

#[test]
fn the_life_of_a_lease() {
    let mut bench = Bench::new("[{network: 'fd77::/64', ranges: ['fd77::5-fd77::5']}]");
    for (kind, client, address, answer) in [
        (Kind::Solicit, 1, "", "fd77::5 for 3600"),
        (Kind::Request, 1, "fd77::5", "fd77::5 for 3600"),
        (Kind::Solicit, 2, "", "no addresses"),
        (Kind::Request, 2, "fd77::5", "no addresses"),
        (Kind::Request, 2, "fd99::5", "not on link"),
        (Kind::Renew, 1, "fd77::5", "fd77::5 for 3600"),
        (Kind::Rebind, 1, "fd77::5", "fd77::5 for 3600"),
        (Kind::Renew, 2, "fd77::5", "fd77::5 for 0"),
        (Kind::Renew, 2, "fd77::6", "no binding"),
        (Kind::Rebind, 2, "fd77::6", "not_our_lease"),
        (Kind::Rebind, 2, "fd99::6", "fd99::6 for 0"),
        (Kind::Confirm, 1, "fd77::5", "success"),
        (Kind::Confirm, 1, "fd99::5", "not on link"),
        (Kind::Confirm, 1, "", "not_our_lease"),
        (Kind::Release, 2, "fd77::5", "no binding, success"),
        (Kind::Release, 1, "fd77::5", "success"),
        (Kind::Request, 2, "", "fd77::5 for 3600"),
        (Kind::Decline, 2, "fd77::5", "success"),
        (Kind::Solicit, 2, "", "no addresses"),
    ] {
        assert_eq!(bench.ask(kind, client, address), answer, "{kind:?} {client} {address}");
        bench.crash();
    }
}

#[test]
fn what_we_never_give_is_answered_and_another_servers_is_left_alone() {
    let mut bench = Bench::new(POOL);
    let status = |code| option(code::STATUS, &[0, code]);
    let temporary = |contents: &[u8]| [&[0, 0, 0, 7], contents].concat();
    let elsewhere = option(code::IA_ADDRESS, &[&octets("fd99::5")[..], &[0; 8]].concat());
    for (kind, contents, answer) in [
        (Kind::Solicit, &[][..], 2),
        (Kind::Request, &[], 2),
        (Kind::Request, &elsewhere, 4),
        (Kind::Renew, &elsewhere, 3),
        (Kind::Release, &elsewhere, 3),
    ] {
        let ask = [message(kind, 1, None), option(code::IA_TA, &temporary(contents))].concat();
        let bytes = bench.multicast(&ask).unwrap().bytes;
        assert_eq!(get(&bytes, code::IA_TA), Some(&temporary(&status(answer))[..]), "{kind:?}");
    }
    let moved = option(code::IA_TA, &temporary(&elsewhere));
    let confirm = [message(Kind::Confirm, 1, Some("fd77::100")), moved].concat();
    assert_eq!(summary(&bench.multicast(&confirm).unwrap().bytes), "not on link");

    let prefix = option(code::IA_PD, &[0; 12]);
    let ask = [message(Kind::Request, 1, None), prefix.clone()].concat();
    assert_eq!(get(&bench.multicast(&ask).unwrap().bytes, code::IA_PD).unwrap()[12..], status(6));
    let rebind = [&message(Kind::Rebind, 1, None)[..15], &prefix].concat();
    assert_eq!(bench.multicast(&rebind), Err(Silence::NotOurLease));
}

#[test]
fn a_clients_addresses_are_renewed_together() {
    let mut bench = Bench::new(
        "[{network: 'fd77::/64', ranges: ['fd77::5-fd77::5']},
          {network: 'fd79::/64', ranges: ['fd79::5-fd79::5'], lease_seconds: 100}]",
    );
    bench.interface.networks.push("fd79::1/64".parse().unwrap());
    let with_second = |first| [first, option(code::IA_NA, &[1; 12])].concat();
    let bytes = bench.multicast(&with_second(message(Kind::Request, 1, None))).unwrap().bytes;
    let options = Options::parse(&bytes[4..]).unwrap();
    let timers = Vec::from_iter(options.all(code::IA_NA).map(|it| &it[4..12]));
    assert_eq!(timers, [[0, 0, 0, 50, 0, 0, 0, 80]; 2]);

    // One that we know nothing of does not cost the client the other.
    let rebind = with_second(message(Kind::Rebind, 1, Some("fd77::5")));
    assert_eq!(summary(&bench.multicast(&rebind).unwrap().bytes), "fd77::5 for 3600");
}

#[test]
fn an_information_request_by_unicast_is_dropped_even_if_it_names_us() {
    let ask = [vec![Kind::InformationRequest.into(), 1, 2, 3], option(code::SERVER_ID, US)];
    let answer = Bench::new(POOL).receive(&ask.concat(), "[fd77::9]:546", SERVER_PORT, true);
    assert_eq!(answer, Err(Silence::Unsupported));
}

#[test]
fn an_information_request_gets_what_it_asks_for() {
    let request = [
        &[Kind::InformationRequest.into(), 1, 2, 3][..],
        &option(code::OPTION_REQUEST, &[0, 24, 0, 32]),
    ];
    let bytes = Bench::new(POOL).multicast(&request.concat()).unwrap().bytes;
    assert_eq!(get(&bytes, code::DOMAINS).unwrap(), b"\x03lab\x07example\0");
    assert_eq!(get(&bytes, code::DNS), None);
    assert_eq!(get(&bytes, code::REFRESH_TIME).unwrap(), 3600u32.to_be_bytes());

    let solicit = [&message(Kind::Solicit, 1, None), request[1]].concat();
    let bytes = Bench::new(POOL).multicast(&solicit).unwrap().bytes;
    assert!(get(&bytes, code::DOMAINS).is_some() && get(&bytes, code::REFRESH_TIME).is_none());
}

#[test]
fn the_relay_nearest_the_client_chooses_the_subnet_and_may_name_the_mac() {
    let mut bench = Bench::new(POOL);
    let port = option(code::INTERFACE_ID, b"port7");
    let mac = option(code::CLIENT_MAC, &[&[0, 1], &GUEST.0[..]].concat());
    let inner = relayed("fd78::1", &[port.clone(), mac].concat(), &message(Kind::Request, 1, None));
    let outer = relayed("fd77::2", &[], &inner);
    let reply = bench.receive(&outer, "[fd77::2]:5470", SERVER_PORT, true).unwrap();
    assert_eq!(reply.to, Destination::Address("[fd77::2]:547".parse().unwrap()));

    let unwrap = |sent: &[u8], back: &[u8]| {
        assert_eq!((back[0], &back[1..34]), (Kind::RelayRepl.into(), &sent[1..34]));
        Options::parse(&back[34..]).unwrap().get(code::RELAY_MESSAGE).unwrap().to_vec()
    };
    let middle = unwrap(&outer, &reply.bytes);
    assert!(middle[34..].starts_with(&port));
    assert_eq!(summary(&unwrap(&inner, &middle)), "fd78::2 for 3600");
    assert_eq!(bench.disk[&ip("fd78::2")].mac, Some(GUEST));

    let own_port = option(code::RELAY_PORT, &[0, 0]);
    let outer = relayed("fd77::2", &own_port, &inner);
    let reply = bench.receive(&outer, "[fd77::2]:5470", SERVER_PORT, true).unwrap();
    assert_eq!(reply.to, Destination::Address("[fd77::2]:5470".parse().unwrap()));
    assert!(reply.bytes[34..].starts_with(&own_port));
}

#[test]
fn a_message_that_breaks_the_rules_gets_no_address() {
    let mut bench = Bench::new(POOL);
    let solicit = message(Kind::Solicit, 1, None);
    let as_kind = |kind: Kind, bytes: &[u8]| [&[kind.into()], &bytes[1..]].concat();
    let other_server = [solicit.clone(), option(code::SERVER_ID, b"other")].concat();
    let prefix = [&solicit[..4], &option(code::IA_PD, &[0; 12])].concat();
    let endless = (0..10).fold(solicit.clone(), |inner, _| relayed("fd78::1", &[], &inner));
    for (datagram, name) in [
        (as_kind(Kind::Request, &other_server), "for_another_server"),
        (other_server, "malformed"),
        (as_kind(Kind::Request, &solicit), "malformed"),
        (as_kind(Kind::InformationRequest, &solicit), "malformed"),
        (as_kind(Kind::InformationRequest, &prefix), "malformed"),
        (solicit[..4].into(), "malformed"),
        (solicit[..solicit.len() - 1].into(), "malformed"),
        (endless, "malformed"),
        (as_kind(Kind::Advertise, &solicit), "unsupported"),
        (relayed("fd99::1", &[], &solicit), "no_subnet"),
    ] {
        assert_eq!(bench.multicast(&datagram).unwrap_err().name(), name, "{datagram:?}");
    }
    let direct =
        bench.receive(&message(Kind::Request, 1, None), "[fd77::9]:546", SERVER_PORT, true);
    assert_eq!(summary(&direct.unwrap().bytes), "use multicast");
    assert!(bench.disk.is_empty());
}

#[test]
fn a_damaged_capture_gets_silence_or_a_sound_reply() {
    let mut random = fastrand::Rng::with_seed(6);
    let (mut bench, mut answered) = (Bench::new(POOL), 0);
    for datagram in captures("_dhcpv6-").into_values() {
        for datagram in [relayed("fd78::1", &[], &datagram), datagram] {
            for _ in 0..2000 {
                bench.pass(100);
                if let Ok(reply) = bench.multicast(&damage(&mut random, &datagram, 0)) {
                    let header = if reply.bytes[0] == u8::from(Kind::RelayRepl) { 34 } else { 4 };
                    assert!(Options::parse(&reply.bytes[header..]).is_ok());
                    answered += 1;
                }
            }
        }
    }
    assert!(answered > 1000);
}
