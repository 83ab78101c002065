//! Reinstalling a live cluster, a few machines at a time.

mod changes;
mod crashes;
mod failures;
mod guests;
mod pace;
mod starting;
mod steering;

use serde_json::{Value, json};

use crate::{
    identity::{Node, until},
    orders::{
        assert_fields, column, held_hook, noted_hook,
        rack::{Plan, Rack, Served, group, name, profile},
    },
    support::assert_has,
};

/// Machines with no BMC and no agent, each of them installed.
fn installed(count: u8) -> Rack {
    let rack = Plan::machines(count).start();
    (1..=count).for_each(|number| drop(rack.install(number)));
    rack
}

impl Rack {
    /// Starts a rollout, and returns its id.
    #[track_caller]
    fn roll(&self, args: &str) -> String {
        let rollout = self.json(&format!("rollout start {args} --yes --no-wait"));
        rollout["id"].as_str().unwrap().into()
    }

    #[track_caller]
    fn rollout(&self) -> Value {
        self.json("rollout status")
    }

    /// The state of each of the rollout's machines.
    #[track_caller]
    fn turns(&self) -> String {
        let states = column(&self.rollout()["machines"], "state");
        Vec::from_iter(states.as_array().unwrap().iter().flat_map(Value::as_str)).join(" ")
    }

    fn until_turns(&self, turns: &str) {
        until(&format!("the turns to be {turns:?}"), || self.turns() == turns);
    }

    /// Waits until the rollout is in this state, and its reason has each of `words`.
    fn until_rollout(&self, state: &str, words: &[&str]) {
        until(&format!("the rollout to be {state}, with {words:?}"), || {
            let rollout = self.rollout();
            let reason = rollout["reason"].as_str().unwrap();
            rollout["state"] == state && words.iter().all(|word| reason.contains(word))
        });
    }

    fn until_awaited(&self, number: u8) {
        until(&format!("{} to be awaited", name(number)), || {
            self.machine(number)["operation"]["step"] == "awaiting_boot"
        });
    }

    /// Plays a machine's installer once its turn has come, and returns the disk's Ignition config.
    fn take_turn(&self, number: u8) -> String {
        self.until_awaited(number);
        self.finish(&self.ticket(number))
    }

    /// How many operations a machine has had.
    #[track_caller]
    fn orders(&self, number: u8) -> usize {
        self.json(&format!("operation list {}", name(number))).as_array().unwrap().len()
    }
}
