//! An operation's steps and ends, and the lifecycle that follows from them.

use super::{
    server::Server,
    story::{after, check},
};

/// The live operation's step, or else how the last one ended.
fn state(server: &Server) -> &'static str {
    match server.machine(1).operation {
        Some(live) => live.step.name(),
        None => server.ended.last().unwrap().ending().unwrap().name(),
    }
}

#[test]
fn each_event_at_each_step() {
    let events = [
        "timeout",
        "fault",
        "error",
        "cancel",
        "interrupt",
        "power-off",
        "restore",
        "lock",
        "off",
        "wait 60, sweep",
        "wait 360, sweep",
    ];
    // It is cancelled, has failed, or is left as it was.
    let rows = [
        ("provision", "c f f c c c c c - - f"),
        ("provision, step draining", "c f f c - c c c - - f"),
        ("provision, step stopping", "c f f c - c c c - - f"),
        ("provision, step powering_off", "c f f c - c c c - f f"),
        ("provision, step powering_on", "c f f c - c c c - f f"),
        ("provision, arm", "c f f c - c c c - f f"),
        ("installing", "- f f c - c c c - - f"),
        ("installing, config", "- - f c - c c c - - f"),
        ("installing, question", "- - f c - c c c - - f"),
        ("installing, config, failure", "- f f c - c c c - - f"),
        ("installed", "- - - - - - - - - - -"),
        ("rescue, arm", "c f f c - c c - - f f"),
        ("rescue, arm, script", "- f f c - c c - - f f"),
        ("stop, step stopping", "c f f c - - c - - - f"),
        ("release, step deleting", "c f f c - - c - - - f"),
    ];
    check(&rows, |story| {
        let states = events.map(|event| state(&after(&format!("{story}, {event}"))));
        states.map(|now| if now == state(&after(story)) { "-" } else { &now[..1] }).join(" ")
    });
}

#[test]
fn a_step_goes_only_forward() {
    let steps = ["draining", "powering_off", "powering_on", "awaiting_boot", "booting"];
    let rows = [
        ("provision", "yes yes yes yes no"),
        ("provision, step powering_off", "no no yes yes no"),
        ("provision, arm", "no no no no no"),
        ("provision, cancel", "no no no no no"),
        ("provision, wait 360", "no no no no no"),
        ("stop", "yes yes no no no"),
        ("release", "yes yes no no no"),
    ];
    check(&rows, |story| steps.map(|step| accepts(story, &format!("step {step}"))).join(" "));
}

fn accepts(story: &str, event: &str) -> &'static str {
    if after(story).happen(event).is_ok() { "yes" } else { "no" }
}

#[test]
fn which_order_may_replace_which() {
    let orders = ["provision", "rescue", "stop", "release", "provision force"];
    let rows = [
        ("provision", "yes yes yes yes yes"),
        ("provision, step draining", "no no yes yes yes"),
        ("provision, step powering_on", "no no yes yes yes"),
        ("provision, arm", "yes yes yes yes yes"),
        ("installing", "yes yes yes yes yes"),
        ("rescue, step powering_off", "no no yes yes yes"),
        ("stop, step stopping", "yes yes no yes yes"),
        ("release", "no no no no yes"),
        ("release, wait 360", "yes yes yes yes yes"),
        ("lock", "no yes yes yes no"),
        ("lock, role unmarked", "no yes yes yes no"),
        ("lock, role live", "yes yes yes yes yes"),
    ];
    check(&rows, |story| orders.map(|order| accepts(story, order)).join(" "));
}

#[test]
fn a_key_begins_one_provision() {
    // The same key, and another.
    let rows = [
        ("", "no yes"),
        ("arm, script", "no yes"),
        ("arm, script, success", "no yes"),
        ("arm, script, success, rescue, arm, script, config", "no yes"),
        ("arm, script, success, installing, cancel", "no yes"),
        ("arm, script, success, failed", "yes yes"),
        ("arm, script, success, release, released", "yes yes"),
        ("arm, timeout", "yes yes"),
        ("arm, wait 60", "yes yes"),
        ("arm, script, failure, fault", "yes yes"),
    ];
    check(&rows, |story| {
        ["provision k1", "provision k2"]
            .map(|order| accepts(&format!("provision k1, {story}"), order))
            .join(" ")
    });
}

#[test]
fn the_lifecycle() {
    // From discovered, from installed and from failed.
    let rows = [
        ("provision, arm", "discovered installed failed"),
        ("provision, arm, cancel", "discovered installed failed"),
        ("rescue, arm, script, config", "discovered installed failed"),
        ("release, released", "discovered installed failed"),
        ("stop, done", "discovered installed failed"),
        ("second-stage", "discovered installed failed"),
        ("installing", "installing installing installing"),
        ("installing, failure", "installing installing installing"),
        ("installing, timeout", "installing installing installing"),
        ("installing, success", "installed installed installed"),
        ("installing, success, failure", "installed installed installed"),
        ("installing, second-stage", "installed installed installed"),
        ("installing, second-stage, failure", "failed failed failed"),
        ("installing, cancel", "failed installed failed"),
        ("installing, power-off", "failed installed failed"),
        ("installing, release", "failed installed failed"),
        ("installing, config, cancel", "failed failed failed"),
        ("role image, installing, cancel", "failed failed failed"),
        ("installing, restore", "failed failed failed"),
        ("installing, stranger", "failed failed failed"),
        ("installing, off, script, off, script", "failed failed failed"),
        ("installing, config, wait 360, sweep", "failed failed failed"),
        ("installing, config, wait 360, success", "installed installed installed"),
    ];
    check(&rows, |story| {
        let starts = ["", "installed", "failed"];
        starts
            .map(|start| after(&format!("{start}, {story}")).machine(1).lifecycle.name())
            .join(" ")
    });
}
