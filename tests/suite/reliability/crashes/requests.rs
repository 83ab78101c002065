//! Clients whose every request stands alone: puts, boots, automatic installs and leases.

use std::{collections::BTreeMap, fs, net::Ipv4Addr};

use serde_json::json;

use super::{Client, ask};
use crate::{
    reliability::clients::{self, Nic, ticket_of},
    support::{Data, Server, run},
};

/// Replaces a group whose machine would otherwise get the catch-all.
#[derive(Default)]
pub struct Puts {
    stored: u64,
    sent: u64,
}

impl Client for Puts {
    fn act(&mut self, data: &Data) -> Option<()> {
        self.sent += 1;
        let file = data.scratch("put.json");
        let metadata = json!({"version": self.sent.to_string(), "zz": "x".repeat(20_000)});
        fs::write(
            &file,
            json!({"profile": "live", "selector": {"put": "yes"}, "metadata": metadata})
                .to_string(),
        )
        .unwrap();
        let mut put = data.command(&["group", "put", file.to_str().unwrap(), "--state-path"]);
        // With no data directory named, it cannot fall back on writing the file itself.
        let ran = run(put.arg(data.path("state")).env_remove("RACKBOOT_DATA_PATH"));
        (ran.code == Some(0)).then(|| self.stored = self.sent)
    }

    fn check(&mut self, server: &Server) {
        let metadata = server.get("/metadata?put=yes").ok();
        let version = metadata.lines().find_map(|line| line.strip_prefix("VERSION=")?.parse().ok());
        assert!(
            (self.stored..=self.sent).contains(&version.unwrap_or(0)),
            "{version:?} after {} was stored",
            self.stored
        );
    }
}

/// Boots one machine again and again, and uses each token.
#[derive(Default)]
pub struct Boots {
    ended: Option<String>,
    used: Option<String>,
    latest: Option<String>,
}

impl Client for Boots {
    fn act(&mut self, _: &Data) -> Option<()> {
        let script = ask("GET", "/ipxe?role=worker&mac=02:00:00:00:00:01", "")?;
        let token =
            self.latest.insert(ask("GET", &format!("{}/generic", ticket_of(&script)?), "")?);
        ask("GET", "/v1/whoami", token)?;
        self.ended = self.used.replace(token.clone());
        Some(())
    }

    fn check(&mut self, server: &Server) {
        self.ended
            .iter()
            .for_each(|token| assert_eq!(server.whoami(token), Err("superseded".into())));
        self.latest.iter().for_each(|token| assert!(server.whoami(token).is_ok()));
    }
}

#[derive(Default)]
pub struct Installs {
    next: u32,
    done: Vec<String>,
}

impl Client for Installs {
    fn act(&mut self, _: &Data) -> Option<()> {
        self.next += 1;
        let target = format!("/ipxe?pool=new&mac=0201{:08x}", self.next);
        ask("POST", &format!("{}/installed", ticket_of(&ask("GET", &target, "")?)?), "")?;
        self.done.push(target);
        Some(())
    }

    fn check(&mut self, server: &Server) {
        for target in self.done.drain(..).rev().take(20) {
            assert_eq!(ticket_of(&server.get(&target).ok()), None, "{target} installs again");
        }
    }
}

pub struct Leases {
    nic: Nic,
    random: fastrand::Rng,
    held: BTreeMap<Ipv4Addr, [u8; 6]>,
}

impl Leases {
    pub fn new(nic: Nic, random: fastrand::Rng) -> Self {
        Self { nic, random, held: BTreeMap::new() }
    }
}

impl Client for Leases {
    fn act(&mut self, _: &Data) -> Option<()> {
        let mac = [2, 2, 0, 0, self.random.u8(..16), self.random.u8(..)];
        let offer = self.nic.discover(mac, None)?;
        assert!(self.nic.request(mac, &offer)?);
        let address = offer.yiaddr();
        assert_eq!(*self.held.entry(address).or_insert(mac), mac, "{address} went to two machines");
        Some(())
    }

    fn check(&mut self, server: &Server) {
        clients::assert_leases(server, &self.held);
    }
}
