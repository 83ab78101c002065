//! What the agent does for its machine.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use serde_json::json;

use super::*;
use crate::support::{PATIENCE, assert_has, have, run, wait_for};

#[test]
fn a_disk_enrols_once_and_gets_a_new_token_on_every_boot() {
    let server = data(json!({"install": true, "agents": ["coder"]})).serve(&["--log-level=trace"]);
    let ticket = provision(&server);
    let config = server.get(&format!("{ticket}/ignition")).ok();
    assert_eq!(server.get(&format!("{ticket}/ignition")).ok(), config);
    let installers = server.get(&format!("{ticket}/generic")).ok();
    let mut node = Node::boot(&config);
    until_ready(&server);

    assert_eq!(server.machine("node1")["lifecycle"], "installed");
    let (first, coders) = (node.token(), node.read("run/tokens/coder"));
    assert_eq!(node.path("run/tokens/coder").metadata().unwrap().mode(), 0o100_600);
    assert_eq!(node.path("key.pem").metadata().unwrap().mode(), 0o100_600);
    let bearer = format!("Bearer {coders}");
    assert_eq!(
        server.request("GET", "/v1/whoami", &[("Authorization", &bearer)], "").json()["agent"],
        "coder"
    );
    assert_eq!(server.whoami(&installers), Err("superseded".into()));

    node.terminate();
    fs::remove_dir_all(node.path("run/tokens")).unwrap();
    node.start();
    assert_eq!(node.token(), first, "a restart of the agent is no boot");
    node.reset();
    let second = node.token();
    for old in [&first, &coders] {
        assert_eq!(server.whoami(old), Err("superseded".into()));
    }
    assert_eq!(server.whoami(&second), Ok("node1".into()));

    Node::boot(&config).wait_for("log", "enrolment token was used");
    assert_eq!(server.whoami(&second), Ok("node1".into()));
    assert_untold(&server, &node.read("log"), &[&first, &second, &ticket, &node.credential()]);
}

#[test]
fn a_diskless_key_spends_its_ticket_and_lasts_one_boot() {
    let server = data(json!({})).serve(&[]);
    let ticket = provision(&server);
    let mut node = Node::boot(&server.get(&format!("{ticket}/ignition")).ok());
    let first = node.token();
    for part in ["ignition", "generic", "agent.sh", "approved/ignition", "cloud-init/meta-data"] {
        assert_eq!(server.get(&format!("{ticket}/{part}")).status, 404, "{part}");
    }
    node.shut_down();
    node.reset();
    node.wait_for("log", "its key was for one boot");

    let next = Node::boot(&server.get(&format!("{}/ignition", super::ticket(&server))).ok());
    assert_eq!(server.whoami(&next.token()), Ok("node1".into()));
    assert_eq!(server.whoami(&first), Err("superseded".into()));
    assert_eq!(server.machine("node1")["lifecycle"], "discovered");
}

#[test]
fn a_changed_secret_arrives_and_restarts_only_its_unit() {
    let server = data(json!({})).serve(&["--log-level=trace"]);
    put_secret(&server, "shared", "the group's own", &["--group=workers", "--restart=a.service"]);
    put_secret(&server, "coder", "outranked value", &["--group=workers"]);
    put_secret(&server, "coder", "the first value", &["--machine", MAC, "--restart=b.service"]);
    let mut node = Node::provisioned(&server);
    node.wait_for("calls", "b.service\n");
    assert_eq!(node.read("calls"), "--no-block restart a.service\n--no-block restart b.service\n");
    assert_eq!(node.read("run/secrets/coder"), "the first value");
    assert_eq!(node.path("run/secrets/coder").metadata().unwrap().mode(), 0o100_600);

    node.write("calls", "");
    node.terminate();
    node.start();
    put_secret(&server, "shared", "the group's own", &["--group=workers"]);
    put_secret(&server, "coder", "the second value", &["--machine=node1"]);
    node.wait_for("calls", "b.service\n");
    assert_eq!(node.read("run/secrets/coder"), "the second value");
    server.cli(&["secret", "delete", "shared", "--group=workers"]).ok();
    until("the file to go", || !node.path("run/secrets/shared").exists());
    assert_eq!(node.read("calls"), "--no-block restart b.service\n");
    assert_untold(
        &server,
        &node.read("log"),
        &["the first value", "the second value", "group's own"],
    );
}

#[test]
fn a_secret_that_cannot_be_written_is_reported_once_and_tried_until_it_can() {
    let server = data(json!({})).serve(&[]);
    let node = Node::provisioned(&server);
    node.write("run/secrets/key/in-the-way", "");
    // Each try first writes what is missing, so this file's return counts the tries.
    put_secret(&server, "key", "a value", &["--machine=node1"]);
    for _ in 0..3 {
        fs::remove_file(node.path("run/machine")).unwrap();
        node.wait_for("run/machine", "node1");
    }
    fs::remove_dir_all(node.path("run/secrets/key")).unwrap();
    node.wait_for("run/secrets/key", "a value");
    until("the report", || timeline(&server).contains("cannot write"));
    assert_eq!(timeline(&server).matches("cannot write").count(), 1);
}

#[test]
fn hooks_run_once_and_report_how_they_ended_but_no_credential() {
    let start = json!([
        {"name": "tell", "run": "echo ran >>starts; cat $RACKBOOT_RUN_DIR/secrets/key run/tokens/default; echo also >&2"},
        {"run": "sleep 20 &"},
    ]);
    let stop = json!([
        {"name": "slow", "run": "trap '' TERM; echo begun; sleep 1000", "timeout_seconds": 1},
        {"run": "exit 3"},
        {"run": "echo ran >>stops"},
    ]);
    let server = data(json!({"hooks": {"start": start, "stop": stop}})).serve(&[]);
    put_secret(&server, "key", "a secret value", &["--group=workers"]);
    let mut node = Node::provisioned(&server);
    node.terminate();
    node.start();
    until("a second check-in", || node.read("log").matches("checked in as node1").count() == 2);
    assert_eq!(node.read("stops"), "", "a restart of the agent is no shutdown");
    node.shut_down();

    assert_eq!([node.read("starts"), node.read("stops")], ["ran\n", "ran\n"]);
    assert_has(
        &timeline(&server),
        &[
            "start hook \"tell\" exited with status 0: <hidden><hidden>also",
            "start hook 2 exited with status 0",
            "failed: stop hook \"slow\" was stopped after its limit of 1 s: begun",
            "failed: stop hook 2 exited with status 3",
        ],
    );
    assert_eq!(server.machine("node1")["agent"]["online"], false);
    assert_untold(&server, &node.read("log"), &["a secret value", &node.token()]);
}

#[test]
fn a_start_hook_that_fails_leaves_the_machine_not_ready() {
    let hooks = json!({"start": [{"run": "echo no disk; false"}, {"run": "touch second"}]});
    let server = data(json!({"hooks": hooks})).serve(&[]);
    let node = Node::boot(&server.get(&format!("{}/ignition", provision(&server))).ok());
    server.logged("a start hook failed");
    let agent = &server.machine("node1")["agent"];
    assert!(agent["online"] == true && agent["ready"] == false, "{agent}");
    assert!(!node.path("second").exists());
}

#[test]
fn a_machine_is_shown_with_the_system_and_kernel_that_its_agent_runs_on() {
    let server = data(json!({})).serve(&[]);
    let _node = Node::provisioned(&server);
    let script = ". /etc/os-release && echo \"$PRETTY_NAME\" && uname -r";
    let own = run(Command::new("sh").args(["-c", script])).ok();
    let shown = wait_for("its facts", PATIENCE, || {
        Some(server.cli(&["machine", "show", "node1"]).ok()).filter(|it| it.contains("\nkernel"))
    });
    assert_has(&shown, &Vec::from_iter(own.lines()));
}

#[test]
fn openssh_finds_the_host_key_that_the_agent_reported() {
    if !have(&["ssh-keygen"]) {
        return;
    }
    let server = data(json!({})).serve(&[]);
    let known_hosts = || server.cli(&["machine", "known-hosts", "node1"]);
    known_hosts().fails_with(&["node1 has no agent"]);
    let node = Node::provisioned(&server);
    node.write("ssh/ssh_host_rsa_key.pub", "@cert-authority *\n");
    let key = node.path("ssh/ssh_host_ed25519_key");
    run(Command::new("ssh-keygen").args(["-qt", "ed25519", "-N", "", "-f"]).arg(&key)).ok();
    until("the host key", || known_hosts().code == Some(0));

    node.write("known_hosts", known_hosts().ok());
    assert_eq!(node.read("known_hosts").lines().count(), 1);
    let found =
        run(Command::new("ssh-keygen").args(["-F", "node1", "-f"]).arg(node.path("known_hosts")));
    assert_has(
        &found.ok(),
        &[node.read("ssh/ssh_host_ed25519_key.pub").split(' ').nth(1).unwrap()],
    );
}

#[test]
fn a_join_token_enrols_an_installed_machine_once() {
    let data = data(json!({}));
    data.write("profiles/os.json", r#"{"boot": {"kernel": "/assets/kernel"}}"#);
    let server = data.serve(&[]);
    assert!(!server.log().contains("serving agents"));
    put_secret(&server, "key", "a secret value", &["--group=workers"]);
    let make =
        |flags: &[&str]| server.cli(&[&["machine", "join-token", "node1"], flags].concat()).ok();
    let (replaced, token, mut node) = (make(&[]), make(&[]), Node::new());
    node.join(&token[..40]).fails_with(&["not a join token"]);
    node.join(&replaced).fails_with(&["was replaced"]);
    assert_eq!(node.join(&token).ok(), "joined as node1\n");
    assert_has(
        &node.read("calls"),
        &["enable rackboot-agent.service", "restart rackboot-agent.service"],
    );
    assert_has(&node.read("rackboot-agent.service"), &["ExecStart=\"/", "agent --config \"/"]);
    node.join(&token).fails_with(&["was used"]);

    node.reset();
    node.wait_for("run/secrets/key", "a secret value");
    assert_eq!(server.whoami(&node.token()), Ok("node1".into()));
    assert!(!server.get(&format!("/ipxe?mac={MAC}")).ok().contains("kernel"), "it is installed");
    assert_untold(&server, &node.read("agent.json"), &[token.trim()]);
}

#[test]
fn provisioning_drops_the_key_and_the_enrolment_token() {
    let server = data(json!({"install": true})).serve(&[]);
    let unused = server.get(&format!("{}/ignition", provision(&server))).ok();
    let old = Node::provisioned(&server);
    Node::boot(&unused).wait_for("log", "was replaced");

    server.cli(&["machine", "provision", "node1"]).ok();
    put_secret(&server, "early", "before its boot", &["--machine=node1"]);
    old.wait_for("run/secrets/early", "before its boot");
    assert_has(&server.cli(&["machine", "cancel", "node1"]).ok(), &["is cancelled"]);
    assert!(!server.get(&format!("/ipxe?mac={MAC}")).ok().contains("kernel"));

    provision(&server);
    put_secret(&server, "key", "the next user's", &["--machine=node1"]);
    old.wait_for("log", "its key is not enrolled");
    assert_eq!(old.read("run/secrets/key"), "");
}

#[test]
fn after_a_soft_reboot_hooks_and_secrets_go_on() {
    let hooks =
        json!({"start": [{"run": "echo start >>ran"}], "stop": [{"run": "echo stop >>ran"}]});
    let server = data(json!({"install": true, "hooks": hooks})).serve(&[]);
    let mut node = Node::provisioned(&server);
    node.shut_down();
    node.write("system-state", "running\n");
    node.start();
    put_secret(&server, "key", "a later value", &["--machine=node1"]);
    node.wait_for("run/secrets/key", "a later value");
    until_ready(&server);
    node.shut_down();
    assert_eq!(node.read("ran"), "start\nstop\nstart\nstop\n");
}

mod full {
    use super::*;

    #[test]
    fn tokens_are_renewed_and_the_agent_outlasts_its_server() {
        // An address of its own, so that no other test takes the port between two runs.
        let pid = std::process::id().to_be_bytes();
        let address = format!("--agent-address=127.{}.{}.{}:18082", 64 + pid[1], pid[2], pid[3]);
        let mut server = data(json!({"install": true})).serve(&["--token-lifetime=4", &address]);
        let mut node = Node::provisioned(&server);
        let boot = server.machine("node1")["boot_id"].clone();
        let first = node.token();
        until("the first token to expire", || server.whoami(&first) == Err("expired".into()));
        until("a renewed token", || server.whoami(&node.token()).is_ok());
        assert_eq!(server.machine("node1")["boot_id"], boot);

        server.signal(nix::sys::signal::Signal::SIGKILL);
        server.wait();
        node.reset();
        node.wait_for("log", "cannot connect to");
        server.restart();
        until("a token of the next boot", || server.whoami(&node.token()).is_ok());
        assert_ne!(server.machine("node1")["boot_id"], boot);
    }
}
