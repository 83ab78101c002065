//! Files as people save them, and edits by hand.

use std::{fs, io::Write, os::unix::fs::symlink};

use super::{MAC, NODE, boots, boots_for, data};
use crate::support::{Data, PATIENCE, Server, assert_has, wait_for};

fn wait_until_it_boots(server: &Server, want: &str, allowed_meanwhile: &str) {
    wait_for(want, PATIENCE, || {
        let got = boots(server);
        assert!(got == want || got == allowed_meanwhile, "it would boot {got}");
        (got == want).then_some(())
    });
}

/// Waits until the server has taken in every edit so far.
fn settle(server: &Server, mark: &str) {
    server.data.write(
        &format!("groups/{mark}.yaml"),
        format!("profile: other\nselector: {{mark: {mark}}}\n"),
    );
    wait_for("the edit", PATIENCE, || {
        (boots_for(server, &format!("mark={mark}")) == "other").then_some(())
    });
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn every_way_of_saving_a_group_gives_the_same_answer() {
    let yaml = "profile: right\nselector:\n  mac: 02:00:5e:10:00:0a\n";
    let spellings = [
        ("node.json", format!("\u{feff}{NODE}").into_bytes()),
        ("node.json", NODE.replace(", ", ",\r\n").into_bytes()),
        ("node.json", utf16(NODE, u16::to_le_bytes)),
        (
            "node.json",
            NODE.replace("profile", "PROFILE").replace("selector", "Selector").into_bytes(),
        ),
        ("node.json", NODE.replace("02:00:5E:10:00:0A", "0200.5e10.000a").into_bytes()),
        ("node.yaml", yaml.replace(MAC, "02-00-5E-10-00-0A").into_bytes()),
        ("node.yml", yaml.replace(MAC, "02005e10000a").replace('\n', "\r\n").into_bytes()),
        ("node.yml", utf16(yaml, u16::to_be_bytes)),
    ];
    for (name, bytes) in spellings {
        let data = data();
        fs::remove_file(data.path("groups/node.json")).unwrap();
        data.write(&format!("groups/{name}"), &bytes);
        for litter in [
            ".node.json.swp",
            "node.json~",
            "node.json.bak",
            "#node.json#",
            ".#node.json",
            "._node.json",
        ] {
            data.write(&format!("groups/{litter}"), NODE.replace("right", "other"));
        }
        assert_eq!(boots(&data.serve(&[])), "right", "{}", String::from_utf8_lossy(&bytes));
        assert_eq!(data.cli(&["check"]).ok(), "0 errors, 0 warnings\n");
    }
}

#[test]
fn digits_and_booleans_in_a_selector_stay_text() {
    let data = data();
    data.write(
        "groups/a.yaml",
        "profile: right\nselector: {rack: 007, up: true, mac: 020054100010}\n",
    );
    data.write("groups/b.yaml", "profile: other\nselector:\n  mac: 12:34:56:12:34:56\n");
    data.write("groups/c.json", r#"{"profile": "right", "selector": {"slot": 5, "up": false}}"#);
    let server = data.serve(&[]);
    assert_eq!(boots_for(&server, "rack=007&up=true&mac=02-00-54-10-00-10"), "right");
    assert_eq!(boots_for(&server, "rack=7&up=true&mac=02-00-54-10-00-10"), "installer");
    assert_eq!(boots_for(&server, "mac=12-34-56-12-34-56"), "other");
    assert_eq!(boots_for(&server, "slot=5&up=false"), "right");
}

#[test]
fn an_edit_counts_only_once_the_file_is_closed() {
    let server = data().serve(&[]);
    let mut file = fs::File::create(server.data.path("groups/node.json")).unwrap();
    let edited = NODE.replace("right", "other");
    file.write_all(&edited.as_bytes()[..30]).unwrap();
    settle(&server, "one");
    assert_eq!(boots(&server), "right");
    file.write_all(&edited.as_bytes()[30..]).unwrap();
    drop(file);
    wait_until_it_boots(&server, "other", "right");
    fs::remove_file(server.data.path("groups/node.json")).unwrap();
    wait_until_it_boots(&server, "installer", "other");
}

#[test]
fn a_broken_file_keeps_its_last_good_version_across_a_crash() {
    let mut server = data().serve(&[]);
    server.data.write("groups/node.json", &NODE[..20]);
    assert_has(&server.logged("groups/node.json, line 1"), &["ERROR", "last good version"]);
    assert_eq!(boots(&server), "right");
    server.crash_and_restart();
    assert_eq!(boots(&server), "right");
}

#[test]
fn a_file_that_never_loaded_holds_back_only_the_machines_that_it_names() {
    let data = data();
    data.write("groups/node.json", &NODE[..NODE.len() - 2]);
    data.write("groups/cut.yaml", "selector:\n  rack: 7\nprof");
    data.write("groups/short.yaml", "profile: other\n");
    let server = data.serve(&[]);
    assert_eq!(boots(&server), "503");
    assert_eq!(boots_for(&server, "rack=7"), "503");
    assert_eq!(boots_for(&server, "mac=02:00:5e:10:00:0b&rack=8&e=0"), "installer");
    data.write("groups/node.json", NODE);
    wait_until_it_boots(&server, "right", "503");
}

/// The kubelet writes a new directory, and then renames a link to it over `..data`.
#[test]
fn a_config_map_swap_is_followed_with_no_gap() {
    let data = data();
    let publish = |version: &str, profile: &str| {
        data.write(&format!("groups/..{version}/node.json"), NODE.replace("right", profile));
        symlink(format!("..{version}"), data.path("groups/..data_tmp")).unwrap();
        fs::rename(data.path("groups/..data_tmp"), data.path("groups/..data")).unwrap();
    };
    publish("1", "right");
    fs::remove_file(data.path("groups/node.json")).unwrap();
    symlink("..data/node.json", data.path("groups/node.json")).unwrap();
    let server = data.serve(&[]);
    assert_eq!(boots(&server), "right");
    publish("2", "other");
    fs::remove_dir_all(data.path("groups/..1")).unwrap();
    wait_until_it_boots(&server, "other", "right");
}

/// inotify hears nothing of it, as on NFS.
#[test]
fn an_edit_behind_a_link_is_found_by_polling() {
    let data = data();
    fs::rename(data.path("groups/node.json"), data.scratch("far")).unwrap();
    symlink(data.scratch("far"), data.path("groups/node.json")).unwrap();
    let server = data.serve(&[]);
    fs::write(data.scratch("far"), NODE.replace("right", "other")).unwrap();
    wait_until_it_boots(&server, "other", "right");
}

#[test]
fn directories_may_appear_after_the_start() {
    let server = Data::with(&[]).serve(&[]);
    assert_eq!(boots(&server), "404");
    server.data.write("profiles/right.yaml", "boot: {kernel: right}\n");
    server.data.write("groups/node.json", NODE);
    wait_until_it_boots(&server, "right", "404");
}

#[test]
fn of_equal_selectors_the_first_file_wins_however_many_groups_there_are() {
    let data = data();
    for number in 0..40 {
        data.write(&format!("groups/tie{number}.json"), NODE.replace("right", "other"));
    }
    assert_eq!(boots(&data.serve(&[])), "right");
}
