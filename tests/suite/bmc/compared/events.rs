//! The event log's entries, clock and files.

use std::fs;

use super::{on_boards, on_openipmi};
use crate::bmc::{board::DELL, simulators::sensor_records};

#[test]
fn supermicro_names_its_memory_slots_and_resets() {
    on_boards(|twins, [_, board]| {
        for event in [
            [0x0c, 0x00, 0x6f, 0xa0, 0x2b, 0x81],
            [0x0c, 0x08, 0x6f, 0xa1, 0x5a, 0x06],
            [0x08, 0xc8, 0x6f, 0x01, 0xff, 0xff],
            [0xd0, 0xff, 0x6f, 0x80, 0x01, 0xff],
            [0xd0, 0xff, 0x6f, 0x80, 0x07, 0xff],
            [0x04, 0x41, 0x01, 0x52, 0x00, 0x05],
        ] {
            board.state().settings.log(&[&[0x20, 0, 4], &event[..]].concat());
        }
        // Boards of each kind, and from each end of the ranges that tell them apart.
        for board_id in [
            0x0006, 0x0624, 0x0628, 0x0637, 0x0703, 0x0720, 0x0726, 0x0734, 0x0853, 0x0908, 0x0923,
            0x0937, 0x094e, 0x0959, 0x1b2b, 0xa711, 0xf280, 0, 0x0842,
        ] {
            board.state().settings.board_id = board_id;
            twins.read(&["sel list"]);
        }
        assert!(twins.ours.ipmi("sel list").ok().contains("Correctable ECC (@DIMMF2(CPU2))"));
        twins.read(&["-v sel list", "-c sel list"]);
        board.state().quirks.vendor = DELL + 1;
        twins.read(&["sel list"]);
    });
}

#[test]
fn single_entries() {
    on_openipmi(|twins| {
        twins.read(&["sel get 1", "sel get 3 5 7", "sel get 8 9", "sel get 0x0b", "!sel get 99 2"]);
        twins.change(&["sel delete 7", "!sel delete 7"], "-c sel list");
        twins.ours.ipmitool("-C 3 sel get 7").fails("not found");
    });
}

#[test]
fn entries_are_added_and_deleted_and_the_clock_is_set() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("events").display().to_string();
    let text = "# Two events.\n0x4 0x2 0x60 0x1 0x52 0x0 0x0 # low\n\n4 5 0x73 0xef 0 0xff 0xff\n";
    fs::write(&file, text).unwrap();
    on_boards(|twins, boards| {
        boards.iter().for_each(|board| board.state().settings.records = sensor_records());
        twins.read(&["sel time get"]);
        twins
            .change(&["sel time set 03/04/27^05:06:07", "!sel time set yesterday"], "sel time get");
        let (add, raise) = (format!("sel add {file}"), format!("event file {file}"));
        twins.change(&["event 1", "event 2", "event 3", &add, &raise], "-v sel list");
        twins.change(&["sel delete 2", "sel delete 1 0x4", "!sel delete 3 2 5"], "sel list");
        twins.write("sel save");
        twins.ours.ipmi("sel time set 03/04/2028^05:06:07").ok();
        assert_eq!(twins.ours.ipmitool("-C 3 sel time get").ok(), "03/04/28 05:06:07 UTC\n");

        let before = boards[1].state().settings.events.len();
        fs::write(&file, format!("{text}4 5 6\n")).unwrap();
        twins.ours.ipmi(&add).refuses("events:5: an event has seven bytes");
        assert_eq!(boards[1].state().settings.events.len(), before);
    });
}

#[test]
fn raw_files() {
    on_openipmi(|twins| {
        let file = twins.write("sel writeraw");
        twins.read(&[&format!("sel readraw {file}"), &format!("sel ereadraw {file}")]);
    });
}
