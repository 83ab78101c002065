//! Two stores on one database.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::*;
use crate::boot::Lifecycle;

fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

fn count(tx: &Tx<'_>) -> Result<usize> {
    let count = tx.setting("count")?.unwrap_or_default().len() + 1;
    tx.put_setting("count", &vec![0; count]).map(|()| count)
}

#[test]
fn writes_take_turns_across_replicas() {
    let Some(site) = Site::shared() else { return };
    let stores = ["a", "b", "c"].map(|name| site.open_as(name));
    let writes: Vec<_> = stores.iter().cycle().take(600).map(|it| it.write(count)).collect();
    let mut counts: Vec<_> = writes.into_iter().map(|it| block_on(it).unwrap()).collect();
    counts.sort();
    assert_eq!(counts, Vec::from_iter(1..=600));
}

#[test]
fn a_replica_that_freezes_in_a_write_loses_it_and_frees_the_others() {
    let Some(site) = Site::shared() else { return };
    let [frozen, other] = ["a", "b"].map(|name| site.open_as(name));
    let ((entered, has_entered), (thaw, is_thawed)) =
        (std::sync::mpsc::channel(), std::sync::mpsc::channel());
    let late = frozen.write(move |tx| {
        count(tx)?;
        entered.send(()).unwrap();
        is_thawed.recv().map_err(|_| StateError::Overloaded)
    });
    has_entered.recv().unwrap();
    until("the other's write", || {
        block_on(other.write(count)).inspect(|it| assert_eq!(*it, 1)).is_ok()
    });
    thaw.send(()).unwrap();
    assert!(matches!(block_on(late), Err(StateError::Away(_))));
    until("it to recover", || {
        block_on(frozen.write(count)).inspect(|it| assert_eq!(*it, 2)).is_ok()
    });
}

#[test]
fn a_lock_ends_with_its_holder_or_its_connection() {
    let Some(mut site) = Site::shared() else { return };
    let [a, b] = ["a", "b"].map(|name| site.open_as(name));
    let take = |store: &Store| block_on(store.try_lock("bmc".into())).ok().flatten();
    let first = take(&a).unwrap();
    assert!(take(&b).is_none());
    drop(first);
    let mut second = None;
    until("the lock", || second.insert(take(&b)).is_some());
    let second = second.flatten().unwrap();

    let postgres = site.postgres.as_mut().unwrap();
    postgres.crash();
    until("the loss to show", || !second.is_held());
    postgres.start();
    until("the lock to be free", || take(&a).is_some());
    assert!(!second.is_held());
}

#[test]
fn only_what_was_committed_is_news_and_it_keeps_the_copy_current() {
    let Some(site) = Site::shared() else { return };
    let [a, b] = ["a", "b"].map(|name| site.open_as(name));
    let undone =
        a.write(|tx| tx.put_hardware("one", "uuid", "x").and(Err::<(), _>(StateError::Overloaded)));
    let row = write(&a, |tx| save(tx, "one", 1, |it| it.lifecycle = Lifecycle::Installed));
    assert!(block_on(undone).is_err());
    let (database, copy) = (b.shared().unwrap(), b.last_known().unwrap());
    for (revision, lifecycle) in [(1, Lifecycle::Installed), (2, Lifecycle::Discovered)] {
        assert_eq!(
            block_on(database.notifications()),
            [ChangeNotification::Machine(row), ChangeNotification::Revision(revision)]
        );
        copy.handle_notification(database, &ChangeNotification::Machine(row)).unwrap();
        assert_eq!(copy.read(|tx| record_of(tx, "one", 1)).unwrap().machine().lifecycle, lifecycle);
        write(&a, move |tx| tx.delete_record(row));
    }
}

#[test]
fn a_commit_waits_for_the_disk_whatever_the_server_prefers() {
    let Some(site) = Site::shared() else { return };
    site.postgres
        .iter()
        .for_each(|it| _ = it.sql("ALTER ROLE rackboot SET synchronous_commit = off"));
    let setting = |tx: &Tx<'_>| {
        tx.row("SELECT current_setting('synchronous_commit')", (), |it| it.get::<String>(0))
    };
    assert_eq!(write(&site.open(), setting).unwrap(), "on");
}

#[test]
fn tables_of_a_newer_release_are_left_alone() {
    let Some(site) = Site::shared() else { return };
    let (store, postgres) = (site.open(), site.postgres.as_ref().unwrap());
    postgres.sql("UPDATE rackboot_schema SET version = 99");
    assert!(block_on(store.write(count)).is_err());
    until("it to stop reading them", || store.shared().unwrap().is_away());
    let refusal = Database::connect(postgres.url().parse().unwrap()).err().unwrap().to_string();
    assert!(refusal.contains("version 99") && postgres.sql("SELECT count(*) FROM settings") == "1");
    assert_eq!(postgres.sql("SELECT version FROM rackboot_schema"), "99");
}
