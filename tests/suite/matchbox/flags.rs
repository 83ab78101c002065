//! Go's flag syntax, matchbox's variables, and the config file.

use std::{os::unix::fs::symlink, process::Command};

use super::{boots, data};
use crate::support::{Data, RACKBOOT, Server, assert_has, have, run};

fn matchbox(data: &Data) -> Command {
    let _ = symlink(RACKBOOT, data.scratch("matchbox"));
    let mut command = Command::new(data.scratch("matchbox"));
    command.env("MATCHBOX_DATA_PATH", data.path("")).env("MATCHBOX_ADDRESS", "127.0.0.1:0");
    command
}

#[test]
fn under_the_name_matchbox_it_takes_gos_syntax_and_matchboxs_variables() {
    let data = data();
    data.write("assets/file", "x");
    let mut command = matchbox(&data);
    command
        .env("MATCHBOX_VERSION", "v0.11.0")
        .env("MATCHBOX_LOG_LEVEL", "nonsense")
        .env("MATCHBOX_RPC_ADDRESS", "");
    command.args([
        "-assets-path",
        "",
        "--web-ssl=F",
        "-log-level=x",
        "-log-level",
        "NOTICE",
        "stop",
        "-no-such-flag",
    ]);
    let server = Server::spawn(&data, command);
    assert_eq!(boots(&server), "right");
    assert_eq!(server.get("/assets/file").status, 404);
    server.logged("\"stop\" is not a flag");
}

#[test]
fn a_bad_command_line_exits_2_and_a_bad_value_exits_1() {
    let data = data();
    let exit = |args: &[&str]| run(matchbox(&data).arg("-assets-path=").args(args));
    for args in [&["-addr=x"][..], &["---address=x"], &["-address"], &["-web-ssl=maybe"]] {
        assert_eq!(exit(args).code, Some(2), "{args:?}");
    }
    exit(&["-log-level=loud"]).fails_with(&["--log-level", "\"loud\"", "choose"]);
    exit(&["-data-path=/no/such"]).fails_with(&["/no/such", "--data-path"]);
    exit(&["-assets-path=/no/such"]).fails_with(&["/no/such", "--assets-path"]);
    exit(&["-address=nonsense"]).fails_with(&["nonsense", "--address"]);
    exit(&["-key-ring-path=/no/such"]).fails_with(&["key ring /no/such"]);
    exit(&["-web-ssl"]).fails_with(&["/etc/matchbox/ssl/server.crt"]);
    exit(&["-rpc-address=127.0.0.1:0"]).fails_with(&["/etc/matchbox/server.crt"]);
    run(matchbox(&data).env("MATCHBOX_WEB_SSL", "yes"))
        .fails_with(&["MATCHBOX_WEB_SSL", "true or false"]);
    run(&mut matchbox(&data)).fails_with(&["/var/lib/matchbox/assets"]);
}

#[test]
fn help_and_version_exit_0() {
    let data = data();
    assert_has(&run(matchbox(&data).arg("-version")).ok(), &[env!("CARGO_PKG_VERSION")]);
    for flag in ["-h", "-help", "--help"] {
        let ran = run(matchbox(&data).arg(flag));
        assert_has(&ran.stderr, &["-rpc-address"]);
        assert_eq!(ran.ok(), "");
    }
    assert_has(&data.cli(&["serve", "--help"]).ok(), &["--rpc-address"]);
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let data = Data::with(&[
        ("groups/all.yaml", "profile: p\nselector: {}\n"),
        ("profiles/p.yaml", "boot: {kernel: '${server_url}'}\n"),
        (
            "config.yaml",
            "address: 127.0.0.1:0\npublic_url: http://file/\nserver-name: [a, b]\nweb-ssl: false\n",
        ),
    ]);
    let kernel = |variable: &str, flags: &[&str]| {
        let mut command =
            data.command(&["serve", "--config", data.path("config.yaml").to_str().unwrap()]);
        command.env("RACKBOOT_PUBLIC_URL", variable).args(flags);
        boots(&Server::spawn(&data, command))
    };
    assert_eq!(kernel("", &[]), "http://file");
    assert_eq!(kernel("http://variable", &[]), "http://variable");
    assert_eq!(
        kernel("http://variable", &["-public-url", "https://flag/prefix"]),
        "https://flag/prefix"
    );
}

#[test]
fn a_fault_in_the_config_file_is_given_with_its_line() {
    let cases = [
        ("adress: x", "\"adress\" is not a setting"),
        ("token-lifetime: soon", "\"soon\""),
        ("address: [a, b]", "line 2"),
    ];
    for (line, want) in cases {
        let data = Data::with(&[("c.yaml", &format!("log-level: info\n{line}\n"))]);
        data.cli(&["serve", "--config", data.path("c.yaml").to_str().unwrap()])
            .fails_with(&["c.yaml, line 2", want]);
    }
}

#[test]
fn it_serves_a_read_only_data_directory_and_refuses_what_needs_state() {
    if !have(&["unshare"]) {
        return;
    }
    let data = data();
    data.write(
        "groups/wipe.yaml",
        "profile: wipe\nselector: {role: new}\nrackboot: {auto_install: true}\n",
    );
    data.write("profiles/wipe.yaml", "boot: {kernel: wipe}\nrackboot: {install: true}\n");
    let mount = r#"mount --bind -o ro "$0" "$0" && exec "$@""#;
    let server =
        data.serve_in(&["unshare", "-rm", "sh", "-c", mount, data.path("").to_str().unwrap()], &[]);
    server.logged("is read-only, so the server keeps no state");
    assert_eq!(boots(&server), "right");
    assert_eq!(server.get("/ipxe?role=new&mac=02:00:00:00:00:01").status, 503);
    assert_eq!(server.get("/readyz").status, 200);
}

/// So it starts beside a dnsmasq that holds ports 67 and 69.
#[test]
fn unasked_it_holds_no_udp_port() {
    if !have(&["unshare", "ip"]) {
        return;
    }
    let server = data()
        .serve_in(&["unshare", "-rn", "sh", "-c", r#"ip link set lo up && exec "$0" "$@""#], &[]);
    for table in ["udp", "udp6"] {
        let sockets = std::fs::read_to_string(format!("/proc/{}/net/{table}", server.pid()))
            .unwrap_or_default();
        assert!(sockets.lines().count() <= 1, "{sockets}");
    }
}
