//! What goes wrong most often gives one line that names the cause.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    process::Stdio,
};

use super::{MAC, data, ticket, token};
use crate::support::{Data, assert_has};

#[test]
fn a_missing_kernel_stops_a_provision_and_shows_in_the_timeline() {
    let server = data().serve(&[]);
    fs::remove_file(server.data.path("assets/kernel")).unwrap();
    server
        .cli(&["machine", "provision", "node1", "--wait"])
        .fails_with(&["node1", "assets/kernel is missing"]);
    assert_eq!(server.machine("node1")["armed"], false);
    ticket(&server);
    assert_eq!(server.get("/assets/kernel").status, 404);
    assert_has(&server.logged("node1 kernel"), &["ERROR", "assets/kernel is missing"]);
}

#[test]
fn a_broken_template_is_given_with_its_line_and_key() {
    let data = data();
    data.write("cloud/user.yaml", "#cloud-config\n\nhostname: {{.host_name}}\n");
    let server = data.serve(&[]);
    server.cli(&["machine", "provision", "node1", "--wait"]).fails_with(&[
        "cloud/user.yaml",
        "3",
        "host_name",
    ]);
}

#[test]
fn an_unreachable_bmc_is_named_and_leaves_the_machine_unarmed() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (data, address) = (data(), silent.local_addr().unwrap().to_string());
    let bmc = format!(
        "bmc: {{address: 'ipmi://{address}', username: a, password: hunter2, timeout_ms: 50, tries: 2}}"
    );
    data.write(
        "machines/node1.yaml",
        format!("macs: ['{MAC}']\nlabels: {{role: worker}}\n{bmc}\n"),
    );
    let server = data.serve(&[]);
    server.cli(&["machine", "provision", "node1", "--wait"]).fails_with(&[
        "node1",
        &address,
        "no answer",
    ]);
    let machine = server.machine("node1");
    assert_eq!(machine["armed"], false);
    assert!(!format!("{machine}{}", server.log()).contains("hunter2"));
}

#[test]
fn a_port_in_use_is_named_with_its_flag() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--address", "--rpc-address"] {
        data()
            .cli(&["serve", "--address=127.0.0.1:0", flag, &address])
            .fails_with(&[&address, "in use", flag]);
    }
}

#[test]
fn a_second_server_on_the_same_state_is_refused() {
    let server = data().serve(&[]);
    server.cli(&["serve", "--address=127.0.0.1:0"]).fails_with(&["another server", "--state-path"]);
    server.cli(&["machine", "list"]).ok();
}

#[test]
fn a_command_with_no_server_says_how_to_find_one() {
    Data::with(&[])
        .cli(&["machine", "list"])
        .fails_with(&["no server is running", "rackboot serve"]);
}

#[test]
fn a_waiting_provision_prints_each_stage_and_says_where_a_boot_stalled() {
    let server = data().serve(&[]);
    let stalled = server.cli(&["machine", "provision", "node1", "--wait", "--timeout=1"]);
    stalled.fails_with(&["node1", "no request came"]);

    let mut provision = server.data.command(&["machine", "provision", "node1", "--until=token"]);
    let mut provision = provision.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines =
        std::io::BufRead::lines(std::io::BufReader::new(provision.stdout.take().unwrap()))
            .map(Result::unwrap);
    assert_has(&lines.next().unwrap(), &["node1  power", "no BMC"]);
    let ticket = ticket(&server);
    assert_has(&lines.next().unwrap(), &["node1  script", "profile \"live\" of group \"workers\""]);
    server.get("/assets/kernel").ok();
    assert_has(&lines.next().unwrap(), &["node1  kernel"]);
    server.whoami(&token(&server, &ticket)).unwrap();
    assert_has(&lines.collect::<Vec<_>>().join("\n"), &["node1  config", "node1  token"]);
    assert!(provision.wait().unwrap().success());
}
