//! matchbox's services, from an independent client.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use serde_json::{Value, json};

use super::{MAC, boots, data};
use crate::support::{
    Data, assert_has,
    grpc::{Grpc, RPC, bytes, have_grpcio, pairs},
};

fn node(profile: &str) -> Value {
    json!({"group": {"id": "node", "profile": profile, "selector": pairs(&[("mac", MAC)])}})
}

#[test]
fn a_group_that_a_client_puts_decides_the_next_boot_and_survives_a_crash() {
    if !have_grpcio() {
        return;
    }
    let mut server = data().serve(&[RPC]);
    assert_eq!(boots(&server), "right");
    Grpc::to(&server).ok("Groups/GroupPut", node("other"));
    assert_eq!(boots(&server), "other");
    assert_has(&server.logged("put groups/node"), &["\"terraform\" at 127.0.0.1"]);
    server.crash_and_restart();
    assert_eq!(boots(&server), "other");
}

#[test]
fn the_providers_create_read_and_delete_leave_a_clean_plan() {
    if !have_grpcio() {
        return;
    }
    let server = Data::with(&[]).serve(&[RPC]);
    let mut grpc = Grpc::to(&server);
    assert_eq!(grpc.ok("Groups/GroupList", json!({})), json!({}));
    assert_eq!(grpc.ok("Profiles/ProfileList", json!({})), json!({}));

    // The group comes before its profile, and the profile before its files.
    let selector = pairs(&[("mac", "02-00-5E-10-00-0A"), ("os", "installed")]);
    let metadata = bytes(r#"{"count":"3","key":"<a&b>"}"#);
    let group =
        json!({"group": {"id": "g", "profile": "p", "selector": selector, "metadata": metadata}});
    let profile =
        json!({"profile": {"id": "p", "ignition_id": "p.ign", "generic_id": "p", "boot": {}}});
    let ignition = json!({"config": bytes("\u{feff}{\"ignition\":{\"version\":\"3.4.0\"}}\r\n")});
    let generic = json!({"config": bytes(b"{{ not a template \xff")});
    for _create_twice in 0..2 {
        grpc.ok("Groups/GroupPut", group.clone());
        grpc.ok("Profiles/ProfilePut", profile.clone());
        grpc.ok("Ignition/IgnitionPut", json!({"name": "p.ign", "config": ignition["config"]}));
        grpc.ok("Generic/GenericPut", json!({"name": "p", "config": generic["config"]}));
        assert_eq!(grpc.ok("Groups/GroupGet", json!({"id": "g"})), group);
        assert_eq!(grpc.ok("Profiles/ProfileGet", json!({"id": "p"})), profile);
        assert_eq!(grpc.ok("Ignition/IgnitionGet", json!({"name": "p.ign"})), ignition);
        assert_eq!(grpc.ok("Generic/GenericGet", json!({"name": "p"})), generic);
    }
    let labels = json!({"labels": pairs(&[("mac", MAC), ("os", "installed")])});
    assert_eq!(grpc.ok("Select/SelectGroup", labels.clone()), group);
    assert_eq!(grpc.ok("Select/SelectProfile", labels.clone()), profile);
    assert_eq!(
        grpc.call("Select/SelectGroup", json!({})).unwrap_err(),
        "NOT_FOUND: matchbox: No matching Group"
    );
    let file = fs::read_to_string(server.data.path("profiles/p.json")).unwrap();
    assert_eq!(
        file,
        "{\n\t\"id\": \"p\",\n\t\"ignition_id\": \"p.ign\",\n\t\"boot\": {},\n\t\"generic_id\": \"p\"\n}"
    );

    let objects = [
        ("Profiles/Profile", json!({"id": "p"})),
        ("Ignition/Ignition", json!({"name": "p.ign"})),
        ("Generic/Generic", json!({"name": "p"})),
        ("Groups/Group", json!({"id": "g"})),
    ];
    for (service, name) in objects {
        for _delete_twice in 0..2 {
            grpc.ok(&format!("{service}Delete"), name.clone());
        }
        let gone = grpc.call(&format!("{service}Get"), name).unwrap_err();
        assert!(gone.starts_with("NOT_FOUND") && !gone.contains('/'), "{gone}");
        if service.starts_with("Profiles") {
            assert_eq!(
                grpc.call("Select/SelectProfile", labels.clone()).unwrap_err(),
                "NOT_FOUND: matchbox: No matching Profile"
            );
        }
    }
}

#[test]
fn lists_orders_and_long_numbers_read_back_as_they_were_put() {
    if !have_grpcio() {
        return;
    }
    let server = Data::with(&[]).serve(&[RPC]);
    let mut grpc = Grpc::to(&server);
    let boot = json!({"kernel": "k", "initrd": ["z", "--name main a"], "args": ["b", "a", "b"]});
    let profiles = ["a-b", "a", "b"]
        .map(|id| json!({"id": id, "name": "for people", "cloud_id": "c", "boot": boot}));
    profiles
        .iter()
        .rev()
        .for_each(|profile| _ = grpc.ok("Profiles/ProfilePut", json!({"profile": profile})));
    assert_eq!(grpc.ok("Profiles/ProfileList", json!({})), json!({"profiles": profiles}));
    let group =
        json!({"id": "g", "profile": "a", "metadata": bytes(r#"{"n":12345678901234567890123}"#)});
    grpc.ok("Groups/GroupPut", json!({"group": group}));
    assert_eq!(grpc.ok("Groups/GroupList", json!({})), json!({"groups": [group]}));
}

#[test]
fn a_bad_put_is_refused_and_stores_nothing() {
    if !have_grpcio() {
        return;
    }
    let server = Data::with(&[]).serve(&[RPC]);
    let mut grpc = Grpc::to(&server);
    let groups = [
        json!(null),
        json!({"profile": "p"}),
        json!({"id": "g"}),
        json!({"id": "a/b", "profile": "p"}),
        json!({"id": "g", "profile": "p", "metadata": bytes("[1]")}),
        json!({"id": "g", "profile": "p", "selector": pairs(&[("mac", "zz")])}),
    ];
    let mut calls = Vec::from(groups.map(|group| ("Groups/GroupPut", json!({"group": group}))));
    calls.extend(
        [json!(null), json!({}), json!({"id": "../groups/g"})]
            .map(|it| ("Profiles/ProfilePut", json!({"profile": it}))),
    );
    for name in ["", "../groups/g.json", "/etc/x", "a/../../state/lock"] {
        calls.extend(
            ["Ignition/IgnitionPut", "Generic/GenericGet", "Generic/GenericDelete"]
                .map(|call| (call, json!({"name": name}))),
        );
    }
    for (call, request) in calls {
        let refusal = grpc.call(call, request.clone()).unwrap_err();
        assert!(refusal.starts_with("INVALID_ARGUMENT"), "{call} {request}: {refusal}");
    }
    let too_large = json!({"name": "big", "config": bytes(vec![b'x'; 4 << 20])});
    assert_has(&grpc.call("Generic/GenericPut", too_large).unwrap_err(), &["too large"]);
    let entries: Vec<_> = fs::read_dir(server.data.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    assert_eq!(entries, ["state"]);
}

#[test]
fn while_terraform_replaces_a_group_its_machine_waits_and_our_section_is_kept() {
    if !have_grpcio() {
        return;
    }
    let data = data();
    data.write(
        "groups/node.json",
        json!({"profile": "right", "selector": {"mac": MAC}, "rackboot": {"auto_install": true}})
            .to_string(),
    );
    let mut server = data.serve(&[RPC]);
    Grpc::to(&server).ok("Groups/GroupDelete", json!({"id": "node"}));
    assert_eq!(boots(&server), "503");
    server.crash_and_restart();
    assert_eq!(boots(&server), "503");
    Grpc::to(&server).ok("Groups/GroupPut", node("other"));
    assert_eq!(boots(&server), "other");
    assert_has(&server.cli(&["group", "show", "node"]).ok(), &["\"auto_install\": true"]);
}

#[test]
fn while_terraform_replaces_a_profile_and_its_templates_ignition_is_told_to_ask_again() {
    if !have_grpcio() {
        return;
    }
    let config = r#"{"ignition":{"version":"3.4.0"}}"#;
    let profile = json!({"id": "p", "ignition_id": "p.ign", "generic_id": "p"});
    let mut server = Data::with(&[
        ("groups/all.json", r#"{"profile": "p"}"#),
        ("profiles/p.json", &profile.to_string()),
        ("ignition/p.ign", config),
        ("generic/p", "old"),
    ])
    .serve(&[RPC]);
    let answers = |server: &crate::support::Server| {
        ["ignition", "generic"].map(|route| server.get(&format!("/{route}?mac={MAC}")).status)
    };
    // The stock provider's calls, in its order.
    let mut grpc = Grpc::to(&server);
    for (call, request) in [
        ("Profiles/ProfileDelete", json!({"id": "p"})),
        ("Ignition/IgnitionDelete", json!({"name": "p.ign"})),
        ("Generic/GenericDelete", json!({"name": "p"})),
        ("Profiles/ProfilePut", json!({"profile": profile})),
    ] {
        grpc.ok(call, request);
        assert_eq!(answers(&server), [503, 503], "after {call}");
    }
    server.crash_and_restart();
    assert_eq!(answers(&server), [503, 503]);
    let mut grpc = Grpc::to(&server);
    grpc.ok("Ignition/IgnitionPut", json!({"name": "p.ign", "config": bytes(config)}));
    grpc.ok("Generic/GenericPut", json!({"name": "p", "config": bytes("new")}));
    assert_eq!(answers(&server), [200, 200]);
    server.cli(&["template", "delete", "generic/p"]).ok();
    assert_eq!(answers(&server), [200, 404], "only matchbox's calls begin a replacement");
}

#[test]
fn a_group_for_every_machine_keeps_our_keys_through_matchboxs_calls() {
    if !have_grpcio() {
        return;
    }
    let data = data();
    data.write("groups/default.json", r#"{"selector": {}, "rackboot": {"agents": ["a"]}}"#);
    let mut server = data.serve(&[RPC]);
    Grpc::to(&server).ok("Groups/GroupDelete", json!({"id": "default"}));
    server.crash_and_restart();
    let group = json!({"group": {"id": "default", "profile": "other"}});
    Grpc::to(&server).ok("Groups/GroupPut", group);
    let shown = server.cli(&["group", "show", "default"]).ok();
    assert_has(&shown, &["\"agents\"", "\"selector\": {}", "\"other\""]);
}

#[test]
fn health_and_reflection_describe_the_services() {
    if !have_grpcio() {
        return;
    }
    let server = data().serve(&[RPC]);
    let mut grpc = Grpc::to(&server);
    for service in ["", "rpcpb.Groups", "rackboot.v1.Machines"] {
        assert_eq!(grpc.ok("health", json!({"service": service})), json!({"status": "SERVING"}));
    }
    let services = grpc.ok("reflect", json!({}));
    assert_eq!(services["rpcpb.Select"], json!(["SelectGroup", "SelectProfile"]));
    assert!(services["rackboot.v1.Catalog"].is_array());
}

mod full {
    use super::*;

    #[test]
    fn ten_thousand_puts_give_readers_no_wrong_or_partial_answer() {
        if !have_grpcio() {
            return;
        }
        let config = |version: usize| json!({"ignition": {"version": "3.4.0"}, "passwd": {"users": [{"name": format!("u{version}"), "gecos": "x".repeat(8000)}]}});
        let data = data();
        data.write("ignition/a.ign", config(0).to_string());
        let profile = |id: &str| json!({"id": id, "ignition_id": "a.ign", "boot": {"kernel": id}});
        ["right", "other"]
            .iter()
            .for_each(|id| data.write(&format!("profiles/{id}.json"), profile(id).to_string()));
        let (server, done) = (data.serve(&[RPC]), AtomicBool::new(false));
        let address = server.address("HTTP");
        let get = |route: &str| {
            crate::support::http::request(address, "GET", &format!("/{route}?mac={MAC}"), &[], "")
        };
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let mut grpc = Grpc::to(&server);
                for count in 0..10_000 {
                    let id = ["right", "other"][count / 3 % 2];
                    match count % 3 {
                        0 => grpc.ok("Groups/GroupPut", node(id)),
                        1 => grpc.ok("Profiles/ProfilePut", json!({"profile": profile(id)})),
                        _ => grpc.ok(
                            "Ignition/IgnitionPut",
                            json!({"name": "a.ign", "config": bytes(config(count).to_string())}),
                        ),
                    };
                    if count % 300 < 6 {
                        assert_eq!(get("ipxe").ok(), format!("#!ipxe\nkernel {id}\nboot\n"));
                    }
                }
            });
            let readers = [0, 1].map(|_| {
                scope.spawn(|| {
                    let mut latest = 0;
                    while !done.load(Relaxed) {
                        let script = get("ipxe").ok();
                        assert!(
                            script.contains("kernel right\n") || script.contains("kernel other\n"),
                            "{script}"
                        );
                        let got = get("ignition").json();
                        let version = got["passwd"]["users"][0]["name"].as_str().unwrap()[1..]
                            .parse()
                            .unwrap();
                        assert!(
                            got == config(version) && version >= latest,
                            "{version} after {latest}"
                        );
                        latest = version;
                    }
                    latest
                })
            });
            let written = writer.join();
            done.store(true, Relaxed);
            written.unwrap();
            readers.into_iter().for_each(|reader| assert!(reader.join().unwrap() > 0));
        });
    }
}
