//! Captured DHCP requests, sent to the real server across a link.

use std::net::UdpSocket;

use dhcproto::{
    Decodable,
    v4::{Message, MessageType},
};
use socket2::{Domain, Socket, Type};

use super::{capture, count, leases, wait_for_count};
use crate::{
    rack::Rack,
    support::{Data, PATIENCE, Server, assert_has, run, wait_for},
};

pub const OVMF: &str = "uefi-x64-ovmf-pxe_dhcp-discover";
pub const HTTP_BOOT: &str = "uefi-x64-ovmf-httpboot_dhcp-discover";
pub const IPXE: &str = "bios-qemu-rom-ipxe2019_dhcp-discover";
const REQUEST: &str = "uefi-x64-ovmf-pxe_dhcp-request";
const MAC: &str = "52:54:00:12:34:56";
const SERVER: [&str; 3] =
    ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.157-10.77.0.157"];

/// A host with the MAC and the address that the captures have.
pub struct Nic(UdpSocket);

impl Nic {
    pub fn new(rack: &Rack) -> Self {
        rack.add_host("nic", &["10.77.0.157/24", "fd77::157/64"]);
        run(rack.command_on("nic", "ip").args(["link", "set", "eth0", "address", MAC])).ok();
        let socket = rack.within("nic", || Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap());
        socket.bind_device(Some(b"eth0")).unwrap();
        socket.set_broadcast(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.bind(&std::net::SocketAddr::from(([0; 4], 68)).into()).unwrap();
        Self(socket.into())
    }

    fn send(&self, datagram: &[u8], port: u16) {
        let to = if port == 67 { "255.255.255.255" } else { "10.77.0.1" };
        self.0.send_to(datagram, (to, port)).unwrap();
    }

    /// Firmware takes a reply only from the port that it asked.
    pub fn ask(&self, datagram: &[u8], port: u16) -> Message {
        self.send(datagram, port);
        let mut buffer = [0; 1500];
        let (length, from) = self.0.recv_from(&mut buffer).unwrap();
        assert_eq!(from, ([10, 77, 0, 1], port).into());
        let reply = Message::from_bytes(&buffer[..length]).unwrap();
        assert_eq!(reply.xid().to_be_bytes(), datagram[4..8]);
        reply
    }

    /// The boot file in the answer to a DISCOVER.
    pub fn file(&self, discover: &[u8]) -> String {
        let reply = self.ask(discover, 67);
        String::from_utf8_lossy(reply.fname().unwrap_or_default()).trim_end_matches('\0').into()
    }
}

fn patched(name: &str, from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut bytes = capture(name);
    let at = bytes.windows(from.len()).position(|it| it == from).unwrap();
    bytes[at..at + to.len()].copy_from_slice(to);
    bytes
}

pub fn with_architecture(code: u8) -> Vec<u8> {
    patched(OVMF, &[93, 2, 0, 7], &[93, 2, 0, code])
}

fn with_loaders() -> Data {
    let data = Data::with(&[("assets/own/boot.efi", "x")]);
    let names = "undionly.kpxe ipxe.pxe snponly.efi ipxe.efi ipxe-i386.efi ipxe-arm64.efi \
                 ipxe-riscv64.efi shimx64.efi grubx64.efi";
    names.split(' ').for_each(|name| data.write(&format!("assets/loaders/{name}"), name));
    data
}

/// Declares the machine, and waits until the server has read that.
fn declare(server: &Server, label: &str, value: &str) {
    server
        .data
        .write("machines/node1.yaml", format!("macs: ['{MAC}']\nlabels: {{{label}: '{value}'}}"));
    wait_for("the machine to load", PATIENCE, || {
        let shown = server.cli(&["machine", "show", "node1", "--json"]).stdout;
        shown.contains(&format!("\"{value}\"")).then_some(())
    });
}

#[test]
fn each_firmware_gets_its_loader_and_ipxe_gets_no_second_one() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let (nic, server) = (Nic::new(&rack), rack.serve(&with_loaders(), &SERVER));
    for (code, file) in [
        (0, "undionly.kpxe"),
        (6, "ipxe-i386.efi"),
        (7, "snponly.efi"),
        (9, "snponly.efi"),
        (11, "ipxe-arm64.efi"),
        (19, "http://10.77.0.1:8080/loaders/ipxe-arm64.efi"),
        (22, ""),
        (27, "ipxe-riscv64.efi"),
        (28, "http://10.77.0.1:8080/loaders/ipxe-riscv64.efi"),
    ] {
        assert_eq!(nic.file(&with_architecture(code)), file, "architecture {code}");
    }
    server.logged("there is no loader for architecture 22 (arm64 U-Boot)");
    assert_eq!(nic.file(&capture(HTTP_BOOT)), "http://10.77.0.1:8080/loaders/snponly.efi");
    // This reply goes in a frame of our own making, whose checksums the kernel has now checked.
    assert_eq!(nic.file(&capture(IPXE)), "http://10.77.0.1:8080/start.ipxe");
    let without_http = patched(IPXE, &[0x13, 1, 1], &[0x14]);
    assert_eq!(nic.file(&without_http), "ipxe.pxe");

    for (loader, file) in [
        ("ipxe-native", "ipxe.efi"),
        ("file:own/boot.efi", "own/boot.efi"),
        ("ipxe-shim", ""),
        ("grub", "shimx64.efi"),
    ] {
        declare(&server, "rackboot.loader", loader);
        assert_eq!(nic.file(&capture(OVMF)), file, "{loader}");
    }
    assert_has(&server.logged("ipxe-shim.efi is missing"), &["ipxe.org", "assets/loaders"]);
    assert_eq!(nic.file(&capture(HTTP_BOOT)), "");
    server.logged("GRUB cannot follow UEFI HTTP boot");

    let for_arm64 = [&b"MZ"[..], &[0; 58], &[64, 0, 0, 0], b"PE\0\0\x64\xaa\0\0"].concat();
    server.data.write("assets/own/arm.efi", for_arm64);
    declare(&server, "rackboot.loader", "file:own/arm.efi");
    assert_eq!([0, 7, 11].map(|code| nic.file(&with_architecture(code))), ["", "", "own/arm.efi"]);
    server.logged("own/arm.efi is built for other firmware");

    declare(&server, "rackboot.loader", "ipxe-shim");
    server.data.write("assets/loaders/ipxe-shim.efi", "shim");
    assert_eq!(nic.file(&capture(OVMF)), "ipxe-shim.efi");
    std::fs::remove_file(server.data.path("assets/loaders/ipxe.efi")).unwrap();
    assert_eq!(nic.file(&capture(OVMF)), "", "the distribution's ipxe.efi is not signed");

    declare(&server, "rackboot.loader", &format!("file:{}", "x".repeat(128)));
    server.data.write(&format!("assets/{}", "x".repeat(128)), "x");
    assert_eq!(nic.file(&capture(OVMF)), "");
    server.logged("longer than DHCP's 127 bytes");
}

#[test]
fn an_offer_waits_for_no_disk_and_an_ack_does() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let (nic, mut server) = (Nic::new(&rack), rack.serve(&with_loaders(), &SERVER));
    let jam = rusqlite::Connection::open(server.data.path("state/rackboot.db")).unwrap();
    jam.execute_batch("BEGIN IMMEDIATE").unwrap();
    nic.send(&capture(REQUEST), 67);
    assert_eq!(nic.ask(&capture(IPXE), 67).opts().msg_type(), Some(MessageType::Offer));
    wait_for_count(&server, "dhcp", "not_saved", 1);
    assert_eq!(nic.ask(&capture(OVMF), 67).opts().msg_type(), Some(MessageType::Offer));
    assert_eq!(count(&server, "dhcp", "ack"), 0);

    drop(jam);
    assert_eq!(nic.ask(&capture(REQUEST), 67).opts().msg_type(), Some(MessageType::Ack));
    server.crash_and_restart();
    assert_eq!(leases(&server), [format!("10.77.0.157 {MAC} bound")]);
    nic.send(&patched(OVMF, &[0x52, 0x54, 0, 0x12], &[2]), 67);
    server.logged("the pool of 10.77.0.0/24 is exhausted");
    let status = server.cli(&["dhcp", "status", "--json"]).json();
    assert_eq!(
        status["pools"],
        serde_json::json!([{"network": "10.77.0.0/24", "size": 1, "held": 1}])
    );
}

#[test]
fn malformed_datagrams_are_counted_on_every_port_and_stall_nothing() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let nic = Nic::new(&rack);
    let server =
        rack.serve(&with_loaders(), &[&SERVER[..], &["--dhcp-range=fd77::5-fd77::6"]].concat());
    let socket = rack.within("nic", || UdpSocket::bind("[::]:0").unwrap());
    for (protocol, to) in [
        ("dhcp", "10.77.0.1:67"),
        ("pxe", "10.77.0.1:4011"),
        ("dhcpv6", "[fd77::1]:547"),
        ("tftp", "[fd77::1]:69"),
    ] {
        for length in [0, 1, 3, 239, 300, 60_000] {
            socket.send_to(&vec![0xfe; length], to).unwrap();
        }
        wait_for_count(&server, protocol, "malformed", 6);
    }
    assert_eq!(nic.file(&capture(OVMF)), "snponly.efi");
    let follow_up = capture("uefi-x64-ovmf-pxe-proxydhcp_dhcp-request-port4011");
    assert_eq!(nic.ask(&follow_up, 4011).opts().msg_type(), Some(MessageType::Ack));
}

#[test]
fn subnets_and_reservations_change_with_no_restart_and_a_fault_changes_nothing() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let (nic, data) = (Nic::new(&rack), with_loaders());
    let write = |range: &str| {
        let subnet = format!("subnets: [{{network: 10.77.0.0/24, ranges: [{range}]}}]");
        data.write("config.yaml", format!("dhcp: server\ndhcp-interface: [rack]\n{subnet}"));
    };
    write("10.77.0.20-10.77.0.29");
    let server = rack.serve(&data, &[&format!("--config={}", data.path("config.yaml").display())]);
    let offered = || nic.ask(&capture(OVMF), 67).yiaddr().to_string();
    assert_eq!(offered(), "10.77.0.20");
    write("10.77.0.30-10.77.0.39");
    server.logged("reloaded the subnets");
    assert_eq!(offered(), "10.77.0.30");
    write("10.77.0.40-10.77.1.49");
    assert_has(&server.logged("DHCP keeps the subnets"), &["config.yaml", "not inside it"]);
    assert_eq!(offered(), "10.77.0.30");
    data.write("machines/node1.yaml", format!("macs: ['{MAC}']\nip: 10.77.0.11"));
    wait_for("the reservation", PATIENCE, || (offered() == "10.77.0.11").then_some(()));
}

#[test]
fn a_proxy_is_silent_unless_something_would_boot() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let (nic, data) = (Nic::new(&rack), with_loaders());
    data.write("groups/workers.yaml", "selector: {role: worker}\nprofile: p");
    data.write("groups/parked.yaml", "selector: {rackboot.local-boot: no-offer}\nprofile: install");
    data.write("profiles/p.yaml", "boot: {kernel: /k}");
    data.write("profiles/install.yaml", "boot: {kernel: /k}\nrackboot: {install: true}");
    let server = rack.serve(&data, &["--dhcp=proxy", "--dhcp-interface=rack"]);
    nic.send(&capture(OVMF), 67);
    wait_for_count(&server, "dhcp", "nothing_to_boot", 1);
    server.logged("no group matches it");

    declare(&server, "role", "worker");
    assert_eq!(nic.file(&capture(OVMF)), "snponly.efi");
    let follow_up = capture("uefi-x64-snponly-ipxe2019-proxydhcp_dhcp-request-port4011");
    assert_eq!(nic.ask(&follow_up, 4011).opts().msg_type(), Some(MessageType::Ack));

    declare(&server, "rackboot.local-boot", "no-offer");
    nic.send(&capture(OVMF), 67);
    wait_for_count(&server, "dhcp", "nothing_to_boot", 2);
    server.cli(&["machine", "provision", "node1"]).ok();
    assert_eq!(nic.file(&capture(OVMF)), "snponly.efi");
}

#[test]
fn a_server_that_could_boot_nothing_does_not_start() {
    let Some(rack) = Rack::new(&[]) else { return };
    let _holder = rack.serve(&Data::with(&[]), &SERVER);
    let long = format!("--public-url=http://10.77.0.1/{}", "x".repeat(90));
    let on_rack = "--address=10.77.0.1:0 --tftp-address= --dhcp-interface=rack";
    for (flags, words) in [
        ("--address=:0 --dhcp=proxy".into(), &["pass --dhcp-interface"][..]),
        ("--address=:0 --dhcp=proxy --dhcp-interface=eth9".into(), &["\"eth9\"", "rack"]),
        (
            "--address=127.0.0.1:0 --dhcp=proxy --dhcp-interface=rack".into(),
            &["--address 10.77.0.1:"],
        ),
        (format!("{on_rack} --dhcp=server"), &["pass --dhcp-range"]),
        (format!("{on_rack} --dhcp=server --dhcp-range=10.1.0.5-10.1.0.9"), &["10.77.0.0/24"]),
        (format!("{on_rack} --dhcp=proxy {long}"), &["shorten --public-url"]),
        (format!("{on_rack} --dhcp=proxy"), &["port 67 is in use", "--dhcp proxy-4011"]),
        ("--address=:0 --tftp-address=:69".into(), &["TFTP", "in use"]),
    ] {
        let data = Data::with(&[]);
        let mut serve = rack.command(crate::support::RACKBOOT);
        serve.args(["serve", "--log-level=error", "--data-path"]).arg(data.path(""));
        run(serve.args(flags.split(' '))).fails_with(words);
    }
}
