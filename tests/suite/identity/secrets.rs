//! Secrets at rest.

use std::process::Command;

use serde_json::json;

use super::*;
use crate::{
    bmc::board::Board,
    support::{assert_has, run},
};

fn assert_in_no_file(server: &Server, text: &str) {
    let found = run(Command::new("grep").args(["-rlaF", text]).arg(server.data.path("")));
    assert_eq!((found.code, found.stdout.as_str()), (Some(1), ""));
}

#[test]
fn a_secret_is_sealed_under_a_key_that_must_stay_the_same() {
    let data = data(json!({}));
    data.write("generic/token", "{{.rackboot.secrets.key}}");
    let key = data.scratch("apart.key");
    let flag = format!("--secret-key-file={}", key.display());
    let server = data.serve(&[&flag]);
    put_secret(&server, "key", "plain to see\n", &["--group=workers"]);
    assert_in_no_file(&server, "plain to see");
    assert!(!data.path("state/secret.key").exists());
    drop(server);

    let right = fs::read(&key).unwrap();
    let refused =
        |words: &[&str]| data.cli(&["serve", "--address=127.0.0.1:0", &flag]).fails_with(words);
    fs::remove_file(&key).unwrap();
    refused(&["apart.key is missing", "--discard-secrets"]);
    fs::write(&key, "short").unwrap();
    refused(&["too short"]);
    fs::write(&key, "another key that is long enough").unwrap();
    refused(&["not the one that sealed"]);
    fs::write(&key, right).unwrap();
    let server = data.serve(&[&flag, "--discard-secrets"]);
    assert_eq!(server.get(&format!("{}/generic", provision(&server))).ok(), "plain to see\n");
    drop(server);

    fs::remove_file(&key).unwrap();
    assert_eq!(
        data.serve(&[&flag, "--discard-secrets"]).cli(&["secret", "list", "--json"]).json(),
        json!([])
    );
}

#[test]
fn a_bad_put_says_why_and_changes_nothing() {
    let server = data(json!({})).serve(&[]);
    put_secret(&server, "key", "kept", &["--machine=node1", "--restart=a.service"]);
    let before = server.cli(&["secret", "list"]).ok();
    assert_has(&before, &["machine node1  key   a.service"]);
    let large = server.data.scratch("large");
    fs::write(&large, vec![b'x'; 300_000]).unwrap();
    let value = server.data.scratch("value");
    let (large, value) = (large.to_str().unwrap(), value.to_str().unwrap());
    let cases: [(&[&str], &str); 6] = [
        (&["key", "--machine=node1"], "has 0 bytes"),
        (&["key", "--machine=node1", "-f", large], "300000 bytes"),
        (&["../key", "--machine=node1", "-f", value], "cannot be a name"),
        (&["key", "--machine=node2", "-f", value], "no machine is named"),
        (&["key", "--group=nobody", "-f", value], "no group is named"),
        (&["key", "--machine=node1", "--restart=--force", "-f", value], "not a systemd unit"),
    ];
    for (args, cause) in cases {
        server.cli(&[&["secret", "put"], args].concat()).fails_with(&[cause]);
    }
    assert_eq!(server.cli(&["secret", "put", "key", "-f", value]).code, Some(2));
    assert_eq!(server.cli(&["secret", "list"]).ok(), before);

    server.cli(&["machine", "delete", "node1"]).ok();
    assert_eq!(server.cli(&["secret", "list", "--json"]).json(), json!([]));
}

#[test]
fn a_bmc_password_from_the_api_is_sealed_and_still_logs_in() {
    let (board, mut server) = (Board::start(), data(json!({})).serve(&["--log-level=trace"]));
    let config = board.peer.config(json!({}));
    let [address, user, password] =
        ["address", "username", "password"].map(|key| config[key].as_str().unwrap());
    let add = [
        "machine",
        "add",
        "node1",
        "--replace",
        "--mac",
        MAC,
        "-l",
        "role=worker",
        "--bmc",
        address,
        "--bmc-username",
        user,
    ];
    let give = |server: &Server, password: &str| {
        fs::write(server.data.scratch("typed"), format!("{password}\n")).unwrap();
        let typed = fs::File::open(server.data.scratch("typed")).unwrap();
        run(server.data.command(&add).arg("--bmc-password-stdin").stdin(typed)).ok();
    };
    give(&server, "Wr0ng-but-private");
    server.cli(&["power", "status", "node1"]).fails_with(&["password"]);
    assert_in_no_file(&server, "Wr0ng-but-private");
    assert_untold(&server, "", &["Wr0ng-but-private"]);

    give(&server, password);
    server.cli(&add).ok();
    server.crash_and_restart();
    server.cli(&["power", "status", "node1"]).ok();
    assert_eq!(server.cli(&["secret", "list", "--json"]).json(), json!([]));
}
