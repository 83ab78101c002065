//! What real BMCs are reported to do, as `rackboot ipmi` meets it.

use std::fs::File;

use super::{
    Peer,
    board::{Board, DELL, Quirks},
};

const SET_BOOT_OPTIONS: [u8; 2] = [0, 0x08];
const CHASSIS_CONTROL: [u8; 2] = [0, 0x02];

fn flags_after(board: &Board, args: &str) -> Vec<u8> {
    board.peer.ipmi(&format!("chassis bootdev {args}")).ok();
    board.state().boot_options[&5].clone()
}

#[test]
fn boot_options_combine_in_either_order() {
    let board = Board::start();
    for (args, first) in [
        ("pxe", 0x80),
        ("pxe options=persistent", 0xc0),
        ("pxe options=efiboot", 0xa0),
        ("pxe options=efiboot,persistent", 0xe0),
        ("pxe options=persistent,efiboot", 0xe0),
        ("pxe options=persistent options=efiboot", 0xe0),
    ] {
        assert_eq!(flags_after(&board, args), [first, 4, 0, 0, 0], "{args}");
    }
    assert_eq!(flags_after(&board, "clear"), [0; 5]);
}

#[test]
fn only_supermicros_uefi_gets_its_own_disk_selector() {
    let board = Board::start();
    assert_eq!(flags_after(&board, "disk")[1], 0x08);
    assert_eq!(flags_after(&board, "disk options=efiboot")[1], 0x24);
    assert_eq!(board.peer.ipmi("--json chassis bootparam get 5").json()["device"], "disk");
    assert_eq!(flags_after(&board, "disk options=efiboot --uefi-disk-selector 8")[1], 0x08);

    let board = Board::with(Quirks { vendor: DELL, ..Quirks::default() });
    assert_eq!(flags_after(&board, "disk options=efiboot")[1], 0x08);
    assert_eq!(flags_after(&board, "remote-media options=efiboot")[1], 0x24);
    assert_eq!(board.peer.ipmi("--json chassis bootparam get 5").json()["device"], "remote-media");
}

#[test]
fn the_boot_timer_is_stopped_first_where_there_is_one() {
    for lacks_boot_timer in [false, true] {
        let board = Board::with(Quirks { lacks_boot_timer, ..Quirks::default() });
        assert_eq!(flags_after(&board, "pxe")[1], 4);
        assert_eq!(board.state().received(SET_BOOT_OPTIONS)[0], [3, 0x08]);
    }
}

#[test]
fn bootparam_chooses_what_clears_the_override() {
    let board = Board::start();
    board.peer.ipmi("chassis bootparam set bootflag force_pxe options=no-timeout,no-PEF").ok();
    assert_eq!(board.state().boot_options[&3], [0x18]);
}

#[test]
fn a_boot_device_that_is_not_kept_is_a_failure() {
    let board = Board::with(Quirks { forgets_boot_device: true, ..Quirks::default() });
    board.peer.ipmi("chassis bootdev pxe").refuses("accepted boot device 0x04 but reports 0x00");
}

#[test]
fn restarting_a_machine_that_is_off_turns_it_on() {
    let board = Board::with(Quirks { refuses_off_when_off: true, ..Quirks::default() });
    for verb in ["off", "cycle", "cycle", "off", "off", "reset", "reset"] {
        board.peer.ipmi(&format!("power {verb}")).ok();
    }
    assert_eq!(board.state().power_log, ["on", "cycle", "off", "on", "reset"]);
}

#[test]
fn a_cycle_whose_reply_is_lost_is_not_sent_again() {
    for verb in ["cycle", "reset"] {
        let board = Board::with(Quirks { mute: Some(CHASSIS_CONTROL), ..Quirks::default() });
        board.state().on = true;
        board.peer.ipmi(&format!("-N 0.3 power {verb}")).refuses("it may have run");
        assert_eq!(board.state().power_log, [verb]);
    }
}

#[test]
fn a_raw_command_that_may_reset_something_else_is_not_sent_again() {
    // A power cycle for another controller, and PICMG's cold reset of a blade.
    for (command, data) in [([6, 0x34], "0x40 0x82 0 0x7e 0x20 0 2 2 0xdc"), ([0x2c, 4], "0 1 0")] {
        let board = Board::with(Quirks { mute: Some(command), ..Quirks::default() });
        let [netfn, number] = command;
        board.peer.ipmi(&format!("-N 0.2 raw {netfn} {number} {data}")).refuses("it may have run");
        assert_eq!(board.state().received(command).len(), 1);
    }
}

#[test]
fn a_busy_bmc_is_waited_for() {
    let board = Board::with(Quirks { busy: [0xc0, 0xc3, 0xc4, 0xd2].into(), ..Quirks::default() });
    board.peer.ipmi("power on").ok();
    assert_eq!(board.state().power_log, ["on"]);
    board.state().quirks.busy = [0xc0; 9].into();
    board.peer.ipmi("--busy-wait 0 power status").refuses("Node busy");
    board.state().quirks.busy = [0xc3, 0xc3].into();
    board.peer.ipmi("-N 60 power soft").refuses("it may have run");
    assert_eq!(board.state().quirks.busy, [0xc3]);
}

#[test]
fn busy_or_forbidden_is_not_taken_for_an_answer() {
    let board = Board::with(Quirks { cuts_passwords: true, ..Quirks::default() });
    for (code, advice) in [(0xc0, "try again later"), (0xd4, "a higher privilege level")] {
        board.state().quirks.refusals = vec![(&[6, 0x42], code)];
        board.peer.ipmi("--busy-wait 0 lan print").refuses(advice);
    }
    // The test of user 3's password, in its 20-byte form.
    board.state().quirks.refusals = vec![(&[6, 0x47, 0x83, 3], 0xc0)];
    board.peer.ipmi("user set password 3 twenty-bytes-exactly").refuses("does not recognise it");
}

#[test]
fn a_new_user_can_log_in_with_a_password_that_was_not_cut() {
    let board = Board::start();
    for args in [
        "user set name 3 deploy",
        "user set password 3 seventeen-bytes!!",
        "user enable 3",
        "channel setaccess 1 3 ipmi=on privilege=4",
    ] {
        board.peer.ipmi(args).ok();
    }
    assert_eq!(board.state().users[2].access, 0x14);
    let deploy = Peer { user: "deploy", password: "seventeen-bytes!!", ..board.peer };
    deploy.ipmi("user set password 3 twenty-one-bytes-long").refuses("longer than 20 bytes");
    deploy.ipmi("user set password 3 eighteen-bytes-now 16").refuses("longer than 16 bytes");
    deploy.ipmi("power on").ok();

    board.state().quirks.cuts_passwords = true;
    deploy.ipmi("user set password 3 twenty-bytes-exactly").refuses("does not recognise it");
}

#[test]
fn a_random_password_has_sixteen_bytes_and_is_printed_before_it_is_set() {
    let board = Board::start();
    let args = "user set random-password 3";
    let password = || String::from_utf8(board.state().users[2].password.clone()).unwrap();
    let first = board.peer.ipmi(args).ok();
    assert_eq!((first.trim_end(), first.len()), (&*password(), 17));
    let second = board.peer.ipmi(&format!("--json {args}")).json();
    assert!(second["password"] == password() && password() != first.trim_end());

    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = board.peer.ipmi_command(args).stdout(full).output().unwrap();
    assert!(!output.status.success() && second["password"] == password());

    board.state().quirks.mute = Some([6, 0x47]);
    let unanswered = board.peer.ipmi(&format!("-N 0.3 {args}")).fails("no answer");
    assert_eq!(unanswered.stdout.trim_end(), password());
}
