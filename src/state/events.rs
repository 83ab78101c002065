//! Timelines.

use std::ops::Range;

use serde_json::json;

use super::{Result, Tx};
use crate::model::{Event, MacAddr, Outcome, Stage, Timestamp};

/// The ids of each pool, and how many events it keeps: declared machines', which is about ten boots of
/// each of 10,000; and the others', apart, so that made-up MACs push out no real history.
const POOLS: [(Range<i64>, i64); 2] = [(0..1 << 62, 1_000_000), (1 << 62..i64::MAX, 200_000)];
/// So that one machine in a loop does not push out the others.
const MAX_EACH: u32 = 2000;
/// Counting a machine's events is slow, so it is done at one event in this many.
const TRIM_ODDS: u32 = 32;

impl Tx<'_> {
    pub fn add_events(&self, events: &[Event]) -> Result<()> {
        let (strays, declared): (Vec<_>, Vec<_>) =
            events.iter().partition(|it| it.machine.parse::<MacAddr>().is_ok());
        for ((ids, kept), events) in
            POOLS.into_iter().zip([declared, strays]).filter(|it| !it.1.is_empty())
        {
            let sql = "SELECT id FROM events WHERE id >= ? AND id < ? ORDER BY id DESC LIMIT 1";
            let mut id =
                self.row(sql, [ids.start, ids.end], |row| row.get(0))?.unwrap_or(ids.start);
            for event in events {
                id += 1;
                self.add_event(id, event)?;
            }
            self.execute("DELETE FROM events WHERE id >= ? AND id <= ?", [ids.start, id - kept])?;
        }
        Ok(())
    }

    fn add_event(&self, id: i64, event: &Event) -> Result<()> {
        let Event { at, machine, stage, mark, outcome, detail } = event;
        let sql = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)";
        self.execute(
            sql,
            (id, at.0, machine, stage.name(), json!(mark).as_str(), outcome.name(), detail),
        )?;
        if fastrand::u32(..TRIM_ODDS) == 0 {
            let sql = "DELETE FROM events WHERE machine = ?1 AND id <= \
                       (SELECT id FROM events WHERE machine = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
            self.execute(sql, (machine, MAX_EACH))?;
        }
        Ok(())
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
