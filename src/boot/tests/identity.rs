//! Which record is a machine's own, and which credential enrols a key.

use serde_json::json;

use super::{
    server::Server,
    story::{after, check},
};
use crate::{boot::*, token::Purpose};

#[test]
fn a_record_follows_the_macs() {
    // n1 had card 1, and was installed and locked. Now these are declared, and the first asks.
    let rows = [
        ("n1:1", "same installed locked"),
        ("renamed:1", "same installed locked"),
        ("n1:2,1", "same installed locked"),
        ("renamed:1 n1:2", "same installed locked"),
        ("n1:2", "new discovered locked held used"),
        ("n1:2 renamed:1", "new discovered locked held used"),
        ("n2:2 n1:1", "new discovered"),
    ];
    check(&rows, |declared| {
        let mut server = after("installed, lock");
        let (old, mut cards) = (server.machine(1).id, Vec::new());
        server.snapshot.machines.remove("n1");
        for (name, macs) in declared.split(' ').flat_map(|machine| machine.split_once(':')) {
            let macs: Vec<u8> = macs.split(',').map(|card| card.parse().unwrap()).collect();
            server.put_machine(name, &macs, json!({}));
            cards.extend(macs);
        }
        describe(&server.machine(cards[0]), old)
    });
}

#[test]
fn a_card_that_leaves_an_installed_machine_does_not_look_new() {
    let mut server = after("");
    server.put_machine("n1", &[1, 2], json!({"role": "installer"}));
    server.tell("installed");
    let old = server.machine(1).id;
    server.put_machine("n1", &[1], json!({}));
    server.put_machine("n2", &[2], json!({}));
    assert_eq!(describe(&server.machine(1), old), "same installed");
    assert_eq!(describe(&server.machine(2), old), "new installed used");
}

fn describe(machine: &MachineState, old: i64) -> String {
    let mut words = vec![if machine.id == old { "same" } else { "new" }, machine.lifecycle.name()];
    let flags =
        [(machine.locked, "locked"), (machine.held.is_some(), "held"), (machine.is_used(), "used")];
    words.extend(flags.iter().filter(|flag| flag.0).map(|flag| flag.1));
    words.join(" ")
}

/// Offers a credential of the boot with this id.
fn enrol(server: &mut Server, purpose: Purpose, id: &str, key: &str) -> &'static str {
    let caller = AgentCaller {
        fingerprint: key.into(),
        kernel_boot: key.into(),
        session: String::new(),
        peer: [192, 0, 2, 1].into(),
    };
    let event = MachineEvent::Enrolled {
        purpose,
        id: id.into(),
        caller,
        tpm: TpmEvidence::Failed(TpmFailure::Missing),
        occupied: false,
        new: server.new_boot(),
    };
    match server.apply(1, event).map(|applied| applied.record.machine.key.unwrap().role.cleared) {
        Ok(Some(_)) => "approved",
        Ok(None) => "unapproved",
        Err(_) => "refused",
    }
}

fn latest_boot(server: &Server) -> String {
    server.record_of(1).boot().unwrap().id.clone()
}

#[test]
fn which_credential_enrols() {
    // The disk's token, the boot's ticket, and the boot's by MAC.
    let purposes = [Purpose::Disk, Purpose::Boot, Purpose::BootByMac];
    let rows = [
        ("installing, config", "approved refused refused"),
        ("installed", "approved refused refused"),
        ("installed, wait 1440", "refused refused refused"),
        ("installed, provision, arm", "refused refused refused"),
        ("installed, release, released", "refused refused refused"),
        ("role auto, script, config", "unapproved refused refused"),
        ("installing, config, power-off", "approved refused refused"),
        ("installing, power-off", "refused refused refused"),
        ("installing, config, cancel", "refused refused refused"),
        ("installing, config, stranger", "refused refused refused"),
        ("role live, provision, arm, script", "refused approved unapproved"),
        ("role live, provision, arm, script, cancel", "refused refused refused"),
        ("role live, script", "refused unapproved unapproved"),
        ("role live, script, wait 60", "refused refused refused"),
        ("role live, script, off", "refused refused refused"),
    ];
    check(&rows, |story| {
        let id = latest_boot(&after(story));
        purposes.map(|purpose| enrol(&mut after(story), purpose, &id, "key")).join(" ")
    });
}

#[test]
fn what_keeps_a_disks_key() {
    let rows = [
        ("provision, arm, cancel", "kept"),
        ("installing, cancel", "kept"),
        ("installing, power-off", "kept"),
        ("rescue, arm, script, config", "kept"),
        ("rescue, arm, script, stranger", "kept"),
        ("installing", "gone"),
        ("installing, config, cancel", "gone"),
        ("installing, restore", "gone"),
        ("release, released", "gone"),
    ];
    check(&rows, |story| {
        let mut server = after("installed");
        let id = latest_boot(&server);
        assert_eq!(enrol(&mut server, Purpose::Disk, &id, "key"), "approved");
        assert_eq!(enrol(&mut server, Purpose::Disk, &id, "second key"), "refused");
        server.tell(story);
        if server.machine(1).key.is_some() { "kept" } else { "gone" }.into()
    });
}
