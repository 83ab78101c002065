//! `doctor --machine`, over IPMI.

use serde_json::json;

use super::{
    board::{Board, Quirks},
    simulators::Simulator,
    site::Site,
};
use crate::support::{assert_has, have};

const OWN_MAC: [u8; 6] = [0x52, 0x54, 0, 0x77, 0, 1];

#[test]
fn it_only_reads_and_its_report_holds_no_secret() {
    let board = Board::start();
    board.state().users[1].password = b"Tr0ub4dor".into();
    board.state().settings.host_mac = Some(OWN_MAC);
    let site = Site::start([board.peer.config(json!({"password": "Tr0ub4dor", "tries": 5}))]);
    site.run("bootdev pxe node01").ok();
    board.state().commands.clear();

    let report = site.run("doctor --machine node01").ok();
    assert_has(
        &report,
        &[
            "ipmi://, tries=5",
            "IPMI 2.0 with cipher suite 17",
            "the machine is off",
            "the next boot is from the network, in UEFI mode",
            "the maker is Supermicro",
            "this machine has 1 of the 1",
            "Serial-over-LAN is on, and its rate in kbit/s is 57.6",
            "nothing was changed",
        ],
    );
    let report = report + &site.run("doctor --machine node01 --json").ok();
    assert!(!report.contains("Tr0ub4dor") && !report.contains("127.0.0.1"), "{report}");
    // Chassis Control, Set System Boot Options, Set SOL Configuration and Activate Payload.
    for change in [[0, 0x02], [0, 0x08], [0x0c, 0x21], [6, 0x48]] {
        assert!(board.state().received(change).is_empty(), "{change:x?}");
    }
    board.wait("its logins to be closed", |state| state.logins() == 0);
}

#[test]
fn each_fault_is_named_and_then_nothing_is_restarted() {
    type Fault = fn(&Board);
    let cases: [(Fault, _, _); 4] = [
        (|_| (), json!({"password": "wrong"}), "wrong password"),
        (|_| (), json!({"privilege": "user"}), "may not switch it"),
        (
            |it| it.state().quirks.refusals.push((&[0, 0x09], 0xc1)),
            json!({}),
            "Get System Boot Options failed",
        ),
        (
            |it| it.state().settings.host_mac = Some([0x0c, 0xc4, 0x7a, 1, 2, 3]),
            json!({}),
            "may restart another server",
        ),
    ];
    for (fault, options, words) in cases {
        let board = Board::start();
        let site = Site::start([board.peer.config(options)]);
        fault(&board);
        let ran = site.run("doctor --machine node01 --restart disk");
        assert_eq!(ran.code, Some(1), "{ran:?}");
        assert_has(&ran.stdout, &[words, "it was not tried"]);
        assert!(board.state().power_log.is_empty() && board.state().wrong_passwords <= 1);
    }
}

#[test]
fn a_restart_tries_the_power_and_the_boot_device() {
    let boards = [false, true]
        .map(|it| Board::with(Quirks { forgets_boot_device: it, ..Quirks::default() }));
    let site = Site::of_boards(&boards);
    boards[0].state().on = true;
    boards[0].state().settings.sol[1] = vec![0];
    let report = site.run("doctor --machine node01 --restart disk").ok();
    assert_has(
        &report,
        &["Serial-over-LAN is off", "powered off", "from the disk", "power cycled"],
    );
    assert_eq!(boards[0].state().power_log, ["off", "on"]);
    assert_has(&site.run("audit").ok(), &["cycle"]);

    let ran = site.run("doctor --machine node02 --restart disk");
    assert_eq!(ran.code, Some(1), "{ran:?}");
    assert_has(&ran.stdout, &["it accepted boot device"]);
}

#[test]
fn it_takes_one_known_machine() {
    let boards = [Board::start(), Board::start()];
    let site = Site::of_boards(&boards);
    for name in ["node03", "node*", "node[01-02]"] {
        site.run(&format!("doctor --machine {name} --restart disk")).fails_with(&[name]);
    }
    assert_eq!(site.run("doctor --restart disk").code, Some(2));
    assert!(boards.iter().all(|board| board.state().power_log.is_empty()));
}

#[test]
fn it_reads_openipmi_in_both_versions_of_ipmi() {
    if !have(&["ipmi_sim"]) {
        return;
    }
    for (interface, login) in [("lan", "IPMI 1.5"), ("lanplus", "cipher suite 3")] {
        let bmc = Simulator::openipmi();
        let site = Site::start([bmc.peer.config(json!({"interface": interface}))]);
        assert_has(&site.run("doctor --machine node01").ok(), &[login, "the machine is off"]);
    }
}
