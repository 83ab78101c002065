//! A password in a template or a machine's file reaches only admins, by whichever call.

use std::fs;

use serde_json::json;

use super::Holder;
use crate::{
    bmc::{
        board::Board,
        site::{Site, mac},
    },
    support::{
        PATIENCE, assert_has,
        grpc::{Grpc, RPC, bytes, have_grpcio, pairs},
        wait_for,
    },
    web::{ADMIN, Page},
};

const PASSWORD: &str = "Hunter4";

/// Files that load, and one of each kind that a parser or a template engine refuses by quoting it.
const FILES: [(&str, &str); 14] = [
    ("generic/token", "rootpw Hunter4 {{.db}}"),
    ("ignition/good.ign", r#"{"ignition": {"version": "3.3.0"}, "x": "Hunter4"}"#),
    ("files/key", "Hunter4"),
    ("groups/all.json", r#"{"profile": "live", "selector": {}, "metadata": {"db": "Hunter4"}}"#),
    (
        "machines/own.yaml",
        "macs: [020000000001]\nip: 192.0.2.9\nmetadata: {a: [Hunter4]}\nhooks: {start: [{run: curl -u a:Hunter4}]}",
    ),
    ("profiles/hooked.yaml", "rackboot: {hooks: {stop: [{run: echo Hunter4}]}}"),
    ("groups/old.yaml", "profile: live\nselector: {a: b}\n# metadata: {db: Hunter4}"),
    ("machines/typo.yaml", "macs: [020000000002]\nbmc: {password:Hunter4}"),
    ("machines/bad.yaml", "macs: [020000000003]\nlabels: {os2: bad}"),
    ("groups/bad.yaml", "profile: bad\nselector: {os2: bad}"),
    (
        "profiles/bad.yaml",
        "boot: {kernel: /assets/vmlinuz}\nignition_id: bad.bu\ngeneric_id: bad\ncloud_id: bad",
    ),
    ("ignition/bad.bu", "variant: fcos\nversion: Hunter4\n"),
    ("generic/bad", "rootpw {{Hunter4}}"),
    ("cloud/bad", "#cloud-config\nHunter4: 1\nHunter4: 2\n"),
];

/// Each shows the password to an admin.
const COMMANDS: [&str; 18] = [
    "check",
    "render node01",
    "render bad",
    "explain bad",
    "template show generic/token",
    "template show files/key",
    "template list --json",
    "group show all",
    "group show old",
    "group show all --json",
    "profile show hooked",
    "machine show own --json",
    "machine show typo",
    "machine list --json",
    "machine timeline bad",
    "machine provision bad --dry-run",
    "machine wait typo",
    "audit --json",
];

fn site(board: &Board) -> Site {
    let data = Site::data([board.peer.config(json!({}))]);
    FILES.iter().for_each(|(path, text)| data.write(path, text));
    let site = Site(data.serve(&[RPC, ADMIN]));
    site.0.get("/machine.ipxe?mac=02:00:00:00:00:03");
    site.0.get("/ignition?mac=02:00:00:00:00:03");
    let file = site.0.data.scratch("typed.yaml");
    fs::write(&file, "selector: {}\nrackboot: {password:Hunter4}").unwrap();
    site.run(&format!("group put {}", file.display())).fails_with(&[PASSWORD]);
    site
}

#[test]
fn no_command_shows_one_below_admin() {
    let board = Board::start();
    let site = site(&board);
    for role in ["admin", "operator", "read-only"] {
        let holder = Holder::issue(&site, role, role);
        for words in COMMANDS {
            let ran = holder.run(words);
            let shows = format!("{ran:?}").contains(PASSWORD);
            assert_eq!(shows, role == "admin", "{role}, {words}: {ran:?}");
        }
    }
    let reader = Holder::issue(&site, "wall", "read-only");
    assert_has(&reader.run("check").stdout, &["machines/typo.yaml, line 2: ", "only an admin"]);
    assert_has(&reader.run("group show all").ok(), &["\"live\"", "\"db\": \"(shown to admins"]);
    assert_has(&reader.run("profile show live").ok(), &["/assets/vmlinuz"]);
    fs::remove_file(site.0.data.path("machines/typo.yaml")).unwrap();
    let host = wait_for("the file to go", PATIENCE, || {
        let ran = reader.run("machine inventory --format ansible --host own");
        (ran.code == Some(0)).then(|| ran.json())
    });
    assert!(host["ansible_host"] == "192.0.2.9" && host["rackboot_metadata"].is_null(), "{host}");
    reader.run("render node01").fails_with(&["needs the admin role"]);
}

#[test]
fn no_route_of_the_page_shows_one_below_admin() {
    let board = Board::start();
    let site = site(&board);
    for role in ["admin", "operator", "read-only"] {
        let page = Page::open(&site.0, role);
        let routes = ["config?name=node01", "catalog", "machine?name=bad", "machine?name=typo"];
        let relayed = page.post("call?method=Machines/GetMachine", json!({"name": "own"}));
        for text in routes.map(|route| page.get(route).text()).into_iter().chain([relayed.text()]) {
            assert_eq!(text.contains(PASSWORD), role == "admin", "{role}: {text}");
        }
    }
}

#[test]
fn no_call_of_matchboxs_shows_one_below_admin() {
    if !have_grpcio() {
        return;
    }
    let board = Board::start();
    let site = site(&board);
    // Those of bytes come as base64.
    let forms = [r#"{"db":"Hunter4"}"#, FILES[0].1, FILES[1].1].map(bytes);
    for role in ["admin", "operator"] {
        let mut client = Grpc::with_certificates(&site.0, &Holder::issue(&site, role, role).dir);
        for (call, request) in [
            ("Groups/GroupGet", json!({"id": "all"})),
            ("Groups/GroupList", json!({})),
            ("Select/SelectGroup", json!({"labels": pairs(&[("mac", &mac(1))])})),
            ("Generic/GenericGet", json!({"name": "token"})),
            ("Ignition/IgnitionGet", json!({"name": "good.ign"})),
        ] {
            let reply = format!("{:?}", client.call(call, request));
            let shows = reply.contains(PASSWORD) || forms.iter().any(|form| reply.contains(form));
            assert_eq!(shows, role == "admin", "{role}, {call}: {reply}");
        }
    }
}
