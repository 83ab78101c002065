//! An installation of schema 1 that is upgraded in the middle of its work.

mod fixture;
mod orphans;
mod released_agent;

use self::fixture::{Released, installed_node, read, sqlite};
use super::{automation::AUTOMATIC, *};
use crate::{
    bmc::{
        board::{Board, Quirks},
        terminal::Terminal,
    },
    reliability::clients::in_own_network,
    support::Data,
};

const RECORDS: &str = "SELECT record FROM machines ORDER BY id";

fn serve(data: &Data, flags: &[String]) -> Rack {
    Rack::around(data.serve(&Vec::from_iter(flags.iter().map(String::as_str))))
}

fn upgrade(released: &Released) -> Rack {
    serve(&released.data, &released.flags())
}

/// What an upgrade and a restore both keep.
fn assert_credentials_work(rack: &Rack) {
    assert_eq!(rack.server().whoami(&read("token")), Ok("node01".into()));
    let mut node = installed_node();
    node.start();
    node.wait_for("run/secrets/own", "node01's");
    node.wait_for("run/secrets/shared", "the group's");
    assert_eq!(rack.served(1), Served::Disk);
    assert_has(&rack.timeline("node01"), &["reported success", "enrolled key"]);

    assert_eq!(rack.run("allocation show tenant").ok(), "node04\n");
    rack.run("machine provision node04").fails_with(&["allocated to \"tenant\""]);
    let _board = Board::on_port(623, Quirks::default());
    assert_has(&rack.run("power status node06").ok(), &["off"]);
    rack.relabel(9, "system=install");
    for (number, secret) in [(5, "node05's"), (9, "the undeclared one's")] {
        Node::boot(&rack.install(number)).wait_for("run/secrets/own", secret);
    }
}

fn assert_work_goes_on(rack: &Rack) {
    assert_eq!(rack.json("automation status")["paused"], false);
    assert_eq!(rack.served_by(AUTOMATIC, 8), Served::Installer);

    // Its key is known, so it is not installed again.
    rack.run("machine provision node01 --key first --until install --timeout 60").ok();
    assert_eq!((rack.served(1), rack.machine(1)["operation"].take()), (Served::Disk, Value::Null));

    assert_eq!(rack.served(2), Served::Disk);
    assert_has(&rack.timeline("node02"), &["cancelled"]);
    rack.run("machine provision node02 --key second").ok();
    assert_eq!(rack.served(2), Served::Installer);

    let under_way = json!({"state": "live", "profile": "install", "tries": 2, "key": "third"});
    assert_fields(&rack.operation(3), under_way.clone());
    rack.run("machine provision node03 --key third").ok();
    assert_fields(&rack.operation(3), under_way);
    assert_eq!(rack.config(&read("ticket")).ok(), "wipe /dev/sda");
    rack.report(&read("ticket"), "installed");
    let mut node = Node::new();
    node.write("agent.json", read("installing-agent.json"));
    node.start();
    assert_eq!(rack.server().whoami(&node.token()), Ok("node03".into()));
    assert_eq!(rack.operation(3)["state"], "succeeded");
}

/// The first start fails part-way, at the fourth machine, whose record cannot be read.
fn assert_whole_or_not_at_all(released: &Released, layout: &str) {
    let stored = || {
        [layout, RECORDS, "SELECT scope || owner || name FROM secrets ORDER BY 1"]
            .map(|query| released.sql(query))
    };
    released.sql("UPDATE machines SET record = 'x' || record WHERE name = 'node04'");
    let before = stored();
    let mut serve = released.data.command(&["serve"]);
    serve.args(released.flags());
    let mut refused = Terminal::open(serve);
    assert_eq!(refused.exit(), Some(1));
    refused.expect("the record of node04 is damaged");
    assert_eq!(stored(), before);
    released.sql("UPDATE machines SET record = substr(record, 2) WHERE name = 'node04'");
}

#[test]
fn embedded_state_is_copied_aside_and_upgraded_whole_or_not_at_all() {
    in_own_network(|| {
        let released = Released::embedded();
        let version = "SELECT CAST(user_version AS TEXT) FROM pragma_user_version";
        let layout =
            format!("{version} UNION ALL SELECT name || coalesce(sql, '') FROM sqlite_schema");
        let records = released.sql(RECORDS);
        assert_whole_or_not_at_all(&released, &layout);

        let mut rack = upgrade(&released);
        assert_work_goes_on(&rack);
        rack.crash(|_| {});
        assert_credentials_work(&rack);
        let copy = released.data.path("state/rackboot.db.schema-1");
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&copy.metadata().unwrap()), 0o100_600);
        assert_eq!([version, RECORDS].map(|query| sqlite(copy.clone(), query)), ["1", &records]);
    });
}

#[test]
fn postgres_is_upgraded_whole_or_not_at_all() {
    in_own_network(|| {
        let Some(released) = Released::on_postgres() else { return };
        let layout = "SELECT CAST(version AS TEXT) FROM rackboot_schema UNION ALL \
            SELECT table_name || column_name FROM information_schema.columns \
            WHERE table_schema = 'public' ORDER BY 1";
        assert_whole_or_not_at_all(&released, layout);
        let rack = upgrade(&released);
        assert_work_goes_on(&rack);
        assert_credentials_work(&rack);
    });
}

#[test]
fn an_install_that_was_under_way_has_only_the_try_that_was_left() {
    in_own_network(|| {
        let rack = upgrade(&Released::embedded());
        assert_eq!(rack.config(&rack.ticket(3)).ok(), "wipe /dev/sda");
        assert_eq!(rack.served(3), Served::Disk);
        assert_fields(&rack.operation(3), json!({"state": "failed", "tries": 3}));
    });
}

#[test]
fn a_restored_backup_keeps_its_credentials_and_installs_nothing() {
    in_own_network(|| {
        let (released, data) =
            (Released::embedded(), Data::with(&[("assets/installer", "kernel")]));
        data.cli(&["restore", released.backup().to_str().unwrap()]).ok();
        let rack = serve(&data, &released.flags());
        assert_eq!(rack.config(&read("ticket")).status, 404);
        assert_eq!([2, 3].map(|number| rack.served(number)), [Served::Disk, Served::Disk]);
        assert_eq!(rack.served_by(AUTOMATIC, 8), Served::Disk);
        assert_eq!(rack.json("automation status")["paused"], true);
        assert_credentials_work(&rack);
    });
}

#[test]
fn a_released_agent_is_never_sent_a_drain_order() {
    in_own_network(|| {
        let rack = upgrade(&Released::embedded());
        let mut group = rack::group("install", "install", "/dev/sda");
        group["rackboot"] =
            json!({"hooks": {"drain": noted_hook("drain"), "delete": noted_hook("delete")}});
        rack.put("groups/install", group);
        let orders = released_agent::start(&rack.server().data);
        until("the agent", || rack.machine(1)["agent"]["online"] == true);

        // It has no BMC, so nothing may shut it down.
        rack.provision(1);
        assert_eq!(rack.operation(1)["step"], "awaiting_boot");
        let timeline = rack.timeline("node01");
        let warning = timeline.lines().find(|line| line.contains("drain"));
        assert_has(warning.unwrap_or(&timeline), &["warning", "drain"]);

        rack.run("machine release node01").ok();
        let orders = Vec::from_iter(orders.try_iter());
        assert_eq!(Vec::from_iter(orders.iter().map(|order| order.delete)), [true, false]);
        assert!(orders.iter().all(|order| order.kind != "drain"), "{orders:?}");
    });
}

#[test]
fn a_released_agent_is_refused_and_not_sent_an_empty_list_while_its_group_is_in_doubt() {
    in_own_network(|| {
        let rack = upgrade(&Released::embedded());
        put_secret(rack.server(), "kept", "a value", &["--group=install"]);
        let _orders = released_agent::start(&rack.server().data);
        until("the agent", || rack.machine(1)["agent"]["online"] == true);
        std::fs::remove_file(rack.server().data.path("groups/install.json")).unwrap();
        rack.server().logged(r#"refused: group "install" has just gone"#);
    });
}
