//! Which machines the state knows of, a page at a time.

use super::{Result, Tx};

impl Tx<'_> {
    /// How many machines are in each stage of their lifecycle.
    pub fn lifecycles(&self) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT lifecycle, count(*) FROM machines GROUP BY lifecycle";
        self.rows(sql, (), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The first MAC of each record, in order.
    pub fn first_macs(&self, after: &str, limit: u32) -> Result<Vec<String>> {
        let sql = "SELECT mac FROM macs JOIN machines ON id = machine \
                   WHERE mac > ? AND mac = first_mac ORDER BY mac LIMIT ?";
        self.rows(sql, (after, limit), |row| row.get(0))
    }

    /// In order. It steps from name to name in the index, where DISTINCT would read every event.
    pub fn names_with_events(&self, after: &str, limit: u32) -> Result<Vec<String>> {
        let sql = "WITH RECURSIVE names (name) AS ( \
                       SELECT min(machine) FROM events WHERE machine > ? UNION ALL \
                       SELECT (SELECT min(machine) FROM events WHERE machine > name) FROM names \
                       WHERE name IS NOT NULL) \
                   SELECT name FROM names WHERE name IS NOT NULL LIMIT ?";
        self.rows(sql, (after, limit), |row| row.get(0))
    }
}
