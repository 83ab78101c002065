//! Files under names and in places that the manual does not give.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
};

use super::*;
use crate::support::assert_has;

fn names_in(data: &Data, dir: &str) -> Vec<String> {
    let entries = fs::read_dir(data.path(dir)).unwrap();
    let mut names =
        Vec::from_iter(entries.flat_map(|entry| entry.unwrap().file_name().into_string()));
    names.sort();
    names
}

#[test]
fn an_extension_loads_in_any_case() {
    for extension in ["YAML", "JSON", "Yml"] {
        let data = data();
        fs::remove_file(data.path("profiles/live.yaml")).unwrap();
        data.write(&format!("profiles/live.{extension}"), r#"{"boot": {"kernel": "live"}}"#);
        data.write(&format!("groups/keep.{extension}"), KEEP);
        data.write(&format!("machines/n1.{extension}"), format!(r#"{{"macs": ["{MAC}"]}}"#));
        assert_has(&data.cli(&["check", "--strict"]).ok(), &["0 errors"]);
        let server = data.serve(&[]).automatic();
        assert_eq!(boots(&server, MAC), "live");
        assert_eq!(server.machine("n1")["machine"]["macs"][0], MAC);
    }
}

#[test]
fn such_a_file_is_followed_replaced_and_deleted_like_any_other() {
    let server = data().serve(&[]).automatic();
    let (data, listed) = (&server.data, || server.cli(&["group", "list"]).ok());
    data.write("groups/keep.YAML", KEEP);
    until("the group", || listed().contains("keep"));
    data.write("groups/keep.YAML", KEEP.replace("live", "edited"));
    until("the edit", || listed().contains("edited"));

    let put = |name: &str| {
        fs::write(data.scratch(name), KEEP).unwrap();
        server.cli(&["group", "put", data.scratch(name).to_str().unwrap()]).ok();
        names_in(data, "groups")
    };
    assert_eq!(put("keep.yaml"), ["keep.YAML", "rack.yaml"]);
    assert_eq!(boots(&server, MAC), "live");
    assert_eq!(put("keep.JSON"), ["keep.json", "rack.yaml"]);

    data.write("groups/keep.Yml", KEEP);
    server.logged("groups/keep.Yml is ignored");
    server.cli(&["group", "delete", "keep"]).ok();
    assert_eq!(names_in(data, "groups"), ["rack.yaml"]);
}

#[test]
fn a_file_that_is_not_loaded_is_reported_and_its_machine_is_not_installed() {
    let machine = format!("macs: ['{MAC}']\nlabels: {{rack: 8}}\n");
    for (path, text, cause) in [
        ("groups/keep.yaml.txt", KEEP, "does not end in .yaml"),
        ("groups/keep", KEEP, "does not end in .yaml"),
        ("groups/keep.jsn", KEEP, "does not end in .yaml"),
        ("groups/rack7/keep.json", KEEP, "subdirectory"),
        ("Groups/keep.yaml", KEEP, "move it to groups/"),
        ("group/keep.json", KEEP, "move it to groups/"),
        ("machines/n1.yaml.txt", &machine, "does not end in .yaml"),
        ("machine/n1.yaml", &machine, "move it to machines/"),
    ] {
        let data = data();
        data.write(path, text.replace(r#", "rack": "7""#, ""));
        assert_reported(&data, &[&format!("{path} is not loaded"), cause]);
        let server = data.serve(&[]).automatic();
        assert_has(&server.logged(&format!("{path} is not loaded")), &["ERROR"]);
        assert_eq!([MAC, OTHER_MAC].map(|mac| boots(&server, mac)), ["503", "installer"], "{path}");
    }
}

#[test]
fn what_cannot_be_read_as_text_holds_back_every_install() {
    let makers: [fn(&Data); 4] = [
        |data| data.write("groups/keep.yaml.gz", b"\x1f\x8b\x08\0\x01\x02"),
        |data| symlink("absent", data.path("groups/keep.yaml")).unwrap(),
        |data| symlink("absent", data.path("machines")).unwrap(),
        |data| data.write("groups/1/2/3/4/5/6/7/8/keep.yaml", KEEP),
    ];
    for make in makers {
        let data = data();
        data.write(
            "groups/other.yaml",
            format!("profile: live\nselector: {{mac: '{OTHER_MAC}', rack: 7}}"),
        );
        make(&data);
        assert_reported(&data, &["1 error"]);
        let server = data.serve(&[]).automatic();
        assert_eq!([MAC, OTHER_MAC].map(|mac| boots(&server, mac)), ["503", "live"]);
    }
}

#[test]
fn stray_profiles_and_templates_and_names_that_are_not_utf8_are_reported() {
    let data = data();
    for dir in ["groups", "generic"] {
        fs::create_dir_all(data.path(dir)).unwrap();
        fs::write(data.path(dir).join(OsStr::from_bytes(b"z\xfcrich.yaml")), KEEP).unwrap();
    }
    for path in ["profiles/a.yaml.txt", "Profiles/b.yaml", "cloud/1/2/3/4/5/6/7/8/c"] {
        data.write(path, "{}");
    }
    assert_reported(
        &data,
        &["5 errors", "generic/z", "not UTF-8", "a.yaml.txt", "b.yaml", "8 directories deep"],
    );
    assert_eq!(boots(&data.serve(&[]).automatic(), MAC), "503");
}

#[test]
fn a_file_that_a_namesake_outranks_still_keeps_its_machine_from_the_installer() {
    let data = data();
    data.write("groups/keep.json", KEEP.replace(MAC, OTHER_MAC));
    data.write("groups/keep.YAML", KEEP);
    let server = data.serve(&[]).automatic();
    assert_eq!([MAC, OTHER_MAC].map(|mac| boots(&server, mac)), ["503", "live"]);
    fs::remove_file(data.path("groups/keep.YAML")).unwrap();
    until("the installer", || boots(&server, MAC) == "installer");
}

#[test]
fn backups_and_notes_hold_nothing_back() {
    let data = data();
    for name in [
        "keep.yaml~",
        "keep.yaml.orig",
        "keep.yaml.dpkg-old",
        "README.md",
        ".git/x",
        "..data/keep.yaml",
    ] {
        data.write(&format!("groups/{name}"), KEEP);
    }
    symlink("groups", data.path("Groups")).unwrap();
    assert_has(&data.cli(&["check", "--strict"]).ok(), &["0 errors"]);
    assert_eq!(boots(&data.serve(&[]).automatic(), MAC), "installer");
}

#[test]
fn a_first_stage_that_installs_by_itself_is_held_back_too() {
    let data = data();
    data.write("groups/rack.yaml", "profile: live\nselector: {rack: 7}\n");
    data.write("groups/second.yaml", "profile: live\nselector: {rack: 7, os: installed}\n");
    data.write("groups/old/keep.json", KEEP);
    assert_eq!(boots(&data.serve(&[]).automatic(), MAC), "live");
    assert_eq!(boots(&data.serve(&["--track-installs"]).automatic(), MAC), "503");
}

#[test]
fn a_stray_is_noticed_while_the_server_runs_and_forgotten_once_it_is_moved() {
    for stray in ["groups/keep.yaml.txt", "groups/sub/keep.yaml", "Groups/keep.yaml"] {
        let server = data().serve(&[]).automatic();
        server.data.write(stray, KEEP);
        server.logged(&format!("{stray} is not loaded"));
        assert_eq!(boots(&server, MAC), "503");
        fs::rename(server.data.path(stray), server.data.path("groups/keep.yaml")).unwrap();
        until("the group", || {
            let got = boots(&server, MAC);
            assert_ne!(got, "installer");
            got == "live"
        });
        server.cli(&["check", "--strict"]).ok();
    }
}

#[test]
fn a_backup_brings_back_every_name_with_what_it_held_back() {
    let (data, elsewhere) = (data(), Data::with(&[]));
    data.write("groups/keep.YAML", KEEP);
    data.write(
        "Groups/other.yaml",
        format!("profile: live\nselector: {{mac: '{OTHER_MAC}', os: a}}"),
    );
    let (server, file) = (data.serve(&[]).automatic(), data.scratch("backup"));
    server.cli(&["backup", file.to_str().unwrap()]).ok();
    elsewhere.cli(&["restore", file.to_str().unwrap()]).ok();
    let restored = elsewhere.serve(&[]).automatic();
    assert_eq!([MAC, OTHER_MAC].map(|mac| boots(&restored, mac)), ["live", "503"]);
}
