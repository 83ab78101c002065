//! The server knows where the machine is, and a second host names its MAC.

use std::process::Stdio;

use super::*;
use crate::identity::Node;

const PLACED: &str = "ip: 127.0.9.1";

fn hosts(server: &Server) -> [Host<'static>; 2] {
    [1, 66].map(|number| Host::on_loopback(server, number))
}

#[test]
fn it_takes_no_provision_and_no_secret_and_does_not_end_the_wait() {
    let options = json!({"install": true, "agent": true, "disk_ignition_id": "secret.bu"});
    let server = data(PLACED, options).serve(&[]);
    put_secret(&server, "key", SECRET, &["--machine=node1"]);
    let [machine, stranger] = hosts(&server);
    let mut wait = server.data.command(&["machine", "provision", "node1", "--until=ready"]);
    let wait = wait.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    until("the order to stand", || server.machine("node1")["armed"] == true);
    let try_everything = || {
        let before = standing(&server);
        stranger.is_refused();
        for route in ["ignition", "disk-ignition", "agent.sh", "ignition?os=installed"] {
            assert_eq!(stranger.by_mac(route).status, 403, "{route}");
        }
        assert_eq!(standing(&server), before);
    };
    try_everything();
    let ticket = machine.ticket();
    try_everything();
    let config = machine.get(&format!("{ticket}/disk-ignition")).ok();
    assert_has(&config, &[SECRET]);
    try_everything();
    let node = Node::boot(&config);
    node.wait_for("run/secrets/key", SECRET);
    let ended = wait.wait_with_output().unwrap();
    assert!(ended.status.success(), "{ended:?}");
    assert_eq!(timeline(&server).matches("127.0.9.66 asked").count(), 1);
    assert_eq!(server.machine("node1")["refused_addresses"], json!(["127.0.9.66"]));
}

#[test]
fn it_neither_enrols_first_nor_ends_a_tracked_install() {
    let data = data(PLACED, json!({}));
    data.write(
        "profiles/os.json",
        r#"{"ignition_id": "os.bu", "boot": {"kernel": "/assets/kernel"}}"#,
    );
    data.write("groups/disk.yaml", "profile: disk\nselector: {role: worker, os: installed}\n");
    data.write(
        "profiles/disk.yaml",
        "ignition_id: os.bu\ngeneric_id: plain\nrackboot: {agent: true}\n",
    );
    data.write("generic/plain", "no credential");
    let server = data.serve(&["--track-installs"]).automatic();
    let [machine, stranger] = hosts(&server);
    assert_eq!(stranger.by_mac("ipxe").status, 403);
    assert_has(&machine.by_mac("ipxe").ok(), &["/assets/kernel"]);

    assert_eq!(stranger.by_mac("ignition?os=installed").status, 403);
    assert_eq!(server.machine("node1")["lifecycle"], "installing");
    let node = Node::boot(&machine.by_mac("ignition?os=installed").ok());
    assert!(machine.is_valid(&node.token()));
    assert_eq!(stranger.by_mac("generic?os=installed").ok(), "no credential");
}

/// An installer may ask through another card than its firmware did. If it got the disk's config
/// there, it would finish unheard, and the next network boot would install over it.
#[test]
fn an_undeclared_card_cannot_finish_a_tracked_install_unheard() {
    let data = data(PLACED, json!({}));
    let first = r#"{"ignition_id": "os.bu", "boot": {"kernel": "/assets/kernel"}}"#;
    data.write("profiles/os.json", first);
    data.write("groups/disk.yaml", "profile: disk\nselector: {role: worker, os: installed}\n");
    data.write("profiles/disk.yaml", "ignition_id: os.bu\n");
    let server = data.serve(&["--track-installs"]).automatic();
    let [machine, other_card] = hosts(&server);
    assert_has(&machine.by_mac("ipxe").ok(), &["/assets/kernel"]);
    machine.by_mac("ignition").ok();

    assert_eq!(other_card.by_mac("ignition?os=installed").status, 403);
    assert_eq!(server.machine("node1")["lifecycle"], "installing");
    assert_has(&timeline(&server), &["machine approve node1 --address 127.0.9.66"]);
    words(&server, "machine approve node1 --address 127.0.9.66").ok();
    other_card.by_mac("ignition?os=installed").ok();
    assert_eq!(server.machine("node1")["lifecycle"], "installed");
    assert!(!machine.by_mac("ipxe").ok().contains("/assets/kernel"));
}

#[test]
fn it_neither_begins_an_automatic_install_nor_uses_its_tries() {
    let data = data(PLACED, json!({"install": true, "max_attempts": 1}));
    data.write("groups/all.yaml", "profile: os\nselector: {}\nrackboot: {auto_install: true}\n");
    let server = data.serve(&[]).automatic();
    let [machine, stranger] = hosts(&server);
    assert_eq!(stranger.by_mac("ipxe").status, 403);
    assert_eq!(server.machine("node1")["status"], "never seen");
    let ticket = machine.ticket();
    machine.token(&ticket);
    (0..4).for_each(|_| stranger.is_refused());
    machine.send("POST", &format!("{ticket}/installed"), &[]).ok();
    let operation = words(&server, "operation show node1 --json").json();
    assert_eq!((&operation["state"], &operation["tries"]), (&json!("succeeded"), &json!(1)));
    assert!(!stranger.by_mac("ipxe").ok().contains("/assets/"), "its disk is no credential");
}

#[test]
fn it_gets_a_plain_profile_as_from_matchbox_and_does_not_count_as_the_boot() {
    let data = data(PLACED, json!({}));
    let profile = r#"{"generic_id": "plain", "boot": {"kernel": "/assets/kernel"}}"#;
    data.write("profiles/os.json", profile);
    data.write(
        "profiles/rescue.json",
        profile.replace("/assets/kernel", "http://192.0.2.1/rescue"),
    );
    data.write("generic/plain", "for {{.request.query.mac}}");
    let server = data.serve(&[]);
    let [machine, stranger] = hosts(&server);
    provision(&server);
    let served = ["ipxe", "generic"].map(|route| stranger.by_mac(route).ok());
    assert_eq!(server.machine("node1")["armed"], true);
    assert_eq!(["ipxe", "generic"].map(|route| machine.by_mac(route).ok()), served);
    assert_has(&timeline(&server), &["generic/plain, 21 bytes, to 127.0.9.1\n"]);

    // It may be the machine after all, and its group's profile an installer that does not say so.
    words(&server, "machine boot node1 --profile rescue --no-wait").ok();
    assert_eq!(stranger.by_mac("ipxe").status, 403);
}

#[test]
fn it_cannot_say_that_another_machine_shares_this_ones_serial_number() {
    let data = data(PLACED, json!({}));
    data.write("groups/all.yaml", "profile: plain\nselector: {serial: S1}\n");
    data.write("profiles/plain.yaml", "boot: {kernel: /assets/kernel}\n");
    data.write("machines/node2.yaml", "macs: ['02:00:00:00:00:02']\n");
    data.write("machines/node3.yaml", "macs: ['02:00:00:00:00:03']\nip: 127.0.9.66\n");
    let server = data.serve(&[]);
    let [machine, stranger] = hosts(&server);
    stranger.get("/ipxe?serial=S1&mac=02:00:00:00:00:02").ok();
    // Whatever was to be written behind is stored by now.
    words(&server, "machine show node2").ok();
    machine.by_mac("ipxe?serial=S1").ok();
}

#[test]
fn only_the_machines_own_disc_ends_a_wait_for_its_config() {
    let server = data(PLACED, json!({"install": true})).serve(&[]);
    let [machine, stranger] = hosts(&server);
    let mut wait = server.data.command(&["machine", "provision", "node1", "--wait"]);
    let wait = wait.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    until("the order to stand", || server.machine("node1")["armed"] == true);
    assert_eq!(stranger.by_mac("generic").status, 403);
    let bearer = format!("Bearer {}", machine.by_mac("generic").ok());
    let ended = wait.wait_with_output().unwrap();
    assert!(ended.status.success(), "{ended:?}");
    machine.send("POST", "/v1/installed", &[("Authorization", &bearer)]).ok();
    assert_eq!(server.machine("node1")["lifecycle"], "installed");
}

#[test]
fn a_host_with_many_addresses_fills_neither_the_record_nor_the_timeline() {
    let server = data(PLACED, json!({})).serve(&[]);
    for number in 100..140 {
        assert_eq!(Host::on_loopback(&server, number).by_mac("ipxe").status, 403);
    }
    assert_eq!(server.machine("node1")["refused_addresses"].as_array().unwrap().len(), 8);
    words(&server, "machine approve node1 --address").fails_with(&["choose with --address"]);
    words(&server, "machine approve node1 --address 0.0.0.0").fails_with(&["no request comes"]);
    words(&server, "machine approve node1 --address 127.0.9.139").ok();
    let host = Host::on_loopback(&server, 139);
    host.token(&host.ticket());
    words(&server, "machine approve node1 --forget-addresses").ok();
    host.is_refused();
}

#[test]
fn explain_gives_the_answer_that_each_address_gets() {
    let server = data(PLACED, json!({})).serve(&[]);
    let explain = |from: &str| {
        let said = words(&server, &format!("explain node1 --json{from}")).json();
        ["action", "placement", "token", "secrets"]
            .map(|key| said[key].as_str().unwrap().to_owned())
    };
    assert_eq!(explain(""), ["boot", "confirmed", "granted", "waits"]);
    assert_eq!(explain(" --from 127.0.9.66"), ["refuse", "contradicted", "refused", "refused"]);
    assert_eq!(explain(" --from ::1"), ["refuse", "contradicted", "refused", "refused"]);
    provision(&server);
    assert_eq!(explain(""), ["boot", "confirmed", "granted", "granted"]);
    assert_has(&words(&server, "explain node1").ok(), &["127.0.9.1, by a machine's `ip`"]);
    assert_eq!(server.machine("node1")["refused_addresses"], json!([]));

    declare(&server.data, "");
    until("it to have no place", || explain(" --from ::1")[1] == "unknown");
    assert_eq!(explain(" --from ::1"), ["boot", "unknown", "granted", "granted"]);
}

#[test]
fn under_open_trust_no_address_is_contradicted() {
    for (file, flags) in [("trust: open", &[][..]), ("", &["--trust=open"])] {
        let server = data(&format!("{PLACED}\n{file}"), json!({})).serve(flags);
        let [_, stranger] = hosts(&server);
        assert!(stranger.is_valid(&stranger.by_mac("generic").ok()));
        assert!(stranger.is_valid(&stranger.token(&stranger.ticket())));
    }
}
