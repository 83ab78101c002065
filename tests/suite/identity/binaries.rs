//! Handing out the agent's binary.

use std::process::Command;

use serde_json::json;

use super::*;
use crate::support::{RACKBOOT, assert_has, run};

fn sha256(path: &std::path::Path) -> String {
    run(Command::new("sha256sum").arg(path)).ok()[..64].into()
}

#[test]
fn the_server_serves_itself_by_its_hash() {
    let server = data(json!({})).serve(&[]);
    let hash = sha256(RACKBOOT.as_ref());
    assert_has(
        &server.get(&format!("{}/agent.sh", provision(&server))).ok(),
        &[&format!("hash={hash} ")],
    );
    assert!(server.get(&format!("/agent/{hash}")).body == fs::read(RACKBOOT).unwrap());
    for name in ["..%2Frackboot.db", "secret.key", &"0".repeat(64)] {
        assert_eq!(server.get(&format!("/agent/{name}")).status, 404);
    }
}

#[test]
fn another_architecture_needs_a_usable_agent_before_it_is_provisioned() {
    let (arch, machine) =
        if cfg!(target_arch = "x86_64") { ("aarch64", 183) } else { ("x86_64", 62) };
    let data = data(json!({}));
    data.write(
        "machines/node1.yaml",
        format!("macs: [\"{MAC}\"]\nlabels: {{role: worker, arch: {arch}}}\n"),
    );
    let (server, asset) = (data.serve(&[]), format!("assets/agent/rackboot-{arch}"));
    let refused =
        |cause| server.cli(&["machine", "provision", "node1"]).fails_with(&[&asset, cause]);
    let relabelled = |path| {
        let mut program = fs::read(path).unwrap();
        program[18] = machine;
        program
    };
    refused("is missing");
    let cases = [
        (fs::read("/bin/sh").unwrap(), "is for another architecture; put"),
        (relabelled("/bin/sh"), "is dynamically linked"),
        (relabelled(RACKBOOT)[..100_000].to_vec(), "is not a whole Linux program"),
    ];
    for (program, cause) in cases {
        data.write(&asset, program);
        refused(cause);
    }
    assert_eq!(server.machine("node1")["armed"], false);

    data.write(&asset, relabelled(RACKBOOT));
    let script = server.get(&format!("{}/agent.sh", provision(&server))).ok();
    assert_has(&script, &[&format!("{arch}) hash={}", sha256(&data.path(&asset)))]);
}
