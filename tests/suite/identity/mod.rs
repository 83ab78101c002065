//! A machine's identity for life: trust, secrets, and the agent.

mod agent;
pub mod authority;
mod binaries;
mod clones;
mod consumers;
pub mod guest;
mod impostors;
mod kubernetes;
mod lasting;
pub mod node;
mod power;
mod profiles;
mod regrouping;
mod released;
mod revoking;
mod secrets;
pub mod swtpm;
mod tokens;
mod tpm;
pub mod upgrades;
mod verifiers;
mod wire;

use std::fs;

pub use node::Node;
use serde_json::{Value, json};

use crate::support::{Data, PATIENCE, Server, wait_for};

const MAC: &str = "52:54:00:00:00:01";
const BUTANE: &str = "variant: fcos\nversion: 1.4.0\n";

/// `node1` and its group `workers`, whose profile has the agent and these further options.
pub fn data(options: Value) -> Data {
    let data = Data::with(&[
        (
            "machines/node1.yaml",
            "macs: [\"52:54:00:00:00:01\"]\nip: 127.0.0.1\nlabels: {role: worker}\n",
        ),
        ("groups/workers.yaml", "profile: os\nselector: {role: worker}\n"),
        ("ignition/os.bu", BUTANE),
        ("generic/token", "{{.rackboot.token}}"),
        ("assets/kernel", "kernel"),
    ]);
    let mut profile = json!({"ignition_id": "os.bu", "generic_id": "token", "rackboot": options});
    profile["boot"] = json!({"kernel": "/assets/kernel", "args": ["url=${boot_url}"]});
    profile["rackboot"]["agent"] = true.into();
    data.write("profiles/os.json", profile.to_string());
    data
}

fn ticket(server: &Server) -> String {
    crate::server::ticket(server)
}

fn provision(server: &Server) -> String {
    server.cli(&["machine", "provision", "node1"]).ok();
    ticket(server)
}

/// `flags` name its owner.
pub fn put_secret(server: &Server, name: &str, value: &str, flags: &[&str]) {
    let file = server.data.scratch("value");
    fs::write(&file, value).unwrap();
    server.cli(&[&["secret", "put", name, "--file", file.to_str().unwrap()], flags].concat()).ok();
}

fn timeline(server: &Server) -> String {
    server.cli(&["machine", "timeline", "node1"]).ok()
}

pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    wait_for(what, PATIENCE, || is_so().then_some(()));
}

fn until_ready(server: &Server) {
    until("the agent to be ready", || server.machine("node1")["agent"]["ready"] == true);
}

/// Asserts that nothing an operator or a stranger can read holds any of these.
#[track_caller]
fn assert_untold(server: &Server, more: &str, credentials: &[&str]) {
    let shown = ["machine show node1", "machine list", "secret list", "explain node1"]
        .map(|command| server.cli(&Vec::from_iter(command.split(' ').chain(["--json"]))).ok());
    let metadata = server.get(&format!("/metadata?mac={MAC}")).ok();
    let told = [shown.concat(), timeline(server), server.log(), metadata, more.into()].concat();
    for credential in credentials {
        let end = &credential[credential.len().saturating_sub(24)..];
        assert!(!told.contains(end), "{end} is in:\n{told}");
    }
}
