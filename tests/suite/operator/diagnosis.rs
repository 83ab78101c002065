//! Each way that a boot stalls, caused by a scripted client.

use std::{fs, process::Stdio};

use serde_json::{Value, json};

use crate::{
    bmc::board::Board,
    network::{
        capture,
        wire::{Nic, OVMF},
    },
    rack::Rack,
    server::{LIVE, MAC, data, lifecycle::install_data, network_boot, ticket, token},
    support::{Data, PATIENCE, Process, Server, assert_has, run, wait_for, whole_lines},
};

fn diagnosis(server: &Server, name: &str) -> Value {
    let lines = server.cli(&["machine", "timeline", name, "--json"]).ok();
    serde_json::from_str::<Value>(lines.lines().last().unwrap()).unwrap()["diagnosis"].take()
}

/// `words` are in what a person is shown.
#[track_caller]
fn assert_diagnosed(server: &Server, code: &str, words: &[&str]) {
    let shown = server.cli(&["machine", "timeline", "node1"]).ok();
    assert_eq!(diagnosis(server, "node1")["code"], code, "{shown}");
    assert_has(shown.rsplit("\n\n").next().unwrap(), words);
}

#[test]
fn a_machine_that_is_on_and_silent_shows_its_console_even_after_a_restart() {
    let (board, data) = (Board::start(), data());
    fs::remove_file(data.path("machines/node1.yaml")).unwrap();
    let machine =
        json!({"macs": [MAC], "labels": {"role": "worker"}, "bmc": board.peer.config(json!({}))});
    data.write("machines/node1.json", machine.to_string());
    let mut server = data.serve(&[]);
    server.cli(&["machine", "provision", "node1", "--no-wait"]).ok();
    board.wait("the console", |state| state.has_console());
    board.print(&format!(
        "\x1b[1mPXE-E61: Media test failure\x1b[0m\r\n/boot/{}\x07\r\n",
        "ab".repeat(24)
    ));
    wait_for("the console's lines", PATIENCE, || {
        diagnosis(&server, "node1")["console"][1].as_str()?.ends_with("<hidden>").then_some(())
    });
    server.crash_and_restart();
    let words = [
        "So far",
        "no request came from it",
        "cable",
        "| PXE-E61: Media test failure\n",
        "| /boot/<hidden>\n",
    ];
    assert_diagnosed(&server, "no_dhcp", &words);
    server.cli(&["power", "off", "node1"]).ok();
    assert_eq!(diagnosis(&server, "node1"), Value::Null);
}

#[test]
fn firmware_that_stops_at_the_offer_the_lease_or_the_loader() {
    let Some(rack) = Rack::for_sockets(&["curl"]) else { return };
    let data = data();
    data.write("machines/node1.yaml", "macs: [\"52:54:00:12:34:56\"]\nlabels: {role: worker}\n");
    data.write("assets/loaders/snponly.efi", "a loader");
    let server = rack.serve(
        &data,
        &["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.157-10.77.0.157"],
    );
    let nic = Nic::new(&rack);
    nic.ask(&capture(OVMF), 67);
    assert_diagnosed(&server, "offer_not_taken", &["offered 10.77.0.157", "another DHCP server"]);
    nic.ask(&capture("uefi-x64-ovmf-pxe_dhcp-request"), 67);
    assert_diagnosed(&server, "loader_not_fetched", &["TFTP"]);
    run(rack.command_on("nic", "curl").args([
        "-sS",
        "--noproxy",
        "*",
        "tftp://10.77.0.1/snponly.efi",
    ]))
    .ok();
    server.logged("snponly.efi, 8 bytes");
    assert_diagnosed(&server, "loader_not_run", &["snponly.efi", "Secure Boot", "architecture"]);
}

#[test]
fn no_group_a_missing_kernel_a_config_never_fetched_and_a_bad_template() {
    let data = data();
    data.write("groups/workers.yaml", "profile: live\nselector: {role: worker, site: a}\n");
    data.write("cloud/user.yaml", "#cloud-config\n\na: {{.absent}}\n");
    fs::remove_file(data.path("assets/kernel")).unwrap();
    let server = data.serve(&[]);
    assert_eq!(server.get(&format!("/ipxe?mac={MAC}")).status, 404);
    assert_diagnosed(&server, "no_group", &["Diagnosis", "role=worker", "rackboot explain node1"]);

    let ticket = network_boot(&server, &format!("mac={MAC}&site=a")).unwrap();
    assert_eq!(server.get("/assets/kernel").status, 404);
    assert_diagnosed(&server, "missing_asset", &["the kernel", "assets/kernel is missing"]);
    data.write("assets/kernel", "kernel");
    server.get("/assets/kernel").ok();
    assert_diagnosed(&server, "config_not_fetched", &["got its kernel", "arguments"]);
    assert_eq!(server.get(&format!("{ticket}/cloud-init/user-data")).status, 500);
    assert_diagnosed(
        &server,
        "template_error",
        &["cloud/user.yaml, line 3", "absent", "rackboot render node1"],
    );
    token(&server, &ticket);
    assert_diagnosed(&server, "template_error", &[]);
    data.write("cloud/user.yaml", "#cloud-config\n");
    wait_for("the edit", PATIENCE, || {
        (server.get(&format!("{ticket}/cloud-init/user-data")).status == 200).then_some(())
    });
    assert_eq!(server.get(&format!("{ticket}/ignition")).status, 404);
    assert_eq!(diagnosis(&server, "node1"), Value::Null);
}

#[test]
fn an_agent_that_never_checks_in_live_or_from_the_disk() {
    for install in [false, true] {
        let data = data();
        data.write(
            "profiles/live.yaml",
            format!("{LIVE}rackboot: {{agent: true, install: {install}}}\n"),
        );
        let server = data.serve(&[]);
        server.cli(&["machine", "provision", "node1"]).ok();
        let ticket = ticket(&server);
        token(&server, &ticket);
        if install {
            assert_diagnosed(&server, "install_silent", &["has not reported"]);
            server.request("POST", &format!("{ticket}/installed"), &[], "").ok();
            network_boot(&server, &format!("mac={MAC}"));
        }
        assert_diagnosed(&server, "agent_silent", &["agent has not checked in", "journalctl"]);
    }
}

#[test]
fn a_reinstall_loop_whether_or_not_installs_are_tracked() {
    let install = |server: &Server| token(server, &ticket(server));
    let server = install_data().serve(&[]);
    server.cli(&["machine", "provision", "node1"]).ok();
    install(&server);
    install(&server);
    assert_diagnosed(&server, "reinstall_loop", &["2 times in a row", "/installed"]);
    network_boot(&server, &format!("mac={MAC}"));
    assert_diagnosed(&server, "reinstall_loop", &["2 tries"]);
    server.cli(&["machine", "provision", "node1"]).ok();
    install(&server);
    assert_diagnosed(&server, "install_silent", &[]);

    let plain = data();
    plain
        .write("profiles/live.yaml", LIVE.replace("url=", "coreos.inst.install_dev=/dev/sda url="));
    let server = plain.serve(&[]);
    install(&server);
    assert_eq!(diagnosis(&server, "node1"), Value::Null);
    install(&server);
    install(&server);
    assert_diagnosed(&server, "reinstall_loop", &["3 times in a row", "--track-installs"]);
    assert_has(
        &server.cli(&["machine", "timeline", "node1"]).ok(),
        &["\nBoot 3 of 3 shown", "s  config"],
    );
}

#[test]
fn a_follower_sees_each_event_once_and_then_the_diagnosis() {
    let data = Data::with(&[]);
    let (server, shown) = (data.serve(&[]), data.scratch("shown"));
    server.get(&format!("/ipxe?mac={MAC}&try=1"));
    server.cli(&["machine", "add", "node1", "--mac", MAC]).ok();
    let mut follow = data.command(&["machine", "timeline", "node1", "--follow"]);
    let _follower = Process(
        follow.stdout(fs::File::create(&shown).unwrap()).stderr(Stdio::null()).spawn().unwrap(),
    );
    let diagnoses = |count| {
        wait_for("a diagnosis", PATIENCE, || {
            Some(whole_lines(&shown)).filter(|it| it.matches("Next:").count() == count)
        })
    };
    diagnoses(1);
    server.get(&format!("/ipxe?mac={MAC}&try=2"));
    let text = diagnoses(2);
    assert_eq!(["try=1", "try=2"].map(|it| text.matches(it).count()), [2, 2], "{text}");
}

#[test]
fn one_machines_history_is_bounded() {
    let server = Data::with(&[]).serve(&["--log-level=info"]);
    let address = server.address("HTTP");
    (0..3500).for_each(|_| {
        drop(crate::support::http::request(address, "GET", &format!("/ipxe?mac={MAC}"), &[], ""))
    });
    let kept =
        server.cli(&["machine", "timeline", MAC, "--json", "-n", "9999"]).ok().lines().count();
    assert!((2000..3000).contains(&kept), "{kept}");
}

#[test]
fn a_refused_provision_and_a_missing_root_image_are_named_for_their_cause() {
    let cases = [
        ("groups/workers.yaml", "profile: live\nselector: {role: other}\n".to_owned(), "no_group"),
        ("generic/token.hbs", "{{absent}}".into(), "template_error"),
        ("groups/workers.yaml", "profile: gone\nselector: {}\n".into(), "provision_refused"),
        (
            "profiles/live.yaml",
            LIVE.replace("url=", "root=${server_url}/assets/root.img\", \"url="),
            "missing_asset",
        ),
    ];
    for (path, contents, code) in cases {
        let data = data();
        data.write(path, contents);
        let server = data.serve(&[]);
        assert_eq!(server.cli(&["machine", "provision", "node1"]).code, Some(1));
        assert_diagnosed(&server, code, &[]);
        if code == "missing_asset" {
            ticket(&server);
            assert_eq!(server.get("/assets/root.img").status, 404);
            assert_diagnosed(&server, code, &["root.img is missing"]);
        }
    }
}
