//! Each kind of network, with the machine and the second host in namespaces of their own.

use std::fs;

use super::*;
use crate::{
    network::{clients::Client, dnsmasq},
    replicas::{flag, share},
    support::{Postgres, Process, run},
};

const SERVER: &str = "10.77.0.1:8080";
const SERVER_V6: &str = "[fd77::1]:8080";
const PROXY: [&str; 2] = ["--dhcp=proxy", "--dhcp-interface=rack"];
const FAR_RANGE: &str = "dhcp-range=10.78.0.200,10.78.0.250,255.255.255.0\ndhcp-option=3,10.78.0.1";

fn shell(rack: &Rack, host: &str, script: &str) {
    run(rack.command_on(host, "sh").args(["-ec", script])).ok();
}

/// A rack with a router. `near` is on the server's link, and `far` and `machine` may be behind it.
fn rack(programs: &[&str]) -> Option<Rack> {
    let rack = Rack::for_sockets(programs)?;
    rack.add_router(false);
    rack.add_host("near", &["10.77.0.66/24", "fd77::66/64"]);
    add_far(&rack, "far", 66);
    Some(rack)
}

fn add_far(rack: &Rack, host: &str, number: u8) {
    rack.add_far_host(host, &[&format!("10.78.0.{number}/24"), &format!("fd78::{number}/64")]);
    shell(rack, host, "ip route add default via 10.78.0.1; ip route add default via fd78::1");
}

fn give_card(rack: &Rack, host: &str, mac: &str) {
    shell(rack, host, &format!("ip link set eth0 address {mac}"));
}

/// Gives a host the card, and an address by DHCP.
fn lease(rack: &Rack, host: &str, mac: &str) -> Client {
    give_card(rack, host, mac);
    let client = Client::udhcpc(rack, host);
    if client.saw("bound").contains(" router=10.78.0.1 ") {
        shell(rack, host, "ip route replace default via 10.78.0.1");
    }
    client
}

fn relay(rack: &Rack, servers: &[&str]) -> Process {
    let mut dnsmasq = rack.command_on("router", "dnsmasq");
    dnsmasq.args(["--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro"]);
    dnsmasq.args(servers.iter().map(|server| format!("--dhcp-relay=10.78.0.1,{server}")));
    rack.start(&mut dnsmasq, "DHCP relay from")
}

/// A DHCP server that is not ours, at 10.77.0.3, for the far link.
fn other_dhcp(rack: &Rack) -> Process {
    rack.add_host("dhcp", &["10.77.0.3/24"]);
    shell(rack, "dhcp", "ip route add default via 10.77.0.2");
    dnsmasq(rack, rack.command_on("dhcp", "dnsmasq"), FAR_RANGE)
}

fn serve_dhcp(rack: &Rack, data: &Data) -> Server {
    let config = "dhcp: server\ndhcp-interface: [rack]\nsubnets:
  - {network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.59]}
  - {network: 10.78.0.0/24, ranges: [10.78.0.50-10.78.0.59], router: 10.78.0.1}
  - {network: 'fd78::/64', ranges: ['fd78::50-fd78::59']}\n";
    fs::write(data.scratch("config.yaml"), config).unwrap();
    rack.serve(data, &[&format!("--config={}", data.scratch("config.yaml").display())])
}

fn hosts<'a>(rack: &'a Rack, server: &str) -> [Host<'a>; 3] {
    ["machine", "near", "far"].map(|host| Host::on(rack, host, server))
}

#[test]
fn with_our_dhcp_a_lease_places_the_machine_and_its_second_card_is_no_impostor() {
    let Some(rack) = rack(&["busybox"]) else { return };
    let data = data("", json!({}));
    let server = serve_dhcp(&rack, &data);
    ["machine", "card"].iter().for_each(|host| rack.add_host(host, &[]));
    let _clients = [lease(&rack, "machine", MAC), lease(&rack, "card", SECOND_CARD)];
    let ([machine, near, far], own_host) =
        (hosts(&rack, SERVER), Host::on(&rack, "server", SERVER));
    only_the_machine_is_believed(&server, &machine, &[&near, &far, &own_host]);

    let profile = fs::read_to_string(data.path("profiles/os.json")).unwrap();
    let options = r#""rackboot":{"install":true,"max_attempts":1}"#;
    crate::replicas::put(
        &server,
        "profiles/os.json",
        &profile.replace(r#""rackboot":{}"#, options),
    );
    provision(&server);
    let (ticket, card) = (machine.ticket(), Host::on(&rack, "card", SERVER));
    assert_has(&card.get(&format!("/ipxe?mac={SECOND_CARD}")).ok(), &[&ticket]);
    let bearer = format!("Bearer {}", card.token(&ticket));
    card.send("POST", "/v1/installed", &[("Authorization", &bearer)]).ok();
    assert_eq!(server.machine("node1")["lifecycle"], "installed");
}

#[test]
fn behind_a_relay_our_lease_places_the_machine_across_a_crash() {
    let Some(rack) = rack(&["busybox", "dnsmasq"]) else { return };
    let (mut server, _relay) =
        (serve_dhcp(&rack, &data("", json!({}))), relay(&rack, &["10.77.0.1"]));
    rack.add_far_host("machine", &[]);
    let _client = lease(&rack, "machine", MAC);
    server.crash_and_restart();
    let [machine, near, far] = hosts(&rack, SERVER);
    only_the_machine_is_believed(&server, &machine, &[&near, &far]);
    assert_has(&timeline(&server), &["10.78.0.66 asked", "a lease puts the machine at 10.78.0.50"]);

    // It is known by IPv4 alone, so a host that asks first over IPv6 takes nothing.
    provision(&server);
    let stranger = Host::on(&rack, "far", SERVER_V6);
    let ask = || ["ipxe", "generic"].map(|route| stranger.by_mac(route).status);
    assert_eq!(ask(), [403, 503]);
    let ticket = machine.ticket();
    assert_eq!(ask(), [403, 503]);
    assert!(machine.is_valid(&machine.token(&ticket)));
}

#[test]
fn a_machine_that_is_known_in_one_ip_family_is_believed_in_the_other_only_on_evidence() {
    let Some(rack) = rack(&[]) else { return };
    add_far(&rack, "machine", 11);
    let reservations = ["ip: 10.78.0.11", "ip6: 'fd78::11'"];
    for (reserved, address, own) in
        [(reservations[0], SERVER_V6, "fd78::11"), (reservations[1], SERVER, "10.78.0.11")]
    {
        let server = rack.serve(&data(reserved, json!({})), &[]);
        let [machine, _, far] = hosts(&rack, address);
        provision(&server);
        for host in [&far, &machine] {
            assert_eq!(["ipxe", "generic"].map(|route| host.by_mac(route).status), [403, 503]);
        }
        assert_has(&timeline(&server), &[&format!("machine approve node1 --address {own}`")]);
        declare(&server.data, &reservations.join("\n"));
        until("its reservation to confirm it", || machine.by_mac("ipxe").status == 200);
        far.is_refused();
    }
}

#[test]
fn a_proxy_places_the_machine_by_its_exchange_with_the_other_server() {
    let Some(rack) = rack(&["busybox", "dnsmasq"]) else { return };
    let server = rack.serve(&data("", json!({})), &PROXY);
    let _peers = [other_dhcp(&rack), relay(&rack, &["10.77.0.1", "10.77.0.3"])];
    rack.add_far_host("machine", &[]);
    let _client = lease(&rack, "machine", MAC);
    until("the proxy to hear", || words(&server, "explain node1").ok().contains("a DHCP exchange"));
    let [machine, near, far] = hosts(&rack, SERVER);
    only_the_machine_is_believed(&server, &machine, &[&near, &far]);
}

#[test]
fn a_replica_believes_what_another_saw() {
    let (Some(rack), Some(database)) = (rack(&["busybox", "dnsmasq"]), Postgres::new()) else {
        return;
    };
    let data = data("", json!({}));
    let (other, database) = (share(&data, &database.url()), flag(&database.socket_url()));
    let _first = rack.serve(&data, &[&database, PROXY[0], PROXY[1]]);
    let second = rack.serve(&other, &[&database, "--address=0.0.0.0:8090"]);
    let _peers = [other_dhcp(&rack), relay(&rack, &["10.77.0.1", "10.77.0.3"])];
    rack.add_far_host("machine", &[]);
    let _client = lease(&rack, "machine", MAC);
    until("the second to hear", || {
        words(&second, "explain node1").ok().contains("a DHCP exchange")
    });
    let [machine, near, far] = hosts(&rack, "10.77.0.1:8090");
    only_the_machine_is_believed(&second, &machine, &[&near, &far]);
}

#[test]
fn with_no_dhcp_of_ours_the_neighbour_table_places_a_machine_on_the_link_in_either_family() {
    for (address, cidr) in [(SERVER, "10.77.0.11/24"), (SERVER_V6, "fd77::11/64")] {
        let Some(rack) = rack(&[]) else { return };
        let server = rack.serve(&data("", json!({})), &[]);
        rack.add_host("machine", &[cidr]);
        give_card(&rack, "machine", MAC);
        let [machine, near, far] = hosts(&rack, address);
        near.is_refused();
        assert_eq!(server.machine("node1")["status"], "never seen");
        assert_has(&timeline(&server), &["the neighbour table gives", "not among its MACs"]);
        only_the_machine_is_believed(&server, &machine, &[&near, &far]);
    }
}

#[test]
fn behind_a_router_with_no_dhcp_of_ours_the_machine_is_told_to_take_an_ip() {
    let Some(rack) = rack(&[]) else { return };
    let server = rack.serve(&data("", json!({})), &[]);
    add_far(&rack, "machine", 11);
    let [machine, near, far] = hosts(&rack, SERVER);
    assert_has(&words(&server, "doctor").stdout, &["no address is known for node1"]);
    let config = format!("{}/generic", machine.ticket());
    assert_eq!(machine.get(&config).status, 503);
    assert_has(&timeline(&server), &["`rackboot machine approve node1`", "`ip`", "`trust: open`"]);

    declare(&server.data, "ip: 10.78.0.11");
    until("the config that waits to be served", || machine.get(&config).status == 200);
    assert_has(&words(&server, "doctor").stdout, &["no machine lacks one"]);
    only_the_machine_is_believed(&server, &machine, &[&near, &far]);
}

#[test]
fn behind_address_translation_the_machine_is_told_to_have_its_address_approved() {
    let Some(rack) = rack(&["nft"]) else { return };
    let rule = "add table nat; add chain nat out { type nat hook postrouting priority 100; }; \
                add rule nat out oifname eth0 masquerade";
    run(rack.command_on("router", "nft").arg(rule)).ok();
    let data = data("", json!({}));
    data.write("groups/plain.yaml", "profile: plain\nselector: {mac: '02:00:00:00:00:02'}\n");
    data.write("profiles/plain.yaml", "generic_id: plain\nboot: {kernel: /assets/kernel}\n");
    data.write("generic/plain", "for {{.request.query.mac}}");
    let server = rack.serve(&data, &[]);
    add_far(&rack, "machine", 11);
    let [machine, near, _] = hosts(&rack, SERVER);

    assert_has(&machine.get("/ipxe?mac=02:00:00:00:00:02").ok(), &["kernel /assets/kernel"]);
    assert_eq!(machine.get("/generic?mac=02:00:00:00:00:02").ok(), "for 02:00:00:00:00:02");
    let plain = words(&server, "machine timeline 02:00:00:00:00:02").ok();
    assert!(plain.contains("generic/plain") && !plain.contains("approve"), "{plain}");

    let mut wait = server.data.command(&["machine", "provision", "node1", "--until=config"]);
    let _waiting =
        Process(wait.stdout(fs::File::create(data.scratch("said")).unwrap()).spawn().unwrap());
    let said = || fs::read_to_string(data.scratch("said")).unwrap();
    until("the order to stand", || server.machine("node1")["armed"] == true);
    assert_eq!(machine.by_mac("ipxe").status, 403);
    until("the command to say why", || {
        said().contains("machine approve node1 --address 10.77.0.2`")
    });
    assert_has(&timeline(&server), &["10.77.0.2 asked for its script"]);
    assert_has(&words(&server, "doctor").stdout, &["node1 from 10.77.0.2"]);
    assert_has(&words(&server, "machine approve node1 --address").ok(), &["10.77.0.2"]);
    machine.token(&machine.ticket());
    only_the_machine_is_believed(&server, &machine, &[&near]);
}

#[test]
fn only_a_trusted_proxy_says_where_a_request_comes_from() {
    let Some(rack) = rack(&[]) else { return };
    let server = rack.serve(&data("ip: 10.78.0.11", json!({})), &["--trusted-proxy=10.77.0.2"]);
    let status = |host, forwarded: &str| {
        let target = format!("/generic?mac={MAC}");
        Host::on(&rack, host, SERVER).send("GET", &target, &[("X-Forwarded-For", forwarded)]).status
    };
    assert_eq!(status("router", "10.78.0.11"), 200);
    assert_eq!(status("router", "10.78.0.11, 10.78.0.66"), 403);
    assert_eq!(status("router", "nonsense"), 403);
    assert_eq!(status("near", "10.78.0.11"), 403);
    assert_eq!(server.machine("node1")["boot_address"], "10.78.0.11");
}

mod full {
    use super::*;
    use crate::network::peer;

    #[test]
    fn behind_a_relay_our_ipv6_lease_places_the_machine() {
        let Some(rack) = rack(&["dhclient"]) else { return };
        let server = serve_dhcp(&rack, &data("", json!({})));
        let mut relay = peer(&rack, "router", "dhcrelay");
        relay.args("-d --no-pid -6 -I -l eth1 -u fd77::1%eth0".split(' '));
        let _relay = rack.start(&mut relay, "Sending on   Socket/eth1");
        rack.add_far_host("machine", &[]);
        shell(
            &rack,
            "machine",
            &format!("ip link set eth0 down address {MAC}; ip link set eth0 up"),
        );
        let client = Client::dhclient(&rack, "machine", "-6");
        assert_has(&client.saw("BOUND6"), &["new_ip6_address=fd78::50 "]);
        shell(
            &rack,
            "machine",
            "ip address add fd78::50/64 dev eth0; ip route add default via fd78::1",
        );
        let [machine, near, far] = hosts(&rack, SERVER_V6);
        only_the_machine_is_believed(&server, &machine, &[&near, &far]);
    }
}
