//! An agent can tell secrets that are withheld from none at all.

use super::{automation::AUTOMATIC, *};

/// An agent that enrolled by an install that nobody ordered, and has a secret from earlier.
fn unapproved(rack: &Rack, number: u8) -> Node {
    let mut node = Node::installed(&rack.finish(&rack.ticket_by(AUTOMATIC, number)));
    node.write("run/secrets/earlier", "from before");
    node.start();
    node.token();
    node
}

#[test]
fn start_hooks_wait_for_secrets_that_are_withheld_and_not_for_none() {
    let start = json!([{"run": "echo start $(ls run/secrets) >>ran"}]);
    let rack = Plan::machines(0).with_hooks(json!({"start": start})).start();
    rack.resume();
    (1..=2).for_each(|number| rack.relabel(number, "pool=new"));
    put_secret(rack.server(), "own", "node02's", &["--machine=node02"]);
    let [with_none, waiting] = [1, 2].map(|number| unapproved(&rack, number));
    with_none.wait_for("ran", "start\n");

    // A new token shows that the agent has acted on its first assignment.
    let token = waiting.token();
    rack.run("token rotate-key").ok();
    waiting.token_other_than(&token);
    assert_eq!([waiting.read("run/secrets/earlier"), waiting.read("ran")], ["from before", ""]);
    assert_eq!(rack.machine(2)["agent"]["ready"], false);

    rack.run("machine approve node02").ok();
    waiting.wait_for("ran", "start");
    assert_eq!(waiting.read("ran"), "start own\n");
}
