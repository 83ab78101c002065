//! `database move`, and a backup as the way back.

use serde_json::json;

use super::*;
use crate::{
    identity::{self, Node},
    server::{data, network_boot},
    support::assert_has,
};

#[test]
fn a_file_that_stands_on_its_last_good_version_stops_a_move() {
    let (Some(db), data) = (Postgres::new(), data()) else { return };
    data.cli(&["database", "move", &flag(&db.url())]).fails_with(&["holds no database"]);
    stop(data.serve(&[]));
    let elsewhere = ["--state-path", data.path("state").to_str().unwrap()].join("=");
    Data::with(&[])
        .cli(&["database", "move", &flag(&db.url()), &elsewhere])
        .fails_with(&["--data-path"]);
    data.write("groups/workers.yaml", "profile: [");
    data.cli(&["database", "move", &flag(&db.url())])
        .fails_with(&["nothing was moved", "groups/workers.yaml"]);
    assert!(network_boot(&data.serve(&[]), "mac=52:54:00:00:00:01").is_some());
}

#[test]
fn a_move_that_arrived_unheard_is_finished_unless_the_server_has_run_since() {
    let (Some(db), data) = (Postgres::new(), data()) else { return };
    data.write("machines/m.yaml", "macs: [\"02:00:00:00:00:01\"]\nbmc: {address: \"ipmi://127.0.0.1\", username: a, password: b}");
    stop(data.serve(&[]));
    let again = || {
        let _ = fs::remove_file(data.path("state/replica"));
        data.cli(&["database", "move", &flag(&db.url())])
    };
    again().ok();
    again().ok();
    fs::remove_file(data.path("state/replica")).unwrap();
    stop(data.serve(&[]));
    again().fails_with(&["in use"]);
}

mod full {
    use super::*;

    #[test]
    fn an_installation_moves_in_and_out_with_its_agents_and_secrets() {
        let (Some(db), data) = (Postgres::new(), identity::data(json!({"install": true}))) else {
            return;
        };
        let (database, server) = (flag(&db.url()), data.serve(&[]));
        let agents = format!("--agent-address={}", server.address("agents"));
        fs::write(data.scratch("value"), "kept").unwrap();
        server
            .cli(&[
                "secret",
                "put",
                "key",
                "--machine=node1",
                "--file",
                data.scratch("value").to_str().unwrap(),
            ])
            .ok();
        let mut node = Node::provisioned(&server);
        data.cli(&["database", "move", &database]).fails_with(&["another server", "stop it"]);
        stop(server);

        let mut is_whole = |server: &Server| {
            assert_eq!(server.whoami(&node.token()), Ok("node1".into()));
            assert_eq!(
                network_boot(server, "mac=52:54:00:00:00:01"),
                None,
                "it is still installed"
            );
            assert_has(&server.cli(&["audit"]).ok(), &["provision", "to PostgreSQL"]);
            assert_has(&server.cli(&["machine", "timeline", "node1"]).ok(), &["enrolled key"]);
            node.reset();
            node.wait_for("run/secrets/key", "kept");
        };
        let replica = share(&data, &db.url()).serve(&[&database, &agents]);
        is_whole(&replica);
        data.cli(&["database", "move", &database]).fails_with(&["a replica's already"]);

        let (archive, restored) = (data.scratch("backup.tar.gz"), Data::with(&[]));
        let archive = archive.to_str().unwrap();
        replica.cli(&["backup", archive]).fails_with(&["pass --database"]);
        replica.cli(&["backup", archive, &database]).ok();
        let wrong = database.replace("/rackboot", "/postgres").replace("//postgres", "//rackboot");
        replica.cli(&["backup", archive, &wrong]).fails_with(&["is empty or is another"]);
        stop(replica);
        data.cli(&["restore", archive, "--force"]).fails_with(&["is a replica's"]);
        restored.cli(&["restore", archive]).ok();
        restored.cli(&["database", "move", &database]).fails_with(&["nothing was moved", "in use"]);
        is_whole(&restored.serve(&[&agents]));
    }
}
