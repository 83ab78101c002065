//! Slips in the data directory that must cost nobody a disk or a running machine.

mod bmcs;
mod json;
mod names;

use crate::support::{Data, PATIENCE, Server, wait_for};

const MAC: &str = "02:00:5e:10:00:0a";
const OTHER_MAC: &str = "02:00:5e:10:00:0b";
/// Both JSON and YAML.
const KEEP: &str = r#"{"profile": "live", "selector": {"mac": "02:00:5e:10:00:0a", "rack": "7"}}"#;

/// Every new machine of rack 7 is installed, unless a narrower group keeps it out.
fn data() -> Data {
    Data::with(&[
        ("profiles/live.yaml", "boot: {kernel: live}\n"),
        ("profiles/wipe.yaml", "boot: {kernel: installer}\nrackboot: {install: true}\n"),
        (
            "groups/rack.yaml",
            "profile: wipe\nselector: {rack: 7}\nrackboot: {auto_install: true}\n",
        ),
    ])
}

/// The kernel that a machine of rack 7 is sent, or else the status.
fn boots(server: &Server, mac: &str) -> String {
    let reply = server.get(&format!("/ipxe?mac={mac}&rack=7"));
    let text = reply.text();
    let kernel = text.lines().find_map(|line| line.strip_prefix("kernel ")?.split(' ').next());
    kernel.map_or_else(|| reply.status.to_string(), String::from)
}

fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    wait_for(what, PATIENCE, || is_so().then_some(()));
}

/// `check` fails, and prints each of `words`.
fn assert_reported(data: &Data, words: &[&str]) {
    let ran = data.cli(&["check"]);
    assert_eq!(ran.code, Some(1), "{}", ran.stdout);
    crate::support::assert_has(&(ran.stdout + &ran.stderr), words);
}
