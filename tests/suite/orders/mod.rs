//! No disk is written without an order, and what its caller was told is true.

mod approval;
mod automation;
mod cancelling;
mod consent;
mod discs;
mod drain;
mod edits;
mod failures;
mod interruptions;
mod late_configs;
mod listing;
mod locks;
mod machine_ids;
mod postgres;
mod preflight;
pub mod rack;
mod rescue;
mod same_machine;
mod upgrade;
mod withheld;

use serde_json::{Value, json};

use self::rack::{Engine, Plan, Rack, Served, name};
use crate::{
    bmc::site::mac,
    identity::{Node, put_secret, until},
    support::assert_has,
};

/// Asserts that an object has at least these fields, with these values.
#[track_caller]
pub fn assert_fields(object: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&object[field], value, "{field} of {object:#}");
    }
}

/// One field of each object of an array.
pub fn column(objects: &Value, field: &str) -> Value {
    objects.as_array().unwrap().iter().map(|object| object[field].clone()).collect()
}

/// Adds its name to the file `ran`.
pub fn noted_hook(name: &str) -> Value {
    json!([{"run": format!("echo {name} >>ran")}])
}

/// The same, and it goes on until there is a file of its name, or the test's files have gone.
pub fn held_hook(name: &str) -> Value {
    let run =
        format!("echo {name} >>ran; while [ -e ran ] && ! [ -e {name} ]; do sleep 0.05; done");
    json!([{"run": run, "timeout_seconds": 600}])
}
