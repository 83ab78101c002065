//! What holds on either engine.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::{
    boot::{
        Allocation, Lifecycle,
        rollout::{Rollout, RolloutSettings, RolloutState},
    },
    model::{AuditEntry, AuditResult, ClientCertificate, Event, Outcome, Role, Stage, SystemUuid},
    state::{
        access::{CHANGES_KEPT, MINOR_KEPT},
        rollouts::ROLLOUTS_KEPT,
        transfer::TABLES,
    },
};

macro_rules! on_both_engines {
    ($($test:ident)*) => {
        mod embedded {
            $(#[test] fn $test() { super::Site::embedded().iter().for_each(super::$test) })*
        }
        mod on_postgres {
            $(#[test] fn $test() { super::Site::shared().iter().for_each(super::$test) })*
        }
    };
}

on_both_engines! {
    a_failed_job_loses_only_its_own_writes
    a_commit_waits_for_the_disk
    a_plain_write_that_fails_leaves_nothing_and_says_why
    a_read_sees_every_write_that_was_answered
    a_second_server_is_kept_out_of_the_directory
    a_machine_keeps_its_row_and_no_row_is_used_twice
    an_owner_has_one_machine
    generations_are_found_by_the_exact_start_of_their_object
    only_the_oldest_strays_are_forgotten
    events_are_found_by_machine_and_names_sort_by_their_bytes
    made_up_machines_push_out_only_each_others_events
    keys_and_revocations_are_kept
    a_lease_ends_no_promise_to_another
    a_lock_has_one_holder
    the_log_is_bounded_and_denials_and_links_push_out_no_change
    old_rollouts_go_but_not_one_that_is_live_or_has_a_key
    every_table_comes_through_a_copy
}

fn generations_are_found_by_the_exact_start_of_their_object(site: &Site) {
    let (store, objects) = (site.open(), ["a%", "a_b", "a_é", "A_b", "ab"]);
    write(&store, move |tx| {
        let put = |(number, object)| {
            tx.put_generation(object, Some(&Generation { number, note: String::new() }))
        };
        (0..).zip(objects).try_for_each(put)?;
        tx.put_generation("ab", None)
    });
    let found = store.read(|tx| tx.generations("a_")).unwrap();
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (&*it.0, it.1.number))),
        [("a_b", 1), ("a_é", 2)]
    );
    assert_eq!(store.read(|tx| tx.generation_count()).unwrap(), 4);
}

fn a_failed_job_loses_only_its_own_writes(site: &Site) {
    let store = site.open();
    let job = |name: &'static str| {
        store.write(move |tx| {
            tx.put_setting(name, b"x")?;
            assert_ne!(name, "panics");
            match name {
                "fails" => Err(StateError::Overloaded),
                "is refused" => {
                    tx.execute("INSERT INTO settings VALUES (?, ?)", (name, &b"y"[..])).map(drop)
                }
                _ => Ok(()),
            }
        })
    };
    let (names, kept) =
        (["first", "fails", "panics", "is refused", "last"], [true, false, false, false, true]);
    assert_eq!(names.map(job).map(|it| block_on(it).is_ok()), kept);

    drop(store);
    let store = site.open();
    assert_eq!(names.map(|name| store.read(|tx| tx.setting(name)).unwrap().is_some()), kept);
}

/// A killed process loses nothing that was merely not synced, so the crash test cannot see this.
fn a_commit_waits_for_the_disk(site: &Site) {
    let sql = match site.postgres {
        None => "SELECT synchronous >= 2 FROM pragma_synchronous",
        Some(_) => {
            "SELECT CAST(CAST(current_setting('synchronous_commit') = 'on' AS INT) AS BIGINT)"
        }
    };
    assert_eq!(write(&site.open(), move |tx| tx.row(sql, (), |row| row.get(0))), Some(true));
}

fn a_plain_write_that_fails_leaves_nothing_and_says_why(site: &Site) {
    let store = site.open();
    let job = |panics: bool| {
        block_on(store.write_plainly(move |tx| {
            tx.put_setting("half", b"x")?;
            assert!(!panics);
            Err::<(), _>(StateError::Overloaded)
        }))
    };
    assert!(matches!(job(false), Err(StateError::Overloaded)) && job(true).is_err());
    // A panic is heard of before its batch has ended, so the next write may fail with it.
    drop(block_on(store.write_plainly(|_| Ok(()))));
    write(&store, |tx| tx.put_setting("later", b"x"));
    assert_eq!(store.read(|tx| tx.setting("half")).unwrap(), None);
}

fn a_read_sees_every_write_that_was_answered(site: &Site) {
    const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";
    let (store, is_over) = (site.open(), AtomicBool::new(false));
    let look = || {
        let uuid = SystemUuid::parse(UUID).unwrap();
        let read = |tx: &Tx<'_>| {
            let machine = record_of(tx, "one", 1)?.machine().clone();
            Result::Ok((
                machine.lifecycle == Lifecycle::Installed,
                crate::boot::Lookup::installed_with_uuid(tx, uuid).unwrap(),
            ))
        };
        let (is_installed, twin) = store.recall(read).unwrap();
        assert_eq!(is_installed, twin.is_some());
        is_installed
    };
    let mut seen = Vec::new();
    std::thread::scope(|scope| {
        // It asks during each commit, when an old answer could be remembered.
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                look();
            }
        });
        for _ in 0..20 {
            let id = write(&store, |tx| {
                save(tx, "one", 1, |it| {
                    (it.lifecycle, it.uuid) = (Lifecycle::Installed, Some(UUID.into()))
                })
            });
            seen.push(look());
            write(&store, move |tx| tx.delete_record(id));
            seen.push(look());
        }
        is_over.store(true, Ordering::Relaxed);
    });
    assert_eq!(seen, [true, false].repeat(20));
}

fn a_second_server_is_kept_out_of_the_directory(site: &Site) {
    let first = site.open();
    assert!(matches!(StateDir::lock(first.dir()), Err(StateError::Locked(_))));
}

fn a_machine_keeps_its_row_and_no_row_is_used_twice(site: &Site) {
    write(&site.open(), |tx| {
        let awkward = "a NUL \0, a ? and a ' in it";
        let first = save(tx, "one", 1, |it| it.reason = awkward.into())?;
        assert_eq!(save(tx, "renamed", 1, |_| ())?, first);
        assert_eq!(record_of(tx, "renamed", 1)?.machine().reason, awkward);
        assert_eq!(record_of(tx, awkward, 9)?.machine().id, 0);
        let second = save(tx, "two", 2, |it| it.lifecycle = Lifecycle::Installed)?;
        assert_eq!(tx.first_macs(&mac(1).to_string(), 9)?, [mac(2).to_string()]);
        assert!(tx.lifecycles()?.contains(&("installed".into(), 1)) && !tx.has_agents()?);
        tx.delete_record(second)?;
        assert!(save(tx, "two", 2, |_| ())? > second);
        Ok(())
    });
}

fn an_owner_has_one_machine(site: &Site) {
    let store = site.open();
    let allocate = |number: u8| {
        let allocation =
            Allocation { owner: "me".into(), since: NOW, selector: Default::default() };
        block_on(store.write(move |tx| {
            save(tx, &number.to_string(), number, |it| it.tenancy.allocation = Some(allocation))
        }))
    };
    let first = allocate(1).unwrap();
    assert!(allocate(2).is_err());
    assert_eq!(store.read(|tx| tx.record_of_owner("me")).unwrap().unwrap().machine().id, first);
}

fn only_the_oldest_strays_are_forgotten(site: &Site) {
    write(&site.open(), |tx| {
        save(tx, "declared", 1, |_| ())?;
        save(tx, &mac(2).to_string(), 2, |it| it.lifecycle = Lifecycle::Installed)?;
        (3..9).try_for_each(|it| save(tx, &mac(it).to_string(), it, |_| ()).map(drop))?;
        assert!(tx.trim_undeclared(&Snapshot::default(), 2)?);
        assert_eq!(tx.first_macs("", 9)?, [1, 2, 7, 8].map(|it| mac(it).to_string()));
        assert!(!tx.trim_undeclared(&Snapshot::default(), 1)?);
        Ok(())
    });
}

fn event(machine: &str, at: i64) -> Event {
    let (at, machine, detail) = (Timestamp(at), machine.into(), at.to_string());
    Event {
        at,
        machine,
        stage: Stage::Dhcp,
        mark: None,
        outcome: Outcome::Done,
        detail,
        template: None,
    }
}

fn events_are_found_by_machine_and_names_sort_by_their_bytes(site: &Site) {
    write(&site.open(), |tx| {
        let stray = mac(1).to_string();
        let names = ["b", "B", &stray, "a", "b", "b"];
        tx.add_events(&Vec::from_iter((0..).zip(names).map(|(at, name)| event(name, at))))?;
        assert_eq!(tx.events("b", 2)?, [event("b", 4), event("b", 5)]);
        assert_eq!(tx.names_with_events("", 3)?, [&stray, "B", "a"]);
        assert_eq!(tx.names_with_events("a", 3)?, ["b"]);
        Ok(())
    });
}

fn made_up_machines_push_out_only_each_others_events(site: &Site) {
    write(&site.open(), |tx| {
        let [old, new] = [1, 2].map(|it| mac(it).to_string());
        tx.add_events(&[event("declared", 0), event(&old, 1), event(&old, 2)])?;
        // Ids count the events, so this fills the pool.
        let sql = "UPDATE events SET id = id + 199998 WHERE at = 2";
        tx.execute(sql, ())?;
        tx.add_events(&[event(&new, 3)])?;
        assert_eq!(tx.events(&old, 9)?, [event(&old, 2)]);
        assert_eq!(tx.events("declared", 9)?, [event("declared", 0)]);
        Ok(())
    });
}

fn certificate(expires: i64, revoked: Option<Timestamp>) -> ClientCertificate {
    let (key, name, expires) = ("key".into(), "name".into(), Timestamp(NOW.0 + expires));
    ClientCertificate { key, name, role: Role::Admin, expires, revoked }
}

fn keys_and_revocations_are_kept(site: &Site) {
    write(&site.open(), |tx| {
        let ring = || tx.keyring(&Default::default());
        let mut ids = Vec::new();
        for seed in 1..=3 {
            tx.retire_signing_keys(NOW)?;
            tx.add_signing_key(&[seed; 32])?;
            ids.push(ring()?.current(crate::model::Algorithm::EdDsa).unwrap().id.clone());
        }
        assert_eq!(tx.drop_keys_retired_before(Timestamp(NOW.0 + 1))?, 1);
        let ring = ring()?;
        assert_eq!(
            Vec::from_iter(ids.iter().map(|id| ring.get(id).is_some())),
            [false, true, true]
        );
        assert_eq!([tx.private_key_or("a", b"1")?, tx.private_key_or("a", b"2")?], [b"1"; 2]);

        tx.put_certificate(&certificate(9, Some(NOW)), NOW)?;
        tx.put_certificate(&certificate(5, None), NOW)?;
        assert_eq!(tx.certificates()?, [certificate(9, Some(NOW))]);
        tx.put_setting("job/é", b"")?;
        assert_eq!(tx.setting("job/é")?, Some(Vec::new()));
        Ok(())
    });
}

fn a_lease_ends_no_promise_to_another(site: &Site) {
    use LeaseState::*;
    write(&site.open(), |tx| {
        let forget = LeaseChange { lease: None, ..lease(1, Bound, 0, 0) };
        for (step, (change, is_taken)) in [
            (lease(1, Bound, 100, 0), true),
            (lease(2, Bound, 100, 0), false),
            (lease(2, Released, 0, 100), false),
            (forget, false),
            // Renewed at another replica, for a shorter time. Then comes the release from before.
            (lease(1, Bound, 50, 0), true),
            (lease(1, Released, 0, 100), false),
            (lease(1, Released, 0, 101), true),
            (lease(2, Bound, 100, 0), true),
            (lease(2, Declined, 600, 100), true),
            (lease(2, Bound, 100, 0), false),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(tx.merge_leases(&[change], NOW)?.is_empty(), is_taken, "step {step}");
        }
        let last = lease(3, Bound, 900, 0);
        assert!(tx.merge_leases(std::slice::from_ref(&last), Timestamp(NOW.0 + 600))?.is_empty());
        assert_eq!(tx.leases()?, Vec::from_iter(last.lease));
        Ok(())
    });
}

fn a_lock_has_one_holder(site: &Site) {
    let store = site.open();
    let take = |name: &str| block_on(store.try_lock(name.into())).unwrap();
    let first = take("a").unwrap();
    assert!(first.is_held() && take("a").is_none() && take("b").is_some());
    drop(first);
    assert!(take("a").is_some());
}

fn the_log_is_bounded_and_denials_and_links_push_out_no_change(site: &Site) {
    let store = site.open();
    let entry = |target, result| AuditEntry::new(Timestamp(0), "someone", "put", target, result);
    let fill = store.write(move |tx| {
        tx.add_audit(&entry("oldest", AuditResult::Done))?;
        tx.add_audit(&entry("older", AuditResult::Done))?;
        (0..MINOR_KEPT + 5)
            .try_for_each(|_| tx.add_audit(&entry("x", AuditResult::Denied)).map(drop))?;
        tx.add_audit(&AuditEntry {
            action: AuditEntry::SIGN_IN.into(),
            ..entry("x", AuditResult::Done)
        })?;
        // As if all the changes between had been made.
        let last = tx.add_audit(&entry("newer", AuditResult::Done))?;
        tx.execute("UPDATE audit SET number = ? WHERE id = ?", (CHANGES_KEPT, last))?;
        tx.add_audit(&entry("newest", AuditResult::Done))?;
        tx.audit(i64::MAX, u32::MAX)
    });
    let (denials, changes): (Vec<_>, Vec<_>) =
        block_on(fill).unwrap().into_iter().map(|(_, it)| it.target).partition(|it| it == "x");
    assert_eq!(denials.len() as i64, MINOR_KEPT);
    assert_eq!(changes, ["newest", "newer", "older"]);
}

fn old_rollouts_go_but_not_one_that_is_live_or_has_a_key(site: &Site) {
    let (ids, keyed) = write(&site.open(), |tx| {
        let settings = RolloutSettings {
            max_unavailable: 1,
            max_failures: 0,
            until: Stage::Ready,
            timeout: Default::default(),
            owner: String::new(),
            force: false,
        };
        let blank = Rollout::proposed(String::new(), settings, Default::default(), Vec::new(), NOW);
        for number in 0..i64::from(ROLLOUTS_KEPT) + 10 {
            tx.put_rollout(&Rollout {
                id: number.to_string(),
                key: if number == 1 { "key" } else { "" }.into(),
                state: if number == 0 { RolloutState::Paused } else { RolloutState::Succeeded },
                created: Timestamp(number),
                ..blank.clone()
            })?;
        }
        Ok((
            tx.rollout_ids(false, u32::MAX)?,
            [tx.rollout_with_key("key")?, tx.rollout_with_key("")?],
        ))
    });
    assert_eq!(ids[ROLLOUTS_KEPT as usize - 1..], ["10", "1", "0"]);
    assert_eq!(keyed.map(|found| found.map(|rollout| rollout.id)), [Some("1".into()), None]);
}

fn every_table_comes_through_a_copy(site: &Site) {
    let (store, elsewhere) = (site.open(), Site::embedded().unwrap());
    let source = elsewhere.open();
    let forgotten = write(&source, |tx| {
        tx.add_signing_key(&[1; 32])?;
        tx.put_private_key("a", b"private")?;
        tx.put_setting("a", b"\0")?;
        let row = save(tx, "one", 1, |_| ())?;
        tx.execute("INSERT INTO boots VALUES ('a', ?, 7, '{}')", [row])?;
        tx.put_facts(row, &Default::default())?;
        tx.execute("INSERT INTO operations VALUES ('live', ?, 7, 8, 'batch', '{}')", [row])?;
        tx.execute("INSERT INTO operations VALUES ('ended', ?, 6, NULL, NULL, '{}')", [row])?;
        tx.execute("INSERT INTO rollouts VALUES ('a', 6, 'key', 1, 0, '{}')", ())?;
        tx.add_events(&Vec::from_iter((0..2500).map(|at| event(&(at % 9).to_string(), at))))?;
        tx.put_leases(&[lease(1, LeaseState::Bound, 1, 0)])?;
        (0..1500)
            .try_for_each(|it| tx.put_hardware(&(it / 7).to_string(), &it.to_string(), "x"))?;
        tx.execute("INSERT INTO secrets VALUES ('a', 'b', 'c', ?, '', 1)", [&b"\0"[..]])?;
        tx.put_certificate(&certificate(1, None), NOW)?;
        tx.add_audit(&AuditEntry::new(NOW, "a", "b", "c", AuditResult::Done))?;
        let key = SealingKey::derive(b"key").unwrap();
        tx.reseal(&key, &key)?;
        let forgotten = save(tx, "two", 2, |_| ())?;
        tx.delete_record(forgotten).map(|()| forgotten)
    });
    let from = source.clone();
    write(&store, move |tx| from.read(|from| tx.copy_state(from)));
    let back = StateDir::lock(&elsewhere.dir.path().join("back")).unwrap();
    store.read(|tx| tx.export(&back.path().join(DATABASE))).unwrap();
    let back = Store::open(back).unwrap();

    let names = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('catalog', 'last_good', 'sqlite_sequence')";
    for table in source.read(|tx| tx.rows(names, (), |row| row.get::<String>(0))).unwrap() {
        let (_, key, width) = TABLES.into_iter().find(|it| it.0 == table).expect(&table);
        let sql = format!("SELECT * FROM {table} ORDER BY {key}");
        let whole = |row: &tx::Row<'_>| (0..width).map(|at| row.get(at)).collect();
        let [before, after]: [Vec<Vec<rusqlite::types::Value>>; 2] =
            [&source, &back].map(|it| it.read(|tx| tx.rows(&sql, (), whole)).unwrap());
        assert!(!before.is_empty() && before == after, "{table}");
    }
    for store in [store, back] {
        assert!(write(&store, |tx| save(tx, "three", 3, |_| ())) > forgotten);
    }
}
