//! Random orders, boots, edits and faults, checked against an independent model.
//!
//! `RACKBOOT_TEST_STEPS` and `RACKBOOT_TEST_SEED` choose the length and the seed.

mod catalog;
mod oracle;
mod rack;

use std::{collections::BTreeSet, panic};

use fastrand::Rng;
use rack::Rack;

/// Then a new rack begins, since a blank disk does not stay blank for long.
const STEPS_PER_RACK: u64 = 250;
const STEPS_SHOWN: usize = 60;

/// Every run must reach each of these, or it has checked less than it seems to.
const MUST_REACH: &str = "\
    provision, keyed provision, rescue, stop, release, order refused, key not repeated, \
    lock refuses an order, replaced, runner step, late runner refused, stopped, released, \
    runner failed, ordered installer, ordered live system, approved despite an edit, \
    chosen by serial, unapproved, further try, asked again, out of tries, contested, \
    automatic install, not automatic: paused, not automatic: locked, not automatic: held, \
    not automatic: disk in use, not automatic: busy, installer's config by ticket, \
    installer's config by MAC, config for a disc, config for its own disk, config refused, \
    dead ticket refused, installed, try failed, question, late report, told of a fault, \
    told of a fault and goes on, timeout cancels, timeout ends only the wait, lapsed, \
    cancel, cancel if queued, power off, install with its script called off, installed again, \
    power cycle, relabel, profile edit, group edit, disk edit, rename, traded names, \
    new hardware, for another, lock, unlock, lock inherited, pause, resume, clock forward, clock back, crash, \
    backup, restore, rollback, stranger";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn no_installer_is_served_without_an_order_that_stands() {
    let (steps, seed) = (setting("RACKBOOT_TEST_STEPS", 40_000), setting("RACKBOOT_TEST_SEED", 1));
    let (mut seeds, mut reached) = (Rng::with_seed(seed), BTreeSet::new());
    for first in (0..steps).step_by(STEPS_PER_RACK as usize) {
        let mut rack = Rack::new(seeds.fork());
        for step in first..steps.min(first + STEPS_PER_RACK) {
            if panic::catch_unwind(panic::AssertUnwindSafe(|| rack.step())).is_err() {
                let last = rack.log[rack.log.len().saturating_sub(STEPS_SHOWN)..].join("\n");
                panic!("RACKBOOT_TEST_SEED={seed} fails at step {step}, the last of:\n{last}");
            }
        }
        reached.append(&mut rack.oracle.reached);
    }
    let missed: Vec<_> = MUST_REACH.split(", ").filter(|name| !reached.contains(name)).collect();
    assert!(missed.is_empty(), "RACKBOOT_TEST_SEED={seed}: {steps} steps never reached {missed:?}");
}
