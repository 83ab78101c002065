//! `power`, `bootdev` and `machine provision`, through a server.

use std::{
    array,
    net::UdpSocket,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{
    Peer,
    board::{Board, DELL, Quirks},
    lossy::{Relay, roomy_board},
    simulators::Simulator,
    site::Site,
    until,
};
use crate::support::{PATIENCE, assert_has, have};

const GET_STATUS: [u8; 2] = [0, 0x01];
const CHASSIS_CONTROL: [u8; 2] = [0, 0x02];

fn boards<const N: usize>(quirks: Quirks) -> [Board; N] {
    array::from_fn(|_| Board::with(quirks.clone()))
}

/// Its power changes only after `catch_up`.
fn sluggish() -> Quirks {
    Quirks { power_lag: usize::MAX, ..Quirks::default() }
}

fn powers<const N: usize>(boards: &[Board; N]) -> [bool; N] {
    boards.each_ref().map(|board| board.state().on)
}

#[test]
fn machines_are_chosen_by_name_range_mac_or_selector() {
    let boards = boards::<4>(Quirks::default());
    let site = Site::of_boards(&boards);
    assert_eq!(site.run("power on node04").ok(), "node04: powered on\n");
    let output = site.run("power on node[02-04] 5254.0077.0002 --stagger 0").ok();
    assert_has(&output, &["node02: powered on", "node04: already on", "[3/3]"]);
    site.run("power off --selector rack=2 --yes").ok();
    assert_eq!(powers(&boards), [false, true, false, false]);
    assert_eq!(
        site.run("power status node02 node01").ok(),
        "NAME    POWER\nnode02  on\nnode01  off\n"
    );
    let expected = json!([{"machine": "node02", "ok": true, "power": "on", "changed": false, "detail": "already on", "unclean": false, "stop_hook_failed": false, "operation": ""}]);
    assert_eq!(site.run("power on node02 --json").json(), expected);

    for (args, words) in [
        ("power on node[01-05]", "no machine is named \"node05\""),
        ("power on node[04-01]", "counts down"),
        ("power on --selector rack=3", "no machine has the labels"),
        ("power on --selector rack=1,role=none", "no machine has the labels"),
        ("power on --selector rack=1 --selector rack=2", "twice"),
        ("power off node02 --boot pxe", "only with on or cycle"),
    ] {
        site.run(args).refuses(words);
    }
    assert_eq!(powers(&boards), [false, true, false, false]);
    assert!(boards.iter().all(|board| board.state().logins() == 0));
}

#[test]
fn harm_to_several_machines_is_confirmed_first() {
    let boards = boards::<2>(Quirks::default());
    boards.iter().for_each(|board| board.state().on = true);
    let site = Site::of_boards(&boards);
    for command in ["power off", "power cycle", "power soft", "machine provision"] {
        site.run(&format!("{command} node[01-02]"))
            .refuses("2 machines (node01, node02); pass --yes");
    }
    for (answer, status, on) in [("\n", 1, true), ("no\n", 1, true), ("y\n", 0, false)] {
        let mut terminal = site.open("power off -l rack=1");
        terminal.expect("This will power off 2 machines (node01, node02). Go on? [y/N]");
        terminal.press(answer);
        assert_eq!((terminal.exit(), powers(&boards)), (Some(status), [on; 2]));
    }
}

#[test]
fn each_machine_has_its_own_outcome_and_record() {
    let [good, locked] = boards(Quirks::default());
    let stuck = Board::with(sluggish());
    let site = Site::start([
        good.peer.config(json!({})),
        locked.peer.config(json!({"password": "hunter2"})),
        stuck.peer.config(json!({"power_timeout_seconds": 1})),
        Value::Null,
    ]);
    let ran = site.run("power on node[01-04] --stagger 0");
    ran.fails_with(&["3 of 4 machines failed: node02, node03, node04"]);
    assert_has(
        &ran.stdout,
        &[
            "node01: powered on",
            "wrong password",
            "still off after power on",
            "node04: it has no BMC",
        ],
    );
    site.run("power status node02").refuses("wrong password for user \"admin\"");
    let status = site.run("power status -l rack=1 --json").fails("1 of 2 machines failed");
    let status: Value = serde_json::from_str(&status.stdout).unwrap();
    assert_eq!((&status[0]["power"], &status[1]["ok"]), (&json!("on"), &json!(false)));

    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
    let asked = format!("local user {user} asked for power on");
    assert_has(&site.timeline("node01"), &[&asked, "powered on"]);
    assert_has(&site.timeline("node02"), &[&asked, "failed: BMC ipmi://127.0.0.1"]);
    assert!(!site.0.log().contains("hunter2"));
}

#[test]
fn only_so_many_run_at_once_and_an_interrupt_spares_the_rest() {
    let boards = boards::<4>(sluggish());
    let site = Site::of_boards(&boards);
    let mut terminal = site.open("power on node[01-04] --parallel 2 --stagger 0 --timeout 600");
    let polled = |at: usize| boards[at].wait("polling", |it| it.received(GET_STATUS).len() > 4);
    (0..2).for_each(polled);
    assert!(boards[2].state().received(GET_STATUS).is_empty());
    boards[0].catch_up();
    terminal.expect("[1/4] node01: powered on");
    polled(2);

    // Not SIGINT, which every descendant of a shell's background job ignores.
    terminal.signal(Signal::SIGTERM);
    terminal.exit();
    // By the time that it answers another client, the server has seen the first one go.
    site.run("power status node01").ok();
    for board in &boards[1..3] {
        board.catch_up();
        board.wait("the login to close", |it| it.on && it.logins() == 0);
    }
    site.run("power status node01").ok();
    assert!(boards[3].state().received(GET_STATUS).is_empty());
}

#[test]
fn dead_bmcs_delay_no_live_one_and_only_so_many_are_switched_off_at_once() {
    let silent = Vec::from_iter((0..70).map(|_| UdpSocket::bind("127.0.0.1:0").unwrap()));
    // Each would hold its place for ten minutes.
    let dead = silent.iter().map(|socket| {
        Peer::at(socket.local_addr().unwrap().port()).config(json!({"timeout_ms": 60_000}))
    });
    let boards = boards::<3>(Quirks::default());
    let site = Site::start(dead.chain(boards.iter().map(|board| board.peer.config(json!({})))));
    let first = site.open("power off node[01-73] --yes");
    // All of them, or one that is late would find its board switched on below.
    (71..=73).for_each(|node| first.expect(&format!("node{node}: already off")));
    drop(first);

    for board in &boards {
        let mut state = board.state();
        (state.on, state.quirks) = (true, sluggish());
    }
    let mut terminal = site.open("power off node[01-73] --yes --parallel 2 --timeout 600");
    let switched = || boards.iter().filter(|board| !board.state().power_log.is_empty()).count();
    until("two to be switched", || switched() == 2);
    terminal.signal(Signal::SIGTERM);
    terminal.exit();
    site.run("machine list").ok();
    boards.iter().for_each(Board::catch_up);
    site.run("power status node[71-73]").ok();
    assert_eq!(switched(), 2);
}

#[test]
fn dead_bmcs_take_neither_a_place_nor_a_turn_in_the_stagger_of_a_start() {
    let silent = Vec::from_iter((0..3).map(|_| UdpSocket::bind("127.0.0.1:0").unwrap()));
    let dead = silent.iter().map(|socket| {
        Peer::at(socket.local_addr().unwrap().port()).config(json!({"timeout_ms": 600_000}))
    });
    let board = Board::start();
    let site = Site::start(dead.chain([board.peer.config(json!({}))]));
    site.open("power on node[01-04] --parallel 2").expect("node04: powered on");
    site.open("power cycle node[01-04] --yes --stagger 3600").expect("node04: power cycled");
}

#[test]
fn a_refusal_to_switch_on_just_after_an_off_is_waited_out() {
    let boards = boards::<1>(Quirks { refusals: vec![(&[0, 2, 1], 0xd5); 2], ..Quirks::default() });
    boards[0].state().on = true;
    Site::of_boards(&boards).run("power cycle node01").ok();
    assert_eq!(boards[0].state().power_log, ["off", "on"]);
}

/// By a second and a half.
#[track_caller]
fn assert_staggered(boards: &[Board; 3], start: Instant) {
    let mut times = boards.each_ref().map(|board| {
        board.state().commands.iter().find(|it| it.1.starts_with(&CHASSIS_CONTROL)).unwrap().0
            - start
    });
    times.sort();
    assert!(
        times[1] >= Duration::from_millis(1500) && times[2] >= Duration::from_secs(3),
        "{times:?}"
    );
}

#[test]
fn machines_are_not_powered_on_together() {
    let boards = boards::<3>(Quirks::default());
    let site = Site::of_boards(&boards);
    let start = Instant::now();
    site.run("power on node[01-03] --stagger 1.5").ok();
    assert_staggered(&boards, start);
}

#[test]
fn the_servers_stagger_holds_across_orders() {
    let boards = boards::<3>(Quirks::default());
    let data = Site::data(boards.iter().map(|board| board.peer.config(json!({}))));
    let (site, start) = (Site(data.serve(&["--stagger=1.5"])), Instant::now());
    let orders = ["power on node01", "machine provision node02 --no-wait", "power cycle node03"];
    for mut order in orders.map(|order| site.open(order)) {
        assert_eq!(order.exit(), Some(0));
    }
    assert_staggered(&boards, start);
}

#[test]
fn a_machine_is_not_switched_off_until_its_turn_and_a_cancel_ends_its_wait() {
    let boards = boards::<2>(Quirks::default());
    boards[1].state().on = true;
    let bmcs = boards.iter().map(|board| board.peer.config(json!({})));
    let site = Site(Site::data(bmcs).serve(&["--stagger=3600"]));
    site.run("power on node01").ok();
    let order = site.open("machine provision node02 --yes");
    until("the order to be stored", || site.run("operation list").ok().contains("node02"));
    site.run("machine cancel node02").ok();
    order.expect("cancelled");
    assert!(boards[1].state().power_log.is_empty());
}

#[test]
fn machines_that_are_only_waited_for_hold_up_no_others() {
    let data = Site::data([]);
    for number in 0..70 {
        let machine = json!({"macs": [format!("02:00:00:00:00:{number:02}")]});
        data.write(&format!("machines/n{number:02}.json"), machine.to_string());
    }
    // With no BMC there is no power to stagger, and none of them ever boots.
    let site = Site(data.serve(&["--stagger=3600"]));
    site.open("machine provision --all --yes --wait").expect("n69");
    until("the last to be waited for", || {
        site.timeline("n69").contains("start it from the network")
    });
}

#[test]
fn a_machine_that_rests_after_going_off_keeps_its_distance_from_the_next() {
    let boards = boards::<2>(Quirks::default());
    boards[0].state().on = true;
    let site = Site::of_boards(&boards);
    let start = Instant::now();
    site.run("power cycle node[01-02] --yes --stagger 1").ok();
    let last_on = boards.iter().map(|board| {
        board.state().commands.iter().find(|it| it.1 == [0, 0x02, 1]).unwrap().0 - start
    });
    // The first rests for a second, the other starts after one, and a second lies between them.
    assert!(last_on.max().unwrap() >= Duration::from_secs(2));
}

#[test]
fn a_shutdown_that_the_bmc_never_confirmed_is_not_blamed_on_the_system() {
    let mute = Some(CHASSIS_CONTROL);
    let board = Board::with(Quirks { ignores_soft_off: true, mute, ..Quirks::default() });
    board.state().on = true;
    let site = Site::start([board.peer.config(json!({"timeout_ms": 150, "tries": 5}))]);
    site.run("power soft node01 --timeout 1").refuses("the BMC never confirmed the shutdown");
    assert_eq!(board.state().received(CHASSIS_CONTROL).len(), 1);
}

#[test]
fn a_shutdown_that_is_ignored_fails_and_does_not_block_a_forced_off() {
    let board = Board::with(Quirks { ignores_soft_off: true, ..Quirks::default() });
    board.state().on = true;
    let site = Site::start([board.peer.config(json!({}))]);
    site.run("power soft node01 --timeout 1").refuses("still on after a soft shutdown");
    let mut patient = site.open("power soft node01 --timeout 600");
    board.wait("the second request", |state| state.received(CHASSIS_CONTROL).len() == 2);
    site.run("power soft node01").refuses("another stop of it is under way");
    site.run("power off node01").ok();
    assert_eq!(patient.exit(), Some(0));
}

#[test]
fn a_lossy_network_gives_one_cycle_for_each_that_is_asked() {
    let board = roomy_board();
    let relay = Relay::lossy(board.peer, 6);
    board.state().on = true;
    let site = Site::start([relay.peer.config(json!({"timeout_ms": 50, "tries": 25}))]);
    for _ in 0..3 {
        site.run("power cycle node01 --boot disk").ok();
    }
    let state = board.state();
    assert_eq!(
        (&state.power_log, &state.boots),
        (&["off", "on"].repeat(3), &vec![[0xa0, 0x24, 0, 0, 0]; 3])
    );
}

#[test]
fn a_bmc_is_spared_by_one_queue_pacing_and_memory() {
    let board = Board::with(Quirks { suites: vec![3], slots: 1, ..Quirks::default() });
    // No repeats of slow packets to confuse the counts.
    let site = Site::start([board.peer.config(json!({"pacing_ms": 200, "timeout_ms": 60_000}))]);
    let start = Instant::now();
    std::thread::scope(|scope| {
        for mut command in [(); 4].map(|()| site.command("power status node01")) {
            scope.spawn(move || crate::support::run(&mut command).ok());
        }
    });
    assert!(start.elapsed() >= Duration::from_millis(7 * 200));
    assert_eq!(site.run("power status node01 --max-age 3600 --json").json()[0]["power"], "off");
    let state = board.state();
    assert_eq!((&state.offers[..], state.refused_logins), (&[17, 3, 3, 3, 3][..], 0));
}

#[test]
fn the_boot_device_follows_the_vendor_and_the_firmware() {
    let boards = [
        Quirks::default(),
        Quirks::default(),
        Quirks { vendor: DELL, ..Quirks::default() },
        Quirks::default(),
    ]
    .map(Board::with);
    let uefi = || json!({"boot_mode": "uefi"});
    let options = [
        json!({"boot_mode": "bios"}),
        json!({}),
        uefi(),
        json!({"boot_mode": "uefi", "uefi_disk_selector": 8}),
    ];
    let site =
        Site::start(boards.iter().zip(options).map(|(board, options)| board.peer.config(options)));
    for (args, expected) in [
        ("disk", [[0x80, 0x08], [0xa0, 0x24], [0xa0, 0x08], [0xa0, 0x08]]),
        ("pxe --persistent", [[0xc0, 4], [0xe0, 4], [0xe0, 4], [0xe0, 4]]),
        ("clear", [[0; 2]; 4]),
    ] {
        site.run(&format!("bootdev {args} node[01-04]")).ok();
        assert_eq!(boards.each_ref().map(|it| it.state().boot_options[&5][..2].to_vec()), expected);
    }
    boards[0].state().quirks.forgets_boot_device = true;
    site.run("bootdev pxe node01").refuses("accepted boot device 0x04 but reports 0x00");
}

#[test]
fn a_provision_waits_for_each_machine_or_says_that_it_never_came() {
    let boards = boards::<2>(Quirks::default());
    boards[0].state().on = true;
    let site = Site::of_boards(&boards);
    let mut terminal = site.open("machine provision -l rack=1 --yes --wait --stagger 0");
    for number in [1, 2] {
        terminal.expect(&format!("node0{number}  power    powered on"));
        site.0.get(&site.boot(number)).ok();
        terminal.expect(&format!("[{number}/2] node0{number}: reached the config stage"));
    }
    assert_eq!(terminal.exit(), Some(0));
    assert_eq!(boards[0].state().power_log, ["off", "on"]);
    assert!(boards.iter().all(|board| board.state().boots == [[0xa0, 4, 0, 0, 0]]));

    let ran = site
        .run("machine provision node[01-02] -y --wait --timeout 1 --stagger 0 --json")
        .fails("2 of 2 machines failed");
    let last: Value = serde_json::from_str(ran.stdout.lines().last().unwrap()).unwrap();
    assert!(last["ok"] == false && last["detail"].to_string().contains("no request came from it"));
    assert_has(&site.timeline("node01"), &["asked for a provision", "no request came from it"]);
}

#[test]
fn a_provision_names_a_wrong_password_or_a_missing_bmc_in_one_line() {
    let board = Board::start();
    board.state().on = true;
    let [silent, closed] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    // Now the kernel refuses every other sender.
    closed.connect(closed.local_addr().unwrap()).unwrap();
    let peers = [&silent, &closed].map(|it| Peer::at(it.local_addr().unwrap().port()));
    let cases = [
        (board.peer, json!({"password": "hunter2"}), "wrong password for user \"admin\""),
        (peers[0], json!({"timeout_ms": 50}), "no answer; check the address"),
        (peers[1], json!({}), "no answer (Connection refused"),
    ];
    let site = Site::start(cases.iter().map(|(peer, options, _)| peer.config(options.clone())));
    for (number, (peer, _, cause)) in (1..).zip(cases) {
        let (name, port) = (format!("node0{number}"), peer.port);
        let line = format!("cannot provision {name}: BMC ipmi://127.0.0.1:{port}: {cause}");
        for flag in ["--yes", "--wait"] {
            site.run(&format!("machine provision {name} {flag}")).refuses(&line);
        }
        assert_has(&site.timeline(&name), &[cause]);
        assert_eq!(site.0.machine(&name)["armed"], false);
    }
    assert!(board.state().on && !site.0.log().contains("hunter2"));
}

#[test]
fn a_hundred_silent_bmcs_keep_no_other_from_being_asked_for_its_power() {
    let silent = [(); 101].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let peers = silent.iter().map(|it| Peer::at(it.local_addr().unwrap().port()));
    let site = Site::start(peers.map(|peer| peer.config(json!({"timeout_ms": 60_000}))));
    let _command = site.open("power status node[01-101]");
    for bmc in silent {
        bmc.set_read_timeout(Some(PATIENCE)).unwrap();
        assert!(bmc.recv(&mut [0; 64]).is_ok());
    }
}

#[test]
fn a_network_boot_is_judged_by_the_machines_request() {
    let boards = boards::<1>(Quirks::default());
    let site = Site::of_boards(&boards);
    site.run("power on node01 --boot pxe --timeout 1").fails("no request came from it");
    site.run("power on node01 --boot pxe").refuses("it is on already; use cycle");
    let mut terminal = site.open("power cycle node01 --boot pxe");
    terminal.expect("powered on");
    site.boot(1);
    assert_eq!(terminal.exit(), Some(0));
}

#[test]
fn a_plain_provision_waits_for_the_request_of_a_machine_that_it_started() {
    let board = Board::start();
    let site = Site::start([board.peer.config(json!({})), Value::Null]);
    site.run("machine provision node01 --timeout 1").fails("no request came from it");
    let mut terminal = site.open("machine provision node01");
    terminal.expect("powered on");
    site.boot(1);
    terminal.expect("node01  script");
    assert_eq!(terminal.exit(), Some(0));
    assert_has(&site.run("machine provision node01 --no-wait").ok(), &["machine timeline"]);
    assert_has(&site.run("machine provision node02").ok(), &["it has no BMC"]);
}

#[test]
fn a_change_of_power_closes_the_boot() {
    let boards = boards::<1>(Quirks::default());
    let site = Site::of_boards(&boards);
    for (was_on, action, stays_open) in [
        (true, "status", true),
        (true, "on", true),
        (true, "off", false),
        (true, "soft", false),
        (true, "cycle", false),
        (false, "on", false),
    ] {
        boards[0].state().on = was_on;
        let config = site.boot(1);
        site.0.get(&config).ok();
        site.run(&format!("power {action} node01")).ok();
        assert_eq!(site.0.get(&config).status == 200, stays_open, "{action}");
    }
}

#[test]
fn a_provision_that_fails_or_is_switched_off_leaves_nothing_armed() {
    let boards = boards::<1>(Quirks::default());
    let site = Site::of_boards(&boards);
    let is_armed = || site.0.machine("node01")["armed"] == true;
    site.run("machine provision node01 --no-wait").ok();
    site.run("power cycle node01").ok();
    assert!(is_armed());
    site.run("power off node01").ok();
    assert!(!is_armed());
    boards[0].state().quirks.forgets_boot_device = true;
    site.run("machine provision node01").fails("cannot provision node01");
    assert!(!is_armed() && !boards[0].state().on);
}

#[test]
fn it_works_on_openipmi_and_pyghmi() {
    if !have(&["ipmi_sim", "fakebmc", "ipmitool"]) {
        return;
    }
    let bmcs = [Simulator::openipmi(), Simulator::openipmi(), Simulator::pyghmi()];
    let options = [json!({}), json!({"interface": "lan"}), json!({})];
    let site = Site::start(bmcs.iter().zip(options).map(|(bmc, options)| bmc.peer.config(options)));
    for (args, readback, words) in [
        ("power on", "power status", "is on"),
        ("bootdev pxe", "chassis bootparam get 5", "Force PXE"),
        ("power cycle --boot disk", "chassis bootparam get 5", "Hard-Drive"),
        ("power off", "power status", "is off"),
    ] {
        site.run(&format!("{args} node[01-03] --yes --stagger 0")).ok();
        bmcs.iter().for_each(|bmc| {
            assert_has(&bmc.peer.ipmitool(&format!("-C 3 {readback}")).ok(), &[words])
        });
    }
}

mod full {
    use super::*;

    #[test]
    fn a_change_of_power_is_polled_until_it_shows() {
        // A Dell refuses "off" when it is off, and a shared NIC loses the login at each change.
        let dell =
            Quirks { vendor: DELL, refuses_off_when_off: true, power_lag: 2, ..Quirks::default() };
        let switch = |quirks| {
            let board = Board::with(quirks);
            let site = Site::start([board.peer.config(json!({"timeout_ms": 150, "tries": 5}))]);
            for (action, said, on) in [
                ("off", "already off", false),
                ("cycle", "powered on", true),
                ("cycle", "power cycled", true),
                ("soft", "powered off", false),
            ] {
                assert_eq!(
                    site.run(&format!("power {action} node01")).ok(),
                    format!("node01: {said}\n")
                );
                assert_eq!(board.state().on, on);
            }
            assert_eq!(board.state().power_log, ["on", "off", "on", "soft"]);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| switch(dell));
            switch(Quirks { shared_nic: true, ..Quirks::default() });
        });
    }

    #[test]
    fn a_login_that_is_lost_while_the_machine_rests_is_made_again() {
        let board = Board::start();
        board.state().on = true;
        let site = Site::start([board.peer.config(json!({"timeout_ms": 150, "tries": 5}))]);
        for (cycles, flags) in [(1, ""), (2, " --boot disk")] {
            board.state().commands.clear();
            let mut cycle = site.open(&format!("power cycle node01{flags}"));
            board.wait("the off to be seen", |it| it.received(GET_STATUS).len() >= 2);
            board.state().forget_logins();
            assert_eq!(cycle.exit(), Some(0));
            assert_eq!(board.state().power_log, ["off", "on"].repeat(cycles));
        }
    }
}
