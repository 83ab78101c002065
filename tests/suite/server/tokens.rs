//! A token for each boot.

use std::{collections::BTreeSet, thread};

use super::{MAC, data, network_boot, ticket, token};
use crate::support::{PATIENCE, assert_has, wait_for};

#[test]
fn each_boot_has_one_token_and_a_crash_forgets_none_of_it() {
    let mut server = data().serve(&[]);
    let first_ticket = ticket(&server);
    server.crash_and_restart();
    assert_eq!(ticket(&server), first_ticket, "firmware that asks again is in the same boot");
    let first = token(&server, &first_ticket);
    server.crash_and_restart();
    assert_eq!(token(&server, &first_ticket), first);
    assert_eq!(server.get(&format!("/generic?mac={MAC}")).ok(), first);
    assert_eq!(server.whoami(&first), Ok("node1".into()));

    let second_ticket = ticket(&server);
    let second = token(&server, &second_ticket);
    assert_ne!(second, first);
    assert_eq!(server.get(&format!("{first_ticket}/generic")).status, 404);
    assert_eq!(server.whoami(&first), Ok("node1".into()), "asking for a script ends nothing");
    assert_eq!(server.whoami(&second), Ok("node1".into()));
    server.crash_and_restart();
    assert_eq!(server.whoami(&first), Err("superseded".into()));
    assert_eq!(server.whoami(&second), Ok("node1".into()));
}

#[test]
fn requests_at_the_same_moment_begin_one_boot() {
    let server = data().serve(&[]);
    let tickets: BTreeSet<_> = thread::scope(|scope| {
        [(); 16].map(|()| scope.spawn(|| ticket(&server))).map(|it| it.join().unwrap())
    })
    .into();
    assert_eq!(tickets.len(), 1);
}

#[test]
fn fifty_machines_of_one_group_get_fifty_tokens() {
    let server = data().serve(&["--trust=open"]);
    let macs: Vec<_> = (0..50).map(|number| format!("52:54:00:00:02:{number:02x}")).collect();
    let boot =
        |mac| token(&server, &network_boot(&server, &format!("role=worker&mac={mac}")).unwrap());
    let tokens: Vec<_> = macs.iter().map(boot).collect();
    assert_eq!(tokens.iter().map(|token| server.whoami(token).unwrap()).collect::<Vec<_>>(), macs);
}

#[test]
fn a_refusal_says_which_it_is() {
    let server = data().serve(&["--token-lifetime=1"]);
    let token = token(&server, &ticket(&server));
    assert_eq!(server.whoami(""), Err("invalid".into()));
    assert_eq!(server.whoami(&token[..token.len() - 2]), Err("invalid".into()));
    assert_eq!(
        wait_for("the token to expire", PATIENCE, || server.whoami(&token).err()),
        "expired"
    );
}

#[test]
fn introspection_answers_as_rfc_7662_says() {
    let server = data().serve(&[]);
    let introspect = |token: &str| {
        server.request("POST", "/v1/introspect", &[], &format!("token={token}")).json()
    };
    let first = token(&server, &ticket(&server));
    let answer = introspect(&first);
    assert!(
        answer["active"] == true && answer["sub"] == "node1" && answer["exp"].is_i64(),
        "{answer}"
    );
    introspect(&token(&server, &ticket(&server)));
    assert_eq!(introspect(&first), serde_json::json!({"active": false}));
    assert_eq!(server.request("POST", "/v1/introspect", &[], "").status, 400);
}

#[test]
fn a_seed_has_four_files_a_stable_instance_id_and_a_new_token_each_boot() {
    let server = data().serve(&[]);
    let fetch = |seed: &str| {
        ["network-config", "meta-data", "user-data", "vendor-data"]
            .map(|file| server.get(&format!("{seed}/{file}")).ok())
    };
    let by_mac = "/cloud-init/52-54-00-00-00-01";
    let [first, second, third] =
        [fetch(by_mac), fetch(by_mac), fetch(&format!("{}/cloud-init", ticket(&server)))];
    assert_has(&first[1], &["instance-id: ", "local-hostname: \"node1\""]);
    assert!(first[1] == second[1] && second[1] == third[1]);
    assert!(first[2] != second[2] && second[2] != third[2]);
    assert_eq!([&first[0], &first[3]], ["", ""]);
}

#[test]
fn a_config_that_fails_is_never_a_200_and_never_quotes_a_token() {
    let data = data();
    data.write("cloud/user.yaml", "#cloud-config\na: [{{.rackboot.token}}\n");
    let server = data.serve(&["--log-level=trace"]);
    let ticket = ticket(&server);
    let reply = server.get(&format!("{ticket}/cloud-init/user-data"));
    assert_eq!(reply.status, 500);
    let token = token(&server, &ticket);
    server.whoami(&token).unwrap();
    let timeline = server.cli(&["machine", "timeline", "node1"]).ok();
    assert_has(&timeline, &["failed: ", "cloud/user.yaml"]);
    let metadata = server.get(&format!("/metadata?mac={MAC}")).ok();
    for text in [reply.text(), timeline, server.log(), metadata] {
        assert!(
            !text.contains(&token[token.len() - 30..])
                && !text.contains(&ticket[ticket.len() - 30..]),
            "{text}"
        );
    }
}
