//! A laptop that needs no flags.

use std::{os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use super::*;
use crate::support::{RACKBOOT, assert_has, grpc::RPC, run};

struct Laptop(PathBuf);

impl Laptop {
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(RACKBOOT);
        command.env_clear().env("HOME", &self.0).current_dir(&self.0).args(words.split(' '));
        command
    }

    fn run(&self, words: &str) -> Ran {
        run(&mut self.command(words))
    }

    fn issue(&self, server: &Server, file: &str, flags: &str) -> Ran {
        cli(server, &format!("cert issue me --context-file {}{flags}", self.0.join(file).display()))
    }

    fn names(&self, flags: &str) -> String {
        self.run(&format!("machine list -c name --no-heading{flags}")).ok()
    }
}

#[test]
fn one_file_makes_a_context_and_commands_go_to_no_other_rack_unasked() {
    let lab = rack().serve(&[RPC]);
    let other = Data::with(&[("machines/far.yaml", "macs: [020000000a01]")]).serve(&[RPC]);
    let laptop = Laptop(lab.data.scratch("laptop"));
    let said = laptop.issue(&lab, "lab.json", " --role read-only").ok();
    assert_has(&said, &[&format!("as read-only at {}", lab.address("gRPC"))]);
    assert_has(&laptop.run("context add lab.json --name lab").ok(), &["commands now go there"]);
    for path in ["lab.json", ".config/rackboot/contexts/lab.json"] {
        assert_eq!(laptop.0.join(path).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    fs::remove_file(laptop.0.join("lab.json")).unwrap();
    assert_eq!(laptop.names(""), "c1\nn1\nn2\n");
    laptop.run("machine label n1 a=b").fails_with(&["admin"]);

    laptop.issue(&other, "far.json", " --endpoint 127.0.0.1:1").ok();
    laptop.run("context add far.json --name lab").fails_with(&["exists"]);
    assert_has(&laptop.run("context add far.json --name far").ok(), &["context use far"]);
    assert_eq!(laptop.run("machine list --context far").code, Some(4));
    let moved =
        format!("context add far.json --name far --force --endpoint {}", other.address("gRPC"));
    laptop.run(&moved).ok();
    assert_eq!([laptop.names(""), laptop.names(" --context far")], ["c1\nn1\nn2\n", "far\n"]);
    assert_eq!(laptop.names(&format!(" --data-path {}", other.data.path("").display())), "far\n");
    laptop.run("machine list --context far --endpoint a:1").fails_with(&["both a context and"]);
    let listed = laptop.run("context list --json").json();
    assert_eq!(
        [&listed[1]["name"], &listed[1]["role"], &listed[0]["user"]],
        ["lab", "read-only", "me"]
    );
    assert!(listed[1]["current"] == true && !listed.to_string().contains("PRIVATE"));

    // In a running server's own directory, either could be meant. `check` reads the files.
    other.data.write("profiles/bad.yaml", "bogus: 1");
    let beside = |words| run(laptop.command(words).current_dir(other.data.path("")));
    beside("power off n1").fails_with(&["a server runs here", "--context lab"]);
    assert_has(&beside("check").stdout, &["profiles/bad.yaml"]);

    laptop.run("context use far").ok();
    assert_eq!(laptop.names(""), "far\n");
    laptop.run("context remove far").ok();
    assert_eq!(laptop.run("context list --json").json()[0]["current"], false);
}

#[test]
fn what_is_no_context_is_refused_and_no_key_is_shown() {
    let server = rack().serve(&[]);
    let laptop = Laptop(server.data.scratch("laptop"));
    laptop.issue(&server, "a.json", "").fails_with(&["--rpc-address", "--endpoint HOST:PORT"]);
    laptop.issue(&server, "a.json", " --endpoint a.test").fails_with(&["--endpoint is wrong"]);
    assert_eq!(cli(&server, "cert list --json").ok(), "[]\n");
    laptop.issue(&server, "a.json", " --endpoint a.test:8081").ok();
    laptop.issue(&server, "a.json", " --endpoint a.test:8081").fails_with(&["exists", "--force"]);
    let whole = fs::read_to_string(laptop.0.join("a.json")).unwrap();
    fs::write(laptop.0.join("cut.json"), &whole[..whole.len() - 20]).unwrap();
    let refused = laptop.run("context add cut.json");
    refused.fails_with(&["cut.json", "is damaged"]);
    assert!(!refused.stderr.contains("PRIVATE"));
    laptop.run("context add a.json --name ../a").fails_with(&["cannot name a context"]);
    laptop.run("context use absent").fails_with(&["no context named \"absent\""]);
    fs::write(laptop.0.join("mailed.json"), format!("\u{feff}{}", whole.replace('\n', "\r\n")))
        .unwrap();
    assert_has(&laptop.run("context add mailed.json").ok(), &["context a.test for a.test:8081"]);
}
