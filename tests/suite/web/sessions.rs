//! Signing in, and what a session may do.

use std::process::Command;

use serde_json::json;

use super::{ADMIN, Page, code, present, site};
use crate::{
    bmc::board::Board,
    operations::{Holder, audit},
    support::{Data, PATIENCE, assert_has, have, http, run, wait_for},
};

const POWER: &str = "call?method=Fleet/Power";
const POWER_ON: &str = r#"{"targets": {"names": ["node01"]}, "action": "on"}"#;

#[test]
fn a_link_works_once_and_guesses_are_bounded() {
    let site = site(&[], &[]);
    let [used, spare] = [(); 2].map(|()| code(site.run("ui")));
    let first = present(&site.0, &used, &[]);
    assert_has(first.header("set-cookie").unwrap(), &["HttpOnly", "SameSite=Strict"]);
    let statuses: Vec<_> = (0..11).map(|_| present(&site.0, &used, &[]).status).collect();
    assert_eq!(statuses, [&[403; 10][..], &[503]].concat());
    assert_has(&present(&site.0, &spare, &[]).text(), &["too many wrong links"]);
    assert!(!site.0.log().contains(&used) && !site.run("audit").ok().contains(&used));
}

#[test]
fn a_call_needs_the_cookie_the_proof_and_the_pages_own_origin() {
    let boards = [Board::start()];
    let site = site(&boards, &[]);
    let (page, other) = (Page::open(&site.0, "admin"), Page::open(&site.0, "admin"));
    let (cookie, proof) = (("Cookie", &*page.cookie), ("X-Rackboot-CSRF", &*page.proof));
    for headers in [&[][..], &[cookie], &[proof], &[cookie, (proof.0, &other.proof)]] {
        for (method, call) in
            [("POST", POWER), ("GET", "board"), ("GET", "config?name=node01"), ("GET", "catalog")]
        {
            let reply =
                http::request(page.address, method, &format!("/api/{call}"), headers, POWER_ON);
            assert_eq!(reply.status, 401, "{call} with {headers:?}");
        }
    }
    for foreign in
        [("Origin", "http://127.0.0.1:1"), ("Origin", "null"), ("Sec-Fetch-Site", "same-site")]
    {
        assert_eq!(page.send("POST", POWER, &[foreign], POWER_ON).status, 403);
        assert_eq!(present(&site.0, &code(site.run("ui")), &[foreign]).status, 403);
    }
    assert_eq!(page.send("GET", POWER, &[], POWER_ON).status, 404);
    let elsewhere = http::request(page.address, "POST", "/metrics", &[], "");
    assert_eq!((elsewhere.status, elsewhere.header("Allow")), (405, Some("GET, HEAD")));
    for body in ["", "[", r#"{"name": "node01"}"#, &POWER_ON.replace("\"on", "\"melt")] {
        assert_eq!(page.send("POST", POWER, &[], body).status, 400, "{body}");
    }
    assert_eq!(page.post("call?method=Operations/CreateSignIn", json!({})).status, 400);
    let file = json!({"names": ["node01"], "set": {"bmc": {"password_file": "/etc/hostname"}}});
    assert_eq!(page.post("call?method=Machines/UpdateMachines", file).status, 403);
    assert!(!boards[0].state().on);

    page.send("POST", POWER, &[("Origin", &format!("http://{}", page.address))], POWER_ON).ok();
    assert!(boards[0].state().on);
    assert_eq!(audit(&site, "web").pop().unwrap(), "power on | node01 | accepted");
    page.send("DELETE", "session", &[], "").ok();
    assert_eq!([page.get("board").status, other.get("board").status], [401, 200]);
    assert_eq!(site.0.get("/api/session").status, 404, "the boot network has no page");
}

#[test]
fn a_diagnosis_shows_the_console_only_to_those_who_may_open_it() {
    let boards = [Board::start()];
    let site = site(&boards, &[]);
    site.run("machine provision node01 --no-wait").ok();
    boards[0].wait("the console to open", |it| it.has_console());
    boards[0].print("typed in private\r\n");
    let sees = |holder: &Holder| {
        let page = Page::with_code(&site.0, &code(holder.run("ui")));
        [holder.run("machine timeline node01").ok(), page.get("machine?name=node01").text()]
            .map(|it| it.contains("typed in private"))
    };
    let [operator, reader] = ["operator", "read-only"].map(|role| Holder::issue(&site, role, role));
    wait_for("the console's line", PATIENCE, || (sees(&operator) == [true; 2]).then_some(()));
    assert_eq!(sees(&reader), [false; 2]);
}

#[test]
fn a_session_has_its_makers_role_and_ends_with_their_certificate() {
    let boards = [Board::start()];
    let site = site(&boards, &[]);
    let holder = Holder::issue(&site, "night", "operator");
    holder.run("ui --role admin").fails_with(&["needs the admin role"]);
    let [operator, reader] =
        ["ui", "ui --role read-only"].map(|args| Page::with_code(&site.0, &code(holder.run(args))));
    let statuses = |page: &Page| {
        let adopt = json!({"mac": "52:54:00:00:00:09", "name": "node9", "labels": {}});
        let replies = [
            page.get("machine?name=node01"),
            page.get("console?name=node01"),
            page.send("POST", POWER, &[], POWER_ON),
            page.post("adopt", adopt),
        ];
        replies.map(|it| it.status)
    };
    assert_eq!(statuses(&reader), [200, 403, 403, 403]);
    assert_eq!(reader.post("console", json!({"name": "node01"})).status, 403);
    assert_eq!(statuses(&operator), [200, 200, 200, 403]);

    let unused = code(holder.run("ui"));
    std::thread::scope(|scope| {
        let watching = scope.spawn(|| operator.post("console", json!({"name": "node01"})));
        boards[0].wait("the console to open", |it| it.has_console());
        site.run("cert revoke night").ok();
        assert_eq!(watching.join().unwrap().status, 200);
    });
    boards[0].wait("the console to be freed", |it| !it.has_console());
    assert_eq!(statuses(&operator), [401; 4]);
    assert_eq!(present(&site.0, &unused, &[]).status, 403);
}

#[test]
fn the_link_is_where_a_browser_can_find_the_page() {
    let data = Data::with(&[]);
    let server = data.serve(&[]);
    server.cli(&["ui"]).fails_with(&["--admin-address"]);
    drop(server);
    assert_has(
        &data.cli(&["serve", "--address=127.0.0.1:0", ADMIN, "--admin-key-file=k"]).stderr,
        &["go together"],
    );
    if !have(&["openssl", "curl"]) {
        return;
    }
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out crt -subj /CN=page \
        -addext subjectAltName=IP:127.0.0.1";
    run(Command::new("openssl").args(make.split(' ')).current_dir(data.scratch(""))).ok();
    let [certificate, key] = ["crt", "key"].map(|name| data.scratch(name).display().to_string());
    let server = data.serve(&[ADMIN, "--admin-cert-file", &certificate, "--admin-key-file", &key]);
    let link = server.cli(&["ui", "--json"]).json()["link"].as_str().unwrap().to_owned();
    assert!(
        link.starts_with(&format!("https://{}/#code=", server.address("the web page"))),
        "{link}"
    );
    let page =
        run(Command::new("curl").args(["-si", "--noproxy", "*", "--cacert", &certificate, &link]))
            .ok();
    assert_has(
        &page,
        &["HTTP/2 200", "default-src 'none'", "frame-ancestors 'none'", "<title>rackboot"],
    );
    let head = ["-sSI", "--noproxy", "*", "--cacert", &certificate, &link];
    assert_has(&run(Command::new("curl").args(head)).ok(), &["HTTP/2 200", "content-length: "]);
    let proxied = server.cli(&["ui", "--url", "https://proxy.example/rackboot/"]).ok();
    assert!(proxied.starts_with("https://proxy.example/rackboot/#code="), "{proxied}");
}

#[test]
fn off_loopback_the_page_speaks_https_unless_told_not_to() {
    if !have(&["curl", "ip", "nsenter"]) {
        return;
    }
    if run(Command::new("unshare").args(["-rn", "true"])).code != Some(0) {
        crate::support::skip("this user cannot make a network namespace");
        return;
    }
    let data = crate::server::data();
    let alone = ["unshare", "-rn", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"];
    for (flags, scheme, other) in
        [(&[][..], "https", "http"), (&["--admin-plain-http"], "http", "https")]
    {
        let server = data.serve_in(&alone, &[&["--admin-address=0.0.0.0:8090"], flags].concat());
        let out = data.scratch(scheme);
        server.cli(&["cert", "issue", "browser", "--out", out.to_str().unwrap()]).ok();
        let fetch = |scheme| {
            let mut curl = Command::new("nsenter");
            curl.args([
                "--user",
                "--net",
                "--preserve-credentials",
                &format!("--target={}", server.pid()),
            ]);
            curl.args([
                "curl",
                "-sf",
                "--noproxy",
                "*",
                &format!("{scheme}://127.0.0.1:8090/"),
                "--cacert",
            ]);
            run(curl.arg(out.join("ca.crt"))).stdout
        };
        assert_has(&fetch(scheme), &["<title>rackboot"]);
        assert_eq!(fetch(other), "");
        assert!(server.cli(&["ui"]).ok().starts_with(&format!("{scheme}://")));
    }
}
