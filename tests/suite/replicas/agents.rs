//! An agent that calls one replica, and an operator who calls the other.

use serde_json::json;

use super::*;
use crate::{
    identity::{
        self, Node,
        authority::{call, issue},
        upgrades::install_other_build,
    },
    support::grpc::RPC,
};

#[test]
fn an_upgrade_and_a_new_authority_reach_an_agent_through_the_other_replica() {
    let flags = [RPC, "--agent-address=127.0.0.1:0"];
    let Some((_postgres, [one, other])) = two_replicas(identity::data(json!({})), &flags) else {
        return;
    };
    let mut node = Node::new();
    node.join(&other.cli(&["machine", "join-token", "node1"]).ok()).ok();
    install_other_build(&mut node, "old");
    node.start();
    until("the agent", || one.machine("node1")["agent"]["ready"] == true);
    crate::support::assert_has(
        &one.cli(&["machine", "upgrade-agent", "node1"]).ok(),
        &["now runs"],
    );

    one.cli(&["cert", "replace-authority"]).ok();
    until("the agent to hear", || {
        one.cli(&["cert", "replace-authority", "--finish"]).code == Some(0)
    });
    let files = [&one, &other].map(|server| server.data.path("state/authority.pem"));
    let certificates =
        |file| fs::read_to_string(file).unwrap().matches("BEGIN CERTIFICATE").count();
    until("both replicas to drop the old one", || files.iter().all(|file| certificates(file) == 1));
    node.reset();
    node.token();
    call(&other, &issue(&one, "terraform", "client", "365")).ok();
}
