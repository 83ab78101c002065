//! Giving new hardware the id of the machine whose name it took is never a side effect of another approval.

use super::*;

/// node01 has a secret, and then names other hardware. Returns its old id.
fn with_other_hardware() -> (Rack, Value) {
    let rack = Plan::machines(1).start();
    put_secret(rack.server(), "own", "the old one's", &["--machine=node01"]);
    put_secret(rack.server(), "shared", "the group's", &["--group=rescue"]);
    rack.install(1);
    let old_id = rack.machine(1)["id"].take();
    rack.put_template("generic/rescue", "{{.rackboot.secrets.shared}}");
    rack.run(&format!("machine add node01 --replace --mac {} -l system=rescue", mac(2))).ok();
    (rack, old_id)
}

fn assert_inherits_only_when_asked(rack: &Rack, old_id: &Value) {
    assert_ne!(&rack.machine(1)["id"], old_id);
    assert_eq!(rack.json("secret list --machine node01"), json!([]));
    rack.run("machine approve node01 --same-machine").ok();
    assert_eq!(&rack.machine(1)["id"], old_id);
    assert_eq!(column(&rack.json("secret list --machine node01"), "name"), json!(["own"]));
    assert_has(&rack.run("audit").ok(), &["approve --same-machine"]);
}

#[test]
fn a_plain_approval_is_of_the_boot_that_waits() {
    let (rack, old_id) = with_other_hardware();
    let ticket = rack.ticket(2);
    assert_eq!(rack.config(&ticket).status, 503);
    assert_has(&rack.run("machine approve node01").ok(), &["approved boot"]);
    assert_eq!(rack.config(&ticket).ok(), "the group's");
    assert_inherits_only_when_asked(&rack, &old_id);
}

#[test]
fn with_nothing_waiting_a_plain_approval_gives_the_old_id() {
    let (rack, old_id) = with_other_hardware();
    rack.run("machine approve node01 --id 1").fails_with(&["no such boot or key"]);
    assert_ne!(rack.machine(1)["id"], old_id);
    assert_has(&rack.run("machine approve node01").ok(), &["secrets"]);
    assert_eq!(rack.machine(1)["id"], old_id);
}

#[test]
fn a_machine_that_took_no_name_has_no_old_id_to_take() {
    let rack = Plan::machines(1).start();
    rack.run("machine approve node01 --same-machine").fails_with(&["node01", "took its name"]);
    assert_eq!(rack.run("machine approve node01 --same-machine --id 1").code, Some(2));
}
