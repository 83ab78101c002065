//! The same requests to rackboot and to dnsmasq, each set up in its own way for the same rack.

use std::{
    any::Any,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
};

use dhcproto::{
    Decodable, Encodable,
    v4::{DhcpOption, Flags, Message, MessageType, OptionCode},
};
use socket2::{Domain, Socket, Type};

use super::clients::Client;
use crate::{
    rack::Rack,
    support::{Data, PATIENCE, Server, assert_has, run},
};

/// A host that asks for any card.
pub struct Asker(UdpSocket);

impl Asker {
    pub fn new(rack: &Rack, port: u16) -> Self {
        rack.add_host("asker", &["10.77.0.9/24"]);
        let socket = rack.within("asker", || Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap());
        socket.bind_device(Some(b"eth0")).unwrap();
        socket.set_broadcast(true).unwrap();
        socket.bind(&SocketAddr::from(([0; 4], port)).into()).unwrap();
        Self::on(socket.into())
    }

    pub fn on(socket: UdpSocket) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    /// From the card 02:00:00:00:00:`card`.
    pub fn message(card: u8, kind: MessageType, options: &[DhcpOption]) -> Message {
        let none = Ipv4Addr::UNSPECIFIED;
        let mut message = Message::new(none, none, none, none, &[2, 0, 0, 0, 0, card]);
        message.set_flags(Flags::default().set_broadcast());
        for option in [DhcpOption::MessageType(kind)].iter().chain(options) {
            message.opts_mut().insert(option.clone());
        }
        message
    }

    pub fn send(&self, message: &Message, to: &str) -> (Message, SocketAddr) {
        self.0.send_to(&message.to_vec().unwrap(), (to, 67)).unwrap();
        let mut buffer = [0; 1500];
        loop {
            let (length, from) = self.0.recv_from(&mut buffer).unwrap();
            let reply = Message::from_bytes(&buffer[..length]).unwrap();
            if reply.xid() == message.xid() {
                return (reply, from);
            }
        }
    }

    pub fn discover(&self, card: u8, options: &[DhcpOption]) -> Message {
        self.send(&Self::message(card, MessageType::Discover, options), "255.255.255.255").0
    }

    /// Takes what is offered, and gives the ACK.
    pub fn lease(&self, card: u8, options: &[DhcpOption]) -> Message {
        let chosen = [
            DhcpOption::RequestedIpAddress(self.discover(card, options).yiaddr()),
            DhcpOption::ServerIdentifier([10, 77, 0, 1].into()),
        ];
        let request = Self::message(card, MessageType::Request, &[options, &chosen].concat());
        let (ack, _) = self.send(&request, "255.255.255.255");
        assert_eq!(ack.opts().msg_type(), Some(MessageType::Ack));
        ack
    }
}

pub fn serve(rack: &Rack, subnets: &str, machine: &str, flags: &[&str]) -> Server {
    let config = format!("dhcp: server\ndhcp-interface: [rack]\nsubnets: {subnets}\n");
    let data = Data::with(&[("config.yaml", &config), ("machines/node1.yaml", machine)]);
    for name in ["undionly.kpxe", "snponly.efi", "ipxe-arm64.efi"] {
        data.write(&format!("assets/loaders/{name}"), name);
    }
    let config = format!("--config={}", data.path("config.yaml").display());
    rack.serve(&data, &[&[config.as_str()], flags].concat())
}

const ONE_ADDRESS: &str = "[{network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.50]}]";
const ONE_ADDRESS_LINE: &str = "dhcp-range=10.77.0.50,10.77.0.50";
pub const NODE: &str = "macs: ['02:00:00:00:00:01', '02:00:00:00:00:02']\n";

/// Runs `test` in a rack that rackboot serves, and in one that dnsmasq does with `lines`. It is told
/// whether the server is ours.
fn with_each(
    (subnets, machine): (&str, &str),
    lines: &[&str],
    prepare: fn(&Rack),
    test: impl Fn(&Rack, bool),
) {
    for is_ours in [true, false] {
        let Some(rack) = Rack::for_sockets(&["dnsmasq", "dhclient"]) else { return };
        prepare(&rack);
        eprintln!("with {}", if is_ours { "rackboot" } else { "dnsmasq" });
        let _server: Box<dyn Any> = if is_ours {
            Box::new(serve(&rack, subnets, &format!("{NODE}{machine}"), &[]))
        } else {
            let config = rack.dir().join("dnsmasq.conf");
            std::fs::write(&config, format!("port=0\nleasefile-ro\n{}\n", lines.join("\n")))
                .unwrap();
            Box::new(
                rack.start(rack.command("dnsmasq").args(["--no-daemon", "-C"]).arg(config), "DHCP"),
            )
        };
        test(&rack, is_ours);
    }
}

fn boot_client(architecture: u16) -> [DhcpOption; 3] {
    [
        DhcpOption::ClassIdentifier(format!("PXEClient:Arch:{architecture:05}:UNDI:003000").into()),
        DhcpOption::ClientSystemArchitecture(architecture.into()),
        DhcpOption::ParameterRequestList(vec![OptionCode::TFTPServerName]),
    ]
}

#[test]
fn a_machine_gets_its_address_on_its_second_card_and_its_bmc_gets_its_own() {
    let subnets = "[{network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.52]}]";
    let machine = "ip: 10.77.0.50\nbmc: {address: 'ipmi://10.77.0.51', mac: '02:00:00:00:00:03', username: a}";
    let lines = [
        "no-ping\ndhcp-range=10.77.0.50,10.77.0.52",
        "dhcp-host=02:00:00:00:00:01,02:00:00:00:00:02,10.77.0.50,node1",
        "dhcp-host=02:00:00:00:00:03,10.77.0.51,node1-bmc",
    ];
    with_each(
        (subnets, machine),
        &lines,
        |_| {},
        |rack, _| {
            let asker = Asker::new(rack, 68);
            let acks = [9, 3, 2].map(|card| asker.lease(card, &[]));
            assert_eq!(acks.each_ref().map(|ack| ack.yiaddr().octets()[3]), [52, 51, 50]);
            let name = DhcpOption::Hostname("node1-bmc".into());
            assert_eq!(acks[1].opts().get(OptionCode::Hostname), Some(&name));
        },
    );
}

#[test]
fn a_bond_takes_its_reservation_over_from_the_card_that_booted() {
    let machine = "ip: 10.77.0.11
network:
  ethernets:
    a: {match: {macaddress: '02:00:00:00:00:01'}}
    b: {match: {macaddress: '02:00:00:00:00:02'}}
  bonds: {bond0: {interfaces: [a, b], dhcp4: true}}";
    let line = "dhcp-host=02:00:00:00:00:01,02:00:00:00:00:02,10.77.0.11";
    with_each(
        (ONE_ADDRESS, machine),
        &["no-ping", ONE_ADDRESS_LINE, line],
        |_| {},
        |rack, _| {
            let asker = Asker::new(rack, 68);
            assert_eq!([2, 1].map(|card| asker.lease(card, &[]).yiaddr().octets()[3]), [11, 11]);
        },
    );
}

#[test]
fn a_bmcs_address_is_skipped_though_its_mac_is_not_known() {
    let subnets = "[{network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.51]}]";
    let machine = "bmc: {address: 'ipmi://10.77.0.50', username: a}";
    // dnsmasq must be given some name for it.
    let lines = ["no-ping", "dhcp-range=10.77.0.50,10.77.0.51", "dhcp-host=node1-bmc,10.77.0.50"];
    with_each(
        (subnets, machine),
        &lines,
        |_| {},
        |rack, _| {
            assert_eq!(Asker::new(rack, 68).lease(9, &[]).yiaddr().octets()[3], 51);
        },
    );
}

#[test]
fn a_bmc_keeps_the_address_that_it_has_leased_and_an_offer_is_no_lease() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let subnets = "[{network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.59]}]";
    let (server, asker) = (serve(&rack, subnets, NODE, &[]), Asker::new(&rack, 68));
    for (card, reply) in [(8, asker.lease(8, &[])), (9, asker.discover(9, &[]))] {
        let add = format!("machine add m{card} --bmc {} --bmc-username a", reply.yiaddr());
        server.cli(&Vec::from_iter(add.split(' '))).ok();
    }
    assert_eq!([8, 9].map(|card| asker.lease(card, &[]).yiaddr().octets()[3]), [50, 52]);
}

#[test]
fn the_servers_own_file_goes_to_no_firmware_that_cannot_run_it() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let _server = serve(&rack, ONE_ADDRESS, NODE, &["--loader=file:loaders/undionly.kpxe"]);
    let asker = Asker::new(&rack, 68);
    let is_offered =
        |code| asker.discover(1, &boot_client(code)).fname().is_some_and(|it| it[0] != 0);
    assert_eq!([0, 7, 2, 14, 22, 41].map(is_offered), [true, false, false, false, false, false]);
}

#[test]
fn option_66_reaches_a_boot_client() {
    let subnets = ONE_ADDRESS.replace('}', ", options: [{code: 66, text: files.lab}]}");
    let lines =
        ["no-ping", ONE_ADDRESS_LINE, "dhcp-boot=snponly.efi\ndhcp-option=66,\"files.lab\""];
    with_each(
        (&subnets, ""),
        &lines,
        |_| {},
        |rack, _| {
            let ack = Asker::new(rack, 68).lease(1, &boot_client(7));
            let option = ack.opts().get(OptionCode::TFTPServerName);
            assert!(
                matches!(option, Some(DhcpOption::TFTPServerName(name)) if name.starts_with(b"files.lab"))
            );
        },
    );
}

#[test]
fn a_client_gets_a_loader_only_if_it_can_run_it() {
    let snippet = Data::with(&[]).cli(&["dhcp", "snippet", "dnsmasq", "--server=10.77.0.1"]).ok();
    with_each(
        (ONE_ADDRESS, ""),
        &["no-ping", ONE_ADDRESS_LINE, &snippet],
        |_| {},
        |rack, _| {
            let asker = Asker::new(rack, 68);
            for (code, file) in [
                (0, "undionly.kpxe"),
                (11, "ipxe-arm64.efi"),
                (2, ""),
                (14, ""),
                (22, ""),
                (99, ""),
            ] {
                let offer = asker.discover(1, &boot_client(code));
                let named = String::from_utf8_lossy(offer.fname().unwrap_or_default());
                assert_eq!(named.trim_end_matches('\0'), file, "architecture {code}");
            }
        },
    );
}

#[test]
fn a_relay_that_asks_our_second_address_hears_from_it() {
    let add_address = |rack: &Rack| {
        run(rack.command("ip").args(["address", "add", "10.77.0.5/24", "dev", "rack"])).ok();
    };
    with_each((ONE_ADDRESS, ""), &["no-ping", ONE_ADDRESS_LINE], add_address, |rack, is_ours| {
        let mut discover = Asker::message(1, MessageType::Discover, &[]);
        discover.set_giaddr([10, 77, 0, 9]);
        let (offer, from) = Asker::new(rack, 67).send(&discover, "10.77.0.5");
        // dnsmasq answers from its first, which a relay behind a stateful firewall never hears.
        let own = Ipv4Addr::new(10, 77, 0, if is_ours { 5 } else { 1 });
        let server = DhcpOption::ServerIdentifier(own);
        assert_eq!(from, (own, 67).into());
        assert_eq!(offer.opts().get(OptionCode::ServerIdentifier), Some(&server));
    });
}

mod full {
    use super::*;

    /// dnsmasq waits three seconds for each address that is free.
    #[test]
    fn a_live_static_host_is_skipped() {
        let subnets = "[{network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.51]}]";
        let lines = ["dhcp-sequential-ip\ndhcp-range=10.77.0.50,10.77.0.51"];
        with_each(
            (subnets, ""),
            &lines,
            |rack| rack.add_host("static", &["10.77.0.50/24"]),
            |rack, _| {
                assert_eq!(Asker::new(rack, 68).lease(9, &[]).yiaddr().to_string(), "10.77.0.51");
            },
        );
    }

    #[test]
    fn dhclient_gets_its_cards_ipv6_reservation() {
        let subnets = "[{network: 'fd77::/64', ranges: ['fd77::50-fd77::59']}]";
        let lines = ["dhcp-range=fd77::50,fd77::59\ndhcp-host=02:00:00:00:00:02,[fd77::11]"];
        with_each(
            (subnets, "ip6: 'fd77::11'"),
            &lines,
            |_| {},
            |rack, _| {
                rack.add_host("one", &[]);
                let script = "ip link set eth0 down address 02:00:00:00:00:02; ip link set eth0 up";
                run(rack.command_on("one", "sh").args(["-ec", script])).ok();
                assert_has(
                    &Client::dhclient(rack, "one", "-6").saw("BOUND6"),
                    &["new_ip6_address=fd77::11 "],
                );
            },
        );
    }
}
