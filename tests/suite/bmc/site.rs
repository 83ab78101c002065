//! A server whose machines have BMCs.

use std::process::Command;

use serde_json::{Value, json};

use super::{Peer, Terminal, board::Board};
use crate::support::{Data, Ran, Server, run};

const PROFILE: &str = r#"{"boot": {"kernel": "/assets/vmlinuz", "args": ["config=${boot_url}/generic"]}, "generic_id": "token"}"#;

pub struct Site(pub Server);

impl Peer {
    /// The `bmc` section of a machine's file, with `options` added.
    pub fn config(self, options: Value) -> Value {
        let address = format!("ipmi://127.0.0.1:{}", self.port);
        with(json!({"address": address, "username": self.user, "password": self.password}), options)
    }
}

pub fn with(mut config: Value, options: Value) -> Value {
    config.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    config
}

impl Site {
    pub fn of_boards(boards: &[Board]) -> Self {
        Self::start(boards.iter().map(|board| board.peer.config(json!({}))))
    }

    /// Declares node01, node02 and so on. The first two are in rack 1, and the next two in rack 2.
    pub fn start(bmcs: impl IntoIterator<Item = Value>) -> Self {
        Self(Self::data(bmcs).serve(&[]))
    }

    pub fn data(bmcs: impl IntoIterator<Item = Value>) -> Data {
        let data = Data::with(&[
            ("groups/all.json", r#"{"profile": "live"}"#),
            ("profiles/live.json", PROFILE),
            ("generic/token", "{{.rackboot.token}}"),
            ("assets/vmlinuz", "a kernel"),
        ]);
        for (number, bmc) in (1u8..).zip(bmcs) {
            let labels = json!({"rack": number.div_ceil(2).to_string()});
            let ip = format!("127.0.0.{number}");
            let machine = json!({"macs": [mac(number)], "ip": ip, "labels": labels, "bmc": bmc});
            data.write(&format!("machines/node{number:02}.json"), machine.to_string());
        }
        data
    }

    pub fn command(&self, args: &str) -> Command {
        self.0.data.command(&args.split(' ').collect::<Vec<_>>())
    }

    pub fn run(&self, args: &str) -> Ran {
        run(&mut self.command(args))
    }

    pub fn open(&self, args: &str) -> Terminal {
        Terminal::open(self.command(args))
    }

    pub fn timeline(&self, name: &str) -> String {
        self.run(&format!("machine timeline {name}")).ok()
    }

    /// Asks for the script as a machine would, and returns the path of that boot's config.
    pub fn boot(&self, number: u8) -> String {
        let script = self.0.get(&format!("/ipxe?mac={}", mac(number))).ok();
        script[script.find("/boot/").unwrap()..].split_whitespace().next().unwrap().to_owned()
    }
}

pub fn mac(number: u8) -> String {
    format!("52:54:00:77:00:{number:02x}")
}
