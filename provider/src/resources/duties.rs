//! Named agents and hooks, which a profile, a group and a machine can each have.

use serde_json::{Value, json};

use crate::{
    schema::{Field, Kind::*, Role::*},
    value::{Read, sparse, with},
};

pub const PHASES: [&str; 4] = ["start", "drain", "stop", "delete"];
pub const DEFAULT_SECONDS: u64 = 60;

pub fn fields() -> [Field; 3] {
    let named_agent = vec![
        Required.field("name", Text, "It gets a token of its own."),
        Optional.field(
            "audience",
            Text,
            "Its token's only audience. Its name and rackboot unless set.",
        ),
        Optional.field("algorithm", Choice(&["EdDSA", "ES256", "RS256"]), "EdDSA unless set."),
    ];
    let hook = vec![
        Required.field("on", Choice(&PHASES), "start, drain, stop or delete."),
        Required.field("run", Text, "Run as root by /bin/sh -c."),
        Optional.field("name", Text, "For the timeline."),
        Optional.field("timeout_seconds", Count, "60 unless set."),
    ];
    [
        Optional.field("agents", List, "Names that each get a token of their own."),
        Optional.field("named_agent", Blocks(named_agent), ""),
        Optional.field("hook", Blocks(hook), ""),
    ]
}

fn hook(it: &Value) -> Value {
    let seconds = it["timeout_seconds"].as_u64().filter(|it| *it != DEFAULT_SECONDS);
    sparse(json!({"name": it["name"], "run": it["run"], "timeout_seconds": seconds}))
}

fn named_agent(agent: &Value) -> Value {
    sparse(
        json!({"name": agent["name"], "audience": agent["audience"], "algorithm": agent["algorithm"]}),
    )
}

/// As the server's files have them.
pub fn document(object: &Value) -> Value {
    let of_phase = |phase| {
        let hooks = object["hook"].items().iter().filter(|it| it["on"] == phase);
        (phase, Value::from_iter(hooks.map(hook)))
    };
    let bare = object["agents"].texts().into_iter().map(Value::from);
    let agents =
        Value::from_iter(bare.chain(object["named_agent"].items().iter().map(named_agent)));
    json!({"agents": agents, "hooks": sparse(Value::from_iter(PHASES.map(of_phase)))})
}

pub fn attributes(document: &Value) -> Value {
    let of_phase = |phase| {
        document["hooks"][phase].items().iter().map(move |it| with(&hook(it), json!({"on": phase})))
    };
    let agents = document["agents"].items().iter();
    let (with_settings, bare): (Vec<_>, Vec<_>) =
        agents.partition(|agent| agent["audience"].is_string() || agent["algorithm"].is_string());
    let bare = bare.into_iter().map(|agent| agent.get("name").unwrap_or(agent).clone());
    json!({"agents": Value::from_iter(bare), "named_agent": Value::from_iter(with_settings.into_iter().map(named_agent)), "hook": Value::from_iter(PHASES.into_iter().flat_map(of_phase))})
}
