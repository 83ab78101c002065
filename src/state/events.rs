//! Timelines.

use std::ops::Range;

use serde_json::json;

use super::{
    ChangeNotification, Result, Tx,
    tx::{Db, Row},
};
use crate::model::{Event, MacAddr, Outcome, Stage, Timestamp};

/// The ids of each pool, and how many events it keeps: declared machines', which is about ten boots of
/// each of 10,000; and the others', apart, so that made-up MACs push out no real history.
const POOLS: [(Range<i64>, i64); 2] = [(0..1 << 62, 1_000_000), (1 << 62..i64::MAX, 200_000)];
/// So that one machine in a loop does not push out the others.
const MAX_EACH: u32 = 2000;
/// Counting a machine's events is slow, so it is done at one event in this many.
const TRIM_ODDS: u32 = 32;
/// The most that a replica catches up on at once.
const FOLLOWED: i64 = 100_000;

/// The last id seen in each pool.
#[derive(Clone, Copy, Default)]
pub struct EventCursor([i64; 2]);

/// `None` for one that a newer release wrote, and this one cannot name.
fn event(row: &Row<'_>) -> Result<Option<Event>> {
    let (at, machine, detail) = (Timestamp(row.get(1)?), row.get(2)?, row.get(6)?);
    let template = row.get(8)?;
    let stage = Stage::from_name(&row.get::<String>(3)?);
    let mark = serde_json::from_value(json!(row.get::<Option<String>>(4)?)).ok();
    let outcome = Outcome::from_name(&row.get::<String>(5)?);
    Ok(stage.zip(outcome).map(|(stage, outcome)| Event {
        at,
        machine,
        stage,
        mark,
        outcome,
        detail,
        template,
    }))
}

impl Tx<'_> {
    pub fn add_events(&self, events: &[Event]) -> Result<()> {
        let (undeclared, declared): (Vec<_>, Vec<_>) =
            events.iter().partition(|it| it.machine.parse::<MacAddr>().is_ok());
        for ((ids, kept), events) in
            POOLS.into_iter().zip([declared, undeclared]).filter(|it| !it.1.is_empty())
        {
            let last = self.last_event(&ids)?;
            let rows = (last + 1..).zip(&events).map(|(id, event)| {
                let Event { at, machine, stage, mark, outcome, detail, template } = event;
                let mark = json!(mark).as_str().map(String::from);
                (
                    id,
                    at.0,
                    machine,
                    stage.name(),
                    mark,
                    outcome.name(),
                    detail,
                    self.replica(),
                    template,
                )
            });
            self.execute_each("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)?;
            let sql = "DELETE FROM events WHERE machine = ?1 AND id <= \
                       (SELECT id FROM events WHERE machine = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
            let sampled = events.iter().filter(|_| fastrand::u32(..TRIM_ODDS) == 0);
            self.execute_each(sql, sampled.map(|event| (&event.machine, MAX_EACH)))?;
            let dropped = [ids.start, last + events.len() as i64 - kept];
            self.execute("DELETE FROM events WHERE id >= ? AND id <= ?", dropped)?;
            self.announce(ChangeNotification::Events);
        }
        Ok(())
    }

    fn replica(&self) -> Option<i64> {
        match self.db {
            Db::Embedded(_) => None,
            Db::Shared(db) => Some(db.replica()),
        }
    }

    fn last_event(&self, ids: &Range<i64>) -> Result<i64> {
        let sql = "SELECT id FROM events WHERE id >= ? AND id < ? ORDER BY id DESC LIMIT 1";
        Ok(self.row(sql, [ids.start, ids.end], |row| row.get(0))?.unwrap_or(ids.start))
    }

    /// A machine's latest events, oldest first.
    pub fn events(&self, machine: &str, limit: u32) -> Result<Vec<Event>> {
        let sql = "SELECT * FROM events WHERE machine = ? ORDER BY id DESC LIMIT ?";
        let mut events: Vec<_> =
            self.rows(sql, (machine, limit), event)?.into_iter().flatten().rev().collect();
        // Each replica writes its own behind.
        if self.is_shared() {
            events.sort_by_key(|event| event.at);
        }
        Ok(events)
    }

    /// The place after the last event.
    pub fn event_cursor(&self) -> Result<EventCursor> {
        Ok(EventCursor([self.last_event(&POOLS[0].0)?, self.last_event(&POOLS[1].0)?]))
    }

    /// The latest of what other replicas added after a cursor, and the cursor after that.
    pub fn events_of_others(&self, after: EventCursor) -> Result<(Vec<Event>, EventCursor)> {
        let (end, mut events) = (self.event_cursor()?, Vec::new());
        let sql = "SELECT * FROM events WHERE id > ? AND id <= ? AND replica != ? ORDER BY id";
        for (after, end) in after.0.into_iter().zip(end.0).filter(|(after, end)| after < end) {
            let range = (after.max(end - FOLLOWED), end, self.replica());
            events.extend(self.rows(sql, range, event)?.into_iter().flatten());
        }
        Ok((events, end))
    }

    pub fn latest_event_time(&self) -> Result<Option<Timestamp>> {
        self.row("SELECT at FROM events ORDER BY id DESC LIMIT 1", (), |row| {
            row.get(0).map(Timestamp)
        })
    }
}
