//! A machine's TPM shows which board it is.

use std::path::PathBuf;

use serde_json::json;

use super::{
    swtpm::{Swtpm, tpm2},
    *,
};
use crate::support::{assert_has, have};

const SECRET: &str = "only for node1";

fn socket(node: &Node) -> PathBuf {
    node.path("tpm.sock")
}

/// `None` if swtpm is missing.
fn serve(options: Value) -> Option<Server> {
    let server = have(&["swtpm"]).then(|| data(options).serve(&[]))?;
    put_secret(&server, "key", SECRET, &["--group=workers"]);
    Some(server)
}

/// Boots a board with this TPM from a ticket's config.
fn boot(server: &Server, ticket: &str, tpm: Option<&mut Swtpm>) -> Node {
    let mut node = Node::installed(&server.get(&format!("{ticket}/ignition")).ok());
    tpm.into_iter().for_each(|tpm| tpm.start(&socket(&node)));
    node.start();
    node
}

fn provisioned(server: &Server) -> (Node, Swtpm) {
    let mut tpm = Swtpm::new();
    let node = boot(server, &provision(server), Some(&mut tpm));
    node.wait_for("run/secrets/key", SECRET);
    (node, tpm)
}

fn pin(server: &Server) -> String {
    server.machine("node1")["agent"]["tpm"].as_str().unwrap().into()
}

fn reset(node: &mut Node, tpm: &mut Swtpm) {
    node.cut_power();
    tpm.start(&socket(node));
    node.reset();
}

#[track_caller]
fn assert_refused(node: &Node, why: &str) {
    node.wait_for("log", why);
    assert_eq!([node.read("run/tokens/default"), node.read("run/secrets/key")], ["", ""]);
}

#[test]
fn a_diskless_machine_reboots_by_itself_and_no_other_board_can() {
    let hooks = json!({"hooks": {"start": [{"run": "cat run/secrets/key >started"}]}});
    let Some(mut server) = serve(hooks) else { return };
    let (mut node, mut tpm) = provisioned(&server);
    let (pinned, token) = (pin(&server), node.token());
    assert_has(&timeline(&server), &[&format!("pinned TPM {}", &pinned[..16])]);
    node.cut_power();
    server.crash_and_restart();

    let unordered = ticket(&server);
    let mut other = Swtpm::new();
    for (tpm, why) in [(None, "has no TPM"), (Some(&mut other), "has another TPM")] {
        let impostor = boot(&server, &unordered, tpm);
        assert_refused(&impostor, why);
        assert_eq!(impostor.read("started"), "");
    }
    assert_eq!(server.whoami(&token), Ok("node1".into()), "a failed proof ends nothing");

    let second = boot(&server, &unordered, Some(&mut tpm));
    second.wait_for("started", SECRET);
    // The one before is still checking in, as after a reset.
    let third = boot(&server, &ticket(&server), Some(&mut tpm));
    third.wait_for("started", SECRET);
    assert_eq!(server.whoami(&second.token()), Err("superseded".into()));
    assert_eq!(timeline(&server).matches("its TPM approves it").count(), 2);
    assert_eq!(pin(&server), pinned);
    until("a clean status", || server.machine("node1")["agent"]["status"] == "ready");
}

#[test]
fn a_pinned_machine_at_an_unknown_address_gets_its_agent_and_no_token_before_the_proof() {
    if !have(&["swtpm"]) {
        return;
    }
    let data = data(json!({}));
    data.write("machines/node1.yaml", format!("macs: ['{MAC}']\nlabels: {{role: worker}}\n"));
    let server = data.serve(&[]);
    put_secret(&server, "key", SECRET, &["--group=workers"]);
    let (mut node, mut tpm) = provisioned(&server);
    node.cut_power();
    let unordered = ticket(&server);
    assert_eq!(server.get(&format!("{unordered}/generic")).status, 503);
    assert_refused(&boot(&server, &unordered, None), "has no TPM");
    boot(&server, &unordered, Some(&mut tpm)).wait_for("run/secrets/key", SECRET);
}

#[test]
fn a_provision_that_is_cancelled_leaves_a_diskless_machine_its_pin() {
    let Some(server) = serve(json!({})) else { return };
    let (mut node, mut tpm) = provisioned(&server);
    let pinned = pin(&server);
    node.cut_power();
    server.cli(&["machine", "provision", "node1", "--force"]).ok();
    ticket(&server);
    server.cli(&["machine", "cancel", "node1"]).ok();
    assert_eq!(pin(&server), pinned);
    boot(&server, &ticket(&server), Some(&mut tpm)).wait_for("run/secrets/key", SECRET);
}

#[test]
fn an_approval_that_names_nobody_is_not_for_a_copy_at_another_address() {
    let Some(server) = serve(json!({"install": true})) else { return };
    let (mut node, _tpm) = provisioned(&server);
    let mut copy = node.copy_of_disk();
    node.shut_down();
    copy.call_at(super::wire::Wire::new([127, 0, 0, 9].into(), server.address("agents")).address);
    copy.start();
    assert_refused(&copy, "has no TPM");
    server.cli(&["machine", "approve", "node1"]).fails_with(&["127.0.0.9", "--id"]);
}

#[test]
fn a_proof_approves_nothing_that_came_before_the_agent() {
    let Some(server) = serve(json!({})) else { return };
    let _machine = provisioned(&server);
    server.data.write("generic/token", "{{.rackboot.secrets.key}}");
    until("the edit", || server.cli(&["render", "node1", "generic"]).stdout.contains("SECRET"));
    assert_eq!(server.get(&format!("{}/generic", ticket(&server))).status, 503);
}

#[test]
fn a_copied_disk_gets_nothing_and_does_not_disturb_the_machine() {
    let Some(server) = serve(json!({"install": true})) else { return };
    let (mut node, mut tpm) = provisioned(&server);
    let (token, mut other) = (node.token(), Swtpm::new());
    let mut copies = [(); 3].map(|()| node.copy_of_disk());
    other.start(&socket(&copies[0]));
    // A disk's journal holds the id of the boot that is running.
    copies[1].write("boot_id", node.read("boot_id"));
    copies[2].write("tpm.sock", "a file");
    copies.iter_mut().for_each(Node::start);
    for (copy, why) in copies.iter().zip(["has another TPM", "has no TPM", "cannot use its TPM"]) {
        assert_refused(copy, why);
    }
    assert_eq!(copies[2].read("tpm.sock"), "a file");
    assert_has(&server.cli(&["machine", "list"]).ok(), &["(TPM proof failed)"]);
    server.cli(&["machine", "approve", "node1"]).fails_with(&["only one is the machine", "--id"]);
    assert_eq!(server.whoami(&token), Ok("node1".into()));

    // Neither does the machine's absence help them.
    node.shut_down();
    copies[1].reset();
    until("its second try", || copies[1].read("log").matches("has no TPM").count() == 2);
    assert_refused(&copies[1], "has no TPM");
    reset(&mut node, &mut tpm);
    node.wait_for("run/secrets/key", SECRET);
    assert_has(&timeline(&server), &["from its disk, and proved its TPM"]);

    // Within a boot it has proved enough.
    tpm.stop();
    node.terminate();
    node.start();
    put_secret(&server, "key", "a later value", &["--group=workers"]);
    node.wait_for("run/secrets/key", "a later value");
    copies.iter().for_each(|copy| assert_refused(copy, "TPM proof failed"));
}

#[test]
fn a_replaced_board_keeps_what_it_holds_and_is_pinned_by_an_approval() {
    let Some(server) = serve(json!({"install": true})) else { return };
    let (mut node, mut old) = provisioned(&server);
    let (pinned, mut new) = (pin(&server), Swtpm::new());
    node.shut_down();
    old.stop();
    new.start(&socket(&node));
    node.write("boot_id", "the next boot");
    node.write("system-state", "running\n");
    node.start();
    node.wait_for("log", "has another TPM");
    assert_eq!(node.read("run/secrets/key"), SECRET);
    let next_step = ["its board was replaced", "rackboot machine approve node1"];
    assert_has(&server.cli(&["machine", "show", "node1"]).ok(), &next_step);
    until("the event", || timeline(&server).contains(next_step[0]));

    node.cut_power();
    assert_has(&server.cli(&["machine", "approve", "node1"]).ok(), &["agent", "127.0.0.1"]);
    let mut stranger = node.copy_of_disk();
    stranger.start();
    assert_refused(&stranger, "has no TPM");
    drop(stranger);
    reset(&mut node, &mut new);
    node.wait_for("run/secrets/key", SECRET);
    assert_ne!(pin(&server), pinned);
    assert_eq!(pin(&server).len(), 64);

    new.stop();
    node.write("log", "");
    reset(&mut node, &mut old);
    assert_refused(&node, "has another TPM");
}

#[test]
fn a_diskless_machine_whose_new_board_has_no_tpm_is_approved_and_unpinned() {
    let Some(server) = serve(json!({})) else { return };
    provisioned(&server).0.shut_down();
    let node = boot(&server, &ticket(&server), None);
    assert_refused(&node, "has no TPM");
    server.cli(&["machine", "approve", "node1"]).ok();
    node.wait_for("run/secrets/key", SECRET);
    assert_eq!(pin(&server), "");
}

#[test]
fn only_an_approved_run_pins() {
    let Some(server) = serve(json!({"install": true})) else { return };
    let (mut node, mut tpm) = (Node::provisioned(&server), Swtpm::new());
    reset(&mut node, &mut tpm);
    node.wait_for("run/secrets/key", SECRET);
    assert_eq!(pin(&server), "", "this boot could have been a copy's");
    server.cli(&["machine", "approve", "node1"]).ok();
    until("the pin", || !pin(&server).is_empty());

    let pinned = pin(&server);
    node.shut_down();
    let _new_board = provisioned(&server);
    assert!(![pinned.as_str(), ""].contains(&pin(&server).as_str()));
}

#[test]
fn an_unapproved_agent_pins_nothing_and_a_revocation_or_release_ends_the_pin() {
    let Some(server) = serve(json!({})) else { return };
    let mut tpm = Swtpm::new();
    for ending in ["token revoke node1", "machine release node1 --force"] {
        let mut node = boot(&server, &ticket(&server), Some(&mut tpm));
        node.token();
        assert_eq!([pin(&server), node.read("run/secrets/key")], ["", ""]);
        server.cli(&["machine", "approve", "node1"]).ok();
        node.wait_for("run/secrets/key", SECRET);
        assert_eq!(pin(&server).len(), 64);
        node.cut_power();
        server.cli(&Vec::from_iter(ending.split(' '))).ok();
    }
    let node = boot(&server, &ticket(&server), Some(&mut tpm));
    node.token();
    assert_eq!([pin(&server), node.read("run/secrets/key")], ["", ""]);
}

#[test]
fn a_tpm_is_pinned_to_one_machine_at_a_time() {
    let Some(server) = serve(json!({"install": true})) else { return };
    let (mut first, mut tpm) = provisioned(&server);
    first.cut_power();
    let pinned = pin(&server);
    server.cli(&["machine", "add", "node2", "--mac=52:54:00:00:00:02"]).ok();
    let mut second = Node::new();
    tpm.start(&socket(&second));
    second.join(&server.cli(&["machine", "join-token", "node2"]).ok()).ok();
    assert_has(&second.read("rackboot-agent.service"), &["--tpm \"/"]);
    assert_has(&server.cli(&["machine", "show", "node2"]).ok(), &["rackboot token revoke node1"]);
    assert_eq!(server.machine("node2")["agent"]["tpm"], "");

    second.start();
    second.token();
    server.cli(&["token", "revoke", "node1"]).ok();
    server.cli(&["machine", "approve", "node2"]).ok();
    until("the pin to move", || server.machine("node2")["agent"]["tpm"] == *pinned);
    assert_eq!(server.machine("node2")["agent"]["problems"], json!([]));
}

#[test]
fn the_pin_is_the_standard_endorsement_key_and_outlasts_a_clear() {
    let Some(server) = serve(json!({"install": true})).filter(|_| have(&["tpm2"])) else { return };
    let (mut node, mut tpm) = provisioned(&server);
    let tool = |node: &Node, words| tpm2(&socket(node), words);
    assert_eq!(
        tool(&node, "getcap handles-transient") + &tool(&node, "getcap handles-loaded-session"),
        ""
    );
    tool(&node, "createek -G rsa -c 0x81010001");
    assert_has(&tool(&node, "readpublic -c 0x81010001"), &[&format!("name: 000b{}", pin(&server))]);
    reset(&mut node, &mut tpm);
    node.wait_for("run/secrets/key", SECRET);

    tool(&node, "changeauth -c endorsement password");
    reset(&mut node, &mut tpm);
    assert_refused(&node, "its endorsement hierarchy has a password");
    tool(&node, "clear -c platform");
    reset(&mut node, &mut tpm);
    node.wait_for("run/secrets/key", SECRET);
}

#[test]
fn a_tpm_that_does_not_work_leaves_a_new_machine_as_one_with_none() {
    let Some(server) = serve(json!({"install": true})) else { return };
    let mut node = Node::installed(&server.get(&format!("{}/ignition", provision(&server))).ok());
    node.write("tpm.sock", "a file");
    node.start();
    node.wait_for("run/secrets/key", SECRET);
    assert_has(
        &server.cli(&["machine", "show", "node1"]).ok(),
        &["no TPM is pinned", "check --tpm"],
    );
    node.reset();
    node.wait_for("run/secrets/key", SECRET);
}
