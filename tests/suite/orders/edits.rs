//! A machine's file changes while its order waits or runs.

use std::fs;

use super::*;
use crate::bmc::{
    board::{Board, Quirks},
    terminal::Terminal,
};

/// Changes a machine's file, which is given with a spare BMC. Null removes it.
type Edit = fn(&mut Value, &Board);

/// Each with the cause that it must be refused for.
const EDITS: [(&str, Edit); 5] = [
    ("its file has gone", |file, _| *file = Value::Null),
    ("its MACs have changed", |file, _| file["macs"] = json!([mac(9)])),
    ("its MACs have changed", |file, _| file["macs"].as_array_mut().unwrap().push(mac(9).into())),
    ("its BMC has changed", |file, spare| file["bmc"] = spare.peer.config(json!({}))),
    ("its BMC has changed", |file, _| file["bmc"] = Value::Null),
];

fn write_edit(rack: &Rack, number: u8, edit: Edit, spare: &Board) {
    let (data, path) = (&rack.server().data, format!("machines/{}.json", name(number)));
    let mut file: Value = serde_json::from_slice(&fs::read(data.path(&path)).unwrap()).unwrap();
    file["labels"]["edited"] = "yes".into();
    edit(&mut file, spare);
    match file {
        Value::Null => fs::remove_file(data.path(&path)).unwrap(),
        file => data.write(&path, file.to_string()),
    }
}

/// The same, and the server has seen it.
fn load_edit(rack: &Rack, number: u8, edit: Edit, spare: &Board) {
    write_edit(rack, number, edit, spare);
    until("the edit to load", || {
        let shown = rack.run(&format!("machine show {}", name(number)));
        shown.code != Some(0) || shown.stdout.contains("edited")
    });
}

/// node01 is held at its change of power until `catch_up`. node02 is on, and queued behind it.
fn queued(order: &str) -> (Rack, Terminal) {
    let boards = vec![Quirks { power_lag: usize::MAX, ..Quirks::default() }, Quirks::default()];
    let rack = Plan { boards, ..Plan::default() }.start();
    rack.boards[0].state().on = !order.contains("--no-wait");
    rack.boards[1].state().on = true;
    let command = rack.open(&format!("{order} node[01-02] --yes --parallel 1 --stagger 0"));
    rack.boards[0].wait("its command", |board| !board.power_log.is_empty());
    (rack, command)
}

#[track_caller]
fn assert_untouched(boards: [&Board; 2]) {
    boards.iter().for_each(|board| assert_eq!(board.state().power_log, [""; 0]));
}

fn assert_each_edit_stops(order: &str) {
    for (cause, edit) in EDITS {
        let ((rack, mut command), spare) = (queued(order), Board::start());
        load_edit(&rack, 2, edit, &spare);
        rack.boards[0].catch_up();
        assert_eq!(command.exit(), Some(1), "{order}: {cause}");
        command.expect(cause);
        assert_untouched([&rack.boards[1], &spare]);
        // The two are stored at once, so they are listed in either order.
        let listed = rack.json("operation list");
        let second = listed.as_array().unwrap().iter().find(|it| it["machine"] != "node01");
        assert!(order == "power off" || second.unwrap()["state"] == "failed", "{order}: {listed}");
    }
}

#[test]
fn a_queued_provision_leaves_other_hardware_alone() {
    assert_each_edit_stops("machine provision --no-wait");
}

#[test]
fn so_do_a_queued_rescue_stop_release_and_power_command() {
    for order in [
        "machine boot --profile rescue --no-wait",
        "power soft --force",
        "machine release --force",
        "power off",
    ] {
        assert_each_edit_stops(order);
    }
}

#[test]
fn so_does_an_order_that_is_resumed_after_a_crash() {
    for order in ["machine provision --no-wait", "power soft --force"] {
        for (cause, edit) in EDITS {
            let ((mut rack, _command), spare) = (queued(order), Board::start());
            let id = rack.operation(2)["id"].take();
            rack.crash(|rack| {
                write_edit(rack, 2, edit, &spare);
                rack.boards[0].catch_up();
            });
            let operation = || rack.json(&format!("operation show {}", id.as_str().unwrap()));
            until("it to fail", || operation()["state"] == "failed");
            assert_has(operation()["reason"].as_str().unwrap(), &[cause]);
            assert_untouched([&rack.boards[1], &spare]);
        }
    }
}

#[test]
fn an_edit_during_a_drain_stops_the_next_hook_and_the_cut() {
    let hooks = json!({"drain": held_hook("drain"), "stop": noted_hook("stop")});
    let (rack, spare) = (Plan::boards(1).with_hooks(hooks).start(), Board::start());
    let node = rack.install_with_agent(1);
    let mut command = rack.open("machine provision node01 --yes --no-wait");
    node.wait_for("ran", "drain");
    let (cause, edit) = EDITS[3];
    load_edit(&rack, 1, edit, &spare);
    node.write("drain", "");
    assert_eq!(command.exit(), Some(1));
    command.expect(cause);
    assert_eq!(node.read("ran"), "drain\n");
    assert_untouched([&rack.boards[0], &spare]);
}

#[test]
fn a_queued_order_outlasts_a_rename_and_a_new_label() {
    let (rack, mut command) = queued("machine provision --no-wait");
    load_edit(&rack, 2, |_, _| {}, &rack.boards[0]);
    rack.run("machine rename node02 db").ok();
    rack.boards[0].catch_up();
    assert_eq!(command.exit(), Some(0));
    assert_eq!(rack.boards[1].state().power_log, ["off", "on"]);
    assert_has(&rack.timeline("db"), &["powered on"]);
    assert_eq!(rack.served(2), Served::Installer);
}

#[test]
fn a_wait_follows_its_machine_through_a_rename() {
    let renames: [fn(&Rack); 2] = [
        |rack| drop(rack.run("machine rename node01 db").ok()),
        |rack| {
            let path = |name: &str| rack.server().data.path(&format!("machines/{name}.json"));
            fs::rename(path("node01"), path("db")).unwrap();
            let names = || rack.run("machine list").ok();
            until("the rename to load", || names().contains("db") && !names().contains("node01"));
        },
    ];
    for rename in renames {
        for (outcome, code, said) in
            [("installed", 0, "reported success"), ("failed", 1, "as it went")]
        {
            let rack = Plan::machines(1).start();
            let mut command = rack.open("machine provision node01 --until install");
            command.expect("it has no BMC");
            rename(&rack);
            let ticket = rack.ticket(1);
            rack.config(&ticket).ok();
            rack.report(&ticket, outcome);
            assert_eq!(command.exit(), Some(code));
            command.expect(said);
        }
    }
}
