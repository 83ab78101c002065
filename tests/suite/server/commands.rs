//! `check`, `explain`, `render`, and changing the catalog.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use super::{MAC, data};
use crate::support::{Data, RACKBOOT, assert_has, grpc::RPC, run};

#[test]
fn the_examples_pass_check() {
    let found = run(Command::new(RACKBOOT).args(["check", "--json"])).json();
    for fault in found["faults"].as_array().unwrap() {
        // They lack only what a user fetches or sets.
        let message = fault["message"].as_str().unwrap();
        let is_expected =
            ["is missing; put it there", "is not ready: ", "has no sha256", "assets fetch ramdisk"]
                .map(|words| message.contains(words));
        assert!(is_expected.contains(&true), "{message}");
    }
}

#[test]
fn check_finds_each_kind_of_fault_and_writes_nothing() {
    let installer = "boot: {kernel: /assets/kernel, args: [coreos.inst.install_dev=/dev/sda]}";
    type Files<'a> = &'a [(&'a str, &'a str)];
    let cases: [(Files, i32, &[&str]); 9] = [
        (
            &[("groups/a.yaml", "{profile: gone, selector: {a: b}}")],
            1,
            &["\"a\"", "\"gone\"", "does not exist"],
        ),
        (
            &[("profiles/a.yaml", "ignition_id: gone.bu")],
            1,
            &["ignition/gone.bu", "does not exist"],
        ),
        (&[("profiles/a.yaml", "boot: {kernel: /assets/gone}")], 0, &["assets/gone is missing"]),
        (&[("generic/token.hbs", "\n{{zone}}")], 1, &["\"workers\"", "generic/token.hbs", "zone"]),
        (
            &[("groups/a.yaml", "{profile: live, selector: {role: worker}}")],
            1,
            &["groups/a.yaml and groups/workers.yaml tie"],
        ),
        (
            &[("groups/a.yaml", "{profile: a, selector: {}}"), ("profiles/a.yaml", installer)],
            1,
            &["matches every machine"],
        ),
        (
            &[("profiles/a.yaml", "boot: {kernel: /assets/kernel, initrd: [http://host/rd.img]}")],
            0,
            &["initrd=rd.img"],
        ),
        (
            &[("groups/a.yaml", "profile: live\nselectr: {a: b}")],
            1,
            &["groups/a.yaml, line 2", "selectr"],
        ),
        (&[("machines/twin.yaml", "macs: [525400000001]")], 1, &["\"node1\" and \"twin\""]),
    ];
    assert_eq!(data().cli(&["check", "--strict"]).ok(), "0 errors, 0 warnings\n");
    for (files, code, words) in cases {
        let data = data();
        files.iter().for_each(|(path, contents)| data.write(path, contents));
        let ran = data.cli(&["check"]);
        assert_has(&ran.stdout, words);
        assert_eq!((ran.code, ran.stdout.lines().count()), (Some(code), 2), "{ran:?}");
        assert_eq!(data.cli(&["check", "--strict"]).code, Some(1));
        assert!(!data.path("state").exists());
    }
}

#[test]
fn explain_and_render_begin_no_boot() {
    let data = data();
    assert_eq!(data.cli(&["render", "node1", "generic"]).ok(), "PLACEHOLDER-TOKEN");
    let server = data.serve(&[]);
    assert_has(&server.cli(&["render", MAC]).ok(), &["#cloud-config", "PLACEHOLDER-TOKEN"]);
    assert_has(&server.cli(&["render", "-l", "role=worker", "-c", "ipxe"]).ok(), &["/boot/TICKET"]);
    let explained = server.cli(&["explain", "node1", "--json"]).json();
    assert!(explained["action"] == "boot" && explained["group"] == "workers", "{explained}");
    assert_has(
        &server.cli(&["explain", "52:54:00:00:09:09"]).ok(),
        &["refuse", "no group matches"],
    );
    server.cli(&["explain", "node2"]).fails_with(&["no machine is named \"node2\""]);
    assert_eq!(server.machine("node1")["lifecycle"], "");
}

fn change_each_kind(data: &Data, flags: &[&str]) {
    let cli = |args: &[&str]| data.cli(&[args, flags].concat());
    let files = [
        (
            "group",
            "groups/g.yml",
            "g",
            "profile: p # kept\r\nselector: {MAC: 02-00-5E-10-00-0A}\r\n",
            "profile: p\n",
        ),
        ("profile", "profiles/p.json", "p", "{\"generic_id\": \"t\"}", "{"),
        ("template", "generic/t", "generic/t", "\u{feff}{{.a}}", "{{if}}"),
    ];
    for (noun, path, name, good, bad) in files {
        let file = data.scratch(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, good).unwrap();
        cli(&[noun, "put", file.to_str().unwrap()]).ok();
        fs::write(&file, bad).unwrap();
        cli(&[noun, "put", file.to_str().unwrap()]).fails_with(&[name]);
        assert_eq!(cli(&[noun, "show", name]).ok(), good);
        assert!(cli(&[noun, "list"]).ok().lines().nth(1).unwrap().starts_with(&format!("{name} ")));
        cli(&[noun, "delete", name]).ok();
        assert_eq!(cli(&[noun, "list", "--json"]).json(), serde_json::json!([]));
        cli(&[noun, "show", name]).fails_with(&["there is no"]);
    }
}

#[test]
fn the_catalog_can_be_changed_with_no_server_by_its_socket_and_by_tls() {
    let data = Data::with(&[]);
    change_each_kind(&data, &[]);
    let server = data.serve(&[RPC]);
    change_each_kind(&data, &[]);
    server.logged("local user");

    let dir = data.scratch("client").display().to_string();
    data.cli(&["cert", "issue", "laptop", "--out", &dir]).ok();
    data.cli(&["cert", "issue", "laptop", "--out", &dir]).fails_with(&["exists", "--force"]);
    let mode = |path: &str| fs::metadata(data.scratch(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [mode("client/client.key"), mode("data/state"), mode("data/state/control.sock")],
        [0o600, 0o700, 0o600]
    );
    let flags = [
        format!("--endpoint=localhost:{}", server.address("gRPC").port()),
        format!("--ca-file={dir}/ca.crt"),
        format!("--cert-file={dir}/client.crt"),
        format!("--key-file={dir}/client.key"),
    ];
    change_each_kind(&data, &flags.each_ref().map(String::as_str));
    server.logged("\"laptop\" at 127.0.0.1 put generic/t");
}

#[test]
fn a_machine_is_checked_before_it_is_added() {
    let server = data().serve(&[]);
    let add = |args: &[&str]| server.cli(&[&["machine", "add"], args].concat());
    add(&["node2", "--mac", MAC]).fails_with(&[MAC, "belongs to machine \"node1\""]);
    add(&["node1", "--mac", MAC]).fails_with(&["--replace"]);
    add(&["node2", "--mac", "52:54"]).fails_with(&["52:54"]);
    add(&["../node2", "--mac", "52:54:00:00:00:02"]).fails_with(&["machine name"]);
    let good = [
        "node2",
        "--mac=52:54:00:00:00:02",
        "--ip=192.0.2.2",
        "--bmc=192.0.2.102",
        "--bmc-password-file=/etc/pw",
    ];
    add(&[&good[..], &["--bmc-option=boot_mod=uefi"]].concat()).fails_with(&["boot_mod"]);
    add(&[&good[..], &["--bmc-option=boot_mode=uefi", "--bmc-option=cipher_suite=3"]].concat())
        .ok();
    assert_eq!(
        server.machine("node2")["machine"]["bmc"]["options"],
        serde_json::json!({"boot_mode": "uefi", "cipher_suite": "3"})
    );
    assert_has(
        &server.cli(&["machine", "list"]).ok(),
        &["node1  never seen  workers", "192.0.2.2"],
    );
}
