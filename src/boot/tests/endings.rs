//! What must not be served once an order has ended.

use super::story::after;
use crate::boot::*;

#[test]
fn a_provision_of_any_profile_that_is_called_off_stops_automatic_installs() {
    for end in ["cancel", "timeout", "error", "power-off", "wait 60, sweep"] {
        let mut server = after(&format!("role live, provision, arm, {end}, role auto"));
        assert_eq!(server.answer("", 1), "disk", "{end}");
    }
}

#[test]
fn a_lapsed_order_stays_over_when_the_clock_goes_back() {
    for story in
        ["installing, wait 360, sweep, rewind 360", "installing, wait 30, question, rewind 20"]
    {
        assert!(after(story).happen("config").is_err(), "{story}");
    }
    let mut server = after("rescue, arm, script, wait 60, sweep, rewind 60");
    assert_eq!(server.answer("", 1), "disk");
}

#[test]
fn a_script_is_not_repeated_after_a_fault_or_a_lock() {
    assert_eq!(after("installing, question, fault").answer("", 1), "gives up");
    assert_eq!(after("role unmarked, provision, arm, script, lock").answer("", 1), "disk");
}

#[test]
fn a_lock_that_comes_with_a_name_ends_a_provision() {
    for role in ["installer", "unmarked"] {
        let mut server = after(&format!("role {role}, provision, arm, take-name locked"));
        assert_eq!(server.answer("", 1), "disk", "{role}");
        assert_eq!(server.ended[0].ending(), Some(Ending::Cancelled));
    }
    let relocked = after("role live, lock, provision, unlock, take-name locked, sweep");
    assert_eq!(relocked.machine(1).operation, None);
    assert_eq!(after("role live, lock, provision, arm").answer("", 1), "live");
}

#[test]
fn a_kernel_from_the_network_never_passes_for_the_disk() {
    let live = "installed, role live, provision, arm, script, config, off, script, role installer";
    for story in [&format!("{live}, rescue, arm"), "installed, installing, cancel, rewind 5"] {
        assert_eq!(after(story).config("", ConfigKind::UserData), "Denied", "{story}");
        assert_eq!(
            after(&format!("{story}, off")).config("", ConfigKind::UserData),
            "installer",
            "{story}"
        );
    }
}

#[test]
fn a_restore_keeps_what_was_called_off_since_the_backup() {
    let restored = |before: &str, since: &str| {
        let mut server = after(before);
        let later = after(&format!("{before}, {since}")).machine(1).into();
        server.apply(1, MachineEvent::Restored { later, is_same_hardware: true }).unwrap();
        server
    };
    for since in ["provision, cancel", "installing", "failed"] {
        assert_eq!(restored("role auto", since).answer("", 1), "disk", "{since}");
    }
    assert_eq!(restored("installed", "installing").config("", ConfigKind::Ignition), "Denied");
}
