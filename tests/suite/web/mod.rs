//! The admin listener: its calls, its metrics, and the page in a browser.

mod board;
pub mod browser;
mod config;
mod day;
mod metrics;
mod routes;
mod sessions;

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::{
    bmc::{board::Board, site::Site},
    support::{Ran, Reply, Server, grpc::RPC, http},
};

pub const ADMIN: &str = "--admin-address=127.0.0.1:0";

fn site(boards: &[Board], flags: &[&str]) -> Site {
    let data = Site::data(boards.iter().map(|board| board.peer.config(json!({}))));
    Site(data.serve(&[&[ADMIN, RPC], flags].concat()))
}

/// What the page is told of the rack, once an operator has signed in.
pub fn board_of(server: &Server) -> Value {
    Page::open(server, "operator").get("board").json()
}

/// What a browser keeps.
pub struct Page {
    address: SocketAddr,
    cookie: String,
    proof: String,
}

fn code(ui: Ran) -> String {
    ui.ok().trim().split_once("#code=").unwrap().1.into()
}

fn present(server: &Server, code: &str, headers: &[(&str, &str)]) -> Reply {
    let body = json!({"code": code}).to_string();
    http::request(server.address("the web page"), "POST", "/api/session", headers, &body)
}

impl Page {
    pub fn open(server: &Server, role: &str) -> Self {
        Self::with_code(server, &code(server.cli(&["ui", "--role", role])))
    }

    fn with_code(server: &Server, code: &str) -> Self {
        let reply = present(server, code, &[]);
        let cookie = reply.header("set-cookie").unwrap().split(';').next().unwrap().into();
        let proof = reply.json()["proof"].as_str().unwrap().into();
        Self { address: server.address("the web page"), cookie, proof }
    }

    fn send(&self, method: &str, call: &str, more: &[(&str, &str)], body: &str) -> Reply {
        let own = [("Cookie", &*self.cookie), ("X-Rackboot-CSRF", &self.proof)];
        http::request(self.address, method, &format!("/api/{call}"), &[&own, more].concat(), body)
    }

    pub fn get(&self, call: &str) -> Reply {
        self.send("GET", call, &[], "")
    }

    pub fn post(&self, call: &str, body: Value) -> Reply {
        self.send("POST", call, &[], &body.to_string())
    }
}
