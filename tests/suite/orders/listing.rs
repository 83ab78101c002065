//! `operation list`, `show` and `cancel`, and the list of machines.

use std::{collections::BTreeSet, thread};

use super::*;

pub fn list_show_and_cancel(engine: Engine) {
    let rack = Plan::machines(3).on(engine).start();
    assert_eq!(rack.json("operation list"), json!([]));
    rack.relabel(3, "system=rescue");
    rack.install(1);
    rack.run("machine provision node02 --key second").ok();
    rack.provision(3);
    rack.provision(1);

    for (flags, machines) in [
        ("", json!(["node01", "node02", "node03", "node01"])),
        (" --live", json!(["node02", "node03", "node01"])),
        (" node01", json!(["node01", "node01"])),
        (" node[02-03]", json!(["node02", "node03"])),
        (" --selector system=rescue", json!(["node03"])),
        (" --limit 2", json!(["node03", "node01"])),
    ] {
        let listed = rack.json(&format!("operation list{flags}"));
        assert_eq!(column(&listed, "machine"), machines, "{flags}");
    }
    let (all, machine) = (rack.json("operation list"), rack.machine(2));
    assert_fields(
        &all[1],
        json!({
            "machine_id": machine["id"], "kind": "provision", "state": "live",
            "step": "awaiting_boot", "group": "install", "profile": "install", "install": true,
            "disk": "/dev/sda", "automatic": false, "key": "second", "tries": 0,
        }),
    );
    assert_has(all[1]["ordered_by"].as_str().unwrap(), &["local user"]);
    assert_eq!(machine["operation"], all[1]);
    assert_fields(&all[2], json!({"profile": "rescue", "install": false}));
    assert_has(&rack.run("machine list").ok(), &[machine["status"].as_str().unwrap()]);
    assert_has(&rack.run("operation list").ok(), &["node02", "provision", "succeeded"]);

    let id = |at: usize| all[at]["id"].to_string().replace('"', "");
    assert_eq!(rack.json(&format!("operation show {}", id(0))), all[0]);
    assert_eq!(rack.operation(1), all[3]);
    rack.run("operation show nothing").fails_with(&["nothing"]);

    // The id of one that has ended does not stand for its machine's next.
    rack.run(&format!("operation cancel {}", id(0)));
    assert_eq!(rack.json("operation list"), all);
    let cancelled = rack.json(&format!("operation cancel {}", id(1)));
    assert_eq!(column(&cancelled, "id"), json!([all[1]["id"]]));
    assert_fields(&cancelled[0], json!({"state": "cancelled"}));
    assert_ne!(cancelled[0]["ended"], all[1]["ended"]);
    let cancelled = rack.json("operation cancel --selector system=install");
    assert_eq!(column(&cancelled, "machine"), json!(["node01"]));
    assert_eq!(column(&rack.json("operation list --live"), "machine"), json!(["node03"]));
}

#[test]
fn operations_are_listed_shown_and_cancelled() {
    list_show_and_cancel(Engine::Embedded);
}

#[test]
fn the_list_of_machines_is_whole_across_its_pages() {
    let rack = Plan::machines(2).start();
    rack.install(2);
    let discovered = (0..1001u16).map(u16::to_be_bytes);
    let discovered =
        Vec::from_iter(discovered.map(|[high, low]| format!("02:00:00:00:{high:02x}:{low:02x}")));
    thread::scope(|scope| {
        for macs in discovered.chunks(128) {
            let address = rack.server().address("HTTP");
            scope.spawn(move || {
                for target in macs.iter().map(|mac| format!("/ipxe?system=rescue&mac={mac}")) {
                    crate::support::http::request(address, "GET", &target, &[], "").ok();
                }
            });
        }
    });
    let table = rack.run("machine list").ok();
    let listed = Vec::from_iter(table.lines().skip(1).flat_map(|row| row.split(' ').next()));
    assert_eq!((&listed[..2], listed.len()), (&["node01", "node02"][..], 1003));
    let expected = BTreeSet::from_iter(discovered.iter().map(String::as_str));
    assert_eq!(BTreeSet::from_iter(listed[2..].iter().copied()), expected);
}

#[test]
fn a_release_of_one_machine_says_what_it_took() {
    let rack = Plan::machines(1).start();
    rack.install(1);
    let ran = rack.run("machine release node01");
    assert_has(
        &format!("{}{}", ran.stdout, ran.stderr),
        &["released: its tokens, key and secrets"],
    );
}
