//! Roles, revocation, the audit log, events, logs and metrics.

mod access;
mod audit;
mod credentials;
mod passwords;
mod watching;

use std::{path::PathBuf, process::Command};

use serde_json::json;

use crate::{
    bmc::{board::Board, site::Site},
    support::{Ran, grpc::RPC, run},
};

/// A server with gRPC, and node01 on `board`.
fn site(board: &Board, flags: &[&str]) -> Site {
    Site(Site::data([board.peer.config(json!({}))]).serve(&[&[RPC], flags].concat()))
}

/// Someone with a certificate, in `dir`.
pub struct Holder<'a> {
    pub site: &'a Site,
    pub dir: PathBuf,
}

impl<'a> Holder<'a> {
    pub fn issue(site: &'a Site, name: &str, role: &str) -> Self {
        let dir = site.0.data.scratch(&format!("{name}-{role}"));
        run(site.command(&format!("cert issue {name} --role {role} --out")).arg(&dir)).ok();
        Self { site, dir }
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command =
            self.site.command(&format!("{args} --endpoint {}", self.site.0.address("gRPC")));
        command.current_dir(&self.dir);
        command
    }

    pub fn run(&self, args: &str) -> Ran {
        run(&mut self.command(args))
    }
}

/// Each entry of the audit log as `ACTION | TARGET | RESULT`.
pub fn audit(site: &Site, args: &str) -> Vec<String> {
    let entries = site.run(format!("audit --json {args}").trim_end()).json();
    let line = |it: &serde_json::Value| {
        ["action", "target", "result"].map(|key| it[key].as_str().unwrap()).join(" | ")
    };
    entries.as_array().unwrap().iter().map(line).collect()
}
