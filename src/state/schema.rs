//! Schema versions. A released migration never changes: add another.

use rusqlite::Connection;

use super::{Result, StateError};

/// Entry N takes the database from version N to N + 1.
const MIGRATIONS: &[&str] = &[concat!(
    include_str!("schema/core.sql"),
    include_str!("schema/access.sql"),
    include_str!("schema/leases.sql"),
    include_str!("schema/identity.sql"),
    include_str!("schema/allocations.sql")
)];

/// Finds damage to the tables that decide what a machine boots. The error completes "the file …".
pub fn examine(db: &Connection, was_used: bool) -> std::result::Result<(), String> {
    let damaged = |cause: &dyn std::fmt::Display| format!("is damaged ({cause})");
    let version: i64 =
        db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(|it| damaged(&it))?;
    if version == 0 && was_used {
        return Err("is missing or empty".into());
    }
    // Another version may have other tables.
    for table in ["machines", "macs", "leases", "settings", "signing_keys"]
        .iter()
        .filter(|_| version == MIGRATIONS.len() as i64)
    {
        let verdict = db
            .query_row(&format!("PRAGMA quick_check({table})"), [], |row| row.get::<_, String>(0));
        match verdict.map_err(|it| damaged(&it))?.as_str() {
            "ok" => {}
            _ => return Err(damaged(&format_args!("in the table {table}"))),
        }
    }
    Ok(())
}

pub fn migrate(db: &mut Connection) -> Result<()> {
    run(db, MIGRATIONS)
}

fn run(db: &mut Connection, migrations: &[&str]) -> Result<()> {
    let found: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = migrations.len() as i64;
    if !(0..=known).contains(&found) {
        return Err(StateError::TooNew { found, known });
    }
    for (version, sql) in (1..).zip(migrations).filter(|(version, _)| *version > found) {
        let step = db.transaction()?;
        step.execute_batch(sql)?;
        step.pragma_update(None, "user_version", version)?;
        step.commit()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "CREATE TABLE t (a); INSERT INTO t VALUES (1);";

    fn rows(db: &Connection) -> i64 {
        db.query_row("SELECT count(*) FROM t", [], |row| row.get(0)).unwrap()
    }

    #[test]
    fn each_migration_runs_once_and_wholly_or_not_at_all() {
        let mut db = Connection::open_in_memory().unwrap();
        run(&mut db, &[ONE]).unwrap();
        assert!(run(&mut db, &[ONE, "INSERT INTO t VALUES (2); nonsense"]).is_err());
        assert_eq!(rows(&db), 1);
        for _ in 0..2 {
            run(&mut db, &[ONE, "INSERT INTO t VALUES (2)"]).unwrap();
            assert_eq!(rows(&db), 2);
        }
    }

    #[test]
    fn newer_state_is_refused() {
        let mut db = Connection::open_in_memory().unwrap();
        run(&mut db, &[ONE, ""]).unwrap();
        assert!(matches!(run(&mut db, &[ONE]), Err(StateError::TooNew { found: 2, known: 1 })));
    }
}
