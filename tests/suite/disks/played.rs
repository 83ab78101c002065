//! The ramdisk's side of an operation, with no guest and no disk.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::support::{Data, PATIENCE, Reply, http, wait_for};

/// What `assets fetch ramdisk` would leave.
pub fn publish(data: &Data) {
    data.write("assets/ramdisk/vmlinuz", "a kernel");
    data.write("assets/ramdisk/initrd.img", "its drivers");
}

/// The first letter of its serial number gives its bus.
pub fn disk(name: &str, serial: &str, gigabytes: u64) -> Value {
    let bus = match &serial[..1] {
        "N" => "nvme",
        "U" => "usb",
        _ => "sata",
    };
    json!({
        "name": name, "serial": serial, "bus": bus, "size_bytes": gigabytes * 1_000_000_000,
        "sector_bytes": 512, "paths": [format!("/dev/disk/by-id/{bus}-{serial}")],
    })
}

pub struct Ramdisk {
    server: SocketAddr,
    pub ticket: String,
}

impl Ramdisk {
    /// `None` if the script boots something else.
    pub fn of_script(server: SocketAddr, script: &str) -> Option<Self> {
        let url = script.split_once("rackboot.ramdisk=")?.1.split_whitespace().next()?;
        Some(Self { server, ticket: url[url.find("/boot/").or(url.find("/unknown/"))?..].into() })
    }

    pub fn get(&self, path: &str) -> Reply {
        http::request(self.server, "GET", &format!("{}/{path}", self.ticket), &[], "")
    }

    pub fn post(&self, report: &Value) -> Reply {
        let target = format!("{}/ramdisk", self.ticket);
        http::request(self.server, "POST", &target, &[], &report.to_string())
    }

    #[track_caller]
    pub fn say(&self, report: Value) -> Value {
        serde_json::from_str(&self.post(&report).ok()).unwrap()
    }

    #[track_caller]
    pub fn inspect(&self, hardware: Value) {
        assert_eq!(self.say(json!("started"))["begin"]["inspects"], true);
        assert_eq!(self.say(json!({"inspected": hardware})), "stop");
    }

    /// Lists its disks, and returns what it is told to do with them.
    #[track_caller]
    pub fn find(&self, disks: Value) -> Value {
        self.find_in(json!({"disks": disks}))
    }

    #[track_caller]
    pub fn find_in(&self, storage: Value) -> Value {
        assert_eq!(self.say(json!("started"))["begin"]["inspects"], false);
        let found = json!({"found": {"storage": storage, "is_uefi": true}});
        wait_for("the server to be ready", PATIENCE, || {
            Some(self.say(found.clone())).filter(|answer| answer != "wait")
        })
    }

    /// Goes as far as the first write, and returns what it was told.
    #[track_caller]
    pub fn begin(&self, disks: Value) -> Value {
        let told = self.find(disks);
        assert_eq!(self.say(json!("ready")), "go_on", "after {told}");
        told
    }

    #[track_caller]
    pub fn finish(&self) {
        assert_eq!(self.say(json!({"done": []})), "stop");
    }

    /// A whole erase. Returns the serial numbers of the disks that it was told to erase.
    #[track_caller]
    pub fn erase(&self, disks: Value) -> Vec<String> {
        let told = self.begin(disks);
        let chosen = told["erase"]["disks"].as_array().unwrap();
        for disk in chosen {
            self.say(json!({"erased": {"disk": disk, "method": "metadata"}}));
        }
        self.finish();
        chosen.iter().map(|disk| disk["serial"].as_str().unwrap().into()).collect()
    }
}
