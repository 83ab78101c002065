//! Redfish: sushy-tools for the standard, and a scripted service for vendors' faults.

mod connections;
mod doctor;
mod media;
mod quirks;
mod readings;
mod refusals;
mod service;
mod tls;

use std::{fs, process::Stdio};

use rcgen::generate_simple_self_signed;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    program,
    site::{Site, with},
};
use crate::support::{PATIENCE, Process, have, http, wait_for};

struct Sushy {
    port: u16,
    _process: Process,
}

impl Sushy {
    fn start(dir: &TempDir, flags: &[&str]) -> Self {
        // Its `--port` takes a zero for no port at all. A change of power takes it a random 1 to
        // 11 seconds, which the last line makes 1.
        let config = format!(
            "SUSHY_EMULATOR_STATE_DIR = {:?}\nSUSHY_EMULATOR_LISTEN_PORT = 0\n\
             import random; random.randint = min\n",
            dir.path()
        );
        fs::write(dir.path().join("conf"), config).unwrap();
        let mut command = program("sushy-emulator");
        command.args(["--fake", "-i", "127.0.0.1", "--config"]).arg(dir.path().join("conf"));
        command
            .args(flags)
            .current_dir(dir)
            .env("TMPDIR", dir.path())
            .env("no_proxy", "127.0.0.1")
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut process = Process(command.spawn().unwrap());
        let port = wait_for("sushy to listen", PATIENCE, || {
            assert_eq!(process.0.try_wait().unwrap(), None, "sushy has stopped");
            process.ports("tcp").pop()
        });
        Self { port, _process: process }
    }

    fn get(&self, path: &str) -> Value {
        http::request(([127, 0, 0, 1], self.port).into(), "GET", path, &[], "").json()
    }

    fn system(&self) -> Value {
        self.get(self.get("/redfish/v1/Systems")["Members"][0]["@odata.id"].as_str().unwrap())
    }
}

fn config(address: &str, options: Value) -> Value {
    with(json!({"address": address, "username": "admin", "password": "password"}), options)
}

#[test]
fn power_and_boot_device_work_on_sushy() {
    if !have(&["sushy-emulator"]) {
        return;
    }
    let dir = TempDir::new().unwrap();
    let sushy = Sushy::start(&dir, &[]);
    let site =
        Site::start([config(&format!("redfish+http://127.0.0.1:{}", sushy.port), json!({}))]);
    for (args, field, expected) in [
        ("bootdev pxe", "/Boot/BootSourceOverrideTarget", "Pxe"),
        ("power on --boot disk", "/PowerState", "On"),
        ("power status", "/Boot/BootSourceOverrideTarget", "Hdd"),
        ("power off", "/PowerState", "Off"),
    ] {
        site.run(&format!("{args} node01")).ok();
        assert_eq!(sushy.system().pointer(field).unwrap(), expected, "{args}");
    }
}

#[test]
fn a_certificate_must_be_signed_or_pinned() {
    if !have(&["sushy-emulator"]) {
        return;
    }
    let dir = TempDir::new().unwrap();
    let own = generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let other = generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    for (name, pem) in [
        ("own", own.cert.pem()),
        ("key", own.signing_key.serialize_pem()),
        ("other", other.cert.pem()),
    ] {
        fs::write(dir.path().join(name), pem).unwrap();
    }
    let sushy = Sushy::start(&dir, &["--ssl-certificate", "own", "--ssl-key", "key"]);
    let [pin, other_pin] = [own, other].map(|it| hex::encode(digest(&SHA256, it.cert.der())));
    let options = [
        json!({"tls_pin": format!("sha256:{pin}")}),
        json!({"tls_ca_file": dir.path().join("own")}),
        json!({}),
        json!({"tls_pin": other_pin}),
        json!({"tls_ca_file": dir.path().join("other")}),
    ];
    for (options, is_trusted) in options.into_iter().zip([true, true, false, false, false]) {
        let site = Site::start([config(&format!("redfish://127.0.0.1:{}", sushy.port), options)]);
        let ran = site.run("power status node01");
        if is_trusted {
            ran.ok();
        } else {
            ran.fails_with(&["certificate is not trusted", &format!("tls_pin: sha256:{pin}")]);
        }
    }
}
