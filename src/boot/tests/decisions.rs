//! What a request for the script gets, and a request by MAC for a config.

use super::story::{UUID, after, check};
use crate::boot::ConfigKind;

#[test]
fn a_boot_that_nobody_ordered() {
    let roles = ["auto", "installer", "live", "plain", "unmarked"];
    let rows = [
        ("", "installer disk live plain unmarked"),
        ("pause", "disk disk live plain unmarked"),
        ("lock", "disk disk live disk disk"),
        ("lock, unlock", "installer disk live plain unmarked"),
        ("take-name", "disk disk live plain unmarked"),
        ("twin", "disk disk live plain unmarked"),
        ("provision", "disk disk live plain unmarked"),
        ("provision, step powering_off", "disk disk live plain unmarked"),
        ("stop", "disk disk live plain unmarked"),
        ("release", "disk disk live plain unmarked"),
        ("provision, cancel", "disk disk live plain unmarked"),
        ("provision, arm, wait 60", "disk disk live plain unmarked"),
        ("provision, arm, rewind 2", "disk disk live plain unmarked"),
        ("rescue, arm, script, wait 2", "disk disk live plain unmarked"),
        ("failed", "disk disk live plain unmarked"),
        ("failed, lock", "disk disk live disk disk"),
        ("installed", "disk disk disk disk disk"),
        ("installed, wait 9999", "disk disk disk disk disk"),
        ("installed, rewind 9999", "disk disk disk disk disk"),
        ("installed, release, released", "disk disk disk disk disk"),
        ("installed, installing, cancel", "disk disk disk disk disk"),
        ("installed, rescue, arm, script, config", "disk disk disk disk disk"),
        ("installed, role live, provision, arm, script, config", "disk disk live disk disk"),
    ];
    check(&rows, |story| {
        roles.map(|role| after(&format!("{story}, role {role}")).answer(UUID, 1)).join(" ")
    });
}

#[test]
fn a_boot_under_an_operation() {
    // From the machine's own address, and from another.
    let rows = [
        ("provision, step powering_on", "installer | installer"),
        ("provision, arm, wait 59", "installer | installer"),
        ("provision, arm, rewind 1", "installer | installer"),
        ("provision, arm, pause", "installer | installer"),
        ("provision, arm, twin", "installer | installer"),
        ("take-name, provision, arm", "installer | installer"),
        ("installed, provision, arm", "installer | installer"),
        ("failed, provision, arm", "installer | installer"),
        ("provision, arm, role live", "installer | installer"),
        ("role live, provision, arm, role auto", "live | live"),
        ("installed, rescue, arm", "live | live"),
        ("lock, rescue, arm, role auto", "live | live"),
        ("provision, arm, lock", "disk | disk"),
        ("role unready, provision, arm", "Broken | Broken"),
        ("installing", "installer again | contested"),
        ("installing, wait 1", "installer | contested"),
        ("installing, rewind 1", "installer | contested"),
        ("installing, rewind 2", "disk | disk"),
        ("installing, config, role live", "installer | contested"),
        ("installing, off", "installer | installer"),
        ("installing, wait 359", "installer | installer"),
        ("installing, wait 360", "disk | disk"),
        ("installing, off, script, off", "gives up | gives up"),
        ("installing, config, fault, off", "gives up | gives up"),
        ("installing, stranger", "disk | disk"),
        ("installing, config, success", "disk | disk"),
        ("role auto, script", "installer again | installer"),
        ("role auto, script, off, pause", "installer | installer"),
        ("installed, rescue, arm, script", "live again | contested"),
    ];
    check(&rows, |story| [1, 200].map(|host| after(story).answer(UUID, host)).join(" | "));
}

#[test]
fn a_group_that_a_serial_number_chooses() {
    // With the serial number that it selects, and with another.
    let rows = [
        ("role serial", "installer | Absent"),
        ("role serial, shared-serial", "Broken | Absent"),
        ("role serial, provision, arm", "installer | unapproved"),
        ("role serial, provision, arm, shared-serial", "Broken | unapproved"),
        ("role live, provision, arm, role serial", "unapproved | live"),
        ("rescue, arm, role serial", "live | live"),
    ];
    check(&rows, |story| {
        ["serial=S1", "serial=S2"].map(|said| after(story).answer(said, 1)).join(" | ")
    });
}

#[test]
fn a_config_by_mac() {
    // Ignition, and cloud-init's seed.
    let rows = [
        ("", "Denied Denied"),
        ("role auto", "Denied Denied"),
        ("role live", "live live"),
        ("provision", "Denied Denied"),
        ("provision, arm", "installer installer"),
        ("provision, arm, wait 60", "Denied Denied"),
        ("role live, provision, arm, role installer", "Denied Denied"),
        ("installing", "installer installer"),
        ("installing, role live", "installer installer"),
        ("installing, off, wait 359", "installer installer"),
        ("installing, wait 360", "Denied Denied"),
        ("installing, cancel", "Denied Denied"),
        ("installing, lock", "Denied Denied"),
        ("failed", "Denied Denied"),
        ("rescue, arm, script", "live live"),
        ("role live, script, role installer", "Denied Denied"),
        ("installed", "installer installer"),
        ("installed, rescue, arm, script, config", "live live"),
        ("installed, rescue, arm, script, cancel", "Denied Denied"),
        ("installed, installing, cancel", "Denied Denied"),
        ("installed, installing, cancel, off", "Denied installer"),
        ("installed, installing, cancel, wait 60", "Denied installer"),
        ("installed, installing, config, cancel, off", "Denied Denied"),
    ];
    check(&rows, |story| {
        [ConfigKind::Ignition, ConfigKind::UserData]
            .map(|part| after(story).config("", part))
            .join(" ")
    });
    // Saying that it is installed earns no installer's config.
    assert_eq!(after("").config("os=installed", ConfigKind::Ignition), "Denied");
}

#[test]
fn a_plain_profile_stands_in_for_an_approved_one_only_where_nothing_is_at_stake() {
    check(&[("", "plain"), ("lock", "unapproved"), ("installed", "unapproved")], |story| {
        let mut server = after(&format!("{story}, role live, provision, arm"));
        server.put_group(
            "site",
            serde_json::json!({"profile": "plain", "selector": {"role": "live", "site": "x"}}),
        );
        server.answer("site=x", 1)
    });
}
