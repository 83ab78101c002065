//! Verifying, revoking and rotating.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::{server::network_boot, support::Ran};

fn verify_offline(server: &Server, token: &str) -> Option<Ran> {
    verifiers::verify_offline(&server.data, &server.url(""), "rackboot", token)
}

#[test]
fn pyjwt_verifies_tokens_from_before_and_after_a_rotation() {
    let mut server = data(json!({})).serve(&[]);
    let ticket = provision(&server);
    let old = server.get(&format!("{ticket}/generic")).ok();
    server.cli(&["token", "rotate-key"]).ok();
    server.crash_and_restart();
    assert_eq!(server.get(&format!("{ticket}/generic")).ok(), old);

    let node = Node::boot(&server.get(&format!("{ticket}/ignition")).ok());
    let new = node.token();
    server.cli(&["token", "rotate-key"]).ok();
    let newest = node.token_other_than(&new);
    let headers: BTreeSet<_> = [&old, &new, &newest].map(|it| it.split('.').next()).into();
    assert_eq!(headers.len(), 3);
    for token in [&old, &new, &newest] {
        assert_eq!(server.whoami(token), Ok("node1".into()));
        let Some(verified) = verify_offline(&server, token) else { return };
        let claims = verified.json();
        assert!(claims["sub"] == "node1" && claims["agent"] == "default", "{claims}");
    }
    let forged = format!("{}.{}", old.rsplit_once('.').unwrap().0, new.rsplit_once('.').unwrap().1);
    assert!(verify_offline(&server, &forged).unwrap().stderr.contains("InvalidSignatureError"));
}

#[test]
fn a_revocation_ends_the_tokens_and_then_the_key() {
    let server = data(json!({"install": true})).serve(&[]);
    let node = Node::provisioned(&server);
    let first = node.token();
    server.cli(&["token", "revoke", "node1", "--keep-key"]).ok();
    assert_eq!(server.whoami(&first), Err("revoked".into()));
    let second = node.token_other_than(&first);
    assert_eq!(server.whoami(&second), Ok("node1".into()));

    server.cli(&["token", "revoke", "node1"]).ok();
    assert_eq!(server.whoami(&second), Err("revoked".into()));
    node.wait_for("log", "its key is not enrolled");
    server.cli(&["token", "revoke", "node9"]).fails_with(&["no machine is named"]);
}

#[test]
fn each_named_agent_of_each_machine_has_its_own_token() {
    let data = data(json!({"agents": ["a"]}));
    data.write(
        "groups/workers.yaml",
        "profile: os\nselector: {role: worker}\nrackboot: {agents: [b]}\n",
    );
    data.write("machines/node1.yaml", format!("macs: [\"{MAC}\"]\nagents: [c]\n"));
    data.write("generic/token", "{{range .rackboot.agents}}{{.token}} {{end}}");
    let server = data.serve(&["--trust=open"]);
    let mut tokens = BTreeSet::new();
    for number in 1..=50 {
        let ticket =
            network_boot(&server, &format!("role=worker&mac=52:54:00:00:00:{number:02x}")).unwrap();
        tokens.extend(
            server.get(&format!("{ticket}/generic")).ok().split_whitespace().map(String::from),
        );
    }
    assert_eq!(tokens.len(), 50 * 3 + 1);
    assert!(tokens.iter().all(|token| server.whoami(token).is_ok()));
}

#[test]
fn the_issuer_changes_only_when_told_to() {
    let data = data(json!({}));
    let issuer = |flags: &[&str]| {
        let server = data.serve(flags);
        (server.get("/.well-known/openid-configuration").json()["issuer"].clone(), server.log())
    };
    assert_eq!(issuer(&["--public-url=http://one.test"]).0, "http://one.test");
    let (kept, log) = issuer(&["--public-url=http://two.test"]);
    assert!(kept == "http://one.test" && log.contains("as --issuer"), "{log}");
    issuer(&["--issuer=http://two.test"]);
    assert_eq!(issuer(&[]).0, "http://two.test");
}
