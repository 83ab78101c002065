//! Why a group lost, for a machine with several MACs.

use crate::support::{Data, assert_has};

const MACS: [&str; 3] = ["52:54:00:00:01:05", "52:54:00:00:02:05", "0c:c4:7a:aa:bb:cc"];

/// The line about the group "other", which has this selector.
fn verdict(asked: &str, selector: &str) -> Option<String> {
    let data = Data::with(&[
        ("machines/node1.yaml", &format!("macs: {MACS:?}\nlabels: {{role: worker}}\n")),
        ("groups/workers.yaml", "profile: p\nselector: {role: worker}\n"),
        ("groups/other.yaml", &format!("profile: p\nselector: {selector}\n")),
        ("profiles/p.yaml", "name: p\n"),
    ]);
    let said = data.cli(&["explain", asked]).ok();
    assert_has(&said, &["group:     workers\n"]);
    said.lines().find_map(|line| Some(line.split_once("not group \"other\": ")?.1.to_owned()))
}

#[test]
fn a_tie_is_a_tie_whichever_mac_is_selected() {
    for asked in ["node1", MACS[1]] {
        for mac in MACS {
            assert_eq!(
                verdict(asked, &format!("{{mac: \"{mac}\"}}")).unwrap(),
                "it matches as many labels as \"workers\", whose selector sorts later and so wins"
            );
        }
    }
}

#[test]
fn a_miss_is_never_blamed_on_a_mac_that_the_machine_has() {
    for mac in MACS {
        assert_eq!(
            verdict("node1", &format!("{{mac: \"{mac}\", role: db}}")).unwrap(),
            "it wants role=db, and the machine has role=worker"
        );
        assert_eq!(
            verdict("node1", &format!("{{macs: \"{mac}\"}}")).unwrap(),
            format!("it wants macs={mac}, and the machine has mac={mac}")
        );
    }
}

#[test]
fn a_slip_names_the_mac_that_was_meant_and_a_stranger_names_them_all() {
    assert_eq!(
        verdict("node1", "{mac: \"0c:c4:7a:aa:bb:cd\"}").unwrap(),
        "it wants mac=0c:c4:7a:aa:bb:cd, and the machine has mac=0c:c4:7a:aa:bb:cc"
    );
    assert_has(&verdict("node1", "{mac: \"02:11:22:33:44:55\", role: worker}").unwrap(), &MACS);
    assert_eq!(verdict("node1", "{mac: \"02:11:22:33:44:55\"}"), None);
}
