//! Holds the manual's table of the page's routes to what the server does.

use std::{collections::BTreeSet, fs};

use serde_json::json;

use super::{Page, site};
use crate::support::http;

const ROLES: [&str; 4] = ["none", "read-only", "operator", "admin"];

#[test]
fn the_pages_routes_are_those_listed_and_each_takes_its_role() {
    let manual = fs::read_to_string("docs/http.md").unwrap();
    let listed = Vec::from_iter(manual.lines().filter_map(|line| {
        let (method, rest) = line.strip_prefix("| `")?.split_once(" /api/")?;
        let (name, rest) = rest.split_once("` | ")?;
        Some((method, name, rest.split_once(" |")?.0))
    }));
    let router = fs::read_to_string("src/web/mod.rs").unwrap();
    let routed = router.split("(\"").filter_map(|rest| {
        let (method, name) = rest.split_once("\")")?.0.split_once("\", \"")?;
        Some((method, name))
    });
    assert_eq!(
        BTreeSet::from_iter(listed.iter().map(|(method, name, _)| (*method, *name))),
        routed.collect()
    );

    let site = site(&[], &[]);
    let body = json!({
        "name": "node1", "mac": "52:54:00:00:00:09", "labels": {}, "code": "", "address": "ipmi://127.0.0.1",
        "username": "", "password": "", "viewer": "", "keys": "", "send_break": false,
    });
    for (method, name, least) in listed {
        let (call, body) = (format!("{name}?name=node1"), body.to_string());
        let address = site.0.address("the web page");
        let stranger = http::request(address, method, &format!("/api/{call}"), &[], &body);
        assert_eq!(stranger.status == 401, least != "none", "{method} {name}");
        let least = ROLES.iter().position(|it| *it == least).unwrap();
        for (rank, role) in ROLES.iter().enumerate().skip(1).filter(|_| least > 0) {
            let reply = Page::open(&site.0, role).send(method, &call, &[], &body);
            assert_eq!(reply.status == 403, rank < least, "{method} {name} as {role}");
            assert!(!reply.text().contains("no such route"), "{method} {name}");
        }
    }
}

#[test]
fn the_page_names_no_role_and_the_session_gives_each_that_it_asks_for() {
    let site = site(&[], &[]);
    let session = Page::open(&site.0, "read-only").send("GET", "session", &[], "").json();
    assert_eq!([&session["roles"]["put"], &session["roles"]["console"]], ["admin", "operator"]);
    for file in fs::read_dir("src/web/page").unwrap().map(|entry| entry.unwrap().path()) {
        let code = fs::read_to_string(&file).unwrap_or_default();
        // That one knows only which role includes which.
        let names_one = ROLES[2..].iter().any(|role| code.contains(&format!("\"{role}\"")));
        assert!(!names_one || file.ends_with("api.js"), "{file:?}");
        for rest in code.split("session.roles.").skip(1) {
            let action = rest.split(|c: char| !c.is_alphabetic()).next().unwrap();
            assert!(session["roles"][action].is_string(), "{file:?} asks for {action}");
        }
    }
}
