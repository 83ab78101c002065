//! Running a rack from the command line: finding, changing and listing machines.

mod completion;
mod contexts;
mod editing;
mod finding;
mod listings;
mod metadata;
mod sheets;
mod waiting;

use std::fs;

use crate::support::{Data, Ran, Server};

const N1: &str = "# Top of rack 7
macs: [\"02:00:00:00:00:01\", \"02:00:00:00:01:01\"]
ip: 192.0.2.11  # by the door
labels:
  rack: \"7\"
  role: worker # until March
  serial number: S001X
bmc: {address: \"ipmi://127.0.0.1:1\", username: root, password: in-the-file, mac: \"02:00:00:00:02:01\"}
";

/// Two workers, and a controller in another rack.
fn rack() -> Data {
    Data::with(&[
        ("machines/n1.yaml", N1),
        (
            "machines/n2.json",
            r#"{"macs": ["02:00:00:00:00:02"], "ip6": "2001:db8::2", "labels": {"rack": "7", "role": "worker"}}"#,
        ),
        (
            "machines/c1.yaml",
            "macs: [\"02:00:00:00:00:03\"]\nlabels: {rack: \"8\", role: control}\n",
        ),
        ("groups/workers.yaml", "profile: os\nselector: {role: worker}\n"),
        ("groups/controllers.yaml", "profile: os\nselector: {role: control}\n"),
        ("profiles/os.yaml", "boot: {kernel: /assets/kernel}\n"),
        ("assets/kernel", "kernel"),
    ])
}

fn cli(server: &Server, words: &str) -> Ran {
    server.cli(&Vec::from_iter(words.split(' ')))
}

fn file(data: &Data, name: &str) -> String {
    fs::read_to_string(data.path(&format!("machines/{name}"))).unwrap()
}
