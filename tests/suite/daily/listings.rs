//! `machine inventory`, as Ansible and Prometheus read it.

use serde_json::{Value, json};

use super::*;
use crate::support::{PATIENCE, assert_has, wait_for};

/// n1 has text that would make the file `ran`, were it run.
fn serve() -> (Server, String) {
    let data = rack();
    data.write("machines/{{ 7 * 7 }}.yaml", "macs: [020000000a01]\nip: 192.0.2.49");
    let hostile = format!("{{{{ lookup('pipe', 'touch {}') }}}}", data.scratch("ran").display());
    let server = data.serve(&[]);
    let (label, list) = (format!("board-serial={hostile}"), format!("list={}", json!([hostile])));
    server.cli(&["machine", "set", "n1", "--label", &label, "--metadata-json", &list]).ok();
    cli(&server, "machine label n1 row=a-1 __ansible_vault=x").ok();
    cli(&server, "machine label n2 row=a_1").ok();
    (server, hostile)
}

#[test]
fn what_is_left_out_is_named_and_a_failure_leaves_the_last_file() {
    let (server, _) = serve();
    let listed = cli(&server, "machine inventory --format ansible");
    let notes = [
        "c1 is left out, since it has no address",
        "\"{{ 7 * 7 }}\" is left out",
        "label_row_a_1 is left out",
    ];
    assert_has(&listed.stderr, &notes);
    assert_eq!(listed.json()["group_workers"], json!({"hosts": ["n1", "n2"]}));
    let one = cli(&server, "machine inventory --format ansible --host n2").json();
    assert_eq!(one["ansible_host"], "2001:db8::2");

    let (data, out) = (server.data.clone(), server.data.scratch("targets.json"));
    let words = [
        "machine",
        "inventory",
        "n2",
        "--format=prometheus",
        "--port=80",
        "--out",
        out.to_str().unwrap(),
    ];
    data.cli(&words).ok();
    data.write("machines/torn.yaml", "macs: [");
    wait_for("the file to be seen", PATIENCE, || {
        cli(&server, "machine list").stderr.contains("machines/torn.yaml does not").then_some(())
    });
    data.cli(&words).fails_with(&["machines/torn.yaml does not load"]);
    drop(server);
    assert_eq!(data.cli(&words).code, Some(4));
    let kept: Value = serde_json::from_slice(&fs::read(&out).unwrap()).unwrap();
    assert_eq!(kept[0]["targets"], json!(["[2001:db8::2]:80"]));
}

mod full {
    use std::{os::unix::fs::PermissionsExt, process::Command};

    use super::*;
    use crate::support::{RACKBOOT, find, have, run};

    #[test]
    fn ansible_takes_the_inventory_and_runs_none_of_its_text() {
        if !have(&["ansible"]) {
            return;
        }
        let (server, hostile) = serve();
        let (script, out) = (server.data.scratch("inventory"), server.data.scratch("out"));
        let text =
            format!("#!/bin/sh\nexec {RACKBOOT} machine inventory --format ansible \"$@\"\n");
        fs::write(&script, text).unwrap();
        fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
        let message = "{{ ansible_host }}|{{ rackboot_labels['board-serial'] }}|{{ rackboot_metadata.list[0] }}";
        let mut ansible = Command::new(find("ansible").unwrap());
        ansible.args([
            "group_workers:&label_serial_number_S001X",
            "--connection=local",
            "-m",
            "debug",
        ]);
        ansible.args(["-a", &json!({"msg": message}).to_string(), "-i"]).arg(&script);
        ansible.env("RACKBOOT_DATA_PATH", server.data.path("")).env("LC_ALL", "C.UTF-8");
        let ran = run(ansible.env("HOME", &out).stdin(std::process::Stdio::null()));
        assert!(!ran.stderr.contains("WARNING") && !ran.stderr.contains("ERROR"), "{ran:?}");
        let said = ran.ok();
        assert_has(&said, &["n1 | SUCCESS", &format!("192.0.2.11|{hostile}|{hostile}")]);
        assert!(!said.contains("n2") && !server.data.scratch("ran").exists(), "{said}");
    }

    #[test]
    fn prometheus_discovers_each_machine_with_its_labels() {
        if !have(&["apt-get"]) {
            return;
        }
        let promtool = run(&mut Command::new("tests/consumers/promtool")).ok();
        let (server, hostile) = serve();
        let [targets, config] =
            ["targets.json", "prometheus.yml"].map(|it| server.data.scratch(it));
        cli(&server, &format!("machine inventory --format prometheus --out {}", targets.display()))
            .ok();
        let job = json!({"job_name": "nodes", "file_sd_configs": [{"files": [targets]}]});
        fs::write(&config, json!({"scrape_configs": [job]}).to_string()).unwrap();
        // It always waits out its timeout, and then prints what it has found so far.
        let mut seconds = 0;
        let found = wait_for("targets", PATIENCE, || {
            seconds += 1;
            let mut check = Command::new(promtool.trim());
            check.args(["check", "service-discovery", &format!("--timeout={seconds}s")]);
            run(check.arg(&config).arg("nodes"))
                .json()
                .as_array()
                .filter(|it| !it.is_empty())
                .cloned()
        });
        let of = |name: &str| found.iter().find(|it| it["labels"]["machine"] == name).unwrap();
        assert_eq!(found.len(), 3);
        assert_eq!(of("n1")["discoveredLabels"]["__meta_rackboot_label_board_serial"], hostile);
        assert_eq!(of("n2")["labels"]["instance"], "[2001:db8::2]:9100");
        assert_eq!(of("{{ 7 * 7 }}")["labels"]["instance"], "192.0.2.49:9100");
    }
}
