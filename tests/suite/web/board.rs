//! What the grid is told.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use super::{ADMIN, Page, site};
use crate::{
    bmc::{
        board::Board,
        site::{Site, mac, with},
    },
    identity::{self, Node},
    support::{PATIENCE, Server, assert_has, http, wait_for},
};

/// Follows the changes as the page's script does.
struct Grid {
    page: Page,
    version: u64,
    machines: BTreeMap<String, Value>,
}

impl Grid {
    fn open(server: &Server) -> Self {
        Self { page: Page::open(server, "admin"), version: 0, machines: BTreeMap::new() }
    }

    /// Returns how many machines were sent.
    fn poll(&mut self) -> usize {
        let changes = self.page.get(&format!("board?since={}", self.version)).json();
        if changes["whole"] == true {
            self.machines.clear();
        }
        for name in changes["removed"].as_array().unwrap() {
            self.machines.remove(name.as_str().unwrap());
        }
        let sent = changes["machines"].as_array().unwrap();
        self.machines
            .extend(sent.iter().map(|it| (it["name"].as_str().unwrap().into(), it.clone())));
        self.version = changes["version"].as_u64().unwrap();
        sent.len()
    }

    /// Waits until the machine has these fields, or with `null`, until it is gone.
    fn expect(&mut self, name: &str, fields: Value) {
        wait_for(&format!("{name} to be {fields}"), PATIENCE, || {
            self.poll();
            let shown = self.machines.get(name).cloned().unwrap_or_default();
            let is_so = if shown.is_null() || fields.is_null() {
                shown == fields
            } else {
                with(shown.clone(), fields.clone()) == shown
            };
            is_so.then_some(())
        });
    }
}

#[test]
fn it_follows_boots_power_and_the_catalog_and_outlives_a_restart() {
    let boards = [Board::start(), Board::start()];
    let mut site = site(&boards, &["--power-poll=1"]);
    let mut grid = Grid::open(&site.0);
    for name in ["node01", "node02"] {
        grid.expect(name, json!({"state": "off", "power": "off", "group": "all"}));
    }
    assert_eq!(grid.poll(), 0, "only changes are sent");
    boards[1].state().on = true;
    grid.expect("node02", json!({"state": "idle", "power": "on"}));

    grid.page.post("call?method=Fleet/Provision", json!({"targets": {"names": ["node01"]}})).ok();
    grid.expect("node01", json!({"state": "booting", "stage": "power", "power": "on"}));
    let config = site.boot(1);
    grid.expect("node01", json!({"state": "booting", "stage": "script"}));
    site.0.get(&config).ok();
    grid.expect("node01", json!({"state": "booted", "stage": "config"}));

    for number in [8, 9] {
        site.boot(number);
        grid.expect(&mac(number), json!({"declared": false, "stage": "script"}));
    }
    site.0.crash_and_restart();
    let mut grid = Grid::open(&site.0);
    grid.expect("node01", json!({"state": "booted", "stage": "config"}));
    grid.expect(&mac(9), json!({"declared": false}));

    let adopt = |name| json!({"mac": mac(9), "name": name, "labels": {"rack": "5"}});
    assert_has(&grid.page.post("adopt", adopt("node01")).text(), &["exists"]);
    assert_eq!(grid.page.post("adopt", adopt("../x")).status, 400);
    grid.page.post("adopt", adopt("node09")).ok();
    grid.expect("node09", json!({"labels": {"rack": "5"}, "stage": "script"}));
    grid.expect(&mac(9), Value::Null);
    site.run(&format!("machine delete {} --forget", mac(8))).ok();
    grid.expect(&mac(8), Value::Null);
    fs::remove_file(site.0.data.path("machines/node02.json")).unwrap();
    grid.expect("node02", Value::Null);

    site.run("power off node01").ok();
    grid.expect("node01", json!({"state": "off", "stage": null}));
    site.run("group delete all").ok();
    grid.expect("node01", json!({"group": null}));
    site.0.get(&format!("/ipxe?mac={}", mac(1)));
    grid.expect("node01", json!({"state": "failed", "problem": "no_group"}));
}

#[test]
fn a_wrong_password_is_tried_once_until_the_machine_is_edited() {
    let boards = [Board::start(), Board::start()];
    let configs = [json!({"password": "wrong"}), json!({})];
    let data = Site::data(boards.iter().zip(configs).map(|(board, more)| board.peer.config(more)));
    let server = data.serve(&[ADMIN, "--power-poll=1"]);
    let mut grid = Grid::open(&server);
    grid.expect("node02", json!({"power": "off"}));
    let failure = wait_for("the failure", PATIENCE, || {
        grid.page.get("machine?name=node01").json()["bmc_failure"].as_str().map(String::from)
    });
    assert_has(&failure, &["password"]);
    let tries = boards[0].state().offers.len();
    for power in ["on", "off"] {
        boards[1].state().on = power == "on";
        grid.expect("node02", json!({"power": power}));
    }
    assert_eq!(boards[0].state().offers.len(), tries);
    data.write(
        "machines/node01.json",
        json!({"macs": [mac(1)], "bmc": boards[0].peer.config(json!({}))}).to_string(),
    );
    grid.expect("node01", json!({"power": "off"}));
}

#[test]
fn a_machine_is_ready_while_its_agent_is() {
    let server = identity::data(json!({"install": true})).serve(&[ADMIN]);
    let mut grid = Grid::open(&server);
    grid.expect("node1", json!({"state": "idle", "group": "workers"}));
    let mut node = Node::provisioned(&server);
    grid.expect("node1", json!({"state": "ready", "stage": "ready", "lifecycle": "installed"}));
    let metrics = http::request(grid.page.address, "GET", "/metrics", &[], "").ok();
    assert_has(&metrics, &["rackboot_agents_online 1\n"]);
    node.shut_down();
    grid.expect("node1", json!({"state": "idle"}));
}

#[test]
fn machines_that_dhcp_turned_away_are_there_to_adopt() {
    let site = site(&[], &[]);
    let db = rusqlite::Connection::open(site.0.data.path("state/rackboot.db")).unwrap();
    db.busy_timeout(PATIENCE).unwrap();
    // More than one page of names, with two events each and no record.
    let refusals = "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT 1200) \
        INSERT INTO events (at, machine, stage, mark, outcome, detail) \
        SELECT i, printf('52:54:00:00:%02d:%02d', i / 200, i % 100), 'dhcp', 'no_offer', 'failed', '' FROM n";
    db.execute_batch(refusals).unwrap();
    let (mut grid, last) = (Grid::open(&site.0), "52:54:00:00:05:99");
    grid.expect(last, json!({"declared": false, "problem": "no_group"}));
    assert_eq!(grid.machines.len(), 600);
    assert_eq!(
        grid.page.get(&format!("machine?name={last}")).json()["diagnosis"]["code"],
        "no_group"
    );
    assert_eq!(grid.page.get("machine?name=52:54:00:00:06:00").status, 404);
}

#[test]
fn an_edit_or_a_removal_sends_only_the_machines_that_it_concerns() {
    let server = Site::data(vec![Value::Null; 6]).serve(&[ADMIN]);
    let mut grid = Grid::open(&server);
    (1..=6).for_each(|node| grid.expect(&format!("node0{node}"), json!({"group": "all"})));
    let since = grid.version;
    server.cli(&["machine", "label", "node01", "seat=1"]).ok();
    server.cli(&["machine", "delete", "node02"]).ok();
    server.data.write("groups/two.json", r#"{"profile": "live", "selector": {"rack": "2"}}"#);
    grid.expect("node01", json!({"labels": {"rack": "1", "seat": "1"}}));
    grid.expect("node02", Value::Null);
    ["node03", "node04"].into_iter().for_each(|name| grid.expect(name, json!({"group": "two"})));
    let changes = grid.page.get(&format!("board?since={since}")).json();
    let sent = Vec::from_iter(changes["machines"].as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(
        json!([changes["whole"], changes["removed"], sent]),
        json!([false, ["node02"], ["node01", "node03", "node04"]])
    );
}
