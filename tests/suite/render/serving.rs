//! What rendering needs from the rest of the server.

use std::{fs, os::unix::fs::symlink};

use crate::support::{Data, PATIENCE, assert_has, wait_for};

fn with_butane(body: &str) -> Data {
    Data::with(&[
        ("groups/all.json", r#"{"profile": "p"}"#),
        ("profiles/p.json", r#"{"ignition_id": "a.bu"}"#),
        ("ignition/a.bu", &format!("variant: fcos\nversion: 1.5.0\n{body}")),
    ])
}

#[test]
fn the_log_names_a_missing_key_and_an_unknown_one() {
    let server = with_butane("passwd:\n  user: {{.request.query.name}}\n").serve(&[]);
    assert_eq!(server.get("/ignition").status, 500);
    assert_has(&server.logged("request.query.name"), &["ignition/a.bu, line 4"]);
    server.get("/ignition?name=a").ok();
    assert_has(&server.logged("is unknown"), &["ignition/a.bu, line 4", "user"]);
}

#[test]
fn a_label_cannot_add_a_key() {
    let server = with_butane("passwd: {users: [{name: {{.request.query.name}} }]}").serve(&[]);
    assert_eq!(server.get("/ignition?name=ops").json()["passwd"]["users"][0]["name"], "ops");
    for name in ["ops,+password_hash:+x", "ops%7D]%7D%0Astorage:+%7B%7D+%23"] {
        let reply = server.get(&format!("/ignition?name={name}"));
        assert!(reply.status >= 400, "{name} gave {}", reply.text());
    }
    server.logged("a label of the request changes the structure");
}

#[test]
fn a_link_does_not_lead_out_of_the_files_directory() {
    let body = "storage: {files: [{path: /a, contents: {local: {{.request.query.file}} }}]}";
    let data = with_butane(body);
    data.write("files/public", "PUBLIC");
    fs::create_dir(data.scratch("private")).unwrap();
    fs::write(data.scratch("private/key"), "PRIVATE").unwrap();
    symlink("public", data.path("files/inside")).unwrap();
    symlink(data.scratch("private/key"), data.path("files/key")).unwrap();
    symlink(data.scratch("private"), data.path("files/dir")).unwrap();

    let server = data.serve(&[]);
    assert_has(&server.get("/ignition?file=inside").ok(), &["PUBLIC"]);
    for file in ["key", "dir/key", "a/../../../private/key", "/groups/all.json"] {
        assert_eq!(server.get(&format!("/ignition?file={file}")).status, 500, "{file}");
    }
}

#[test]
fn an_edit_to_an_included_or_local_file_is_served() {
    let data = with_butane("storage:\n  files:\n{{include \"part\" | indent 4}}");
    data.write("ignition/part", "- {path: /one, contents: {local: motd}}");
    data.write("files/motd", "first");
    let server = data.serve(&[]);
    assert_has(&server.get("/ignition").ok(), &["/one", "first"]);

    data.write("ignition/part", "- {path: /two, contents: {local: motd}}");
    data.write("files/motd", "second");
    wait_for("both edits", PATIENCE, || {
        let config = server.get("/ignition").text();
        (config.contains("/two") && config.contains("second")).then_some(())
    });
}
