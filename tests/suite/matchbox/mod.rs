//! Standing in for matchbox: its flags, files, routes and gRPC.

mod files;
mod flags;
mod grpc;
mod recorded;
mod routes;
mod tls;
mod typhoon;

use crate::support::{Data, Server};

const MAC: &str = "02:00:5e:10:00:0a";
const NODE: &str =
    r#"{"id": "node", "profile": "right", "selector": {"mac": "02:00:5E:10:00:0A"}}"#;

/// A catch-all that would install, and one machine that must never reach it.
fn data() -> Data {
    Data::with(&[
        ("profiles/installer.json", r#"{"id": "installer", "boot": {"kernel": "installer"}}"#),
        ("profiles/right.json", r#"{"id": "right", "boot": {"kernel": "right"}}"#),
        ("profiles/other.json", r#"{"id": "other", "boot": {"kernel": "other"}}"#),
        ("groups/default.json", r#"{"id": "default", "profile": "installer"}"#),
        ("groups/node.json", NODE),
    ])
}

/// The kernel that a query would boot, or else the status.
fn boots_for(server: &Server, query: &str) -> String {
    let reply = server.get(&format!("/ipxe?{query}"));
    let text = reply.text();
    let kernel = text.lines().find_map(|line| line.strip_prefix("kernel ")?.split(' ').next());
    match reply.status {
        200 => kernel.unwrap_or("the disk").to_owned(),
        status => status.to_string(),
    }
}

fn boots(server: &Server) -> String {
    boots_for(server, &format!("mac={MAC}"))
}
