//! One or two hosts that take all they can, on loopback, from a server with little memory.

use std::{
    fs,
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket},
    time::{Duration, Instant},
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{
    identity::Node,
    server::{MAC, data},
    support::{
        Data, PATIENCE, Server, assert_has, have,
        http::{connect_from, exchange},
        run, wait_for,
    },
};

/// Far below the ten and thirty seconds after which a silent connection is closed anyway.
const PROMPTLY: Duration = Duration::from_secs(8);

fn flooder(number: usize) -> Ipv4Addr {
    Ipv4Addr::new(127, 0, 1, 1 + number as u8 % 2)
}

fn serve_within(data: &Data, limits: &[&str], flags: &[&str]) -> Server {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    data.serve_in(&[&["prlimit"], limits].concat(), flags)
}

fn peak_mib(server: &Server) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
}

#[track_caller]
fn promptly<T>(work: impl FnOnce() -> T) -> T {
    let (began, result) = (Instant::now(), work());
    assert!(began.elapsed() < PROMPTLY, "it took {:?}", began.elapsed());
    result
}

/// Asks for a config, and will read none of it.
fn ask(server: SocketAddr, number: usize, target: &str) -> TcpStream {
    let mut stream = connect_from(flooder(number), server);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
        .write_all(format!("GET {target} HTTP/1.1\r\nHost: rackboot\r\n\r\n").as_bytes())
        .unwrap();
    stream
}

/// Empty if the connection was closed.
fn status(mut stream: &TcpStream) -> String {
    let mut head = [0; 12];
    stream
        .read_exact(&mut head)
        .map_or(String::new(), |()| String::from_utf8_lossy(&head[9..]).into())
}

const SIZE: usize = 12 << 20;

fn large_config(start: &str) -> Data {
    let data = Data::with(&[
        ("groups/all.yaml", "profile: large\nselector: {}\nmetadata: {word: hello}\n"),
        ("profiles/large.yaml", "generic_id: large\n"),
    ]);
    data.write("generic/large", format!("{start}{}", "x".repeat(SIZE)));
    data
}

fn ask_tftp(socket: &UdpSocket, server: SocketAddr, options: &str) -> Option<SocketAddr> {
    socket.send_to(format!("\0\x01file\0octet\0{options}").as_bytes(), server).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    socket.recv_from(&mut [0; 600]).ok().map(|(_, from)| from)
}

#[test]
fn stalled_transfers_of_two_hosts_yield_to_a_third() {
    if !have(&["prlimit"]) {
        return;
    }
    let data = Data::with(&[("assets/file", &"x".repeat(5000))]);
    let server = serve_within(&data, &["--data=1073741824"], &["--tftp-address=127.0.0.1:0"]);
    let address = server.address("TFTP");
    let stall = |number| {
        let socket = UdpSocket::bind((flooder(number), 0)).unwrap();
        let port =
            wait_for("a transfer", PATIENCE, || ask_tftp(&socket, address, "timeout\x00255\0"));
        socket.send_to(&[0, 4, 0, 0], port).unwrap();
        socket
    };
    let _stalled: Vec<_> = (0..1024).map(stall).collect();
    let machine = UdpSocket::bind("127.0.0.3:0").unwrap();
    wait_for("the loader", PROMPTLY, || ask_tftp(&machine, address, ""));
}

#[test]
fn silent_connections_shut_nobody_out_of_any_listener() {
    if !have(&["prlimit"]) {
        return;
    }
    let flags = ["--rpc-address", "--agent-address", "--admin-address"]
        .map(|flag| format!("{flag}=127.0.0.1:0"));
    let limits = ["--nofile=2048", "--data=1073741824"];
    let server = serve_within(&data(), &limits, &flags.each_ref().map(String::as_str));
    let files = server.data.scratch("client");
    server.cli(&["cert", "issue", "operator", "--out", files.to_str().unwrap()]).ok();
    let token = server.cli(&["machine", "join-token", "node1"]).ok();
    let flood = |listener| {
        let address = server.address(listener);
        Vec::from_iter((0..3000).map(|number| connect_from(flooder(number), address)))
    };

    let silent = flood("HTTP");
    promptly(|| server.get(&format!("/ipxe?mac={MAC}")).ok());
    drop(silent);
    let silent = flood("agents");
    promptly(|| Node::new().join(&token).ok());
    drop(silent);
    let silent = flood("gRPC");
    let mut list = server.data.command(&["machine", "list", "--endpoint"]);
    list.arg(server.address("gRPC").to_string());
    for (flag, file) in
        [("--ca-file", "ca.crt"), ("--cert-file", "client.crt"), ("--key-file", "client.key")]
    {
        list.arg(flag).arg(files.join(file));
    }
    assert_has(&promptly(|| run(&mut list).ok()), &["node1"]);
    drop(silent);
    let _silent = flood("the web page");
    let page = TcpStream::connect(server.address("the web page")).unwrap();
    promptly(|| exchange(page, "GET", "/", &[], "").ok());
    assert!(!server.log().contains("cannot accept"));
}

mod full {
    use super::*;

    const READERS: usize = 1500;

    #[test]
    fn slow_readers_of_one_config_share_its_bytes_and_hold_up_no_transfer() {
        if !have(&["prlimit"]) {
            return;
        }
        let data = large_config("{{.word}}");
        data.write("assets/file", "loader");
        let server = serve_within(&data, &["--data=1073741824"], &["--tftp-address=127.0.0.1:0"]);
        let (http, tftp) = (server.address("HTTP"), server.address("TFTP"));
        let readers: Vec<_> = (0..READERS).map(|number| ask(http, number, "/generic")).collect();
        let machine = UdpSocket::bind("127.0.0.3:0").unwrap();
        wait_for("the loader", PROMPTLY / 2, || ask_tftp(&machine, tftp, ""));
        assert_eq!(promptly(|| server.get("/generic")).body.len(), SIZE + 5);
        assert!(readers.iter().all(|reader| status(reader) == "200"));
        assert!(peak_mib(&server) < 600, "{} MiB", peak_mib(&server));
    }

    #[test]
    fn slow_readers_of_different_configs_stay_within_the_budget_and_yield_to_a_machine() {
        if !have(&["prlimit"]) {
            return;
        }
        let server =
            serve_within(&large_config("{{.request.query.n}}"), &["--data=1073741824"], &[]);
        let http = server.address("HTTP");
        let ask = |number| ask(http, number, &format!("/generic?n={number}"));
        let readers: Vec<_> = (0..READERS / 5).map(ask).collect();
        let statuses: Vec<_> = readers.iter().map(status).collect();
        assert!(["200", "503"].iter().all(|code| statuses.iter().any(|status| status == code)));
        assert_eq!(promptly(|| server.get("/generic?n=m")).body.len(), SIZE + 1);
    }

    #[test]
    fn a_large_file_loads_or_is_refused_in_little_time_and_memory() {
        if !have(&["prlimit"]) {
            return;
        }
        let check = |path: &str, contents: String| {
            let data = data();
            data.write(path, contents);
            let mut command = std::process::Command::new("prlimit");
            command.args(["--cpu=60", "--data=805306368", crate::support::RACKBOOT, "check"]);
            let ran = run(command.env("RACKBOOT_DATA_PATH", data.path("")));
            (ran.code, ran.stdout + &ran.stderr)
        };
        let lines = "key: {{word}}\n".repeat(100_000);
        let (code, said) = check("generic/long.hbs", lines.clone());
        assert_eq!(code, Some(0), "{said}");
        let (_, said) = check("generic/long.hbs", format!("{{{{#if word}}}}{lines}{{{{/if}}}}"));
        assert_has(&said, &["generic/long.hbs", "too many tags"]);
        let list = format!(
            r#"{{"profile": "live", "metadata": {{"list": [{}0]}}}}"#,
            "0,".repeat(8_000_000)
        );
        assert_has(
            &check("groups/long.json", list).1,
            &["groups/long.json", "over a million values"],
        );
    }
}
