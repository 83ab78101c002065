//! What firmware is told, mostly by replaying what it sent.

use super::*;
use crate::netboot::BootFile;

const UUID: &[u8] = b"\0\x33\x22\x11\0\x55\x44\x77\x66\x88\x99\xaa\xbb\xcc\xdd\xee\xff";
const OVMF: &str = "uefi-x64-ovmf-pxe_dhcp-discover";

/// A BIOS ROM that is not iPXE, and that sends neither a UUID nor an architecture option.
fn old_rom(kind: Kind) -> Ask {
    Ask::new(kind, 1).with(code::VENDOR_CLASS, b"PXEClient:Arch:00000:UNDI:002001")
}

fn proxy() -> Bench {
    let mut bench = Bench::new("[]");
    bench.mode = Mode::Proxy;
    bench
}

#[test]
fn firmware_ipxe_and_linux_share_one_address_whatever_identifier_they_send() {
    let mut bench = Bench::new(POOL);
    let all = captures("_dhcp-").into_iter().filter(|(name, _)| !name.contains("port4011"));
    for (name, datagram) in all {
        let reply = bench.receive(&datagram, "0.0.0.0:68", SERVER_PORT, false).unwrap();
        let kind = if name.contains("discover") { "offer" } else { "ack" };
        assert_eq!((reply.kind, reply.address()), (kind, near(157)), "{name}");

        let broadcast = datagram[10] == 0x80;
        let frame = Destination::Frame(GUEST, near(157).into());
        assert_eq!(reply.to, if broadcast { Destination::Broadcast } else { frame }, "{name}");
        assert_eq!(reply.message().flags().broadcast(), broadcast, "{name}");

        let is_ipxe = name.split('_').next().unwrap().contains("ipxe");
        let file = match () {
            () if name.contains("udhcpc") => "",
            () if name.contains("httpboot") => "http://server/loader",
            () if is_ipxe => "http://server/script",
            () => "loader",
        };
        assert_eq!(reply.file(), file, "{name}");
        let next_server = if file.is_empty() { [0; 4] } else { US };
        assert_eq!(reply.message().siaddr().octets(), next_server, "{name}");
        // `PXEClient` would send firmware to port 4011, and option 67 is misread.
        let extras = [code::VENDOR_CLASS, code::VENDOR, code::BOOT_FILE];
        let has_extras = extras.iter().any(|code| reply.codes().contains(code));
        assert_eq!(has_extras, name.contains("httpboot"), "{name}");
        // iPXE is told to wait neither for a proxy nor for a router.
        assert_eq!(reply.option(code::IPXE), is_ipxe.then(|| vec![176, 1, 1]), "{name}");
        assert_eq!(reply.ready_ipxe, is_ipxe.then_some(GUEST), "{name}");
    }
    let other_id = Ask::new(Kind::Discover, 1).put(28, &GUEST.0).with(code::CLIENT_ID, b"\xffnew");
    let offer = bench.broadcast(other_id).unwrap();
    assert_eq!(offer.option(code::CLIENT_ID).unwrap(), b"\xffnew");
    assert_eq!((offer.address(), bench.disk.len()), (near(157), 1));
}

#[test]
fn http_boot_gets_its_class_and_a_terminated_url_in_every_mode() {
    let mut reserved = Bench::new(POOL);
    reserved.catalog.machines = vec![(GUEST, Some(ip("10.77.0.11")))];
    for (mut bench, address) in
        [(Bench::new(POOL), near(157)), (reserved, near(11)), (proxy(), [0; 4])]
    {
        let offer = bench.broadcast(Ask::captured("httpboot_dhcp-discover")).unwrap();
        assert_eq!(offer.address(), address);
        assert_eq!(offer.option(code::VENDOR_CLASS).unwrap(), b"HTTPClient");
        assert_eq!(offer.option(code::BOOT_FILE).unwrap(), b"http://server/loader\0");
    }
}

#[test]
fn the_uuid_is_read_and_echoed_but_not_needed() {
    let mut bench = Bench::new(POOL);
    let offer = bench.broadcast(Ask::captured(OVMF)).unwrap();
    assert_eq!(offer.option(code::CLIENT_UUID).unwrap(), UUID);
    let uuid = bench.catalog.clients.take()[0].uuid.unwrap();
    assert_eq!(uuid.to_string(), "00112233-4455-6677-8899-aabbccddeeff");

    let offer = bench.broadcast(old_rom(Kind::Discover)).unwrap();
    assert_eq!((offer.file(), offer.option(code::CLIENT_UUID)), ("loader", None));
    let cut_short = old_rom(Kind::Discover).with(code::CLIENT_UUID, &UUID[..5]);
    assert_eq!(bench.broadcast(cut_short).unwrap().file(), "loader");
}

#[test]
fn a_raspberry_pi_and_a_bare_http_client_are_not_taken_for_a_bios() {
    let mut bench = Bench::new(POOL);
    for (ask, code) in [
        (old_rom(Kind::Discover).put(28, &[0xdc, 0xa6, 0x32]), 41),
        (old_rom(Kind::Discover).with(code::CLIENT_UUID, b"\0RPi4            "), 41),
        (Ask::new(Kind::Discover, 1).with(code::VENDOR_CLASS, b"HTTPClient"), 20),
    ] {
        bench.broadcast(ask).unwrap();
        assert_eq!(bench.catalog.clients.take()[0].architecture.0, code);
    }
}

#[test]
fn only_an_ipxe_that_can_run_a_script_gets_one() {
    for (class, features, file) in [
        (&b"iPXE"[..], &[0x13, 1, 1, 0x18, 1, 1][..], "http://server/script"),
        (b"\x03lab\x04iPXE", &[], "http://server/script"),
        (b"iPXE", &[0x18, 1, 1], "loader"),
        (b"iPXE", &[0x13, 1, 1], "loader"),
        (b"iPXE-like", &[], "loader"),
    ] {
        let mut ask = old_rom(Kind::Discover).with(code::USER_CLASS, class);
        if !features.is_empty() {
            ask = ask.with(code::IPXE, features);
        }
        assert_eq!(Bench::new(POOL).broadcast(ask).unwrap().file(), file, "{class:?} {features:?}");
    }
}

#[test]
fn a_proxy_offers_no_address_and_gives_option_43_to_bios_alone() {
    let bios = Some(vec![6, 1, 8, code::END]);
    for (ask, vendor) in [(old_rom(Kind::Discover), bios), (Ask::captured(OVMF), None)] {
        let offer = proxy().broadcast(ask).unwrap();
        assert_eq!((offer.address(), offer.to), ([0; 4], Destination::Broadcast));
        assert_eq!(offer.option(code::SERVER_ID).unwrap(), US);
        assert_eq!(offer.option(code::VENDOR_CLASS).unwrap(), b"PXEClient");
        assert_eq!((offer.option(code::VENDOR), offer.file()), (vendor, "loader"));
        assert_eq!(offer.option(code::LEASE_TIME), None);
    }
}

#[test]
fn a_proxy_leaves_everything_but_a_boot_clients_discover_to_the_real_server() {
    let mut bench = proxy();
    for (name, datagram) in captures("_dhcp-request") {
        let answer = bench.receive(&datagram, "0.0.0.0:68", SERVER_PORT, false);
        assert_eq!(answer, Err(Silence::ForAnotherServer), "{name}");
    }
    let linux = Ask::captured("udhcpc_dhcp-discover");
    assert_eq!(bench.broadcast(linux), Err(Silence::NotABootClient));
    bench.catalog.boots_nothing = true;
    assert_eq!(bench.broadcast(Ask::captured(OVMF)), Err(Silence::NothingToBoot));
    bench.settings.known_only = true;
    assert_eq!(bench.broadcast(Ask::captured(OVMF)), Err(Silence::UnknownMachine));
}

#[test]
fn a_proxy_answers_through_a_relay() {
    let ask = Ask::captured(OVMF).via(RELAY).with(code::RELAY_AGENT, b"\x01\x01a");
    let offer = proxy().unicast("10.77.0.2:67", ask).unwrap();
    assert_eq!((offer.to, offer.message().flags().broadcast()), (sent_to("10.78.0.1:67"), true));
    assert_eq!(offer.codes().last(), Some(&code::RELAY_AGENT));
}

#[test]
fn port_4011_answers_the_senders_port_in_every_mode() {
    for mode in [Mode::Server, Mode::Proxy, Mode::Proxy4011] {
        for (name, datagram) in captures("port4011") {
            let mut bench = Bench::new(POOL);
            bench.mode = mode;
            let from = if name.contains("ovmf") { "10.77.0.157:4011" } else { "10.77.0.157:68" };
            let ack = bench.receive(&datagram, from, PXE_PORT, true).unwrap();
            assert_eq!((ack.kind, ack.to, ack.address()), ("ack", sent_to(from), [0; 4]), "{name}");
            assert_eq!(ack.option(code::SERVER_ID).unwrap(), US);
            assert!(ack.message().siaddr().octets() == US && !ack.file().is_empty(), "{name}");
            // A client that picked from a menu wants its choice confirmed.
            let item = name.starts_with("bios").then(|| vec![71, 4, 0x80, 2, 0, 0, code::END]);
            assert_eq!(ack.option(code::VENDOR), item, "{name}");
        }
    }
}

#[test]
fn a_proxy_outranks_a_file_that_ipxe_got_with_its_address() {
    let offer = proxy().broadcast(Ask::captured("snponly-ipxe1.21_dhcp-discover")).unwrap();
    assert_eq!(offer.option(code::IPXE).unwrap(), [1, 1, 1]);
}

#[test]
fn a_url_with_a_host_name_needs_a_name_server() {
    for (keys, capture, warned) in [
        ("", "httpboot_dhcp-discover", true),
        ("", OVMF, false),
        (", dns: [10.0.0.53]", "httpboot_dhcp-discover", false),
        (", options: [{code: 6, addresses: [10.0.0.53]}]", "httpboot_dhcp-discover", false),
    ] {
        let mut bench = Bench::new(&POOL.replace('}', &format!("{keys}}}")));
        bench.broadcast(Ask::captured(capture)).unwrap();
        assert_eq!(bench.noticed("NoNameServer(10.77.0.0/24)"), warned, "{keys} {capture}");
    }
    for url in ["http://10.77.0.1:8080/a", "http://[fd77::1]/a"] {
        assert!(!BootFile::Url(url.into()).needs_dns());
    }
}
