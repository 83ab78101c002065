//! A failover to a standby that was behind.

use super::*;
use crate::{
    reliability::clients::{Nic, assert_leases, in_own_network, lease},
    server::{LIVE, data, network_boot, ticket, token},
    support::assert_has,
};

fn fail_over(restarts: bool) {
    let (Some(mut primary), nic) = (Postgres::new(), Nic::plug_into("rack", "10.77.0.1/24")) else {
        return;
    };
    let (mut standby, data) = (primary.synchronous_standby(), data());
    data.write(
        "groups/new.yaml",
        "profile: wipe\nselector: {pool: new}\nrackboot: {auto_install: true}\n",
    );
    data.write("profiles/wipe.yaml", format!("{LIVE}rackboot: {{install: true}}\n"));
    let url = format!("postgres://rackboot@{},{}/rackboot", primary.address(), standby.address());
    share(&data, &url);
    let dhcp = ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.100"];
    let own = ["--address=0.0.0.0:8080", "--trust=open", &flag(&url)];
    let mut server = data.serve(&[&dhcp[..], &own].concat()).automatic();
    let revoked = token(&server, &ticket(&server));
    primary.sql("ALTER SYSTEM RESET synchronous_standby_names");
    primary.sql("SELECT pg_reload_conf()");
    until("the warning", || {
        server.cli(&["doctor"]).stdout.contains("commits without its standbys")
    });
    standby.crash();

    let (query, first) = ("pool=new&mac=52:54:00:00:00:08", [2, 0, 0, 0, 0, 1]);
    let installer = network_boot(&server, query).unwrap();
    server.request("POST", &format!("{installer}/installed"), &[], "").ok();
    let held = lease(&nic, first);
    server.cli(&["token", "revoke", "node1"]).ok();
    put(&server, "groups/late.yaml", "selector: {put: late}\n");
    until_saved(&primary, &data);
    primary.crash();
    if restarts {
        server.signal(Signal::SIGKILL);
        server.wait();
    }
    standby.start();
    standby.sql("SELECT pg_promote()");
    if restarts {
        server.restart();
    }
    server.logged("went back in time");

    until("the lease", || standby.sql("SELECT address FROM leases") == held.to_string());
    assert_leases(&server, &[(held, first)].into());
    assert_eq!(server.whoami(&revoked), Err("revoked".into()));
    assert_has(&server.cli(&["group", "list"]).ok(), &["late"]);
    assert_eq!(server.cli(&["automation", "status", "--json"]).json()["paused"], true);
    assert_eq!(network_boot(&server.automatic(), query), None, "it is not installed again");
}

#[test]
fn a_replica_gives_back_what_the_failover_lost() {
    in_own_network(|| fail_over(false));
}

#[test]
fn so_does_one_that_was_stopped_during_it() {
    in_own_network(|| fail_over(true));
}
