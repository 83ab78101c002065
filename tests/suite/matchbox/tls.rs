//! Certificates of the kind that matchbox's users have, made by OpenSSL.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use super::data;
use crate::support::{
    grpc::{Grpc, RPC, have_grpcio},
    have, run,
};

/// RSA throughout, a CA of path length 0, Netscape extensions, and a client with no SAN.
const MAKE: &str = r#"
common='subjectKeyIdentifier=hash
basicConstraints=CA:FALSE
nsComment="generated"'
openssl req -x509 -newkey "rsa:$1" -nodes -keyout ca.key -out ca.crt -days 365 -subj /CN=fake-ca -config /dev/null \
    -addext basicConstraints=critical,CA:true,pathlen:0 -addext keyUsage=critical,digitalSignature,cRLSign,keyCertSign \
    -addext subjectKeyIdentifier=hash
issue() {
    openssl genrsa -traditional -out "$1.key" 2048
    printf '%s\n' "$common" "nsCertType=$1" "extendedKeyUsage=${1}Auth" "$2" "$3" "$4" >extensions
    openssl req -new -key "$1.key" -subj "/CN=fake-$1" |
        openssl x509 -req -CA ca.crt -CAkey ca.key -sha256 -days 365 -extfile extensions -out "$1.crt"
}
issue server keyUsage=critical,digitalSignature,keyEncipherment authorityKeyIdentifier=keyid,issuer:always \
    subjectAltName=DNS.1:localhost,IP.1:127.0.0.1
issue client keyUsage=critical,nonRepudiation,digitalSignature,keyEncipherment authorityKeyIdentifier=keyid
"#;

fn make_certificates(dir: &Path, ca_bits: &str) {
    fs::create_dir_all(dir).unwrap();
    run(Command::new("sh").args(["-ec", MAKE, "sh", ca_bits]).current_dir(dir)).ok();
}

#[test]
fn matchboxs_certificates_work_and_are_replaced_with_no_restart() {
    if !have(&["openssl", "curl"]) || !have_grpcio() {
        return;
    }
    let data = data();
    let [live, old, new] = ["live", "old", "new"].map(|name| data.scratch(name));
    make_certificates(&old, "4096");
    make_certificates(&new, "2048");
    fs::create_dir(&live).unwrap();
    let install = |from: &Path, files: &[&str]| {
        files.iter().for_each(|file| _ = fs::copy(from.join(file), live.join(file)).unwrap())
    };
    install(&old, &["ca.crt", "server.crt", "server.key"]);
    let flags = [
        ("ca", "ca.crt"),
        ("cert", "server.crt"),
        ("key", "server.key"),
        ("web-cert", "server.crt"),
        ("web-key", "server.key"),
    ];
    let flags = flags.map(|(flag, file)| format!("-{flag}-file={}", live.join(file).display()));
    let server =
        data.serve(&[&[RPC, "-web-ssl"], &flags.each_ref().map(String::as_str)[..]].concat());

    let grpc_works = |dir: &Path| {
        Grpc::with_certificates(&server, dir).call("Groups/GroupList", json!({})).is_ok()
    };
    let https = |dir: &Path, options: &[&str]| {
        let url = format!("https://{}/", server.address("HTTPS"));
        run(Command::new("curl")
            .args(["-s", "--noproxy", "*", "-w", "%{http_version}", &url, "--cacert"])
            .arg(dir.join("ca.crt"))
            .args(options))
        .stdout
    };
    assert!(grpc_works(&old));
    assert_eq!(https(&old, &[]), "matchbox\n2");
    assert_eq!(https(&old, &["--http1.1", "--tls-max", "1.2"]), "matchbox\n1.1");

    // A client that trusts the server, with a certificate from another authority.
    let stranger = |args: &[&str]| {
        let mut command =
            data.command(&["group", "list", "--endpoint", &server.address("gRPC").to_string()]);
        run(command.args(args).current_dir(&new))
    };
    stranger(&["--ca-file", "../old/ca.crt"]).fails_with(&["connect"]);
    server.logged("was refused");

    install(&new, &["server.crt"]);
    assert!(grpc_works(&old), "a certificate without its key is not taken up");
    install(&new, &["server.key", "ca.crt"]);
    assert!(grpc_works(&new) && !grpc_works(&old));
    assert!(stranger(&[]).ok().contains("node"));
    assert_eq!((https(&new, &[]), https(&old, &[])), ("matchbox\n2".into(), "0".into()));
}
