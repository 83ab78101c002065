//! Any step at any replica.

use std::thread;

use serde_json::json;

use super::*;
use crate::{
    bmc::site::Site,
    identity::swtpm::Swtpm,
    identity::{self, Node},
    operations::Holder,
    server::{MAC, data, ticket, token},
    support::have,
    support::{assert_has, grpc::RPC},
};

#[test]
fn each_step_of_a_boot_can_go_to_another_replica() {
    let Some((_db, [a, b])) = two_replicas(data(), &["--public-url=http://both"]) else { return };
    let first = ticket(&a);
    assert_eq!(ticket(&b), first, "a retry is the same boot");
    let old = token(&b, &first);
    assert_eq!((token(&a, &first), a.whoami(&old)), (old.clone(), Ok("node1".into())));

    a.cli(&["token", "rotate-key"]).ok();
    let second = ticket(&a);
    let new = token(&b, &second);
    assert_eq!((token(&a, &second), b.whoami(&new)), (new.clone(), Ok("node1".into())));
    assert_eq!(a.whoami(&old), Err("superseded".into()));
    assert_eq!(a.get(&format!("{first}/generic")).status, 404);
    for document in ["jwks.json", "openid-configuration"] {
        let [at_a, at_b] = [&a, &b].map(|it| it.get(&format!("/.well-known/{document}")).ok());
        assert_eq!(at_a, at_b);
    }
    b.cli(&["token", "revoke", "node1"]).ok();
    assert_eq!(a.whoami(&new), Err("revoked".into()));

    // Only the other replica wrote the script that names the kernel.
    ticket(&a);
    until("the kernel to be in the timeline", || {
        b.get("/assets/kernel").ok();
        a.cli(&["machine", "timeline", "node1"]).ok().contains("kernel, 6 bytes")
    });
}

#[test]
fn requests_at_once_begin_one_boot_and_claim_each_machine_once() {
    let data = data();
    for number in 0..6 {
        data.write(
            &format!("machines/m{number}.yaml"),
            format!("macs: [\"02:00:00:00:00:0{number}\"]\nlabels: {{pool: dev}}"),
        );
    }
    let Some((_db, replicas)) = two_replicas(data, &[]) else { return };
    let replicas = replicas.map(Server::automatic);
    let (mut tickets, claims): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let callers = replicas.iter().cycle().take(10).enumerate().map(|(owner, server)| {
            let claim = move || {
                server.cli(&["allocation", "claim", &owner.to_string(), "--selector=pool=dev"])
            };
            scope.spawn(move || (ticket(server), claim().code))
        });
        callers.collect::<Vec<_>>().into_iter().map(|it| it.join().unwrap()).unzip()
    });
    tickets.dedup();
    assert_eq!((tickets.len(), claims.iter().filter(|it| **it == Some(0)).count()), (1, 6));
    assert_eq!(
        replicas[1].cli(&["allocation", "list", "--json"]).json().as_array().unwrap().len(),
        6
    );
}

#[test]
fn a_change_of_the_catalog_reaches_every_replica_and_no_boot_goes_by_an_older_one() {
    let Some((db, [a, mut b])) = two_replicas(data(), &[]) else { return };
    put(&a, "groups/new.yaml", "selector: {x: y}\nmetadata: {says: hello}\n");
    until("the group", || b.get("/metadata?x=y").text().contains("SAYS=hello"));
    assert_has(&b.cli(&["group", "show", "new"]).ok(), &["hello"]);
    b.cli(&["group", "delete", "new"]).ok();
    until("it to go", || a.get("/metadata?x=y").status == 404);

    // As if the news were still on its way.
    db.sql("UPDATE catalog SET contents = 'boot: {kernel: newer}', revision = 99 WHERE key = 'profiles/live'");
    assert_has(&b.get(&format!("/ipxe?mac={MAC}")).ok(), &["kernel newer"]);

    // What matchbox's GroupDelete stores.
    put(&a, "groups/all.yaml", "selector: {}\nprofile: live\n");
    db.sql("UPDATE catalog SET deleted_until = 4102444800000, revision = 999 WHERE key = 'groups/workers'");
    b.crash_and_restart();
    assert_eq!([&a, &b].map(|it| it.get(&format!("/ipxe?mac={MAC}")).status), [503; 2]);
}

#[test]
fn an_agent_at_one_replica_hears_what_is_ordered_at_the_other() {
    let hooks = json!({"hooks": {"stop": [{"run": "echo stopped >stops"}]}});
    let Some((_db, [a, b])) = two_replicas(identity::data(hooks), &[]) else { return };
    a.cli(&["machine", "provision", "node1"]).ok();
    let config = b.get(&format!("{}/ignition", ticket(&a))).ok();
    let node = Node::boot(&config);
    until("the agent to be online", || a.machine("node1")["agent"]["online"] == true);

    let value = a.data.scratch("value");
    fs::write(&value, "from a").unwrap();
    a.cli(&["secret", "put", "key", "--machine=node1", "--file", value.to_str().unwrap()]).ok();
    node.wait_for("run/secrets/key", "from a");
    assert_has(&a.cli(&["power", "soft", "node1"]).ok(), &["its stop hooks ran"]);
    assert_eq!(node.read("stops"), "stopped\n");

    let binaries = fs::read_dir(b.data.path("state/agents")).unwrap();
    let hash = binaries.map(|it| it.unwrap().file_name()).find(|it| it.len() == 64).unwrap();
    let target = format!("/agent/{}", hash.display());
    until("the other to have the binary", || a.request("HEAD", &target, &[], "").status == 200);
}

#[test]
fn a_pin_a_clone_and_a_revocation_hold_at_every_replica() {
    let data = identity::data(json!({"install": true}));
    let Some((_db, [a, b])) = two_replicas(data, &[]).filter(|_| have(&["swtpm"])) else { return };
    identity::put_secret(&a, "key", "a value", &["--group=workers"]);
    a.cli(&["machine", "provision", "node1"]).ok();
    let mut node = Node::installed(&a.get(&format!("{}/ignition", ticket(&a))).ok());
    let mut tpm = Swtpm::new();
    tpm.start(&node.path("tpm.sock"));
    node.start();
    node.wait_for("run/secrets/key", "a value");

    let mut copy = node.copy_of_disk();
    copy.call_at(b.address("agents"));
    copy.start();
    copy.wait_for("log", "has no TPM");
    // A virtual machine is cloned with its TPM.
    tpm.start(&copy.path("tpm.sock"));
    for agent in [&copy, &node] {
        agent.wait_for("log", "one is a clone");
    }
    assert_eq!(copy.read("run/secrets/key"), "");

    assert_has(&b.cli(&["token", "revoke", "node1"]).ok(), &["its agent has deleted"]);
    assert_eq!(node.read("run/secrets/key"), "");
}

#[test]
fn a_certificate_works_at_every_replica_until_any_revokes_it() {
    let Some((_db, replicas)) = two_replicas(data(), &[RPC]) else { return };
    let [a, b] = replicas.map(Site);
    let holder = Holder { site: &b, ..Holder::issue(&a, "laptop", "admin") };
    assert_has(&holder.run("group list").ok(), &["workers"]);
    a.run("cert revoke laptop").ok();
    until("the revocation", || holder.run("group list").stderr.contains("revoked"));
}
