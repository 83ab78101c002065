//! Holds the manual's tables of routes, keys and variables to what the server does.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::{
    server::{MAC, ticket},
    support::{Data, assert_has},
};

/// What is in backquotes in the first column of the tables under a heading.
fn listed(page: &str, heading: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("docs/{page}")).unwrap();
    let section = text.split_once(&format!("{heading}\n")).unwrap().1;
    let section =
        if heading.starts_with("##") { section.split("\n#").next().unwrap() } else { section };
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from).collect()
}

#[test]
fn every_listed_route_answers() {
    let profile = json!({
        "boot": {"kernel": "/assets/a", "args": ["${boot_url}"]},
        "ignition_id": "a.bu", "generic_id": "token", "cloud_id": "a.yaml",
        "rackboot": {"install": true, "agent": true, "disk_ignition_id": "a.bu"},
    });
    let data = Data::with(&[
        ("machines/node1.yaml", &format!("macs: [\"{MAC}\"]")),
        ("groups/all.yaml", "profile: a\nselector: {}"),
        ("profiles/a.json", &profile.to_string()),
        ("ignition/a.bu", "variant: fcos\nversion: 1.4.0"),
        ("generic/token", "{{.rackboot.token}}"),
        ("cloud/a.yaml", "#cloud-config\n{}"),
        ("assets/a", "kernel"),
        ("assets/loaders/snponly.efi", "loader"),
    ]);
    let server = data.serve(&[]);
    let mut routes = listed("http.md", "# HTTP routes");
    // The ramdisk's two need a boot of its own, and are tested with it.
    routes
        .retain(|route| ![" /api/", "/ramdisk", "/image"].iter().any(|part| route.contains(part)));
    assert!(routes.len() > 30);
    // The router takes the same names with a ticket and with labels.
    for name in routes.iter().filter_map(|it| it.strip_prefix("GET /boot/TICKET/")) {
        assert!(name.contains('/') || routes.contains(&format!("GET /{name}")), "{name}");
    }
    for route in routes {
        // A report ends an install, so each route gets a boot of its own.
        server.cli(&["machine", "provision", "node1"]).ok();
        let boot = ticket(&server);
        let token = server.get(&format!("{boot}/generic")).ok();
        let (method, mut path) = route.split_once(' ').map(|it| (it.0, it.1.to_owned())).unwrap();
        let script = server.get(&format!("{boot}/agent.sh")).ok();
        let hash = &script.split_once(") hash=").unwrap().1[..64];
        let fillings = [
            ("/boot/TICKET", &boot[..]),
            ("HASH", hash),
            ("MAC", MAC),
            ("FILE", "meta-data"),
            ("NAME", "snponly.efi"),
            ("PATH", "a"),
        ];
        fillings.iter().for_each(|(name, value)| path = path.replace(name, value));
        let bearer = [("Authorization", &format!("Bearer {token}")[..])];
        let body = if method == "POST" { format!("token={token}") } else { String::new() };
        let reply = server.request(method, &format!("{path}?mac={MAC}"), &bearer, &body);
        assert_eq!(reply.status, 200, "{route}: {}", String::from_utf8_lossy(&reply.body));
    }
}

#[test]
fn every_word_that_the_router_matches_is_in_the_manual() {
    let page = fs::read_to_string("docs/http.md").unwrap();
    let known: BTreeSet<_> = page.split(['/', '`']).map(|it| it.trim_start_matches('.')).collect();
    let mut count = 0;
    for file in ["http/mod", "http/boots", "http/identity", "http/matchbox", "boot/config_kind"] {
        let code = fs::read_to_string(format!("src/{file}.rs")).unwrap();
        for (pattern, outcome) in code.lines().filter_map(|line| line.split_once(" => ")) {
            let side = if file == "boot/config_kind" {
                outcome
            } else {
                pattern.split(" if ").next().unwrap()
            };
            for word in side.split('"').skip(1).step_by(2) {
                assert!(
                    known.contains(word.trim_start_matches('.')),
                    "docs/http.md lacks {word:?}"
                );
                count += 1;
            }
        }
    }
    assert!(count > 30, "the router has moved");
}

/// The keys that the server suggests for the map in `frame` that holds `@`.
fn keys(dir: &str, frame: &str, prefix: &str) -> Vec<String> {
    let data = Data::with(&[(&format!("{dir}/a.yaml"), &frame.replace('@', "{bogus: 1}"))]);
    let said = data.cli(&["check"]);
    let said = said.stdout + &said.stderr;
    assert_has(&said, &["\"bogus\"; use "]);
    let known = said.split_once("\"bogus\"; use ").unwrap().1.split(['\n', ';']).next().unwrap();
    known.split(", ").map(|key| format!("{prefix}{key}")).collect()
}

#[test]
fn the_keys_of_each_file_are_those_listed() {
    let same = |page, heading, real: &[Vec<String>]| {
        let mut real = BTreeSet::from_iter(real.concat());
        real.retain(|key| !["rackboot", "boot"].contains(&key.as_str()));
        assert_eq!(BTreeSet::from_iter(listed(page, heading)), real, "{heading}");
    };
    let ours = |dir| keys(dir, "rackboot: @", "rackboot.");
    same("files.md", "## Groups", &[keys("groups", "@", ""), ours("groups")]);
    let boot = keys("profiles", "boot: @", "boot.");
    same("files.md", "## Profiles", &[keys("profiles", "@", ""), boot, ours("profiles")]);
    same("files.md", "## Machines", &[keys("machines", "@", "")]);
    let hooks = ["hooks: @", "hooks: {start: [@]}"].map(|frame| keys("machines", frame, ""));
    same("files.md", "## Hooks", &hooks);
    same("bmc.md", "## Declaring a BMC", &[keys("machines", "bmc: @", "")]);
}

#[test]
fn the_variables_of_a_template_are_those_listed() {
    let data = crate::server::data();
    let card = format!("{{match: {{macaddress: '{MAC}'}}, addresses: [127.0.0.1/8]}}");
    let machine = format!("macs: ['{MAC}']\nlabels: {{role: worker}}\ndisk: /dev/sda");
    data.write("machines/node1.yaml", format!("{machine}\nnetwork: {{ethernets: {{a: {card}}}}}"));
    data.write(
        "generic/token.hbs",
        "{\"\": {{toJson rackboot.disk_script}}, \"rackboot\": {{toJson rackboot}}, \"request\": {{toJson request}} }",
    );
    let server = data.serve(&[]);
    server.cli(&["machine", "provision", "node1"]).ok();
    let seen: Value = server.get(&format!("{}/generic", ticket(&server))).json();
    let real = ["rackboot", "request"].into_iter().flat_map(|top| {
        seen[top].as_object().unwrap().keys().map(move |key| format!("{top}.{key}"))
    });
    let two_parts = |name: &String| Vec::from_iter(name.split('.').take(2)).join(".");
    let listed = BTreeSet::from_iter(listed("templates.md", "## Variables").iter().map(two_parts));
    assert_eq!(listed, real.collect());
}
