use std::{net::TcpListener, process::Command, thread};

use serde_json::{Value, json};

use crate::{
    bmc::board::Board,
    network::dnsmasq,
    rack::Rack,
    server::data,
    support::{Ran, assert_has, have, run},
};

/// One line for each finding.
fn findings(ran: Ran) -> String {
    let all: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let line = |it: &Value| {
        ["severity", "check", "message"].map(|key| it[key].as_str().unwrap()).join(" ") + "\n"
    };
    let lines: String = all["findings"].as_array().unwrap().iter().map(line).collect();
    assert_eq!(ran.code, Some(lines.lines().any(|it| it.starts_with("error")).into()));
    lines
}

#[test]
fn a_running_server_tries_its_url_and_every_bmc() {
    let (data, boards) = (data(), [Board::start(), Board::start()]);
    for (number, options) in [json!({}), json!({"password": "wrong"})].into_iter().enumerate() {
        let machine = json!({"macs": [format!("52:54:00:00:09:0{number}")], "bmc": boards[number].peer.config(options)});
        data.write(&format!("machines/bmc{number}.json"), machine.to_string());
    }
    let other = crate::server::data().serve(&[]);
    let server = data.serve(&["--public-url", &other.url(""), "--rpc-address=127.0.0.1:0"]);
    assert_has(
        &findings(server.cli(&["doctor", "--json"])),
        &[
            "ok ports HTTP on 127.0.0.1:0 is served",
            "another server answers there",
            "authority.pem is good until",
            "ok bmc logged in to 1 of 2",
            "error bmc bmc1: ",
            "wrong password",
            " clock ",
            "state has ",
            "ok catalog",
        ],
    );
    assert!(
        boards
            .iter()
            .all(|board| board.state().logins() == 0 && board.state().power_log.is_empty())
    );
}

#[test]
fn before_a_start_it_finds_a_busy_port_a_missing_loader_and_an_old_certificate() {
    if !have(&["openssl"]) {
        return;
    }
    let (data, busy) = (data(), TcpListener::bind("127.0.0.1:0").unwrap());
    let certificate = data.scratch("web.crt");
    let request = "req -x509 -newkey ed25519 -nodes -subj /CN=a -days 3 -keyout /dev/null -out";
    run(Command::new("openssl").args(request.split(' ')).arg(&certificate)).ok();
    let address = busy.local_addr().unwrap().to_string();
    let flags = [
        "--address",
        &address,
        "--tftp-address=127.0.0.1:0",
        "--loader=file:own.efi",
        "--web-ssl",
        "--web-cert-file",
    ];
    let ran = run(data.command(&["doctor", "--json", "--"]).args(flags).arg(&certificate));
    assert_has(
        &findings(ran),
        &[
            "error ports cannot listen for HTTP",
            "ok ports TFTP on 127.0.0.1:0 is free",
            "error loaders the loader own.efi is missing",
            "warning public url no machine can reach",
            "web.crt expires at",
        ],
    );
    assert!(!data.path("state").exists());
}

#[test]
fn it_finds_the_other_dhcp_server_of_a_link() {
    let doctor = |has_other: bool, flags: &[&str], finding: &str| {
        let Some(rack) = Rack::new(&["dnsmasq"]) else { return };
        let _dnsmasq = has_other.then(|| {
            rack.add_host("other", &["10.77.0.3/24"]);
            dnsmasq(&rack, rack.command_on("other", "dnsmasq"), "")
        });
        let server = rack.serve(&data(), &[&["--dhcp-interface=rack"], flags].concat());
        assert_has(&findings(server.cli(&["doctor", "--json"])), &[finding]);
    };
    let as_server = &["--dhcp=server", "--dhcp-range=10.77.0.100-10.77.0.110"][..];
    // Each listens for some seconds, so each has a rack of its own.
    thread::scope(|scope| {
        for (has_other, flags, finding) in [
            (false, as_server, "ok other dhcp no other server answers on rack"),
            (false, &["--dhcp=proxy"], "warning other dhcp nothing offered"),
            (true, as_server, "error other dhcp 10.77.0.3 also gives addresses on rack"),
            (true, &["--dhcp=proxy"], "ok other dhcp 10.77.0.3 gives addresses"),
        ] {
            scope.spawn(move || doctor(has_other, flags, finding));
        }
    });
}
