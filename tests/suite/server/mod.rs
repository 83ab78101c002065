//! The server and its commands, with a scripted client in place of a machine.

pub mod allocations;
mod commands;
pub mod lifecycle;
mod messages;
mod tokens;

use crate::support::{Data, Server};

pub const MAC: &str = "52:54:00:00:00:01";

/// One machine, whose profile gives each config a token.
pub fn data() -> Data {
    Data::with(&[
        (
            "machines/node1.yaml",
            "macs: [\"52:54:00:00:00:01\", \"52:54:00:00:01:01\"]\nip: 127.0.0.1\nlabels: {role: worker}\n",
        ),
        ("groups/workers.yaml", "profile: live\nselector: {role: worker}\n"),
        ("profiles/live.yaml", LIVE),
        ("generic/token.hbs", "{{rackboot.token}}"),
        ("cloud/user.yaml", "#cloud-config\nbootcmd: [\"echo {{.rackboot.token}} >/run/token\"]\n"),
        ("assets/kernel", "kernel"),
    ])
}

pub const LIVE: &str = "generic_id: token.hbs\ncloud_id: user.yaml\nboot:\n  kernel: /assets/kernel\n  args: [\"url=${boot_url}\"]\n";

/// Asks for the script as iPXE would. Returns the path of the boot's ticket, or `None` for the disk.
pub fn network_boot(server: &Server, query: &str) -> Option<String> {
    let script = server.get(&format!("/ipxe?{query}")).ok();
    let ticket = &script[script.find("/boot/")?..];
    Some(ticket.split_whitespace().next().unwrap().to_owned())
}

pub fn ticket(server: &Server) -> String {
    network_boot(server, &format!("mac={MAC}")).expect("it boots from the network")
}

pub fn token(server: &Server, ticket: &str) -> String {
    server.get(&format!("{ticket}/generic")).ok()
}
