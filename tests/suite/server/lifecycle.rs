//! Installing once.

use super::{LIVE, MAC, data, network_boot, ticket, token};
use crate::support::{Data, Reply, Server, assert_has, http};

pub fn install_data() -> Data {
    let data = data();
    data.write(
        "profiles/live.yaml",
        format!("{LIVE}rackboot: {{install: true, max_attempts: 2}}\n"),
    );
    data
}

fn boots_from_disk(server: &Server, query: &str) -> bool {
    network_boot(server, query).is_none()
}

fn state(server: &Server, name: &str) -> String {
    server.machine(name)["lifecycle"].as_str().unwrap().into()
}

pub fn get_from_elsewhere(server: &Server, target: &str) -> Reply {
    from_elsewhere(server, "GET", target, &[])
}

/// A request from another address of loopback.
pub fn from_elsewhere(
    server: &Server,
    method: &str,
    target: &str,
    headers: &[(&str, &str)],
) -> Reply {
    let stream = http::connect_from([127, 0, 0, 66].into(), server.address("HTTP"));
    http::exchange(stream, method, target, headers, "")
}

#[test]
fn an_install_runs_only_when_asked_for_and_only_once() {
    let (mut server, query) = (install_data().serve(&[]), format!("mac={MAC}"));
    assert!(boots_from_disk(&server, &query));
    assert_eq!(state(&server, "node1"), "discovered");
    let mut instances = Vec::new();
    for _install_twice in 0..2 {
        server.cli(&["machine", "provision", "node1"]).ok();
        let ticket = ticket(&server);
        assert_eq!(state(&server, "node1"), "installing");
        instances.push(server.get(&format!("{ticket}/cloud-init/meta-data")).ok());
        assert_eq!(server.get(&format!("{ticket}/installed")).status, 405);
        server.request("POST", &format!("{ticket}/installed"), &[], "").ok();
        server.crash_and_restart();
        assert_eq!(state(&server, "node1"), "installed");
        assert!(
            boots_from_disk(&server, &query) && boots_from_disk(&server, "mac=52:54:00:00:01:01")
        );
        assert_eq!(
            server.get(&format!("/cloud-init/{MAC}/meta-data")).ok(),
            *instances.last().unwrap()
        );
    }
    assert_ne!(instances[0], instances[1]);
}

#[test]
fn a_failing_install_stops_after_its_tries() {
    let server = install_data().serve(&[]);
    server.cli(&["machine", "provision", "node1"]).ok();
    for _try in 0..2 {
        let bearer = format!("Bearer {}", token(&server, &ticket(&server)));
        server
            .request("POST", "/v1/failed", &[("Authorization", &bearer)], "no disk\n\x1b[2J")
            .ok();
    }
    assert!(boots_from_disk(&server, &format!("mac={MAC}")));
    assert_eq!(state(&server, "node1"), "failed");
    let timeline = server.cli(&["machine", "timeline", "node1"]).ok();
    assert_has(&timeline, &["try 2 failed: no disk", "2 tries"]);
    assert!(!timeline.contains('\x1b'));
}

#[test]
fn installed_follows_the_machine_through_a_new_name_group_and_network_card() {
    let data = install_data();
    data.write(
        "groups/new.yaml",
        "profile: live\nselector: {rack: new}\nrackboot: {auto_install: true}\n",
    );
    let server = data.serve(&["--trust=open"]).automatic();
    let query =
        |last: u8, uuid: &str| format!("rack=new&mac=52:54:00:00:03:{last:02x}&uuid={uuid}");
    let (real, placeholder) =
        ("6f3b1c52-0d1e-4a57-9c11-3c5d2a9e7b01", "03000200-0400-0500-0006-000700080009");
    for (last, uuid) in [(1, real), (2, placeholder)] {
        let ticket = network_boot(&server, &query(last, uuid)).unwrap();
        server.request("POST", &format!("{ticket}/installed"), &[], "").ok();
    }
    assert!(boots_from_disk(&server, &query(3, real)));
    assert!(!boots_from_disk(&server, &query(4, placeholder)));

    server
        .cli(&["machine", "add", "adopted", "--mac", "52-54-00-00-03-01", "--label", "role=worker"])
        .ok();
    assert_eq!(state(&server, "adopted"), "installed");
    server.cli(&["machine", "delete", "adopted"]).ok();
    assert!(boots_from_disk(&server, &query(1, "")));
    server.cli(&["machine", "delete", "52:54:00:00:03:01", "--forget"]).ok();
    assert!(!boots_from_disk(&server, &query(1, "")));
}

#[test]
fn a_second_claimant_revokes_an_armed_boot() {
    let server = install_data().serve(&["--trust=open"]);
    server.cli(&["machine", "provision", "node1"]).ok();
    let ticket = ticket(&server);
    let token = token(&server, &ticket);
    assert_eq!(get_from_elsewhere(&server, &format!("/ipxe?mac={MAC}")).status, 403);
    assert_has(&server.logged("impostor"), &["ERROR", "127.0.0.1", "127.0.0.66"]);
    assert_eq!(server.whoami(&token), Err("revoked".into()));
    assert_eq!(server.get(&format!("{ticket}/generic")).status, 404);
    assert_eq!(state(&server, "node1"), "failed");
}
