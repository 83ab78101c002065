//! The same promises from PostgreSQL, and a database that goes back in time.

use super::{automation::AUTOMATIC, rack::catalog, *};
use crate::{
    replicas::{flag, share},
    support::Postgres,
};

#[test]
fn a_failover_to_a_standby_that_is_behind_reinstalls_nothing() {
    let Some(mut primary) = Postgres::new() else { return };
    let mut standby = primary.synchronous_standby();
    let url = format!("postgres://rackboot@{},{}/rackboot", primary.address(), standby.address());
    let data = catalog(None);
    share(&data, &url);
    let rack = Rack::around(data.serve(&[&flag(&url)]));
    rack.resume();
    rack.relabel(1, "system=install");
    rack.provision(1);
    rack.relabel(2, "system=install");
    rack.run("rollout start node02 --until install --yes --no-wait").ok();
    until("its turn", || rack.machine(2)["armed"] == true);

    // An outage that loses nothing stops nothing.
    primary.crash();
    rack.server().logged("lost the database");
    primary.start();
    rack.server().logged("the database is back");
    assert_eq!(rack.served_by(AUTOMATIC, 7), Served::Installer);

    primary.sql("ALTER SYSTEM RESET synchronous_standby_names");
    primary.sql("SELECT pg_reload_conf()");
    standby.crash();
    rack.finish(&rack.ticket(1));
    rack.run("rollout pause").ok();
    rack.finish(&rack.ticket_by(AUTOMATIC, 8));
    primary.crash();
    standby.start();
    standby.sql("SELECT pg_promote()");
    rack.server().logged(&format!("the database is back, at {}", standby.address()));

    assert_eq!(rack.served_by(AUTOMATIC, 8), Served::Disk);
    assert_eq!(rack.served(1), Served::Disk);
    assert_eq!(rack.json("automation status")["paused"], true);
    assert_eq!(rack.operation(1)["state"], "cancelled");
    assert_eq!(rack.json("rollout status")["state"], "aborted");
    rack.resume();
    assert_eq!(rack.served_by(AUTOMATIC, 9), Served::Installer);
}

mod full {
    use super::*;
    use crate::replicas::stop;

    #[test]
    fn an_order_outlasts_the_replica_that_took_it() {
        let Some(postgres) = Postgres::new() else { return };
        let data = catalog(None);
        let [first, second] = [share(&data, &postgres.url()), data]
            .map(|data| Rack::around(data.serve(&[&flag(&postgres.url())])));
        for number in [1, 2] {
            first.relabel(number, "system=install");
            first.provision(number);
        }
        let cancelled = first.ticket(2);
        first.relabel(1, "system=rescue");
        until("the label", || second.run("machine show node01").stdout.contains("system=rescue"));
        second.run("machine cancel node02").ok();
        assert_eq!((first.config(&cancelled).status, first.served(2)), (404, Served::Disk));
        drop(first);
        assert_eq!(second.config(&second.ticket(1)).ok(), "wipe /dev/sda");
    }

    #[test]
    fn a_move_to_postgres_keeps_orders_locks_and_the_resume() {
        let Some(postgres) = Postgres::new() else { return };
        let data = catalog(None);
        let rack = Rack::around(data.serve(&[]));
        rack.resume();
        (1..=3).for_each(|number| rack.relabel(number, "system=install"));
        rack.install(1);
        rack.run("machine lock node01").ok();
        (2..=3).for_each(|number| rack.provision(number));
        let (ticket, operations) = (rack.ticket(3), rack.json("operation list"));
        drop(rack);
        stop(data.serve(&[]));

        let rack = Rack::around(share(&data, &postgres.url()).serve(&[&flag(&postgres.url())]));
        assert_eq!(rack.json("operation list"), operations);
        assert_eq!(rack.machine(1)["locked"], true);
        assert_eq!(rack.config(&ticket).ok(), "wipe /dev/sda");
        assert_eq!(rack.served(2), Served::Installer);
        assert_eq!(rack.served_by(AUTOMATIC, 8), Served::Installer);
        assert_eq!(rack.json("operation list").as_array().unwrap().len(), 4);
    }

    /// Each test runs a scenario that the quick tests run on the embedded database.
    macro_rules! on_postgres {
        ($($test:ident: $scenario:expr,)*) => {$(
            #[test]
            fn $test() {
                if Postgres::is_installed() {
                    $scenario(Engine::Postgres);
                }
            }
        )*};
    }

    on_postgres! {
        a_timeout_cancels: failures::timeout_before_the_script,
        a_reported_failure_is_final: failures::failure_that_the_command_reports,
        a_replaced_provision_stops_waiting: failures::replacement,
        no_edit_turns_a_live_system_into_an_install: approval::rescue_under_edits,
        a_cancel_ends_an_install: |engine| cancelling::at_each_point(engine, "machine cancel node01"),
        a_pause_is_kept: automation::pause_and_resume,
        operations_are_listed: listing::list_show_and_cancel,
        a_lock_is_kept: locks::lock_and_unlock,
        a_rename_keeps_everything: machine_ids::rename_by_command,
        a_machine_is_drained: drain::before_the_power_is_cut,
        a_crash_never_cuts_the_power_twice: interruptions::crash_at_each_power_step,
    }
}
