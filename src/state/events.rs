//! Timelines.

use serde_json::json;

use super::{Result, Tx};
use crate::model::{Event, Outcome, Stage, Timestamp};

/// About ten boots of each of 10,000 machines.
const MAX_EVENTS: i64 = 1_000_000;
/// So that one machine in a loop does not push out the others.
const MAX_EACH: u32 = 2000;
/// Counting a machine's events is slow, so it is done at one event in this many.
const TRIM_ODDS: u32 = 32;

impl Tx<'_> {
    pub fn add_events(&self, events: &[Event]) -> Result<()> {
        for Event { at, machine, stage, mark, outcome, detail } in events {
            let sql = "INSERT INTO events (at, machine, stage, mark, outcome, detail) VALUES (?, ?, ?, ?, ?, ?)";
            self.execute(
                sql,
                (at.0, machine, stage.name(), json!(mark).as_str(), outcome.name(), detail),
            )?;
            if fastrand::u32(..TRIM_ODDS) == 0 {
                let sql = "DELETE FROM events WHERE machine = ?1 AND id <= \
                           (SELECT id FROM events WHERE machine = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
                self.execute(sql, (machine, MAX_EACH))?;
            }
        }
        let sql = "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?";
        self.execute(sql, [MAX_EVENTS]).map(drop)
    }

    /// A machine's latest events, oldest first.
    pub fn events(&self, machine: &str, limit: u32) -> Result<Vec<Event>> {
        let sql = "SELECT at, stage, outcome, detail, mark FROM events WHERE machine = ? \
                   ORDER BY id DESC LIMIT ?";
        let rows = self.rows(sql, (machine, limit), |row| {
            let (at, detail) = (Timestamp(row.get(0)?), row.get(3)?);
            let stage = Stage::from_name(&row.get::<_, String>(1)?);
            let outcome = Outcome::from_name(&row.get::<_, String>(2)?);
            let mark = serde_json::from_value(json!(row.get::<_, Option<String>>(4)?)).ok();
            let event = |(stage, outcome)| Event {
                at,
                machine: machine.into(),
                stage,
                mark,
                outcome,
                detail,
            };
            Ok(stage.zip(outcome).map(event))
        })?;
        Ok(rows.into_iter().flatten().rev().collect())
    }

    pub fn latest_event_time(&self) -> Result<Option<Timestamp>> {
        self.row("SELECT at FROM events ORDER BY id DESC LIMIT 1", [], |row| {
            row.get(0).map(Timestamp)
        })
    }
}
