//! DNS, as dig sees it.

use std::{
    io::Write,
    net::{SocketAddr, TcpStream, UdpSocket},
    process::Command,
};

use dhcproto::v4::{DhcpOption, OptionCode};

use super::{
    count,
    parity::{Asker, NODE, serve},
    wait_for_count,
};
use crate::{
    identity::{self, node::Node, until},
    rack::Rack,
    support::{Data, Server, assert_has, have, run},
};

const ON_LOOPBACK: [&str; 2] = ["--dns-domain=Lab.Example.", "--dns-address=127.0.0.1:0"];

fn dig_with(mut dig: Command, server: SocketAddr, words: &str) -> String {
    let place = [format!("@{}", server.ip()), format!("-p{}", server.port())];
    run(dig.args(["-r", "+time=60"]).args(place).args(words.split(' '))).ok()
}

fn dig(server: &Server, words: &str) -> String {
    dig_with(Command::new("dig"), server.address("DNS"), words)
}

fn short(server: &Server, words: &str) -> String {
    let printed = dig(server, &format!("+short {words}"));
    let mut lines = Vec::from_iter(printed.lines());
    lines.sort_unstable();
    lines.join(" ")
}

fn declare(data: &Data, number: u8, more: &str) {
    let file = format!("macs: ['02:00:00:00:01:{number:02x}']\nip: 192.0.2.{number}\n{more}");
    data.write(&format!("machines/node{number}.yaml"), file);
}

#[test]
fn dig_finds_machines_bmcs_and_groups_and_their_edits_over_udp_and_tcp() {
    if !have(&["dig"]) {
        return;
    }
    let data = Data::with(&[
        ("groups/controllers.yaml", "selector: {role: controller}\nrackboot: {dns_names: [api]}"),
        ("groups/rest.yaml", "selector: {}\nrackboot: {dns_names: [workers]}"),
    ]);
    declare(
        &data,
        1,
        "ip6: '2001:db8::1'\nlabels: {role: controller}\nbmc: {address: 'ipmi://192.0.2.201', username: a}",
    );
    (2..=101).for_each(|number| declare(&data, number, ""));
    let server = data.serve(&ON_LOOPBACK);
    for transport in ["+notcp", "+tcp", "+noedns"] {
        for (question, wanted) in [
            ("node1.lab.example", "192.0.2.1"),
            ("NODE1.lab.example AAAA", "2001:db8::1"),
            ("node1-bmc.lab.example", "192.0.2.201"),
            ("api.lab.example", "192.0.2.1"),
            ("-x 192.0.2.2", "node2.lab.example."),
            ("-x 2001:db8::1", "node1.lab.example."),
        ] {
            assert_eq!(short(&server, &format!("{transport} {question}")), wanted, "{question}");
        }
    }
    assert_has(&dig(&server, "node2.lab.example AAAA"), &["NOERROR", " aa ", "ANSWER: 0", "SOA"]);
    assert_has(&dig(&server, "nobody.lab.example"), &["NXDOMAIN", "SOA"]);
    assert_has(&dig(&server, "example.com"), &["REFUSED"]);
    assert_has(
        &dig(&server, "workers.lab.example"),
        &["Truncated, retrying in TCP", "ANSWER: 100"],
    );

    declare(&data, 2, "labels: {role: controller}");
    until("the group to grow", || short(&server, "api.lab.example") == "192.0.2.1 192.0.2.2");
    server.cli(&["machine", "rename", "node2", "db"]).ok();
    until("the new name", || short(&server, "-x 192.0.2.2") == "db.lab.example.");
    assert_has(&dig(&server, "node2.lab.example"), &["NXDOMAIN"]);
}

#[test]
fn a_groups_name_keeps_to_the_machines_whose_agents_are_in_touch() {
    if !have(&["dig"]) {
        return;
    }
    let data = identity::data(serde_json::json!({"agent": true}));
    data.write(
        "groups/named.yaml",
        "profile: os\nselector: {role: worker, x: ''}\nrackboot: {dns_names: [api]}",
    );
    declare(&data, 2, "labels: {role: worker}");
    let server = data.serve(&ON_LOOPBACK);
    assert_eq!(short(&server, "api.lab.example"), "127.0.0.1 192.0.2.2");
    let _node = Node::provisioned(&server);
    until("only the one", || short(&server, "api.lab.example") == "127.0.0.1");
}

#[test]
fn malformed_queries_and_silent_connections_stall_nothing() {
    if !have(&["dig"]) {
        return;
    }
    let data = Data::with(&[]);
    declare(&data, 1, "");
    let server = data.serve(&ON_LOOPBACK);
    let (address, socket) = (server.address("DNS"), UdpSocket::bind("127.0.0.1:0").unwrap());
    let header = [0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    let points_at_itself = [&header[..], &[0xc0, 12, 0, 1, 0, 1]].concat();
    for bytes in [&[][..], &[1], &header, &points_at_itself, &[0xfe; 300], &[1; 60_000]] {
        socket.send_to(bytes, address).unwrap();
    }
    let mut silent = [(); 8].map(|()| TcpStream::connect(address).unwrap());
    silent[0].write_all(&[0xff, 0xff]).unwrap();
    silent[1].write_all(&[0, 40, 1]).unwrap();
    wait_for_count(&server, "dns", "malformed", 7);
    for transport in ["+notcp", "+tcp"] {
        assert_eq!(short(&server, &format!("{transport} node1.lab.example")), "192.0.2.1");
    }
}

#[test]
fn dhcp_hands_it_out_a_name_follows_its_lease_and_only_our_subnets_are_forwarded_for() {
    let Some(rack) = Rack::for_sockets(&["dig", "dnsmasq"]) else { return };
    rack.add_router(false);
    rack.add_far_host("far", &["10.78.0.66/24"]);
    run(rack.command_on("far", "ip").args(["route", "add", "default", "via", "10.78.0.1"])).ok();
    let mut upstream = rack.command("dnsmasq");
    upstream.args(
        "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces".split(' '),
    );
    let _upstream = rack.start(
        upstream.args(["--listen-address=127.0.0.1", "--address=/site.example/192.0.2.7"]),
        "started",
    );
    let subnets = "[{network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.59]}]";
    // Nothing listens at the first.
    let flags = ["--dns-domain=lab.example", "--dns-forward=127.0.0.1:54,127.0.0.1"];
    let (server, asker) = (serve(&rack, subnets, NODE, &flags), Asker::new(&rack, 68));
    let dig = |host, words: &str| {
        dig_with(rack.command_on(host, "dig"), "10.77.0.1:53".parse().unwrap(), words)
    };

    let calls_itself_api = [DhcpOption::Hostname("api".into())];
    asker.lease(9, &calls_itself_api);
    let ack = asker.lease(2, &calls_itself_api);
    let options = [OptionCode::DomainNameServer, OptionCode::DomainName]
        .map(|code| ack.opts().get(code).unwrap().clone());
    let ours = DhcpOption::DomainNameServer(vec![[10, 77, 0, 1].into()]);
    assert_eq!(options, [ours, DhcpOption::DomainName("lab.example".into())]);
    until("the lease's name", || dig("asker", "+short node1.lab.example") == "10.77.0.51\n");
    assert_eq!(dig("far", "+short -x 10.77.0.51"), "node1.lab.example.\n");
    for question in ["api.lab.example", "-x 10.77.0.50"] {
        assert_has(&dig("asker", question), &["NXDOMAIN"]);
    }
    for transport in ["+notcp", "+tcp"] {
        let question = format!("{transport} www.site.example");
        assert_has(&dig("asker", &question), &["192.0.2.7"]);
        assert_has(&dig("far", &question), &["REFUSED"]);
    }
    assert_eq!(count(&server, "dns", "forwarded"), 2);

    run(rack.command("ip").args(["address", "add", "10.77.0.5/24", "dev", "rack"])).ok();
    server.logged("serving DNS on 10.77.0.5:53");
}

#[test]
fn a_name_leads_to_neither_a_strangers_lease_nor_one_that_firmware_left() {
    let Some(rack) = Rack::for_sockets(&["dig"]) else { return };
    let subnets = "[{network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.59]}]";
    let server = serve(&rack, subnets, NODE, &["--dns-domain=lab.example"]);
    let asker = Asker::new(&rack, 68);
    let leads_to = |name: &str, wanted: &str| {
        let (question, at) =
            (format!("+short {name}.lab.example"), "10.77.0.1:53".parse().unwrap());
        until(&format!("{name} at {wanted:?}"), || {
            dig_with(rack.command_on("asker", "dig"), at, &question).trim() == wanted
        });
    };
    asker.lease(2, &[]);
    leads_to("node1", "10.77.0.50");
    asker.lease(1, &[]);
    leads_to("node1", "10.77.0.51");

    assert_eq!(asker.lease(9, &[]).yiaddr().to_string(), "10.77.0.52");
    server.cli(&["machine", "add", "node3", "--mac=02:00:00:00:00:03", "--ip=10.77.0.52"]).ok();
    asker.lease(3, &[]);
    leads_to("node3", "10.77.0.53");
}

#[test]
fn on_every_address_with_no_dhcp_it_knows_its_own() {
    let Some(rack) = Rack::for_sockets(&["dig"]) else { return };
    let _server =
        rack.serve(&Data::with(&[]), &["--dns-domain=lab.example", "--dns-address=0.0.0.0:53"]);
    let at = "10.77.0.1:53".parse().unwrap();
    assert_has(&dig_with(rack.command("dig"), at, "+short rackboot.lab.example"), &["10.77.0.1\n"]);
}

#[test]
fn flags_that_could_not_work_stop_the_server() {
    for (flags, words) in [
        ("--dns-forward=192.0.2.53", "pass --dns-domain"),
        ("--dns-domain=lab.example", "pass --dns-address"),
        (
            "--dns-domain=a --dns-address=127.0.0.1:5300 --dns-forward=127.0.0.1:5300",
            "this server itself",
        ),
        ("--dns-domain=a --dns-address=:5300 --dns-forward=127.0.0.9:5300", "this server itself"),
    ] {
        let data = Data::with(&[]);
        let mut serve = data.command(&["serve", "--address=127.0.0.1:0", "--log-level=error"]);
        run(serve.args(flags.split(' '))).fails_with(&[words]);
    }
}
