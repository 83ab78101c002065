//! What `rackboot ipmi` remembers of a BMC's sensor records, and how it reads the end of a log.

use std::fs;

use tempfile::TempDir;

use super::{lossy::Relay, simulators::Simulator};
use crate::support::{have, run};

#[test]
fn records_are_read_again_only_once_they_or_their_file_have_changed() {
    if !have(&["ipmitool", "ipmi_sim"]) {
        return;
    }
    let (bmc, home) = (Simulator::openipmi(), TempDir::new().unwrap());
    let relay = Relay::faithful(bmc.peer);
    let sdr = || {
        let (before, mut command) = (relay.packets(), relay.peer.ipmi_command("-C 3 -N 60 sdr"));
        let printed = run(command.env("XDG_CACHE_HOME", home.path())).ok();
        assert_eq!(printed, bmc.peer.ipmitool("-C 3 sdr").ok());
        relay.packets() - before
    };
    let (first, again) = (sdr(), sdr());
    assert!(again * 2 < first, "{first} packets, and then {again}");

    // The first sensor's factor, in a file that is still JSON.
    let file = fs::read_dir(home.path().join("rackboot/sdr")).unwrap().next().unwrap().unwrap();
    let text = fs::read_to_string(file.path()).unwrap();
    let damaged = text.replacen("63,63,0,1,0,0,1,", "63,63,0,1,0,0,2,", 1);
    assert_ne!(damaged, text);
    fs::write(file.path(), damaged).unwrap();
    assert_eq!(sdr(), first);

    // As if a board with other records had taken the address.
    let other = Simulator::openipmi_with_satellite();
    let others =
        || run(other.peer.ipmi_command("-C 3 sdr").env("XDG_CACHE_HOME", home.path())).ok();
    let own = others();
    assert_ne!(own, bmc.peer.ipmi("-C 3 sdr").ok());
    for file in fs::read_dir(home.path().join("rackboot/sdr")).unwrap() {
        fs::write(file.unwrap().path(), &text).unwrap();
    }
    assert_eq!(others(), own);
}

#[test]
fn the_end_of_a_log_is_read_from_its_end_unless_its_ids_have_gaps() {
    if !have(&["ipmitool", "ipmi_sim"]) {
        return;
    }
    let bmc = Simulator::openipmi();
    let last = |count: usize| {
        let relay = Relay::faithful(bmc.peer);
        let printed = relay.peer.ipmi(&format!("-C 3 -N 60 sel list last {count}")).ok();
        let all = bmc.peer.ipmi("sel list").ok();
        let all = Vec::from_iter(all.split_inclusive('\n'));
        assert_eq!(printed, all[all.len().saturating_sub(count)..].concat());
        relay.packets() / 2
    };
    assert!(last(2) + 8 < last(500));
    let listed = bmc.peer.ipmi("-c sel list last 2").ok();
    bmc.peer.ipmi(&format!("sel delete 0x{}", listed.split(',').next().unwrap())).ok();
    assert!(last(1) + 8 < last(3));
}
