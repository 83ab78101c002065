//! The latest entries of the event log, judged and put into words.

use std::time::Duration;

use super::{
    Ipmi, names,
    sdr::Record,
    sel::{Entry, Event},
    severity,
    supermicro::Supermicro,
};
use crate::bmc::{Cause, LogEvent, Severity, findings::MOST_EVENTS};

/// A time below it counts from the BMC's start, since its clock was not set.
const SET: u32 = 0x2000_0000;
/// A clock may be put back this far, as to another zone.
const DAY: u32 = 86_400;

/// `None` if the clock has been set or lost since.
fn age(entry: &Entry, now: u32) -> Option<Duration> {
    let slack = if now < SET { 60 } else { DAY };
    let time = entry.time().filter(|time| (*time < SET) == (now < SET))?;
    (time <= now.saturating_add(slack))
        .then(|| Duration::from_secs(now.saturating_sub(time).into()))
}

impl Ipmi {
    /// Those up to the age of `since`, oldest first. `records` give their sensors' names.
    pub async fn recent_events(
        &mut self,
        since: Duration,
        records: &[Record],
    ) -> Result<Vec<LogEvent>, Cause> {
        let count = match self.event_log_info().await {
            Ok(info) if info.entries > 0 => usize::from(info.entries),
            Ok(_) | Err(Cause::Refused { code: 0xc1, .. }) => return Ok(Vec::new()),
            Err(cause) => return Err(cause),
        };
        let now = self.clock().await?;
        let is_old = |entry: &Entry| age(entry, now).is_some_and(|age| age > since);
        let entries = self.latest_entries(count.min(MOST_EVENTS), is_old).await?;
        // One with no usable time is no older than the one before it.
        let dated = entries.iter().scan(None, |before, entry| {
            *before = age(entry, now).or(*before);
            Some(before.filter(|age| *age <= since).map(|age| (entry, age)))
        });
        let recent = Vec::from_iter(dated.flatten());
        let recent = &recent[recent.len().saturating_sub(MOST_EVENTS)..];
        let board = if recent.is_empty() { None } else { self.supermicro().await? };
        let judged = recent.iter().enumerate().map(|(at, &(entry, age))| {
            let Some(event) = entry.event() else {
                let (severity, message) = match entry.panic_text() {
                    Some(text) => (Severity::Critical, format!("Linux kernel panic: {text}")),
                    None => {
                        (Severity::Ok, format!("A vendor's record of type {:#04x}", entry.kind()))
                    }
                };
                return LogEvent { severity, age, message };
            };
            let mut later = recent[at + 1..].iter().filter_map(|(entry, _)| entry.event());
            let is_over = later.any(|it| !it.is_asserted && state(&it) == state(&event));
            let severity =
                match severity::of_state(event.sensor_type, event.event_type, state(&event).3) {
                    _ if !event.is_asserted => Severity::Ok,
                    severity if is_over => severity.min(Severity::Warning),
                    severity => severity,
                };
            LogEvent { severity, age, message: message(&event, records, board) }
        });
        Ok(judged.collect())
    }
}

/// Which state of which sensor it is about.
fn state(event: &Event) -> (u16, u8, u8, u8) {
    (event.generator, event.sensor_type, event.sensor_number, event.data[0] & 0x0f)
}

fn message(event: &Event, records: &[Record], board: Option<Supermicro>) -> String {
    let kind = || names::sensor_type(event.sensor_type).to_owned();
    let part = event.sensor(records).map_or_else(kind, Record::name);
    let what = event.description(board);
    let end = if event.is_asserted { "" } else { ", now over" };
    format!("{part}: {}{end}", what.trim_end_matches(" ()").trim_end())
}
