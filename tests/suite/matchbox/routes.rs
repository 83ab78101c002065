//! Ranges, conditions, signatures and stopping.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::{DirBuilderExt, symlink},
    process::Command,
    time::Instant,
};

use nix::sys::signal::Signal;

use super::{MAC, data};
use crate::support::{Data, Server, assert_has, have, run};

#[test]
fn conditional_requests_follow_the_files_date() {
    let server = Data::with(&[("assets/a.txt", "0123456789")]).serve(&[]);
    let now = server.get("/assets/a.txt").header("Last-Modified").unwrap().to_owned();
    let before = "Mon, 01 Jan 2001 00:00:00 GMT";
    let cases: [(&[(&str, &str)], u16); 10] = [
        (&[("If-Modified-Since", &now)], 304),
        (&[("If-Modified-Since", before)], 200),
        (&[("If-Modified-Since", "nonsense")], 200),
        (&[("If-Modified-Since", &now), ("If-None-Match", "\"x\"")], 200),
        (&[("If-Unmodified-Since", before)], 412),
        (&[("If-Unmodified-Since", &now)], 200),
        (&[("If-Match", "\"x\"")], 412),
        (&[("Range", "bytes=2-"), ("If-Range", &now)], 206),
        (&[("Range", "bytes=2-"), ("If-Range", before)], 200),
        (&[("Range", "bytes=2-1")], 416),
    ];
    for (headers, want) in cases {
        assert_eq!(server.request("GET", "/assets/a.txt", headers, "").status, want, "{headers:?}");
    }
    let head = server.request("HEAD", "/assets/a.txt", &[], "");
    assert_eq!((head.header("Content-Length"), head.ok().as_str()), (Some("10"), ""));

    let parts = server.request("GET", "/assets/a.txt", &[("Range", "bytes=0-1,-2")], "");
    let boundary = parts
        .header("Content-Type")
        .unwrap()
        .strip_prefix("multipart/byteranges; boundary=")
        .unwrap();
    let part = |range, text| {
        format!(
            "--{boundary}\r\nContent-Range: bytes {range}/10\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n{text}\r\n"
        )
    };
    assert_eq!(
        parts.text(),
        format!("{}{}--{boundary}--\r\n", part("0-1", "01"), part("8-9", "89"))
    );
}

#[test]
fn no_asset_path_leads_out_or_into_the_state() {
    let data = Data::with(&[("assets/<b>&.txt", "x"), ("private", "x")]);
    symlink("../state", data.path("assets/link")).unwrap();
    let server = data.serve(&[]);
    for target in [
        "/assets/%2e%2e/private",
        "/assets/..%2fprivate",
        "/assets/link/rackboot.db",
        "/assets/link/",
        "/assets/a%00",
    ] {
        assert_eq!(server.get(target).status, 404, "{target}");
    }
    assert_eq!(server.get("/assets/../private").header("Location"), Some("/private"));
    assert_eq!(server.get("/assets?a=1").header("Location"), Some("/assets/?a=1"));
    assert_eq!(server.get("/assets/index.html").header("Location"), Some("./"));
    assert_has(
        &server.get("/assets/").ok(),
        &["<a href=\"%3Cb%3E%26.txt\">&lt;b&gt;&amp;.txt</a>"],
    );
    drop(server);
    assert_eq!(data.serve(&["--no-asset-listing"]).get("/assets/").status, 404);
}

/// Starts a download that is far larger than the sockets' buffers.
#[test]
fn an_asset_that_cannot_be_opened_is_named_in_the_log_but_cannot_fill_it() {
    let data = Data::with(&[("assets/a", "x")]);
    symlink("loop", data.path("assets/loop")).unwrap();
    let (server, began) = (data.serve(&[]), Instant::now());
    (0..50).for_each(|_| assert_eq!(server.get("/assets/loop").status, 503));
    server.logged("cannot open the asset \"loop\": ");
    assert!(server.log().matches("cannot open").count() as u64 <= began.elapsed().as_secs() + 1);
}

#[test]
fn no_cache_keeps_a_script_since_it_may_hold_a_ticket() {
    let server = crate::server::data().serve(&[]);
    for route in ["ipxe", "grub", "machine.ipxe"] {
        let reply = server.get(&format!("/{route}?mac={}", crate::server::MAC));
        assert_has(&reply.ok(), &["/boot/"]);
        assert_eq!(reply.header("Cache-Control"), Some("no-store"), "{route}");
    }
}

fn large_download() -> (Server, TcpStream, u64) {
    let (data, size) = (Data::with(&[("assets/big", "")]), 64 << 20);
    fs::File::create(data.path("assets/big")).unwrap().set_len(size).unwrap();
    let server = data.serve(&["--stop-timeout=600"]);
    let mut stream = TcpStream::connect(server.address("HTTP")).unwrap();
    stream.write_all(b"GET /assets/big HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
    stream.read_exact(&mut [0]).unwrap();
    (server, stream, size)
}

#[test]
fn large_files_and_their_ranges_arrive_exactly_on_one_connection() {
    let (data, mut image) = (Data::with(&[("assets/empty", "")]), vec![0; 9_000_001]);
    fastrand::Rng::with_seed(1).fill(&mut image);
    data.write("assets/image", &image);
    let server = data.serve(&[]);
    let mut stream = TcpStream::connect(server.address("HTTP")).unwrap();
    let asks = [
        ("GET /assets/image", ""),
        ("HEAD /assets/image", ""),
        ("GET /assets/empty", ""),
        ("GET /assets/image", "Range: bytes=5-3000000,-70\r\nConnection: close\r\n"),
    ];
    let ask = |(line, more)| format!("{line} HTTP/1.1\r\nHost: x\r\n{more}\r\n");
    stream.write_all(asks.map(ask).concat().as_bytes()).unwrap();
    let mut received = Vec::new();
    stream.read_to_end(&mut received).unwrap();

    // Each of these follows a head: a reply's, or a range's.
    let mut rest = &received[..];
    for body in [&image[..], b"", b"", b"", &image[5..=3_000_000], &image[image.len() - 70..]] {
        let head = rest.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
        assert!(head < 400 && rest[head..].starts_with(body));
        rest = &rest[head + body.len()..];
    }
    assert!(rest.len() < 50 && rest.ends_with(b"--\r\n"));
}

#[test]
fn a_stop_lets_a_download_finish() {
    let (mut server, mut stream, size) = large_download();
    let _idle = TcpStream::connect(server.address("HTTP")).unwrap();
    server.signal(Signal::SIGTERM);
    server.logged("stopping");
    assert!(std::io::copy(&mut stream, &mut std::io::sink()).unwrap() > size);
    assert!(server.wait().success());
    assert!(!server.log().contains("cut off"));
}

#[test]
fn a_file_that_shrinks_ends_only_its_own_download() {
    let (server, mut stream, size) = large_download();
    server.data.write("assets/big", "small");
    assert!(std::io::copy(&mut stream, &mut std::io::sink()).unwrap() < size);
    assert_eq!(server.get("/assets/big").ok(), "small");
}

#[test]
fn gnupg_verifies_every_signature() {
    if !have(&["gpg", "gpgconf"]) {
        return;
    }
    for (algorithm, passphrase, armour) in
        [("rsa2048", "open sesame", "--no-armor"), ("ed25519", "", "--armor")]
    {
        let data = data();
        data.write(
            "profiles/right.yaml",
            "{boot: {kernel: k}, ignition_id: a.ign, cloud_id: a, generic_id: a}",
        );
        fs::remove_file(data.path("profiles/right.json")).unwrap();
        data.write("ignition/a.ign", r#"{"ignition": {"version": "3.4.0"}}"#);
        data.write("cloud/a", "#cloud-config\r\nhostname: a  \r\n");
        data.write("generic/a", "{{.mac}} {{.rackboot.token}}\n");
        let [home, ring, body, signature] =
            ["gpg", "ring", "body", "signature"].map(|name| data.scratch(name));
        fs::DirBuilder::new().mode(0o700).create(&home).unwrap();
        // The default count of rounds takes an unoptimised server seconds.
        fs::write(home.join("gpg-agent.conf"), "s2k-count 65536\n").unwrap();
        let gpg = || {
            let mut command = Command::new("gpg");
            command.env("GNUPGHOME", &home).args([
                "--batch",
                "--pinentry-mode=loopback",
                "--passphrase",
                passphrase,
            ]);
            command
        };
        run(gpg().args(["--quick-generate-key", "rackboot test", algorithm, "sign"])).ok();
        run(gpg().args([armour, "--output"]).arg(&ring).arg("--export-secret-keys")).ok();
        run(Command::new("gpgconf").env("GNUPGHOME", &home).args(["--kill", "gpg-agent"])).ok();

        let serve = || {
            data.command(&[
                "serve",
                "-address=127.0.0.1:0",
                "-trust=open",
                "-key-ring-path",
                ring.to_str().unwrap(),
            ])
        };
        if !passphrase.is_empty() {
            run(&mut serve()).fails_with(&["passphrase does not unlock"]);
        }
        let mut command = serve();
        command.env("MATCHBOX_PASSPHRASE", passphrase);
        let server = Server::spawn(&data, command);
        let verifies = || {
            run(gpg().args(["--no-autostart", "--verify"]).args([&signature, &body])).code
                == Some(0)
        };
        for route in
            ["boot.ipxe", "boot.ipxe.0", "ipxe", "grub", "ignition", "cloud", "generic", "metadata"]
        {
            for form in ["sig", "asc"] {
                fs::write(&body, server.get(&format!("/{route}?mac={MAC}&a=1&b=2")).ok()).unwrap();
                fs::write(
                    &signature,
                    server.get(&format!("/{route}.{form}?mac={MAC}&a=1&b=2")).body,
                )
                .unwrap();
                assert!(verifies(), "{algorithm} /{route}.{form}");
            }
        }
        fs::write(&body, "something else").unwrap();
        assert!(!verifies());
        assert_eq!(server.get("/ignition.sig").text(), "404 page not found\n");
    }
}
