//! Copying all of the state from one engine to the other.

use std::path::Path;

use rusqlite::types::Value;

use super::{
    Result, StateError, Tx, directory::private_file, embedded, postgres::INSTALLATION, schema,
    sealing::SEALED,
};

/// In an order that keeps references whole, each with its primary key and its number of columns.
/// `catalog` and `last_good` each belong to one engine.
pub(super) const TABLES: [(&str, &str, usize); 15] = [
    ("settings", "name", 2),
    ("private_keys", "name", 2),
    ("signing_keys", "id", 3),
    ("machines", "id", 10),
    ("macs", "mac", 2),
    ("boots", "id", 4),
    ("facts", "machine", 2),
    ("operations", "id", 6),
    ("rollouts", "id", 6),
    ("events", "id", 9),
    ("leases", "address", 6),
    ("hardware", "machine, label", 3),
    ("secrets", "scope, owner, name", 6),
    ("certificates", "key", 5),
    ("audit", "id", 9),
];
/// Their ids are never used twice. An agent's credential names its machine by one.
const COUNTED: [&str; 2] = ["machines", "audit"];
const PAGE: usize = 1000;

/// Some rows of a table, as they are stored.
pub(super) struct Rows {
    table: &'static str,
    filter: &'static str,
    values: Vec<Value>,
    pub rows: Vec<Vec<Value>>,
}

impl Rows {
    /// `values` are the parameters of `filter`.
    pub fn read(
        tx: &Tx<'_>,
        table: &'static str,
        filter: &'static str,
        values: Vec<Value>,
    ) -> Result<Self> {
        let sql = format!("SELECT * FROM {table} WHERE {filter}");
        let rows =
            tx.rows(&sql, values.clone(), |row| (0..row.width()).map(|at| row.get(at)).collect())?;
        Ok(Self { table, filter, values, rows })
    }

    pub fn read_whole(
        tx: &Tx<'_>,
        tables: impl IntoIterator<Item = &'static str>,
    ) -> Result<Vec<Self>> {
        tables.into_iter().map(|table| Self::read(tx, table, "true", Vec::new())).collect()
    }

    /// Puts them in place of those that the same filter finds in an embedded database.
    pub fn replace_in(&self, tx: &Tx<'_>) -> Result<()> {
        tx.execute(
            &format!("DELETE FROM {} WHERE {}", self.table, self.filter),
            self.values.clone(),
        )?;
        self.add_to(tx)
    }

    pub fn add_to(&self, tx: &Tx<'_>) -> Result<()> {
        let Some(first) = self.rows.first() else { return Ok(()) };
        let marks = vec!["?"; first.len()].join(", ");
        let sql = format!("INSERT OR REPLACE INTO {} VALUES ({marks})", self.table);
        tx.execute_each(&sql, self.rows.iter().cloned()).map(drop)
    }
}

impl Tx<'_> {
    /// This state must be empty, and the keys of the other sealed.
    pub fn copy_state(&self, from: &Tx<'_>) -> Result<()> {
        for (table, key, columns) in TABLES {
            let marks = |count| vec!["?"; count].join(", ");
            let width = key.split(',').count();
            let insert = format!("INSERT INTO {table} VALUES ({})", marks(columns));
            let mut after = Vec::new();
            loop {
                let rest = format!("WHERE ({key}) > ({})", marks(width));
                let rest = if after.is_empty() { "" } else { &rest };
                let select = format!("SELECT * FROM {table} {rest} ORDER BY {key} LIMIT {PAGE}");
                let page: Vec<Vec<Value>> =
                    from.rows(&select, after, |row| (0..columns).map(|at| row.get(at)).collect())?;
                let Some(last) = page.last() else { break };
                after = last[..width].to_vec();
                self.execute_each(&insert, page)?;
            }
        }
        COUNTED.iter().try_for_each(|table| self.count_from(table, from.last_id(table)?))
    }

    pub(super) fn last_id(&self, table: &str) -> Result<i64> {
        let sql = match self.is_shared() {
            true => "SELECT pg_sequence_last_value(pg_get_serial_sequence(?, 'id'))",
            false => "SELECT seq FROM sqlite_sequence WHERE name = ?",
        };
        Ok(self.row(sql, [table], |row| row.get::<Option<i64>>(0))?.flatten().unwrap_or(0))
    }

    pub(super) fn count_from(&self, table: &str, last: i64) -> Result<()> {
        if self.is_shared() {
            let sql = "SELECT setval(pg_get_serial_sequence(?, 'id'), ?)";
            return self.execute(sql, (table, last.max(1))).map(drop);
        }
        self.execute("DELETE FROM sqlite_sequence WHERE name = ?", [table])?;
        self.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last)).map(drop)
    }

    /// Writes this state as an embedded database. `to` must be absent or empty.
    pub fn export(&self, to: &Path) -> Result<()> {
        private_file(to).map_err(|cause| StateError::Database(cause.to_string()))?;
        let mut db = embedded::connect(to)?;
        schema::migrate(&mut db)?;
        embedded::write(&mut db, |copy| {
            copy.copy_state(self)?;
            copy.put_setting(SEALED, b"")?;
            copy.delete_setting(INSTALLATION).map(drop)
        })
    }
}
