//! A machine's secrets are those of the group that it is in now.

use serde_json::json;

use super::*;
use crate::support::assert_has;

const WORKERS: &str = "profile: os\nselector: {role: worker}\n";

/// Each group has the secret `key`, with its own name in it, and `workers` has another.
fn serve() -> Server {
    let data = data(json!({"install": true}));
    data.write("generic/token", "{{.rackboot.secrets.key}}");
    data.write("groups/databases.yaml", "profile: os\nselector: {role: database}\n");
    data.write("groups/all.yaml", "profile: os\nselector: {}\n");
    let server = data.serve(&[]);
    for group in ["workers", "databases", "all"] {
        put_secret(&server, "key", group, &["--group", group, "--restart=app.service"]);
    }
    put_secret(&server, "join", "workers", &["--group=workers"]);
    server
}

fn relabel(server: &Server, role: &str) {
    let label = format!("role={role}");
    server.cli(&["machine", "add", "node1", "--replace", "--mac", MAC, "-l", &label]).ok();
}

fn until_group(server: &Server, group: &str) {
    until(&format!("it to be in {group}"), || server.machine("node1")["group"] == group);
}

/// Returns once the agent has acted on the catalog as the server has it now.
fn sync(server: &Server, node: &Node) {
    let token = node.token();
    server.cli(&["token", "rotate-key"]).ok();
    let token = node.token_other_than(&token);
    server.cli(&["token", "rotate-key"]).ok();
    node.token_other_than(&token);
}

#[track_caller]
fn assert_undisturbed(node: &Node) {
    assert_eq!([node.read("run/secrets/key"), node.read("run/secrets/join")], ["workers"; 2]);
    assert_eq!(node.read("calls").lines().count(), 1, "its unit started once");
}

#[test]
fn a_relabelled_machine_trades_its_secrets_in_templates_and_on_tmpfs() {
    let server = serve();
    let ticket = provision(&server);
    relabel(&server, "database");
    assert_eq!(server.get(&format!("{ticket}/generic")).ok(), "databases");
    relabel(&server, "worker");
    let node = Node::boot(&server.get(&format!("{ticket}/ignition")).ok());
    node.wait_for("run/secrets/join", "workers");
    until_ready(&server);

    let began = std::time::Instant::now();
    relabel(&server, "database");
    node.wait_for("run/secrets/key", "databases");
    assert!(began.elapsed().as_secs() < 15, "it did not wait for its next check-in");
    put_secret(&server, "join", "a later value", &["--group=workers"]);
    sync(&server, &node);
    assert!(!node.path("run/secrets/join").exists());
    assert_eq!(server.machine("node1")["agent"]["secrets_group"], "databases");
}

#[test]
fn a_renamed_group_keeps_its_named_agents() {
    let data = data(json!({"install": true}));
    data.write("groups/workers.yaml", format!("{WORKERS}rackboot: {{agents: [kubelet]}}\n"));
    let server = data.serve(&[]);
    let node = Node::provisioned(&server);
    fs::rename(data.path("groups/workers.yaml"), data.path("groups/nodes.yaml")).unwrap();
    until_group(&server, "nodes");
    sync(&server, &node);
    assert_eq!(server.whoami(&node.read("run/tokens/kubelet")), Ok("node1".into()));
}

#[test]
fn a_file_that_is_broken_or_gone_for_a_moment_changes_no_secret() {
    let server = serve();
    let node = Node::provisioned(&server);
    node.wait_for("calls", "app.service");
    let has_fault = |file: &str| until("the fault", || server.log().contains(file));
    server.data.write("groups/workers.yaml", "profile: [os\n");
    has_fault("groups/workers.yaml");
    sync(&server, &node);
    assert_undisturbed(&node);

    fs::remove_file(server.data.path("groups/workers.yaml")).unwrap();
    server.data.write("groups/other.yaml", "selector: {role: worker\n");
    has_fault("groups/other.yaml");
    sync(&server, &node);
    assert_undisturbed(&node);

    server.data.write("groups/workers.yaml", WORKERS);
    fs::remove_file(server.data.path("groups/other.yaml")).unwrap();
    put_secret(&server, "own", "mended", &["--machine=node1"]);
    node.wait_for("run/secrets/own", "mended");
    fs::remove_file(server.data.path("groups/workers.yaml")).unwrap();
    until_group(&server, "all");
    server.cli(&["token", "rotate-key"]).ok();
    server.data.write("groups/workers.yaml", WORKERS);
    until_group(&server, "workers");
    sync(&server, &node);
    assert_undisturbed(&node);
}

#[test]
fn a_renamed_group_keeps_its_secrets_even_if_no_server_saw_the_rename() {
    let mut server = serve();
    let mut node = Node::provisioned(&server);
    node.wait_for("calls", "app.service");
    let rename = |server: &Server, from: &str, to: &str| {
        let [from, to] = [from, to].map(|name| server.data.path(&format!("groups/{name}.yaml")));
        fs::rename(from, to).unwrap();
    };
    rename(&server, "workers", "compute");
    server.logged("2 of its secrets follow it");
    sync(&server, &node);
    assert_undisturbed(&node);

    server.signal(nix::sys::signal::Signal::SIGKILL);
    server.wait();
    rename(&server, "compute", "zone");
    server.restart();
    node.terminate();
    node.call_at(server.address("agents"));
    node.start();
    put_secret(&server, "more", "zone", &["--group=zone"]);
    node.wait_for("run/secrets/more", "zone");
    assert_undisturbed(&node);
    let listed = server.cli(&["secret", "list"]).ok();
    assert_eq!(listed.matches("group zone").count(), 3, "{listed}");
    assert!(!listed.contains("workers") && !listed.contains("compute"), "{listed}");
}

#[test]
fn secrets_follow_their_groups_when_one_takes_the_name_that_another_has_left() {
    for is_seen in [true, false] {
        let mut server = serve();
        let mut node = Node::provisioned(&server);
        node.wait_for("calls", "app.service");
        if !is_seen {
            server.signal(nix::sys::signal::Signal::SIGKILL);
            server.wait();
        }
        for (from, to) in [("databases", "stores"), ("workers", "databases")] {
            let [from, to] =
                [from, to].map(|name| server.data.path(&format!("groups/{name}.yaml")));
            fs::rename(from, to).unwrap();
        }
        server.data.write("groups/workers.yaml", "profile: os\nselector: {role: other}\n");
        if !is_seen {
            server.restart();
            node.terminate();
            node.call_at(server.address("agents"));
            node.start();
        }
        server.logged(r#"group "workers" is now "databases", and 2 of"#);
        sync(&server, &node);
        assert_undisturbed(&node);
        let listed = server.cli(&["secret", "list"]).ok();
        let counts = ["workers", "databases", "stores"].map(|name| listed.matches(name).count());
        assert_eq!(counts, [0, 2, 1], "{listed}");
    }
}

mod full {
    use super::*;

    #[test]
    fn another_group_with_the_same_selector_inherits_nothing() {
        let server = serve();
        let node = Node::provisioned(&server);
        server.data.write("groups/next.yaml", format!("{WORKERS}metadata: {{owner: next}}\n"));
        fs::remove_file(server.data.path("groups/workers.yaml")).unwrap();
        until("its secrets to go", || !node.path("run/secrets/key").exists());

        // Nor does one that is the same in all, once the old one has been given up.
        server.data.write("groups/later.yaml", WORKERS);
        until_group(&server, "later");
        put_secret(&server, "own", "later", &["--group=later"]);
        node.wait_for("run/secrets/own", "later");
        assert!(!node.path("run/secrets/join").exists());
        assert_has(&server.cli(&["secret", "list"]).ok(), &["group workers"]);
    }
}
