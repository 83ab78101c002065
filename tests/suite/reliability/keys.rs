//! Replacing the ticket key and the secret key, with no visit to a machine.

use std::fs;

use serde_json::json;

use crate::{
    identity::{self, Node, put_secret},
    server::{allocations::cli, data, ticket},
    support::{ReservedPort, assert_has},
};

#[test]
fn an_old_ticket_key_counts_for_a_while_or_not_at_all() {
    let mut server = data().serve(&[]);
    let old = format!("{}/generic", ticket(&server));
    for _ in 0..2 {
        assert_has(&cli(&server, "token rotate-key --tickets").ok(), &["holds until"]);
    }
    server.crash_and_restart();
    server.get(&old).ok();
    cli(&server, "token rotate-key --tickets --now").ok();
    assert_eq!(server.get(&old).status, 404);
    server.get(&format!("{}/generic", ticket(&server))).ok();
}

#[test]
fn an_agent_goes_on_through_a_new_ticket_key_and_a_new_secret_key() {
    let (data, port) = (identity::data(json!({})), ReservedPort::new());
    let agents = format!("--agent-address=127.0.0.2:{}", port.port);
    let server = data.serve(&[&agents]);
    put_secret(&server, "first", "from before", &["--group=workers"]);
    let node = Node::provisioned(&server);
    let (live, key) = (node.token_other_than(""), data.path("state/secret.key"));
    cli(&server, "token rotate-key --tickets --now").ok();
    cli(&server, "secret rotate-key").fails_with(&["stop it first"]);
    drop(server);

    let [old, authority] =
        [&key, &data.path("state/authority.pem")].map(|path| fs::read(path).unwrap());
    data.cli(&["secret", "rotate-key"]).ok();
    let new = fs::read(&key).unwrap();
    let refused = |words: &[&str]| data.cli(&["serve", "--address=127.0.0.1:0"]).fails_with(words);
    fs::write(&key, old).unwrap();
    refused(&["not the one that sealed"]);
    // As if it had been cut short once the database was sealed.
    data.write("state/secret.key.new", &new);
    data.write("state/authority.pem", authority);
    refused(&["rotate-key` again"]);
    data.cli(&["secret", "rotate-key"]).ok();
    assert_eq!(fs::read(&key).unwrap(), new);

    let apart = data.scratch("apart.key").display().to_string();
    data.cli(&["secret", "rotate-key", "--new-key-file", &apart]).ok();
    let server = data.serve(&[&agents, "--secret-key-file", &apart]);
    assert_eq!(server.whoami(&live), Ok("node1".into()));
    put_secret(&server, "second", "from after", &["--group=workers"]);
    node.wait_for("run/secrets/second", "from after");
    assert_eq!(node.read("run/secrets/first"), "from before");
}
