//! The TLS of old BMCs, played by OpenSSL's server.

use std::{fs, process::Stdio};

use ring::digest::{SHA256, digest};
use serde_json::json;
use tempfile::TempDir;

use super::config;
use crate::{
    bmc::{program, site::Site},
    support::{PATIENCE, Process, assert_has, have, run, wait_for},
};

/// With a certificate of X.509 version 1. Returns its pin too.
fn serve(dir: &TempDir, key: &str, flags: &str) -> (Process, String, String) {
    let openssl = |args: &str| {
        let mut command = program("openssl");
        command.current_dir(dir).args(args.split_whitespace());
        command
    };
    let name = key.replace([' ', ':'], "");
    if !dir.path().join(&name).exists() {
        run(&mut openssl(&format!(
            "req -new -newkey {key} -nodes -subj /CN=bmc -keyout {name} -out csr"
        )))
        .ok();
        run(&mut openssl(&format!("x509 -req -in csr -key {name} -outform DER -out {name}.der")))
            .ok();
    }
    let pin =
        hex::encode(digest(&SHA256, &fs::read(dir.path().join(format!("{name}.der"))).unwrap()));
    let args = format!(
        "s_server -accept 127.0.0.1:0 -WWW -key {name} -cert {name}.der -certform DER {flags}"
    );
    let mut command = openssl(&args);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let process = Process(command.spawn().unwrap());
    let port = wait_for("OpenSSL to listen", PATIENCE, || process.ports("tcp").pop());
    (process, format!("redfish://127.0.0.1:{port}/redfish/v1/Systems/1"), pin)
}

#[test]
fn a_pinned_version_1_certificate_works_and_each_failure_names_its_cause() {
    if !have(&["openssl"]) {
        return;
    }
    let dir = TempDir::new().unwrap();
    fs::create_dir_all(dir.path().join("redfish/v1/Systems")).unwrap();
    fs::write(dir.path().join("redfish/v1/Systems/1"), r#"{"PowerState": "On"}"#).unwrap();
    let curve = "ec -pkeyopt ec_paramgen_curve:P-384";
    let cases = [
        ("rsa:2048", "-tls1_2", &[][..]),
        ("rsa:2048", "-tls1_3", &[]),
        (curve, "-tls1_2", &[]),
        ("rsa:2048", "-tls1_2 -cipher kRSA", &["RSA key exchange", "ipmi://"]),
        ("rsa:2048", "-tls1 -cipher ALL:@SECLEVEL=0", &["older than 1.2", "ipmi://"]),
        ("rsa:1024", "-tls1_2 -cipher ALL:@SECLEVEL=0", &["fewer than 2048 bits", "ipmi://"]),
    ];
    let servers = cases.map(|(key, flags, _)| serve(&dir, key, flags));
    let pinned = servers.iter().map(|(_, address, pin)| config(address, json!({"tls_pin": pin})));
    let plain = super::service::Service::start(|_, _| Some((400, json!({}))));
    let mistaken = config(&plain.address.replace("+http", ""), json!({"timeout_ms": 5000}));
    let site = Site::start(pinned.chain([mistaken]));
    for (number, (_, flags, words)) in (1..).zip(cases) {
        let ran = site.run(&format!("power status node0{number}"));
        assert_eq!(ran.worked(), words.is_empty(), "{flags}: {ran:?}");
        assert_has(&ran.stderr, words);
    }
    site.run("power status node07").refuses("does not speak TLS");
}
