//! The life of a lease, and the settings that come with it.

use super::*;

#[test]
fn a_lease_is_saved_when_it_is_granted_and_lasts_while_it_is_extended() {
    let mut bench = Bench::new(POOL);
    let offer = bench.broadcast(Ask::new(Kind::Discover, 1)).unwrap();
    assert_eq!((offer.kind, offer.address(), bench.disk.len()), ("offer", near(157), 0));
    assert_eq!((offer.message().xid(), offer.bytes.len()), (0x0909_0901, 300));

    let ack = bench.broadcast(Ask::select(1, near(157))).unwrap();
    let times = [code::LEASE_TIME, code::RENEWAL_TIME, code::REBINDING_TIME];
    let seconds = |code| u32::from_be_bytes(ack.option(code).unwrap().try_into().unwrap());
    assert_eq!(times.map(seconds), [3600, 1800, 3150]);
    assert_eq!(ack.codes()[0], code::MESSAGE_TYPE);

    bench.crash();
    bench.pass(1800);
    let renewed = bench.unicast("10.77.0.157:68", Ask::extend(1, near(157))).unwrap();
    assert_eq!((renewed.kind, renewed.to), ("ack", sent_to("10.77.0.157:68")));
    bench.pass(3200);
    assert_eq!(bench.broadcast(Ask::extend(1, near(157))).unwrap().kind, "ack");
    assert_eq!(bench.disk[&ip("10.77.0.157")].expires.since(bench.now).as_secs(), 3600);
    assert_eq!(bench.broadcast(Ask::reboot(1, near(157))).unwrap().kind, "ack");
}

#[test]
fn an_exhausted_pool_says_so_and_then_reuses_what_expired_first() {
    let mut bench = Bench::new(POOL);
    for client in 1..=3 {
        bench.lease(client);
        bench.pass(100);
    }
    assert_eq!(bench.broadcast(Ask::new(Kind::Discover, 4)), Err(Silence::PoolExhausted));
    assert!(bench.noticed("Exhausted(10.77.0.0/24)"));
    bench.pass(3600);
    assert_eq!((bench.lease(4), bench.lease(3)), (near(157), near(159)));
    assert_eq!(bench.broadcast(Ask::extend(1, near(157))).unwrap().kind, "nak");
}

#[test]
fn only_its_holder_can_release_or_decline_an_address() {
    let mut bench = Bench::new("[{network: 10.77.0.0/24, ranges: [10.77.0.157-10.77.0.157]}]");
    let address = bench.lease(1);
    let release = |client| Ask::new(Kind::Release, client).at(address);
    let decline = |client| Ask::new(Kind::Decline, client).with(code::REQUESTED_ADDRESS, &address);
    assert_eq!(bench.broadcast(release(2)), Err(Silence::NotOurLease));
    assert_eq!(bench.broadcast(decline(2)), Err(Silence::NotOurLease));
    let elsewhere = release(1).with(code::SERVER_ID, &near(9));
    assert_eq!(bench.broadcast(elsewhere), Err(Silence::ForAnotherServer));
    assert_eq!(bench.broadcast(release(1)), Err(Silence::Released));
    assert_eq!(bench.lease(2), address);

    assert_eq!(bench.broadcast(decline(2)), Err(Silence::Declined));
    assert!(bench.noticed("Declined(10.77.0.157)"));
    bench.crash();
    bench.pass(599);
    assert_eq!(bench.broadcast(Ask::new(Kind::Discover, 2)), Err(Silence::PoolExhausted));
    bench.pass(1);
    assert_eq!(bench.lease(2), address);
}

#[test]
fn a_nak_is_only_for_what_we_know_to_be_wrong() {
    let mut bench = Bench::new(POOL);
    bench.lease(1);
    for (ask, answer) in [
        (Ask::reboot(2, [192, 0, 2, 7]), Ok("nak")),
        (Ask::reboot(2, near(157)), Ok("nak")),
        (Ask::reboot(1, near(158)), Ok("nak")),
        (Ask::select(2, near(20)), Ok("nak")),
        (Ask::extend(2, US), Ok("nak")),
        // Another server on this link may have given these.
        (Ask::reboot(2, near(20)), Err(Silence::NotOurLease)),
        (Ask::reboot(2, near(158)), Err(Silence::NotOurLease)),
        (Ask::extend(2, near(20)), Err(Silence::NotOurLease)),
        (Ask::reboot(2, near(20)).with(code::SERVER_ID, &near(9)), Err(Silence::ForAnotherServer)),
        // It is in our range and nobody else has it, as after a move from another server.
        (Ask::extend(2, near(158)), Ok("ack")),
    ] {
        let reply = bench.broadcast(ask.clone());
        assert_eq!(reply.as_ref().map(|it| it.kind).map_err(|it| *it), answer, "{:?}", ask.0);
        if let Some(nak) = reply.ok().filter(|reply| reply.kind == "nak") {
            assert_eq!((nak.to, nak.address()), (Destination::Broadcast, [0; 4]));
            assert_eq!(nak.codes(), [code::MESSAGE_TYPE, code::SERVER_ID, code::MESSAGE]);
        }
    }
}

#[test]
fn an_offer_that_is_passed_over_or_forgotten_returns_to_the_pool() {
    let mut bench = Bench::new("[{network: 10.77.0.0/24, ranges: [10.77.0.157-10.77.0.157]}]");
    let discover = |client| Ask::new(Kind::Discover, client);
    bench.broadcast(discover(1)).unwrap();
    assert_eq!(bench.broadcast(discover(2)), Err(Silence::PoolExhausted));
    bench.broadcast(Ask::reboot(1, near(20)).with(code::SERVER_ID, &near(9))).unwrap_err();
    bench.broadcast(discover(2)).unwrap();
    bench.pass(60);
    assert_eq!(bench.lease(3), near(157));
}

#[test]
fn a_reservation_is_kept_from_others_and_waits_for_its_holder_to_leave() {
    let mut bench = Bench::new(POOL);
    assert_eq!(bench.lease(1), near(157));
    bench.catalog.machines =
        vec![(mac(2), Some(ip("10.77.0.157"))), (mac(3), Some(ip("10.77.0.158")))];
    assert_eq!(bench.lease(2), near(159));
    assert!(bench.noticed("ReservationInUse(10.77.0.157)"));

    assert_eq!(bench.broadcast(Ask::extend(1, near(157))).unwrap().kind, "nak");
    bench.pass(3600);
    assert_eq!(bench.broadcast(Ask::extend(2, near(159))).unwrap().kind, "nak");
    assert_eq!([2, 1, 3].map(|client| bench.lease(client)), [157, 159, 158].map(near));
}

#[test]
fn a_reservation_goes_to_any_card_of_its_machine_but_to_one_at_a_time() {
    let mut bench = Bench::new(POOL);
    bench.catalog.machines = [1, 2].map(|card| (mac(card), Some(ip("10.77.0.11")))).into();
    assert_eq!([2, 1].map(|card| bench.lease(card)), [11, 157].map(near));
    assert!(!bench.noticed("Reservation"));
    bench.pass(3600);
    assert_eq!(bench.lease(1), near(11));
}

#[test]
fn strangers_untaken_offers_yield_to_a_declared_machine_and_their_leases_do_not() {
    let mut bench = Bench::new(POOL);
    bench.catalog.machines = [1, 2, 3].map(|card| (mac(card), None)).into();
    assert_eq!(bench.lease(9), near(157));
    let flood = |bench: &mut Bench| {
        (10..70).filter(|card| bench.broadcast(Ask::new(Kind::Discover, *card)).is_ok()).count()
    };
    assert_eq!(flood(&mut bench), 2);
    let offered = bench.broadcast(Ask::new(Kind::Discover, 1)).unwrap().address();
    assert_eq!((offered, flood(&mut bench)), (near(158), 1));
    assert_eq!(bench.broadcast(Ask::select(10, offered)).unwrap().kind, "nak");
    assert_eq!([2, 1].map(|card| bench.lease(card)), [159, 158].map(near));
    assert_eq!(bench.broadcast(Ask::new(Kind::Discover, 3)), Err(Silence::PoolExhausted));
}

#[test]
fn a_host_that_answers_late_stops_the_ack_and_keeps_the_address_only_while_it_answers() {
    let mut bench = Bench::new(POOL);
    let offer = bench.broadcast(Ask::new(Kind::Discover, 1)).unwrap();
    assert_eq!(offer.to_probe, [(ip("10.77.0.157"), Some(mac(1)))]);
    assert!(bench.leases.conflict(ip("10.77.0.157"), Some(mac(9)), bench.now));
    assert_eq!(bench.broadcast(Ask::select(1, near(157))).unwrap().kind, "nak");
    assert_eq!(bench.lease(1), near(158));
    assert!(!bench.leases.conflict(ip("10.77.0.158"), None, bench.now), "that is its own answer");

    // One that got its address from an earlier server answers a ping, and then renews.
    assert!(bench.leases.conflict(ip("10.77.0.159"), None, bench.now));
    assert_eq!(bench.broadcast(Ask::new(Kind::Discover, 2)), Err(Silence::PoolExhausted));
    assert_eq!(bench.broadcast(Ask::extend(3, near(159))).unwrap().kind, "ack");
    bench.pass(120);
    assert_eq!(bench.lease(2), near(157));
}

#[test]
fn no_client_gets_the_address_of_a_server_or_a_router() {
    let mut bench = Bench::new(
        "[{network: 10.77.0.0/29, ranges: [10.77.0.0-10.77.0.7], router: 10.77.0.2, dns: [10.77.0.4]}]",
    );
    assert_eq!([1, 2, 3].map(|client| bench.lease(client)), [3, 5, 6].map(near));
    let wish = Ask::new(Kind::Discover, 4).with(code::REQUESTED_ADDRESS, &near(2));
    assert_eq!(bench.broadcast(wish), Err(Silence::PoolExhausted));
}

#[test]
fn a_client_is_moved_when_its_address_leaves_the_range() {
    let mut bench = Bench::new(POOL);
    let old = bench.lease(1);
    bench.configure("[{network: 10.77.0.0/24, ranges: [10.77.0.20-10.77.0.29]}]");
    assert_eq!(bench.broadcast(Ask::extend(1, old)).unwrap().kind, "nak");
    assert_eq!(bench.lease(1), near(20));
    // If that ACK was lost, it may still be using the old address.
    bench.configure("[{network: 10.77.0.0/24, ranges: [10.77.0.157-10.77.0.157]}]");
    assert_eq!(bench.broadcast(Ask::new(Kind::Discover, 2)), Err(Silence::PoolExhausted));
    bench.pass(3600);
    assert_eq!(bench.lease(2), old);
}

#[test]
fn a_second_subnet_on_the_link_takes_over_when_the_first_is_full() {
    let mut bench = Bench::new(
        "[{network: 10.77.0.0/24, ranges: [10.77.0.9-10.77.0.9]},
          {network: 10.79.0.0/24, ranges: [10.79.0.9-10.79.0.9]}]",
    );
    bench.interface.networks.push("10.79.0.1/24".parse().unwrap());
    bench.lease(1);
    let offer = bench.broadcast(Ask::new(Kind::Discover, 2)).unwrap();
    assert_eq!((offer.address(), offer.from), ([10, 79, 0, 9], ip("10.79.0.1")));
}

#[test]
fn known_only_ignores_strangers_even_when_they_are_wrong() {
    let own_key = POOL.replace('}', ", known_only: true}");
    for (everywhere, subnets) in [(true, POOL), (false, &own_key)] {
        let mut bench = Bench::new(subnets);
        bench.settings.known_only = everywhere;
        bench.catalog.machines = vec![(mac(1), None)];
        assert_eq!(bench.lease(1), near(157));
        for ask in [Ask::new(Kind::Discover, 2), Ask::reboot(2, [192, 0, 2, 7])] {
            assert_eq!(bench.broadcast(ask), Err(Silence::UnknownMachine));
        }
    }
}

#[test]
fn inform_gives_settings_and_no_lease() {
    let mut bench = Bench::new("[{network: 10.77.0.0/24, dns: [10.0.0.53]}]");
    let ack = bench.unicast("10.77.0.20:68", Ask::new(Kind::Inform, 1).at(near(20))).unwrap();
    assert_eq!((ack.kind, ack.to, ack.address()), ("ack", sent_to("10.77.0.20:68"), [0; 4]));
    assert_eq!(ack.codes(), [code::MESSAGE_TYPE, code::SERVER_ID, code::SUBNET_MASK, code::DNS]);
    assert!(bench.disk.is_empty());
}

#[test]
fn settings_come_in_the_order_that_the_client_asks() {
    let mut bench = Bench::new(
        "[{network: 10.77.0.0/24, ranges: [10.77.0.9-10.77.0.9], router: 10.77.0.2, mtu: 9000,
           dns: [10.0.0.53, 10.0.1.53], ntp: [10.0.0.123], domain: lab.example,
           routes: [{to: 10.229.0.128/25, via: 10.77.0.3}], options: [{code: 224, text: hi}]}]",
    );
    bench.catalog.machines = vec![(mac(1), None)];
    let ask = Ask::new(Kind::Discover, 1).with(code::PARAMETER_LIST, &[224, 121, 3, 1, 42]);
    let offer = bench.broadcast(ask).unwrap();
    assert_eq!(offer.codes()[5..], [1, 224, 121, 3, 42, 6, 12, 15, 26]);
    for (code, value) in [
        (1, &[255, 255, 255, 0][..]),
        (3, &near(2)),
        (6, &[10, 0, 0, 53, 10, 0, 1, 53]),
        (12, b"node1"),
        (15, b"lab.example"),
        (26, &[0x23, 0x28]),
        (42, &[10, 0, 0, 123]),
        (121, &[25, 10, 229, 0, 128, 10, 77, 0, 3, 0, 10, 77, 0, 2]),
        (224, b"hi"),
    ] {
        assert_eq!(offer.option(code).unwrap(), value, "option {code}");
    }
}

#[test]
fn a_long_option_is_split_or_else_left_out_with_a_warning() {
    let text = "x".repeat(600);
    let option = format!(", options: [{{code: 224, text: {text}}}]}}");
    let mut bench = Bench::new(&POOL.replace('}', &option));
    let small = bench.broadcast(Ask::new(Kind::Discover, 1)).unwrap();
    assert!(small.bytes.len() <= 548 && bench.noticed("OptionDropped(224)"));
    let large = bench.broadcast(Ask::new(Kind::Discover, 1).with(code::MAX_SIZE, &[0xff, 0]));
    assert_eq!(large.unwrap().option(224).unwrap(), text.as_bytes());
}

#[test]
fn a_request_may_split_an_option_and_overflow_into_the_header() {
    let mut bench = Bench::new(POOL);
    let ask = Ask::new(Kind::Request, 1)
        .with(code::HOSTNAME, b"caf\xe9")
        .with(code::OVERLOAD, &[3])
        .with(code::SERVER_ID, &US)
        .put(108, &[code::REQUESTED_ADDRESS, 2, 10, 77, code::END])
        .put(44, &[code::REQUESTED_ADDRESS, 2, 0, 158, code::END]);
    assert_eq!(bench.broadcast(ask).unwrap().address(), near(158));
    assert_eq!(bench.disk[&ip("10.77.0.158")].hostname.as_deref(), Some("caf\u{fffd}"));
}

#[test]
fn a_relay_chooses_the_subnet_and_gets_its_option_back_last() {
    let mut bench = Bench::new(WITH_FAR);
    let agent = b"\x01\x04eth7\x02\x03\xff\x00\xff";
    // The relay's own address is the first of the range.
    let address = [10, 78, 0, 2];
    for (ask, kind) in [
        (Ask::new(Kind::Discover, 1), "offer"),
        (Ask::select(1, address), "ack"),
        (Ask::reboot(1, address), "ack"),
        (Ask::extend(1, address), "ack"),
        (Ask::new(Kind::Inform, 1).at(address), "ack"),
        (Ask::reboot(1, near(157)), "nak"),
    ] {
        let ask = ask.via(RELAY).with(code::RELAY_AGENT, agent);
        let reply = bench.unicast("10.77.0.2:67", ask).unwrap();
        assert_eq!((reply.kind, reply.to), (kind, sent_to("10.78.0.1:67")));
        assert_eq!(reply.message().giaddr(), Ipv4Addr::from(RELAY));
        assert_eq!(reply.message().flags().broadcast(), kind == "nak");
        assert_eq!(reply.codes().last(), Some(&code::RELAY_AGENT));
        assert_eq!(reply.option(code::RELAY_AGENT).unwrap(), agent);
    }

    // A renewal comes straight from the client.
    for (client, kind) in [(1, "ack"), (2, "nak")] {
        let reply = bench.unicast("10.78.0.2:68", Ask::extend(client, address)).unwrap();
        assert_eq!((reply.kind, reply.to), (kind, sent_to("10.78.0.2:68")));
    }
    let unknown = Ask::new(Kind::Discover, 1).via([10, 99, 0, 1]);
    assert_eq!(bench.unicast("10.77.0.2:67", unknown), Err(Silence::NoSubnet));
    assert!(bench.noticed("NoSubnet(10.99.0.1)"));
}

#[test]
fn a_relays_option_goes_back_whole_or_not_at_all() {
    let longest = |ask: Ask, code| ask.with(code, &[7; 255]);
    for (parts, echoed) in [(2, Some(510)), (3, None)] {
        let ask = Ask::new(Kind::Discover, 1).via(RELAY).with(code::VENDOR_CLASS, b"HTTPClient");
        let ask = [code::CLIENT_ID, code::CLIENT_UUID].into_iter().fold(ask, longest);
        let ask = std::iter::repeat_n(code::RELAY_AGENT, parts).fold(ask, longest);
        let offer = Bench::new(WITH_FAR).unicast("10.77.0.2:67", ask).unwrap();
        assert_eq!(offer.option(code::RELAY_AGENT).map(|it| it.len()), echoed);
        // With room left for the longest boot URL.
        assert!(offer.bytes.len() + 2 + 128 <= 1472);
    }
}

#[test]
fn an_option_of_the_operators_replaces_even_the_mask() {
    let mut bench = Bench::new(&POOL.replace('}', ", options: [{code: 1, hex: ffffffff}]}"));
    let offer = bench.broadcast(Ask::new(Kind::Discover, 1)).unwrap();
    assert_eq!(offer.option(code::SUBNET_MASK).unwrap(), [255; 4]);
}

#[test]
fn a_relay_may_name_the_link_the_server_and_its_own_port() {
    let mut bench = Bench::new(WITH_FAR);
    let agent = [5, 4, 10, 78, 0, 0, 11, 4, 10, 78, 0, 1, 19, 0];
    let ask = Ask::reboot(1, [10, 78, 0, 5]).with(code::SERVER_ID, &RELAY).via([192, 0, 2, 1]);
    let ack = bench.unicast("192.0.2.1:6767", ask.with(code::RELAY_AGENT, &agent)).unwrap();
    assert_eq!((ack.kind, ack.to), ("ack", sent_to("192.0.2.1:6767")));
    assert_eq!(ack.option(code::SERVER_ID).unwrap(), RELAY);
}

#[test]
fn a_subnet_that_is_selected_through_a_relay_is_confirmed() {
    let ask = Ask::new(Kind::Discover, 1).with(code::SUBNET_SELECTION, &[10, 78, 0, 0]);
    let offer = Bench::new(WITH_FAR).unicast("10.77.0.2:67", ask.clone().via(near(2))).unwrap();
    assert_eq!(offer.address()[..2], [10, 78]);
    assert_eq!(offer.option(code::SUBNET_SELECTION).unwrap(), [10, 78, 0, 0]);

    let local = Bench::new(WITH_FAR).broadcast(ask).unwrap();
    assert_eq!((local.address(), local.option(code::SUBNET_SELECTION)), (near(157), None));
}

#[test]
fn a_machine_on_another_link_than_its_reservation_gets_a_pool_address_and_a_warning() {
    let mut bench = Bench::new(WITH_FAR);
    bench.catalog.machines =
        vec![(mac(1), Some(ip("10.77.0.11"))), (mac(2), Some(ip("10.78.0.11")))];
    assert_eq!((bench.lease(1), bench.noticed("Reservation")), (near(11), false));
    assert_eq!(bench.lease(2), near(157));
    assert!(bench.noticed("ReservationElsewhere(10.78.0.11)"));
}

#[test]
fn a_site_that_has_only_ipv6_is_not_warned_of_each_ipv4_request() {
    let mut bench = Bench::new("[{network: 'fd77::/64'}]");
    assert_eq!(bench.broadcast(Ask::new(Kind::Discover, 1)), Err(Silence::NoSubnet));
    assert!(!bench.noticed("NoSubnet"));
}
