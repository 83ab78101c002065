//! Named agents and hooks, which a profile, a group and a machine can each have.

use serde_json::{Value, json};

use crate::{
    schema::{Field, Kind::*, Role::*},
    value::{Read, sparse, with},
};

pub const PHASES: [&str; 4] = ["start", "drain", "stop", "delete"];
pub const DEFAULT_SECONDS: u64 = 60;

pub fn fields() -> [Field; 2] {
    let hook = vec![
        Required.field("on", Choice(&PHASES), "start, drain, stop or delete."),
        Required.field("run", Text, "Run as root by /bin/sh -c."),
        Optional.field("name", Text, "For the timeline."),
        Optional.field("timeout_seconds", Count, "60 unless set."),
    ];
    [
        Optional.field("agents", List, "Names that each get a token of their own."),
        Optional.field("hook", Blocks(hook), ""),
    ]
}

fn hook(it: &Value) -> Value {
    let seconds = it["timeout_seconds"].as_u64().filter(|it| *it != DEFAULT_SECONDS);
    sparse(json!({"name": it["name"], "run": it["run"], "timeout_seconds": seconds}))
}

/// As the server's files have them.
pub fn document(object: &Value) -> Value {
    let of_phase = |phase| {
        let hooks = object["hook"].items().iter().filter(|it| it["on"] == phase);
        (phase, Value::from_iter(hooks.map(hook)))
    };
    json!({"agents": object["agents"].texts(), "hooks": sparse(Value::from_iter(PHASES.map(of_phase)))})
}

pub fn attributes(document: &Value) -> Value {
    let of_phase = |phase| {
        document["hooks"][phase].items().iter().map(move |it| with(&hook(it), json!({"on": phase})))
    };
    json!({"agents": document["agents"], "hook": Value::from_iter(PHASES.into_iter().flat_map(of_phase))})
}
