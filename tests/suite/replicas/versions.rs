//! What each version of the schema stored, on either engine, opens whole.
//!
//! After adding a migration, run these with RACKBOOT_TEST_RECORD=1 to record the new version.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::*;
use crate::{
    identity::{self, Node},
    reliability::clients::{Nic, in_own_network},
    server::{MAC, network_boot},
    support::assert_has,
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/state");
/// The agent's config names this address, and its tokens must outlive the tests.
const FLAGS: [&str; 6] = [
    "--address=10.77.0.1:8080",
    "--token-lifetime=4000000000",
    "--dhcp=server",
    "--dhcp-interface=rack",
    "--dhcp-range=10.77.0.100-10.77.0.199",
    "--tftp-address=",
];
const AGENTS_FILES: [&str; 2] = ["agent.json", "key.pem"];

/// Its version, and what makes its tables and indexes.
fn schema(data: &Data) -> (u32, BTreeMap<String, Option<String>>) {
    let db = rusqlite::Connection::open(data.path("state/rackboot.db")).unwrap();
    let mut all = db.prepare("SELECT name, sql FROM sqlite_schema").unwrap();
    let tables = all.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
    (db.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap(), tables)
}

fn restore(fixture: &Path) -> Data {
    let data = Data::with(&[]);
    data.cli(&["restore", fixture.join("backup.tar.gz").to_str().unwrap()]).ok();
    data
}

fn record(fixture: &Path, nic: &Nic) {
    let data = identity::data(json!({"install": true}));
    // With no `ip`, since here it does not call from loopback.
    data.write("machines/node1.yaml", format!("macs: [\"{MAC}\"]\nlabels: {{role: worker}}\n"));
    let server = data.serve(&FLAGS);
    let path = |path: PathBuf| path.to_str().unwrap().to_owned();
    let (value, out) = (path(data.scratch("value")), path(data.scratch("out")));
    fs::write(&value, "kept").unwrap();
    server.cli(&["secret", "put", "key", "--machine=node1", "--file", &value]).ok();
    server.cli(&["automation", "resume"]).ok();
    server.cli(&["allocation", "claim", "tenant", "--selector=role=worker"]).ok();
    server.cli(&["machine", "provision", "node1", "--owner=tenant"]).ok();
    let ticket = network_boot(&server, &format!("mac={MAC}&serial=S1")).unwrap();
    let node = Node::boot(&server.get(&format!("{ticket}/ignition")).ok());
    until("the agent", || server.machine("node1")["agent"]["ready"] == true);
    let token = node.token();
    server.cli(&["token", "rotate-key"]).ok();
    server.cli(&["cert", "issue", "laptop", "--out", &out]).ok();
    server.cli(&["cert", "revoke", "laptop"]).ok();
    let mac = [2, 0, 0, 0, 0, 9];
    until("a lease", || {
        nic.discover(mac, Some([10, 77, 0, 123].into())).and_then(|it| nic.request(mac, &it))
            == Some(true)
    });
    stop(server);

    fs::create_dir_all(fixture).unwrap();
    data.cli(&["backup", &path(fixture.join("backup.tar.gz"))]).ok();
    fs::write(fixture.join("token"), token).unwrap();
    AGENTS_FILES.iter().for_each(|name| fs::write(fixture.join(name), node.read(name)).unwrap());
    let db = Postgres::new().unwrap();
    share(&data, &db.url());
    let dump = run(db.program("pg_dump").args(["--inserts", "--no-owner", "rackboot"])).ok();
    let lines =
        dump.lines().filter(|it| !it.is_empty() && !it.starts_with("--") && !it.starts_with('\\'));
    fs::write(fixture.join("postgres.sql"), Vec::from_iter(lines).join("\n") + "\n").unwrap();
}

fn assert_whole(fixture: &Path, server: &Server) {
    let read = |name: &str| fs::read_to_string(fixture.join(name)).unwrap();
    assert_eq!(server.whoami(&read("token")), Ok("node1".into()));
    assert_eq!(server.machine("node1")["lifecycle"], "installed");
    for (command, words) in [
        ("allocation list", &["tenant", "node1"][..]),
        ("audit", &["provision", "laptop"]),
        ("group list", &["workers"]),
        ("lease list --all", &["10.77.0.123", "02:00:00:00:00:09"]),
        ("machine timeline node1", &["ignition/os.bu", "enrolled key"]),
    ] {
        assert_has(&server.cli(&Vec::from_iter(command.split(' '))).ok(), words);
    }
    assert_ne!(server.cli(&["cert", "list", "--json"]).json()[0]["revoked"].as_str().unwrap(), "");
    assert_eq!(network_boot(server, &format!("mac={MAC}&serial=S2")), None);
    server.logged("its serial has changed");

    let mut node = Node::new();
    AGENTS_FILES.iter().for_each(|name| node.write(name, read(name)));
    node.start();
    node.wait_for("run/secrets/key", "kept");
}

#[test]
fn every_version_opens_and_the_present_one_is_among_them() {
    in_own_network(|| {
        let (nic, fresh) = (Nic::plug_into("rack", "10.77.0.1/24"), Data::with(&[]));
        stop(fresh.serve(&[]));
        let present = schema(&fresh);
        let fixture = |version| Path::new(FIXTURES).join(format!("v{version}"));
        if env::var_os("RACKBOOT_TEST_RECORD").is_some() && !fixture(present.0).exists() {
            record(&fixture(present.0), &nic);
        }
        assert_eq!(
            schema(&restore(&fixture(present.0))),
            present,
            "a change needs a new migration"
        );

        for fixture in (1..=present.0).map(fixture) {
            let data = restore(&fixture);
            assert_whole(&fixture, &data.serve(&FLAGS));
            let Some(db) = Postgres::new() else { return };
            db.sql(&format!(
                "SET ROLE rackboot; {}",
                fs::read_to_string(fixture.join("postgres.sql")).unwrap()
            ));
            assert_whole(
                &fixture,
                &beside(&data).serve(&[&FLAGS[..], &[&flag(&db.url())]].concat()),
            );
        }
    });
}
