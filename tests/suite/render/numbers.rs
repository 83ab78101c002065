//! A whole number keeps its digits, whichever way its group came.

use std::fs;

use serde_json::json;

use crate::support::{
    Data, Server, assert_has,
    grpc::{Grpc, RPC, bytes, have_grpcio, pairs},
};

const METADATA: &str = r#"{"a":1048576,"b":-9007199254740993,"c":18446744073709551617,"d":1e+6,"e":1048576.0,"f":0.25}"#;
const PRINTED: &str = "1048576 -9007199254740993 18446744073709551617 1000000 1048576 0.25";

fn data() -> Data {
    Data::with(&[
        ("profiles/p.json", r#"{"generic_id": "go", "cloud_id": "script.hbs"}"#),
        ("generic/go", "{{.a}} {{.b}} {{.c}} {{.d}} {{.e}} {{.f}}"),
        ("cloud/script.hbs", "#!{{a}} {{b}} {{c}} {{d}} {{e}} {{f}}"),
    ])
}

#[track_caller]
fn assert_digits(server: &Server, group: &str) {
    let get = |route: &str| server.get(&format!("/{route}?g={group}")).ok();
    assert_eq!(get("generic"), PRINTED, "{group}");
    assert_eq!(get("cloud"), format!("#!{PRINTED}"), "{group}");
    let lines = ('A'..).zip(PRINTED.split(' ')).map(|(key, value)| format!("{key}={value}\n"));
    assert_has(&get("metadata"), &[&lines.collect::<String>()]);
}

#[test]
fn from_json_from_yaml_and_from_a_put() {
    let data = data();
    let json = |name: &str| {
        format!(r#"{{"profile": "p", "selector": {{"g": "{name}"}}, "metadata": {METADATA}}}"#)
    };
    let yaml = |name: &str| json(name).replace('"', "").replace(':', ": ").replace("e+", "e");
    data.write("groups/json.json", json("json"));
    data.write("groups/yaml.yaml", yaml("yaml"));
    let (server, file) = (data.serve(&[]), data.scratch("put.yaml"));
    fs::write(&file, yaml("put")).unwrap();
    server.cli(&["group", "put", file.to_str().unwrap()]).ok();
    for group in ["json", "yaml", "put"] {
        assert_digits(&server, group);
        assert_has(
            &server.cli(&["group", "show", group]).ok(),
            &["1048576", "18446744073709551617"],
        );
    }
}

#[test]
fn from_a_matchbox_client_which_reads_back_what_it_put() {
    if !have_grpcio() {
        return;
    }
    let mut server = data().serve(&[RPC]);
    let selector = pairs(&[("g", "g")]);
    let group = json!({"group": {"id": "g", "profile": "p", "selector": selector, "metadata": bytes(METADATA)}});
    Grpc::to(&server).ok("Groups/GroupPut", group.clone());
    server.crash_and_restart();
    assert_digits(&server, "g");
    assert_eq!(Grpc::to(&server).ok("Groups/GroupGet", json!({"id": "g"})), group);
}
