//! Every action of the page, by each hand and at each width. `tests/clients/day.py` holds the steps.

mod full {
    use std::{
        sync::atomic::{AtomicBool, Ordering},
        thread,
        time::Duration,
    };

    use serde_json::json;

    use crate::{
        bmc::{
            board::Board,
            site::{Site, mac},
        },
        disks::played,
        web::{ADMIN, browser::full::browse},
    };

    /// Plays a login prompt on the console, until the keys of the scenario have come.
    fn answer_console(board: &Board, has_ended: &AtomicBool) {
        while !has_ended.load(Ordering::Relaxed) {
            if board.state().typed == b"root/\r\x1b[A\x03\x1b" {
                return board.print(&format!("\r\n{:>70}", "heard it all"));
            }
            // The page sees only what is printed after it has joined.
            if board.state().has_console() && board.state().printed.is_empty() {
                board.print("\r\x1b[32mlogin:\x1b[0m ");
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn day(manner: &str) {
        let boards = [(); 5].map(|()| Board::start());
        let data = Site::data([]);
        played::publish(&data);
        let boot = json!({"kernel": "/assets/vmlinuz", "args": ["config=${boot_url}/generic"]});
        let options = json!({"install": true, "agent": true, "disk": "/dev/sda"});
        data.write("generic/installer", "{{.rackboot.disk}}");
        data.write(
            "profiles/install.json",
            json!({"boot": boot, "generic_id": "installer", "rackboot": options}).to_string(),
        );
        data.write(
            "groups/install.json",
            r#"{"profile": "install", "selector": {"system": "install"}}"#,
        );
        for number in 1..=200u8 {
            let bmc = boards[..4].get(usize::from(number) - 1).map(|it| it.peer.config(json!({})));
            let rack = if bmc.is_some() { 1 } else { 2 + (number - 5) / 28 };
            let machine =
                json!({"macs": [mac(number)], "labels": {"rack": rack.to_string()}, "bmc": bmc});
            data.write(&format!("machines/node{number:02}.json"), machine.to_string());
        }
        let (server, has_ended) = (data.serve(&[ADMIN]), AtomicBool::new(false));
        thread::scope(|scope| {
            let browser =
                scope.spawn(|| browse(&server, &format!("day {manner} {}", boards[4].peer.port)));
            scope.spawn(|| answer_console(&boards[0], &has_ended));
            let outcome = browser.join();
            has_ended.store(true, Ordering::Relaxed);
            if outcome.unwrap() {
                assert_eq!(boards[3].state().power_log, ["on"]);
                assert_eq!(boards[4].state().power_log, [""; 0]);
            }
        });
    }

    #[test]
    fn by_mouse_on_a_desktop() {
        day("mouse 1280");
    }

    #[test]
    fn by_keyboard_on_a_desktop() {
        day("keyboard 1280");
    }

    #[test]
    fn by_mouse_on_a_phone() {
        day("mouse 360");
    }

    #[test]
    fn by_keyboard_on_a_phone() {
        day("keyboard 360");
    }
}
