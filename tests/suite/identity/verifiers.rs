//! What other services need of a token: its audience, algorithm, claims, issuer and keys.

use std::{collections::BTreeSet, fs::File, process::Command, thread};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};

use super::*;
use crate::{
    replicas::{flag, share, stop},
    server::network_boot,
    support::{Postgres, Ran, assert_has, python, run},
};

/// The header, or the claims.
pub fn part(token: &str, index: usize) -> Value {
    serde_json::from_slice(&BASE64.decode(token.split('.').nth(index).unwrap()).unwrap()).unwrap()
}

/// Its generic config is every agent's token, as JSON.
fn with_agents(agents: Value) -> Data {
    let data = data(json!({"agents": agents}));
    data.write("generic/token", "{{toJson .rackboot.agents}}");
    data
}

fn every_algorithm() -> Data {
    with_agents(
        json!([{"name": "ec", "algorithm": "ES256"}, {"name": "rsa", "algorithm": "RS256"}]),
    )
}

fn tokens<const N: usize>(server: &Server, ticket: &str, agents: [&str; N]) -> [String; N] {
    let all = server.get(&format!("{ticket}/generic")).json();
    agents.map(|agent| all[agent]["token"].as_str().unwrap().to_owned())
}

/// One field of each published key.
fn published(server: &Server, field: &str) -> Vec<String> {
    let jwks = server.get("/.well-known/jwks.json").json();
    jwks["keys"].as_array().unwrap().iter().map(|key| key[field].as_str().unwrap().into()).collect()
}

/// PyJWT's verdict, through discovery at a URL.
pub fn verify_offline(data: &Data, url: &str, audience: &str, token: &str) -> Option<Ran> {
    let file = data.scratch("token");
    fs::write(&file, token).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/verify_token.py");
    let mut command = Command::new(python("jwt, cryptography")?);
    Some(run(command.args([script, url, audience]).stdin(File::open(file).unwrap())))
}

#[test]
fn each_agent_has_its_audience_and_algorithm_and_the_nearest_list_sets_them() {
    let data = with_agents(json!([
        "coder",
        {"name": "kubelet", "audience": "cluster-a", "algorithm": "RS256"},
        {"name": "vault", "audience": "profile"},
    ]));
    let group =
        "rackboot: {agents: [{name: kubelet, algorithm: es256}, {name: vault, audience: group}]}";
    data.write("groups/workers.yaml", format!("profile: os\nselector: {{role: worker}}\n{group}"));
    let machine = "labels: {role: worker}\nagents: [kubelet, 007, {name: vault, audience: 1.50}]";
    data.write("machines/node1.yaml", format!("macs: [\"{MAC}\"]\nip: 127.0.0.1\n{machine}"));
    let server = data.serve(&[]);
    let all = tokens(&server, &ticket(&server), ["default", "coder", "007", "kubelet", "vault"]);
    assert_eq!(
        json!(all.each_ref().map(|token| json!([part(token, 0)["alg"], part(token, 1)["aud"]]))),
        json!([
            ["EdDSA", "rackboot"],
            ["EdDSA", ["rackboot", "coder"]],
            ["EdDSA", ["rackboot", "007"]],
            ["ES256", "cluster-a"],
            ["EdDSA", "1.50"],
        ])
    );
    let [_, coder, _, kubelet, _] = &all;
    let report = |token: &str| {
        server.request("POST", "/v1/failed", &[("Authorization", &format!("Bearer {token}"))], "")
    };
    assert_has(&report(kubelet).text(), &["another audience"]);
    assert_eq!(server.whoami(kubelet), Ok("node1".into()));
    for (token, audience, is_taken) in [
        (coder, "rackboot", true),
        (coder, "coder", true),
        (coder, "cluster-a", false),
        (kubelet, "cluster-a", true),
        (kubelet, "rackboot", false),
    ] {
        let Some(ran) = verify_offline(&data, &server.url(""), audience, token) else { return };
        if is_taken { drop(ran.ok()) } else { assert_has(&ran.stderr, &["InvalidAudienceError"]) }
    }
}

#[test]
fn a_wrong_agent_is_refused_with_its_line_and_its_cure() {
    for (entry, words) in [
        ("{name: b, algorithm: HS256}", &["line 4", "\"HS256\"", "EdDSA, ES256 or RS256"][..]),
        ("{name: b, audience: \"\"}", &["line 4", "cannot be an audience"]),
        ("{name: b, audience: [c, d]}", &["line 4", "\"audience\" needs text"]),
        ("{name: b, aud: c}", &["line 4", "aud", "audience"]),
        ("{audience: c}", &["line 4", "name"]),
        ("../b", &["line 4", "cannot be a name"]),
        ("{name: a, algorithm: ES256}", &["\"a\" is listed twice"]),
    ] {
        let text = format!("macs: [\"{MAC}\"]\nagents:\n  - a\n  - {entry}\n");
        let ran = Data::with(&[("machines/node1.yaml", &text)]).cli(&["check"]);
        assert_eq!(ran.code, Some(1), "{entry}");
        assert_has(&(ran.stdout + &ran.stderr), &[words, &["machines/node1.yaml"]].concat());
    }
}

#[test]
fn agents_go_through_the_api_and_outlast_an_import() {
    let server = with_agents(json!([])).serve(&[]);
    let add = |agent: &str| {
        let fixed = [
            "machine",
            "add",
            "node1",
            "--replace",
            "--mac",
            MAC,
            "--label=role=worker",
            "--ip=127.0.0.1",
        ];
        server.cli(&[&fixed[..], &["--agent=coder", "--agent", agent]].concat())
    };
    add("kubelet,algorithm=none").fails_with(&["node1", "EdDSA, ES256 or RS256"]);
    add("coder,audience=a").fails_with(&["listed twice"]);
    add("kubelet,audience=https://a.test/b,algorithm=ES256").ok();
    let sheet = server.data.scratch("rack.csv");
    fs::write(&sheet, format!("name,mac,rack\nnode1,{MAC},7\n")).unwrap();
    server.cli(&["machine", "import", sheet.to_str().unwrap()]).ok();
    let shown = &server.machine("node1")["machine"];
    let kubelet = json!({"name": "kubelet", "audience": "https://a.test/b", "algorithm": "ES256"});
    assert_eq!([&shown["agents"], &shown["named_agents"]], [&json!(["coder"]), &json!([kubelet])]);
    let [token] = tokens(&server, &ticket(&server), ["kubelet"]);
    assert_eq!(part(&token, 1)["aud"], "https://a.test/b");
    assert_eq!(part(&token, 1)["labels"]["rack"], "7");
}

#[test]
fn a_request_chooses_no_claim() {
    let data = with_agents(json!([]));
    data.write("groups/admins.yaml", "profile: os\nselector: {role: worker, admin: \"yes\"}\n");
    let server = data.serve(&["--trust=open"]);
    let claims = |token: &str| {
        let claims = part(token, 1);
        json!([claims["machine_id"], claims["group"], claims["labels"]])
    };
    let boot =
        |query: &str| network_boot(&server, &format!("admin=yes&role=worker&{query}")).unwrap();

    let ticket = boot(&format!("mac={MAC}&machine_id=9&group=admins"));
    let [token] = tokens(&server, &ticket, ["default"]);
    let declared = json!([server.machine("node1")["id"], "workers", {"role": "worker"}]);
    assert_eq!(claims(&token), declared);
    assert_eq!(
        claims(&Node::boot(&server.get(&format!("{ticket}/ignition")).ok()).token()),
        declared
    );

    let stranger = "52:54:00:00:00:09";
    let [token] = tokens(&server, &boot(&format!("mac={stranger}")), ["default"]);
    assert_eq!(claims(&token), json!([server.machine(stranger)["id"], null, {}]));
    assert_ne!(claims(&token)[0], declared[0]);
}

#[test]
fn the_group_claim_outlasts_a_file_that_does_not_load() {
    let server = with_agents(json!([])).serve(&[]);
    let node = Node::provisioned(&server);
    server.data.write("groups/new.yaml", "selector: {role: worker");
    server.logged("groups/new.yaml");
    let old = node.token();
    server.cli(&["token", "rotate-key"]).ok();
    assert_eq!(part(&node.token_other_than(&old), 1)["group"], "workers");
}

#[test]
fn a_key_is_made_once_an_agent_names_its_algorithm_and_not_before() {
    let server = with_agents(json!(["coder"])).serve(&[]);
    server.cli(&["token", "rotate-key"]).ok();
    assert_eq!(published(&server, "kty"), ["OKP", "OKP"]);
    let add = ["machine", "add", "node2", "--mac=52:54:00:00:00:02", "--agent=a,algorithm=RS256"];
    server.cli(&add).ok();
    assert_eq!(published(&server, "kty"), ["OKP", "RSA", "OKP"]);
}

#[test]
fn keys_of_every_algorithm_rotate_and_no_live_token_breaks() {
    const AGENTS: [&str; 3] = ["default", "ec", "rsa"];
    let mut server = every_algorithm().serve(&[]);
    let ticket = provision(&server);
    let old = tokens(&server, &ticket, AGENTS);
    server.cli(&["token", "rotate-key"]).ok();
    server.crash_and_restart();
    assert_eq!(tokens(&server, &ticket, AGENTS), old, "a retry gets the same bytes");

    let node = Node::boot(&server.get(&format!("{ticket}/ignition")).ok());
    until_ready(&server);
    let new = AGENTS.map(|agent| node.read(&format!("run/tokens/{agent}")));
    let ids = BTreeSet::from_iter(
        old.iter().chain(&new).map(|token| part(token, 0)["kid"].as_str().unwrap().to_owned()),
    );
    assert_eq!((ids.len(), &ids), (6, &BTreeSet::from_iter(published(&server, "kid"))));
    for token in old.iter().chain(&new) {
        assert_eq!(server.whoami(token), Ok("node1".into()));
        let Some(ran) = verify_offline(&server.data, &server.url(""), "rackboot", token) else {
            return;
        };
        assert_eq!(ran.json(), part(token, 1));
    }
}

#[test]
fn replicas_make_one_key_between_them_and_a_backup_keeps_every_key() {
    const AGENTS: [&str; 3] = ["default", "ec", "rsa"];
    let (Some(db), data) = (Postgres::new(), every_algorithm()) else { return };
    let (other, database) = (share(&data, &db.url()), flag(&db.url()));
    let [a, b] = [&data, &other].map(|data| data.serve(&[&database]));
    let ticket = provision(&a);
    let [old, same] = thread::scope(|scope| {
        let ticket = &ticket;
        [&a, &b]
            .map(|server| scope.spawn(move || tokens(server, ticket, AGENTS)))
            .map(|asked| asked.join().unwrap())
    });
    assert_eq!((&old, published(&b, "kty").len()), (&same, 3));
    a.cli(&["token", "rotate-key"]).ok();
    let keys = published(&b, "kid");
    assert_eq!((keys.len(), &keys), (6, &published(&a, "kid")));

    let is_whole = |server: &Server| {
        assert_eq!(published(server, "kid"), keys);
        assert!(old.iter().all(|token| server.whoami(token).is_ok()));
    };
    is_whole(&b);
    assert_eq!(tokens(&b, &ticket, AGENTS), old);
    let (archive, restored) = (data.scratch("backup.tar.gz"), Data::with(&[]));
    a.cli(&["backup", archive.to_str().unwrap(), &database]).ok();
    restored.cli(&["restore", archive.to_str().unwrap()]).ok();
    let embedded = restored.serve(&[]);
    is_whole(&embedded);
    stop(embedded);
    let second = Postgres::new().unwrap();
    is_whole(&share(&restored, &second.url()).serve(&[&flag(&second.url())]));
}

#[test]
fn a_start_on_loopback_does_not_fix_the_issuer_unless_told_to() {
    let discovery = |data: &Data, flags: &[&str]| {
        let document = data.serve(flags).get("/.well-known/openid-configuration").json();
        ["issuer", "jwks_uri"].map(|key| document[key].as_str().unwrap().to_owned())
    };
    let data = data(json!({}));
    assert!(discovery(&data, &[])[0].starts_with("http://127.0.0.1:"));
    assert_eq!(discovery(&data, &["--public-url=http://boot.test"])[0], "http://boot.test");
    assert_eq!(discovery(&data, &[])[0], "http://boot.test");
    assert_eq!(
        discovery(&data, &["--issuer=https://keys.test/rack/", "--public-url=http://boot.test"]),
        ["https://keys.test/rack", "https://keys.test/rack/.well-known/jwks.json"]
    );
    discovery(&data, &["--issuer=http://localhost:1"]);
    assert_eq!(discovery(&data, &["--public-url=http://boot.test"])[0], "http://localhost:1");
}

#[test]
fn exported_files_verify_every_token_with_no_server() {
    let data = every_algorithm();
    let server = data.serve(&["--issuer=https://keys.test/rack"]);
    let dir = data.scratch("public");
    server.cli(&["token", "export-keys", dir.to_str().unwrap()]).ok();
    let all = tokens(&server, &ticket(&server), ["default", "ec", "rsa"]);
    stop(server);

    let read = |name: &str| fs::read_to_string(dir.join(".well-known").join(name)).unwrap();
    let discovery: Value = serde_json::from_str(&read("openid-configuration")).unwrap();
    assert_eq!(discovery["jwks_uri"], "https://keys.test/rack/.well-known/jwks.json");
    // What OpenID Connect Discovery requires, in its section 3.
    for key in ["authorization_endpoint", "response_types_supported", "subject_types_supported"] {
        assert!(!discovery[key].is_null(), "{key}");
    }
    assert_has(&discovery["id_token_signing_alg_values_supported"].to_string(), &["RS256"]);
    assert!(!read("jwks.json").contains("\"d\""), "it holds a private key");
    // The directory stands for the issuer's web server.
    let url = format!("file://{}", dir.display());
    let local = read("openid-configuration").replace("https://keys.test/rack/", &format!("{url}/"));
    fs::write(dir.join(".well-known/openid-configuration"), local).unwrap();
    for token in all {
        let Some(ran) = verify_offline(&data, &url, "rackboot", &token) else { return };
        assert_eq!(ran.json()["iss"], "https://keys.test/rack");
    }
}

#[test]
fn the_agent_prints_a_token_or_says_why_not() {
    let server = with_agents(json!(["kubelet"])).serve(&[]);
    let command = |node: &Node, args: &[&str]| {
        let mut command = node.as_agent(Command::new(crate::support::RACKBOOT));
        command.arg("token").args(args);
        command
    };
    run(&mut command(&Node::new(), &["kubelet"])).fails_with(&["has not checked in"]);
    let node = Node::provisioned(&server);
    let token = node.read("run/tokens/kubelet");
    assert_eq!(run(&mut command(&node, &["kubelet"])).ok(), format!("{token}\n"));
    assert_eq!(run(&mut command(&node, &[])).ok().trim(), node.token());
    run(&mut command(&node, &["vault"])).fails_with(&["\"vault\", only default, kubelet"]);
    assert_has(&run(&mut command(&node, &["../machine"])).stderr, &["cannot be a name"]);

    let older = "client.authentication.k8s.io/v1beta1";
    let mut plugin = command(&node, &["kubelet", "--format=kubernetes"]);
    let answer =
        run(plugin.env("KUBERNETES_EXEC_INFO", json!({"apiVersion": older}).to_string())).json();
    let expires = jiff::Timestamp::from_second(part(&token, 1)["exp"].as_i64().unwrap()).unwrap();
    let status = json!({"token": token, "expirationTimestamp": expires.to_string()});
    assert_eq!(answer, json!({"apiVersion": older, "kind": "ExecCredential", "status": status}));

    let (mut claims, stale) = (part(&token, 1), Node::new());
    claims["exp"] = 1.into();
    stale.write("run/tokens/kubelet", format!("a.{}.b", BASE64.encode(claims.to_string())));
    run(&mut command(&stale, &["kubelet"])).fails_with(&["expired at 1970-01-01T00:00:01Z"]);
}
