//! Inspecting, selecting, imaging and erasing disks.

mod bmc_only;
mod erasing;
mod guests;
mod images;
mod inspection;
pub mod played;
mod selectors;

use std::{path::PathBuf, process::Command};

use serde_json::{Value, json};

use self::played::{Ramdisk, disk, publish};
use crate::{
    bmc::site::{mac, with},
    orders::{
        assert_fields,
        rack::{Plan, Rack, Served, name},
    },
    support::{assert_has, run},
};

/// The cached directory of a part that `tests/rack/ramdisk` builds.
pub fn part(name: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rack/ramdisk");
    run(Command::new(script).arg(name)).ok().trim_end().into()
}

/// Machines with no BMC, whose ramdisks a test plays.
fn rack_of(machines: u8) -> Rack {
    with_ramdisk(Plan::machines(machines))
}

fn with_ramdisk(plan: Plan) -> Rack {
    let rack = plan.start();
    publish(&rack.server().data);
    rack
}

/// A small NVMe disk, a large SATA one with data, and a USB stick.
fn three_disks() -> Value {
    let data = json!({"rotational": true, "contents": [{"kind": "xfs", "label": "data"}]});
    json!([disk("nvme0n1", "N1", 480), with(disk("sda", "S1", 8000), data), disk("sdb", "U1", 16)])
}

impl Rack {
    /// Gives an order, such as `inspect`, and boots the machine into the ramdisk.
    #[track_caller]
    fn order(&self, verb: &str, number: u8, flags: &str) -> Ramdisk {
        let words = format!("machine {verb} {} --no-wait --stagger 0 {flags}", name(number));
        self.run(words.trim_end()).ok();
        self.ramdisk(number)
    }

    #[track_caller]
    fn ramdisk(&self, number: u8) -> Ramdisk {
        let script = self.by_mac("ipxe", number).ok();
        let ramdisk = Ramdisk::of_script(self.server().address("HTTP"), &script);
        ramdisk.unwrap_or_else(|| panic!("it is not the ramdisk: {script}"))
    }

    fn inspect(&self, number: u8, disks: Value) {
        self.order("inspect", number, "").inspect(json!({"storage": {"disks": disks}}));
    }

    /// Asserts that the latest operation failed, in these words.
    #[track_caller]
    fn assert_failed(&self, number: u8, words: &[&str]) {
        let operation = self.operation(number);
        assert_eq!(operation["state"], "failed", "{operation:#}");
        assert_has(operation["reason"].as_str().unwrap(), words);
    }

    /// Asserts that an order is refused, in these words.
    #[track_caller]
    fn assert_refused(&self, command: &str, words: &[&str]) {
        let ran = self.run(command);
        assert_eq!(ran.code, Some(1), "{ran:?}");
        assert_has(&(ran.stdout + &ran.stderr), words);
    }
}
