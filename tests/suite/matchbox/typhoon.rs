//! Typhoon's two stages: an installer, which fetches the disk's config with `os=installed`.

use serde_json::json;

use super::{MAC, boots};
use crate::support::{
    Data, Server,
    grpc::{Grpc, RPC, bytes, have_grpcio, pairs},
};

const TYPED_MAC: &str = "02:00:5E:10:00:0A";

fn config(stage: &str) -> String {
    format!(r#"{{"ignition":{{"version":"3.4.0"}},"passwd":{{"users":[{{"name":"{stage}"}}]}}}}"#)
}

/// What applying the worker module sends.
fn apply(flags: &[&str]) -> Server {
    let server =
        Data::with(&[("assets/flatcar/vmlinuz", "kernel")]).serve(&[&[RPC], flags].concat());
    let mut grpc = Grpc::to(&server);
    let url = server.url("/ignition?uuid=${uuid}&mac=${mac:hexhyp}");
    let installer =
        json!({"kernel": "/assets/flatcar/vmlinuz", "args": [format!("flatcar.config.url={url}")]});
    let stages = [
        ("install", installer, vec![("mac", TYPED_MAC)]),
        ("worker", json!({}), vec![("mac", TYPED_MAC), ("os", "installed")]),
    ];
    for (name, boot, selector) in stages {
        let file = format!("{name}.ign");
        grpc.ok(
            "Profiles/ProfilePut",
            json!({"profile": {"id": name, "ignition_id": file, "boot": boot}}),
        );
        grpc.ok("Ignition/IgnitionPut", json!({"name": file, "config": bytes(config(name))}));
        grpc.ok("Groups/GroupPut", json!({"group": {"id": name, "profile": name, "selector": pairs(&selector), "metadata": bytes("{}")}}));
    }
    server
}

fn install(server: &Server) {
    assert_eq!(boots(server), "/assets/flatcar/vmlinuz");
    assert_eq!(server.get("/assets/flatcar/vmlinuz").ok(), "kernel");
    assert_eq!(server.get("/ignition?uuid=&mac=02-00-5e-10-00-0a").ok(), config("install"));
    assert_eq!(
        server.get(&format!("/ignition?mac={TYPED_MAC}&os=installed")).ok(),
        config("worker")
    );
}

#[test]
fn plain_groups_stay_stateless_so_the_next_network_boot_installs_again() {
    if !have_grpcio() {
        return;
    }
    let server = apply(&[]);
    install(&server);
    install(&server);
    assert_eq!(server.machine(MAC)["boot_id"], "");
}

#[test]
fn with_tracking_the_second_stage_ends_the_install_unconfirmed() {
    if !have_grpcio() {
        return;
    }
    let server = apply(&["--track-installs"]).automatic();
    server.get(&format!("/ignition?mac={MAC}&os=installed")).ok();
    install(&server);
    let machine = server.machine(MAC);
    assert_eq!(
        (&machine["lifecycle"], &machine["unconfirmed"]),
        (&json!("installed"), &json!(true))
    );
    assert_eq!(boots(&server), "the disk");
    server.cli(&["machine", "provision", MAC]).ok();
    install(&server);
}
