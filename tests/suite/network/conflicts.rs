//! Hosts that use an address of a range with no lease.

use dhcproto::v4::MessageType;

use super::{
    clients::Client,
    count, leases,
    parity::{Asker, NODE, serve},
    wait_for_count,
};
use crate::{
    rack::Rack,
    support::{assert_has, run},
};

fn add_static(rack: &Rack, name: &str, mac: &str, addresses: &[&str]) {
    rack.add_host(name, addresses);
    run(rack.command_on(name, "ip").args(["link", "set", "eth0", "address", mac])).ok();
}

#[test]
fn a_host_on_the_link_is_found_before_anyone_asks_and_is_shown_with_its_mac() {
    let Some(rack) = Rack::for_sockets(&["dhclient"]) else { return };
    add_static(&rack, "static", "02:00:00:00:00:aa", &["10.77.0.50/24", "fd77::50/64"]);
    let subnets = "[{network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.59]},
        {network: 'fd77::/64', ranges: ['fd77::50-fd77::59']}]";
    let machine = format!("{NODE}bmc: {{address: 'ipmi://10.77.0.51', username: a}}
network: {{ethernets: {{a: {{match: {{macaddress: '02:00:00:00:00:01'}}, addresses: [10.77.0.52/24]}}}}}}");
    let (server, asker) = (serve(&rack, subnets, &machine, &[]), Asker::new(&rack, 68));
    wait_for_count(&server, "probe", "conflict", 2);
    assert_eq!(
        leases(&server),
        ["10.77.0.50", "fd77::50"].map(|ip| format!("{ip} 02:00:00:00:00:aa conflict"))
    );
    server.logged("10.77.0.50 is in use by 02:00:00:00:00:aa");
    assert_eq!(asker.lease(9, &[]).yiaddr().to_string(), "10.77.0.53");
    // The holder itself may have it.
    assert_eq!(
        asker
            .discover(0xaa, &[dhcproto::v4::DhcpOption::RequestedIpAddress([10, 77, 0, 50].into())])
            .yiaddr()
            .to_string(),
        "10.77.0.50"
    );

    rack.add_host("six", &[]);
    assert_has(&Client::dhclient(&rack, "six", "-6").saw("BOUND6"), &["new_ip6_address=fd77::51 "]);
}

#[test]
fn an_offer_that_was_not_probed_ahead_passes_over_hosts_behind_a_router() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    rack.add_router(false);
    rack.add_far_host("static", &["10.78.0.50/24", "10.78.0.51/24"]);
    run(rack.command_on("static", "ip").args(["route", "add", "default", "via", "10.78.0.1"])).ok();
    let subnets = "[{network: 10.78.0.0/24, ranges: [10.78.0.50-10.78.0.59]}]";
    for (flags, offered) in [(&[][..], 52), (&["--dhcp-no-probe"], 50)] {
        let server = serve(&rack, subnets, NODE, flags);
        let relay =
            Asker::on(rack.within("router", || std::net::UdpSocket::bind("10.78.0.1:67").unwrap()));
        let mut discover = Asker::message(9, MessageType::Discover, &[]);
        discover.set_giaddr([10, 78, 0, 1]);
        assert_eq!(relay.send(&discover, "10.77.0.1").0.yiaddr().octets()[3], offered);
        assert_eq!(count(&server, "probe", "conflict"), u64::from(offered - 50));
    }
}

#[test]
fn a_bmc_that_is_declared_at_its_leased_address_keeps_it() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let subnets = "[{network: 10.77.0.0/24, ranges: [10.77.0.50-10.77.0.59]}]";
    let (server, asker) = (serve(&rack, subnets, NODE, &[]), Asker::new(&rack, 68));
    let lease = |card| asker.lease(card, &[]).yiaddr().octets()[3];
    assert_eq!([1, 9].map(lease), [50, 51]);
    for (name, host) in [("node2", 50), ("node3", 51)] {
        let (mac, bmc) = (format!("--mac=02:00:00:00:01:{host}"), format!("--bmc=10.77.0.{host}"));
        server.cli(&["machine", "add", name, &mac, &bmc]).ok();
    }
    // The first is a declared machine's card, and so is no BMC.
    assert_eq!([1, 9].map(lease), [52, 51]);
}
