//! Timelines.

use super::{Result, Tx};
use crate::model::{Event, Outcome, Stage, Timestamp};

/// About ten boots of each of 10,000 machines.
const MAX_EVENTS: i64 = 1_000_000;

impl Tx<'_> {
    pub fn add_events(&self, events: &[Event]) -> Result<()> {
        for Event { at, machine, stage, outcome, detail } in events {
            let sql =
                "INSERT INTO events (at, machine, stage, outcome, detail) VALUES (?, ?, ?, ?, ?)";
            self.execute(sql, (at.0, machine, stage.name(), outcome.name(), detail))?;
        }
        let sql = "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?";
        self.execute(sql, [MAX_EVENTS]).map(drop)
    }

    /// A machine's latest events, oldest first.
    pub fn events(&self, machine: &str, limit: u32) -> Result<Vec<Event>> {
        let sql = "SELECT at, stage, outcome, detail FROM events WHERE machine = ? \
                   ORDER BY id DESC LIMIT ?";
        let rows = self.rows(sql, (machine, limit), |row| {
            let (at, detail) = (Timestamp(row.get(0)?), row.get(3)?);
            let stage = Stage::from_name(&row.get::<_, String>(1)?);
            let outcome = Outcome::from_name(&row.get::<_, String>(2)?);
            let event =
                |(stage, outcome)| Event { at, machine: machine.into(), stage, outcome, detail };
            Ok(stage.zip(outcome).map(event))
        })?;
        Ok(rows.into_iter().flatten().rev().collect())
    }
}
