//! The certificate authority over the years, and certificates that run out.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};

use super::{lasting::joined, *};
use crate::support::{
    Ran, ReservedPort, assert_has,
    grpc::{Grpc, RPC, have_grpcio},
    have, http, run,
};

/// Its agents' address outlasts a restart.
fn site() -> (Server, Node, ReservedPort) {
    let reserved = ReservedPort::new();
    let (server, mut node) =
        joined(json!({}), &[RPC, &format!("--agent-address=127.0.0.2:{}", reserved.port)]);
    node.start();
    until_ready(&server);
    (server, node, reserved)
}

pub fn issue(server: &Server, name: &str, dir: &str, days: &str) -> PathBuf {
    let dir = server.data.scratch(dir);
    server.cli(&["cert", "issue", name, "--days", days, "--out", dir.to_str().unwrap()]).ok();
    dir
}

pub fn call(server: &Server, files: &Path) -> Ran {
    let endpoint = server.address("gRPC").to_string();
    run(server.data.command(&["machine", "list", "--endpoint", &endpoint]).current_dir(files))
}

fn reboots(node: &mut Node) {
    node.reset();
    node.token();
}

fn refused_start(server: &mut Server, words: &[&str]) {
    server.signal(nix::sys::signal::Signal::SIGKILL);
    server.wait();
    server.cli(&["serve", "--address=127.0.0.1:0"]).fails_with(words);
}

/// One that OpenSSL makes, for `days`, with the key in `key` or a new one there.
fn own_authority(data: &Data, key: &str, days: &str) {
    let script = r#"[ -e "$0" ] || openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out "$0"
        mkdir -p data/state
        (cat "$0" && openssl req -x509 -key "$0" -subj /CN=own -days "$1") >data/state/authority.pem"#;
    run(Command::new("sh").args(["-ec", script, key, days]).current_dir(data.scratch(""))).ok();
}

#[test]
fn a_certificate_is_warned_of_a_month_ahead_until_it_is_replaced() {
    let server = data(json!({})).serve(&[RPC, crate::web::ADMIN]);
    let files = issue(&server, "terraform", "short", "29");
    let ran = call(&server, &files);
    let warning = "the certificate of \"terraform\" expires at";
    assert_has(&ran.stderr, &[warning, "rackboot cert issue"]);
    ran.ok();
    server.logged(warning);
    assert_has(&server.cli(&["doctor"]).stdout, &[warning]);
    let days_left = || {
        let metrics =
            http::request(server.address("the web page"), "GET", "/metrics", &[], "").ok();
        let value = metrics
            .lines()
            .find_map(|line| line.strip_prefix("rackboot_client_certificate_expiry_seconds "));
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        ((value.unwrap().parse::<f64>().unwrap() - now) / 86400.0).round()
    };
    assert_eq!(days_left(), 29.0);

    assert_eq!(call(&server, &issue(&server, "terraform", "long", "31")).stderr, "");
    assert!(!server.cli(&["doctor"]).stdout.contains(warning) && days_left() == 31.0);
}

#[test]
fn an_expired_certificate_is_named_as_the_cause_to_any_client() {
    if !have(&["openssl"]) || !have_grpcio() {
        return;
    }
    let data = data(json!({}));
    drop(data.serve(&[]));
    own_authority(&data, "key", "500");
    let server = data.serve(&[RPC]);
    let files = issue(&server, "unused", "client", "365");
    let read = |path| fs::read_to_string(path).unwrap();
    let sign = |signer: KeyPair| {
        let issuer = Issuer::from_ca_cert_pem(&read(files.join("ca.crt")), signer).unwrap();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "terraform");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.not_after = rcgen::date_time_ymd(2020, 1, 2);
        let key = KeyPair::from_pem(&read(files.join("client.key"))).unwrap();
        fs::write(files.join("client.crt"), params.signed_by(&key, &issuer).unwrap().pem())
            .unwrap();
    };
    sign(KeyPair::from_pem(&read(data.scratch("key"))).unwrap());
    let cause = "the certificate of \"terraform\" expired at 2020-01-02";
    call(&server, &files).fails_with(&[cause]);
    let answer = Grpc::with_certificates(&server, &files).call("Groups/GroupList", json!({}));
    assert_has(&answer.unwrap_err(), &["PERMISSION_DENIED", cause]);

    sign(KeyPair::generate().unwrap());
    call(&server, &files).fails_with(&["connect"]);
    server.logged("was refused");
}

mod full {
    use super::*;

    #[test]
    fn a_renewal_keeps_every_agent_and_client_and_so_does_a_restore_from_before_it() {
        let (mut server, mut node, _port) = site();
        let before = issue(&server, "terraform", "before", "365");
        let backup = server.data.scratch("backup.tar.gz").display().to_string();
        server.cli(&["backup", &backup]).ok();
        node.cut_power();
        server.cli(&["cert", "renew-authority"]).ok();
        let after = issue(&server, "laptop", "after", "365");
        assert_ne!(
            fs::read(before.join("ca.crt")).unwrap(),
            fs::read(after.join("ca.crt")).unwrap()
        );
        server.crash_and_restart();
        reboots(&mut node);
        [before, after].iter().for_each(|files| drop(call(&server, files).ok()));

        server.signal(nix::sys::signal::Signal::SIGKILL);
        server.wait();
        server.cli(&["restore", &backup, "--force"]).ok();
        server.restart();
        reboots(&mut node);
    }

    #[test]
    fn a_replacement_waits_for_every_agent_and_client_and_then_drops_the_old_key() {
        let (server, mut node, _port) = site();
        let finish = || server.cli(&["cert", "replace-authority", "--finish"]);
        let (old, mut copy) = (issue(&server, "terraform", "old", "365"), node.copy_of_disk());
        finish().fails_with(&["there is no next authority"]);
        node.shut_down();
        assert_has(&server.cli(&["cert", "replace-authority"]).ok(), &["node1", "terraform"]);
        finish().fails_with(&["stays", "node1", "terraform"]);

        let new = issue(&server, "terraform", "new", "365");
        [&old, &new].iter().for_each(|files| drop(call(&server, files).ok()));
        finish().fails_with(&["stays", "node1"]);
        reboots(&mut node);
        finish().ok();
        reboots(&mut node);
        call(&server, &new).ok();
        fs::copy(new.join("ca.crt"), old.join("ca.crt")).unwrap();
        call(&server, &old).fails_with(&["connect"]);

        let pinned: Value = serde_json::from_str(&node.read("agent.json")).unwrap();
        let learnt: Value = serde_json::from_str(&node.read("server.json")).unwrap();
        assert!(!learnt["authorities"].as_array().unwrap().contains(&pinned["authority"]));
        copy.start();
        copy.wait_for("log", "its authority is not the one that this agent knows");
    }

    #[test]
    fn a_lost_file_is_written_again_and_is_never_made_anew_under_agents() {
        let (mut server, mut node, _port) = site();
        let file = server.data.path("state/authority.pem");
        fs::remove_file(&file).unwrap();
        server.crash_and_restart();
        server.logged("authority.pem is missing");
        reboots(&mut node);

        // The first release kept it only in the file.
        let db = rusqlite::Connection::open(server.data.path("state/rackboot.db")).unwrap();
        db.execute("DELETE FROM private_keys WHERE name = 'authority'", ()).unwrap();
        fs::remove_file(&file).unwrap();
        refused_start(&mut server, &["authority.pem is missing", "agents would refuse another"]);
        assert!(!file.exists());
    }

    #[test]
    fn a_file_that_was_renewed_by_hand_keeps_the_agents_and_one_with_another_key_is_refused() {
        if !have(&["openssl"]) {
            return;
        }
        let (data, mut node, reserved) = (data(json!({})), Node::new(), ReservedPort::new());
        drop(data.serve(&[]));
        own_authority(&data, "key", "5");
        let mut server = data.serve(&[&format!("--agent-address=127.0.0.2:{}", reserved.port)]);
        node.join(&server.cli(&["machine", "join-token", "node1"]).ok()).ok();
        assert_has(
            &server.cli(&["doctor"]).stdout,
            &["authority.pem expires", "cert renew-authority"],
        );
        own_authority(&data, "key", "500");
        server.crash_and_restart();
        reboots(&mut node);
        assert_has(&server.cli(&["doctor"]).stdout, &["authority.pem is good"]);

        own_authority(&data, "other", "500");
        refused_start(&mut server, &["not the authority that agents know"]);
    }
}
