//! The page in Chromium. `tests/clients/browser.py` holds what the user does and sees.

pub mod full {
    use std::{fs, process::Command};

    use serde_json::json;

    use crate::{
        bmc::{
            board::Board,
            site::{Site, mac},
        },
        operations::audit,
        support::{Data, RACKBOOT, Server, find, have, python, run},
        web::{ADMIN, site},
    };

    /// Returns whether it could be run.
    pub fn browse(server: &Server, scenario: &str) -> bool {
        let Some(python) = python("playwright").filter(|_| have(&["chromium"])) else {
            return false;
        };
        let mut command = Command::new(python);
        command
            .args(["-B", "tests/clients/browser.py", scenario, RACKBOOT, &server.url("")])
            .arg(find("chromium").unwrap());
        print!("{}", run(command.env("RACKBOOT_DATA_PATH", server.data.path(""))).ok());
        true
    }

    #[test]
    fn a_user_signs_in_watches_a_boot_and_powers_it_off() {
        let boards = [Board::start(), Board::start()];
        let site = site(&boards, &[]);
        boards[0].print(&format!(
            "\x1b[2J<img src=x onerror=alert(1)>\r\nconfig=/boot/{}/generic\r\n",
            "ab".repeat(24)
        ));
        if browse(&site.0, "boot") {
            assert_eq!(boards[0].state().power_log, ["on", "off"]);
            assert_eq!(boards[1].state().power_log, [""; 0]);
            assert_eq!(
                audit(&site, "web"),
                ["provision", "console", "power off"].map(|it| format!("{it} | node01 | accepted"))
            );
        }
    }

    #[test]
    fn a_user_finds_a_fault_and_adopts_a_machine() {
        let boards = [Board::start()];
        let site = site(&boards, &[]);
        if browse(&site.0, "adopt") {
            let machine = site.0.machine("<i>new #1?")["machine"].take();
            assert_eq!(
                (&machine["macs"], &machine["labels"]),
                (&json!([mac(9)]), &json!({"rack": "<b>9"}))
            );
            assert!(
                !fs::read_to_string(site.0.data.path("machines/<i>new #1?.json"))
                    .unwrap()
                    .contains("hunter2")
            );
        }
    }

    #[test]
    fn another_site_can_neither_frame_the_page_nor_act_through_it() {
        let boards = [Board::start()];
        let site = site(&boards, &[]);
        browse(&site.0, "foreign");
        assert_eq!(boards[0].state().power_log, [""; 0]);
    }

    #[test]
    fn it_suits_a_keyboard_a_phone_and_both_themes() {
        let boards: Vec<_> = (0..32).map(|_| Board::start()).collect();
        let data =
            Data::with(&[("assets/vmlinuz", "a kernel"), ("assets/initrd.img", "an initrd")]);
        run(Command::new("cp").args(["-r", "ignition"]).arg(data.path(""))).ok();
        for (role, kernel) in [("worker", "vmlinuz"), ("gpu", "gpu/vmlinuz")] {
            let group = json!({"selector": {"role": role}, "profile": role, "metadata": {"ssh_authorized_keys": []}});
            let args = ["ignition.config.url=${boot_url}/ignition"];
            let boot = json!({"kernel": format!("/assets/{kernel}"), "initrd": ["/assets/initrd.img"], "args": args});
            data.write(&format!("groups/{role}s.json"), group.to_string());
            data.write(
                &format!("profiles/{role}.json"),
                json!({"boot": boot, "ignition_id": "fedora-coreos.bu"}).to_string(),
            );
        }
        for (number, board) in (1u8..).zip(&boards) {
            let role = match number {
                19 => "gpu",
                30 => "storage",
                _ => "worker",
            };
            let labels = json!({"rack": number.div_ceil(8).to_string(), "role": role});
            let machine = json!({"macs": [mac(number)], "labels": labels, "bmc": board.peer.config(json!({}))});
            data.write(&format!("machines/node{number:02}.json"), machine.to_string());
        }
        browse(&data.serve(&[ADMIN]), "looks");
    }

    #[test]
    fn ten_thousand_machines_are_searched_and_followed_with_a_small_page() {
        let data = Site::data([]);
        for number in 0..10_000u16 {
            let [high, low] = number.to_be_bytes();
            let machine = json!({"macs": [format!("52:54:00:77:{high:02x}:{low:02x}")], "labels": {"rack": (number / 48).to_string()}});
            data.write(&format!("machines/node{number}.json"), machine.to_string());
        }
        // The browser's script boots them all from one address.
        browse(&data.serve(&[ADMIN, "--trust=open"]), "crowd");
    }
}
