//! A database that has gone, hangs, or cannot commit.

use std::thread;

use super::*;
use crate::{
    bmc::board::Board,
    reliability::clients::{Nic, in_own_network, lease},
    server::{LIVE, MAC, data, lifecycle::install_data, network_boot, ticket, token},
    support::assert_has,
};

const PLAIN: &str = "/ipxe?kind=plain&mac=52:54:00:00:00:09";

fn with_plain_profile() -> Data {
    let data = data();
    data.write("groups/plain.yaml", "profile: plain\nselector: {kind: plain}\n");
    data.write("profiles/plain.yaml", "generic_id: plain\nboot: {kernel: plain}\n");
    data.write("generic/plain", "for {{.kind}}");
    data
}

#[test]
fn while_the_database_is_away_what_needs_no_write_is_served() {
    let data = with_plain_profile();
    data.write(
        "groups/new.yaml",
        "profile: wipe\nselector: {pool: new}\nrackboot: {auto_install: true}\n",
    );
    data.write("profiles/wipe.yaml", format!("{LIVE}rackboot: {{install: true}}\n"));
    let Some((mut db, [a, b])) = two_replicas(data, &[]) else { return };
    let a = a.automatic();
    let installed = "mac=52:54:00:00:00:03";
    let installer = network_boot(&a, &format!("pool=new&{installed}")).unwrap();
    a.request("POST", &format!("{installer}/installed"), &[], "").ok();
    let token = token(&a, &ticket(&a));
    // News is dealt with in order, so the second of these comes after the install was copied.
    for name in ["one", "two"] {
        put(&a, &format!("groups/{name}.yaml"), &format!("selector: {{x: {name}}}\n"));
        until("the news", || b.get(&format!("/metadata?x={name}")).status == 200);
    }

    db.crash();
    b.logged("lost the database");
    assert_has(&b.get("/ipxe?kind=plain&mac=52:54:00:00:00:09").ok(), &["kernel plain"]);
    assert_eq!(b.get("/generic?kind=plain&mac=52:54:00:00:00:09").ok(), "for plain");
    for target in ["/assets/kernel", "/boot.ipxe", "/.well-known/jwks.json", "/healthz"] {
        b.get(target).ok();
    }
    for group in ["pool=new", "kind=plain"] {
        assert!(!b.get(&format!("/ipxe?{group}&{installed}")).ok().contains("kernel"), "{group}");
    }
    for target in [&format!("/ipxe?mac={MAC}"), "/ipxe?pool=new&mac=52:54:00:00:00:04", "/readyz"] {
        assert_eq!(b.get(target).status, 503, "{target}");
    }
    let whoami =
        b.request("GET", "/v1/whoami", &[("Authorization", &format!("Bearer {token}"))], "");
    assert_eq!(whoami.status, 503);
    b.cli(&["group", "delete", "plain"]).fails_with(&["nothing was changed", "database is away"]);

    db.start();
    b.logged("the database is back");
    assert_eq!(b.whoami(&token), Ok("node1".into()));
    until("the timeline of the outage", || {
        a.cli(&["machine", "timeline", "52:54:00:00:00:09"]).stdout.contains("generic/plain")
    });
    assert!(!b.log().contains("hunter2"));
}

#[test]
fn dhcp_acknowledges_no_lease_until_the_database_is_back() {
    in_own_network(|| {
        let (Some(mut db), nic) = (Postgres::new(), Nic::plug_into("rack", "10.77.0.1/24")) else {
            return;
        };
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
        let server = Data::with(&[])
            .serve(&[&dhcp[..], &["--address=10.77.0.1:8080", &flag(&db.url())]].concat());
        db.crash();
        server.logged("lost the database");
        let mac = [2, 0, 0, 0, 0, 1];
        let offer = wait_for("an offer", PATIENCE, || nic.discover(mac, None));
        assert_eq!(nic.request(mac, &offer), None);
        server.logged("no lease is granted");
        db.start();
        assert!(wait_for("an answer", PATIENCE, || nic.request(mac, &offer)));
        assert_eq!(db.sql("SELECT address FROM leases"), offer.yiaddr().to_string());
    });
}

#[test]
fn a_replica_that_restarts_in_an_outage_serves_what_it_knew_and_can_switch_off() {
    in_own_network(|| {
        let (Some(mut db), nic) = (Postgres::new(), Nic::plug_into("rack", "10.77.0.1/24")) else {
            return;
        };
        let (data, board) = (install_data(), Board::start());
        data.write(
            "machines/node2.yaml",
            "macs: ['02:00:00:00:00:02']\nip: 10.77.0.50\nlabels: {role: worker}\n",
        );
        share(&data, &db.url());
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
        let own = ["--address=0.0.0.0:8080", "--trust=open", &flag(&db.url())];
        let mut server = data.serve(&[&dhcp[..], &own].concat());
        let (sheet, peer) = (data.scratch("node3.csv"), board.peer);
        let row = format!(
            "node3,02:00:00:00:00:03,worker,ipmi://127.0.0.1:{},{},{}",
            peer.port, peer.user, peer.password
        );
        fs::write(&sheet, format!("name,mac,role,bmc,ipmi user,ipmi password\n{row}\n")).unwrap();
        server.cli(&["machine", "import", sheet.to_str().unwrap()]).ok();
        server.cli(&["machine", "provision", "node1", "node2", "node3", "--yes", "--no-wait"]).ok();
        server.request("POST", &format!("{}/installed", ticket(&server)), &[], "").ok();
        let running = [2, 0, 0, 0, 0, 9];
        let held = lease(&nic, running);
        until_saved(&db, &data);

        db.crash();
        server.crash_and_restart();
        server.logged("starting from what this replica last knew");
        assert_eq!(lease(&nic, [2, 0, 0, 0, 0, 2]).to_string(), "10.77.0.50");
        assert_eq!(lease(&nic, running), held);
        assert_eq!(network_boot(&server, &format!("mac={MAC}")), None);
        assert_eq!(server.get("/readyz").status, 503);
        assert_has(&server.cli(&["doctor"]).stdout, &["the database is away"]);
        let cancel = server.cli(&["machine", "cancel", "node2"]);
        assert_has(&cancel.stderr, &["only this replica knows"]);
        cancel.ok();
        server.cli(&["power", "off", "node3"]).ok();
        assert!(!board.state().on);

        server.crash_and_restart();
        db.start();
        until("both to be stored", || {
            db.sql("SELECT count(*) FROM operations WHERE deadline IS NOT NULL") == "0"
        });
        until("the reserved lease", || {
            lease(&nic, [2, 0, 0, 0, 0, 2]);
            db.sql("SELECT count(*) FROM leases") == "2"
        });
        server.get("/readyz").ok();
        assert_eq!(network_boot(&server, "mac=02:00:00:00:00:02"), None);
    });
}

/// A primary, its synchronous standby, and a replica whose URL names them in that order.
fn with_standby() -> Option<(Postgres, Postgres, Server, String)> {
    let (primary, data) = (Postgres::new()?, with_plain_profile());
    let standby = primary.synchronous_standby();
    let url = format!("postgres://rackboot@{},{}/rackboot", primary.address(), standby.address());
    share(&data, &url);
    Some((primary, standby, data.serve(&[&flag(&url)]), flag(&url)))
}

mod full {
    use super::*;

    #[test]
    fn a_frozen_replica_loses_its_locks_however_much_news_waits_for_it() {
        let Some(db) = Postgres::new() else { return };
        let server = Data::with(&[]).serve(&[&flag(&db.socket_url())]);
        server.signal(Signal::SIGSTOP);
        db.sql("SELECT count(pg_notify('rackboot', repeat('x', 7000) || n)) FROM generate_series(1, 1000) n");
        until("its locks to go", || {
            db.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0"
        });
        server.signal(Signal::SIGCONT);
        server.logged("the database is back");
    }

    #[test]
    fn a_primary_that_has_lost_its_standby_counts_as_away_until_that_is_back() {
        let Some((primary, mut standby, server, _)) = with_standby() else { return };
        standby.crash();
        server.logged("the database is away");
        assert_eq!(server.get("/readyz").status, 503);
        server.get(PLAIN).ok();
        // Each try leaves a session that waits for the standby, unless it is cancelled.
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%KEY SHARE'";
        until("one try at most to be waiting", || ["0", "1"].contains(&&*primary.sql(waiting)));
        assert!(!server.log().contains("the database is back"));
        standby.start();
        server.logged("the database is back");
        ticket(&server);
    }

    #[test]
    fn a_primary_that_was_replaced_and_still_runs_is_left_even_by_a_replica_that_only_reads() {
        let Some((_primary, standby, idle, database)) = with_standby() else { return };
        let token = token(&idle, &ticket(&idle));
        assert!(idle.whoami(&token).is_ok());
        idle.cli(&["machine", "timeline", "node1"]).ok();
        standby.sql("SELECT pg_promote()");
        beside(&idle.data).serve(&[&database]).cli(&["token", "revoke", "node1"]).ok();
        idle.logged(&format!("the database is back, at {}", standby.address()));
        assert_eq!(idle.whoami(&token), Err("revoked".into()));
    }

    #[test]
    fn a_database_that_hangs_is_left_and_found_again() {
        let Some((db, [a, _])) = two_replicas(with_plain_profile(), &[]) else { return };
        db.signal_all(Signal::SIGSTOP);
        // More than there are threads to wait in.
        thread::scope(|scope| (0..150).for_each(|_| _ = scope.spawn(|| a.get(PLAIN).ok())));
        a.logged("lost the database");
        assert_eq!(a.get(&format!("/ipxe?mac={MAC}")).status, 503);
        db.signal_all(Signal::SIGCONT);
        a.logged("the database is back");
        ticket(&a);
    }
}
