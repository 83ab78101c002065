//! What knowing a MAC gets, and what it does not.

use serde_json::json;

use super::*;
use crate::{
    server::{
        lifecycle::{from_elsewhere, get_from_elsewhere},
        network_boot,
    },
    support::assert_has,
};

const SECRET: &str = "only for node1";

fn by_mac(server: &Server, route: &str) -> crate::support::Reply {
    get_from_elsewhere(server, &format!("/{route}?mac={MAC}"))
}

#[test]
fn an_installed_machines_mac_gets_no_token_no_secret_and_no_key() {
    let data = data(json!({"install": true}));
    data.write("cloud/user", "#cloud-config\nbootcmd: [\"echo {{.rackboot.token}}\"]\n");
    data.write("groups/other.yaml", "profile: other\nselector: {role: worker, os: installed}\n");
    data.write(
        "profiles/other.yaml",
        "ignition_id: os.bu\ncloud_id: user\nrackboot: {agent: true}\n",
    );
    let mut profile: Value =
        serde_json::from_slice(&fs::read(data.path("profiles/os.json")).unwrap()).unwrap();
    profile["cloud_id"] = "user".into();
    data.write("profiles/os.json", profile.to_string());
    let server = data.serve(&[]);
    put_secret(&server, "key", SECRET, &["--machine=node1"]);
    let mut node = Node::provisioned(&server);
    let token = node.token();

    assert!(!by_mac(&server, "ipxe").ok().contains("/boot/"));
    assert_eq!(by_mac(&server, "generic").status, 403);
    for _more_boots_than_are_kept in 0..70 {
        server.get(&format!("/cloud-init/{MAC}/meta-data")).ok();
        assert_has(&server.get(&format!("/cloud-init/{MAC}/user-data")).ok(), &["echo withheld"]);
    }
    for query in ["", "&os=installed"] {
        let impostor = Node::boot(&server.get(&format!("/ignition?mac={MAC}{query}")).ok());
        impostor.wait_for("log", "its key is not enrolled");
    }
    assert_eq!(server.whoami(&token), Ok("node1".into()));
    node.reset();
    node.wait_for("run/secrets/key", SECRET);
}

#[test]
fn a_running_diskless_machine_takes_its_tokens_back() {
    let data = data(json!({}));
    data.write(
        "groups/new.yaml",
        "profile: wipe\nselector: {role: worker, pool: new}\nrackboot: {auto_install: true}\n",
    );
    data.write(
        "profiles/wipe.yaml",
        "boot: {kernel: /assets/kernel, args: [\"${boot_url}\"]}\nrackboot: {install: true}\n",
    );
    let server = data.serve(&[]).automatic();
    put_secret(&server, "key", SECRET, &["--machine=node1"]);
    let node = Node::provisioned(&server);
    let first = node.token();

    let stolen = ticket(&server);
    let impostor = Node::boot(&server.get(&format!("{stolen}/ignition")).ok());
    impostor.wait_for("log", "another agent of this machine");
    let token = server.get(&format!("{stolen}/generic")).ok();
    assert_eq!(server.whoami(&token), Ok("node1".into()), "it shares the machine's address");

    assert_eq!(server.whoami(&node.token_other_than(&first)), Ok("node1".into()));
    assert_eq!(server.whoami(&token), Err("superseded".into()));
    assert_has(&timeline(&server), &["someone else used its MAC"]);
    assert_eq!([node.read("run/secrets/key"), impostor.read("run/secrets/key")], [SECRET, ""]);

    ticket(&server);
    server.cli(&["machine", "approve", "node1"]).fails_with(&["one may be an impostor"]);
    assert!(
        network_boot(&server, &format!("mac={MAC}&pool=new")).is_none(),
        "no label starts an install"
    );
    assert_eq!(server.whoami(&node.token()), Ok("node1".into()));
}

#[test]
fn a_mac_neither_finishes_an_install_nor_enrols_a_disk_outside_one() {
    let data = data(json!({"install": true}));
    data.write("groups/second.yaml", "profile: second\nselector: {role: worker, os: installed}\n");
    data.write("profiles/second.yaml", "ignition_id: os.bu\nrackboot: {agent: true}\n");
    let server = data.serve(&["--trust=open"]);
    let config = server.get(&format!("/ignition?mac={MAC}&os=installed")).ok();
    assert!(!Node::boot(&config).read("agent.json").contains("credential"));

    let ticket = provision(&server);
    let bearer = format!("Bearer {}", by_mac(&server, "generic").ok());
    let posted = from_elsewhere(&server, "POST", "/v1/installed", &[("Authorization", &bearer)]);
    assert_eq!((posted.status, &server.machine("node1")["lifecycle"]), (400, &json!("installing")));
    server.request("POST", &format!("{ticket}/installed"), &[], "").ok();
    server
        .request("POST", &format!("{ticket}/failed"), &[], &format!("no disk at {ticket}/x"))
        .ok();
    assert_has(&timeline(&server), &["already installed", "no disk at /boot/<hidden>/x"]);
}

#[test]
fn the_first_config_of_a_machine_never_seen_enrols_it() {
    let data = data(json!({}));
    data.write("profiles/os.json", r#"{"ignition_id": "os.bu", "rackboot": {"agent": true}}"#);
    let server = data.serve(&["--trust=open"]);
    let config = by_mac(&server, "ignition").ok();
    assert_eq!(by_mac(&server, "ignition").ok(), config);
    assert_eq!(server.whoami(&Node::boot(&config).token()), Ok("node1".into()));
}

#[test]
fn a_key_that_nobody_asked_for_gets_secrets_only_once_approved() {
    let server = data(json!({})).serve(&[]);
    put_secret(&server, "key", SECRET, &["--group=workers"]);
    let node = Node::boot(&server.get(&format!("{}/ignition", ticket(&server))).ok());
    until_ready(&server);
    assert_eq!(node.read("run/secrets/key"), "");
    server.cli(&["machine", "known-hosts", "node1"]).fails_with(&["nobody approved"]);
    server.cli(&["machine", "approve", "node1", "--id=zz"]).fails_with(&["no such boot or key"]);

    ticket(&server);
    server.cli(&["machine", "approve", "node1"]).fails_with(&["both boot", "--id"]);
    let key = server.machine("node1")["agent"]["key"].as_str().unwrap().to_owned();
    assert_has(
        &server.cli(&["machine", "approve", "node1", "--id", &key[..12]]).ok(),
        &["127.0.0.1", "workers"],
    );
    node.wait_for("run/secrets/key", SECRET);
}

#[test]
fn the_real_disk_displaces_a_key_that_was_fetched_by_mac() {
    let data = data(json!({"install": true}));
    data.write("groups/second.yaml", "profile: second\nselector: {role: worker, os: installed}\nmetadata: {rackboot_agent: \"true\"}\n");
    data.write("profiles/second.yaml", "ignition_id: os.bu\n");
    let server = data.serve(&[]);
    put_secret(&server, "key", SECRET, &["--machine=node1"]);
    let config = server.get(&format!("{}/ignition", provision(&server))).ok();

    let impostor = Node::boot(&server.get(&format!("/ignition?mac={MAC}&os=installed")).ok());
    let stolen = impostor.token();
    let node = Node::boot(&config);
    node.wait_for("run/secrets/key", SECRET);
    impostor.wait_for("log", "its key is not enrolled");
    assert_eq!(server.whoami(&stolen), Err("superseded".into()));
    assert_eq!(impostor.read("run/secrets/key"), "");
}

#[test]
fn a_secret_in_a_template_goes_only_to_an_armed_ticket_and_no_label_chooses_it() {
    let data = data(json!({}));
    data.write("generic/token", "{{.rackboot.secrets.key}}");
    data.write("groups/admins.yaml", "profile: os\nselector: {role: worker, admin: \"yes\"}\n");
    let server = data.serve(&[]);
    server.cli(&["machine", "provision", "node1"]).fails_with(&["rackboot.secrets.key", "missing"]);
    put_secret(&server, "key", SECRET, &["--group=workers"]);
    put_secret(&server, "key", "only for admins", &["--group=admins"]);
    assert_eq!(server.cli(&["render", "node1", "generic"]).ok(), "PLACEHOLDER-SECRET");

    assert_eq!(server.get(&format!("{}/generic", ticket(&server))).status, 503);
    server.cli(&["machine", "provision", "node1"]).ok();
    let armed = network_boot(&server, &format!("mac={MAC}&admin=yes")).unwrap();
    assert_eq!(server.get(&format!("{armed}/generic")).ok(), SECRET);
    assert_eq!(server.get(&format!("/generic?mac={MAC}")).status, 403);
    assert_untold(&server, "", &[SECRET]);
}

#[test]
fn under_armed_trust_a_boot_that_nobody_started_waits_for_approval() {
    let data = data(json!({}));
    data.write(
        "machines/open.yaml",
        "macs: [\"52:54:00:00:00:02\"]\nlabels: {role: worker}\nip: 127.0.0.2\ntrust: network\n",
    );
    let server = data.serve(&["--trust=armed"]);
    server.get("/generic?mac=52:54:00:00:00:02").ok();
    server.get(&format!("{}/generic", provision(&server))).ok();
    assert_eq!(by_mac(&server, "generic").status, 403);
    assert!(
        !Node::boot(&by_mac(&server, "ignition").ok()).read("agent.json").contains("credential")
    );
    server.whoami(&server.get(&format!("{}/generic", provision(&server))).ok()).unwrap();

    let waiting = ticket(&server);
    for part in ["generic", "ignition", "agent.sh", "generic"] {
        assert_eq!(server.get(&format!("{waiting}/{part}")).status, 503);
    }
    assert_eq!(server.log().matches("rackboot machine approve node1`").count(), 1);
    assert_has(&timeline(&server), &["Diagnosis:  nobody started boot"]);
    assert_has(&server.cli(&["machine", "list"]).ok(), &["awaits approval"]);
    server.cli(&["machine", "approve", "node1"]).ok();
    assert_eq!(server.whoami(&server.get(&format!("{waiting}/generic")).ok()), Ok("node1".into()));
}

#[test]
fn one_machine_can_ask_for_armed_trust() {
    let data = data(json!({}));
    data.cli(&[
        "machine",
        "add",
        "node1",
        "--replace",
        "--mac",
        MAC,
        "-l",
        "role=worker",
        "--trust=armed",
    ])
    .ok();
    let server = data.serve(&[]);
    assert_eq!(by_mac(&server, "generic").status, 403);
    assert_eq!(server.get(&format!("{}/generic", ticket(&server))).status, 503);
}

#[test]
fn the_agent_speaks_only_to_the_authority_that_it_was_given() {
    let [server, other] = [(); 2].map(|()| data(json!({})).serve(&[]));
    let mut node = Node::provisioned(&server);
    node.terminate();
    let [ours, theirs] = [&server, &other].map(|it| it.address("agents").to_string());
    node.write("agent.json", node.read("agent.json").replace(&ours, &theirs));
    node.reset();
    node.wait_for("log", "its authority is not the one");
    assert!(!other.log().contains("not enrolled"), "no request was made");
}
