//! What is wrong with a machine now, and what its logs say.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    client::Client,
    json::{clip, list},
};
use crate::bmc::{Cause, Health, LogEvent, Severity, findings::MOST_EVENTS};

/// The ids that vendors give the log of the hardware's events. The others record logins and jobs.
const LOGS: [&str; 6] = ["sel", "iml", "eventlog", "log1", "healtheventlog", "platformlog"];
const MOST_PAGES: usize = 100;

fn severity(word: &Value) -> Severity {
    match word.as_str() {
        Some("Critical") => Severity::Critical,
        Some("Warning") => Severity::Warning,
        _ => Severity::Ok,
    }
}

fn is_fitted(part: &&Value) -> bool {
    part["Status"].is_object() && part["Status"]["State"] != "Absent"
}

/// Notes a part's fault, and returns how bad it is.
fn judge(health: &mut Health, part: &Value) -> Severity {
    let severity = severity(&part["Status"]["Health"]);
    let names = ["DeviceLocator", "Name", "FanName", "Id"];
    let name = names.iter().find_map(|key| part[key].as_str()).unwrap_or("A part");
    let readings = [
        ("ReadingCelsius", "degrees C"),
        ("ReadingVolts", "Volts"),
        ("Reading", part["ReadingUnits"].as_str().unwrap_or_default()),
    ];
    let reading = readings.iter().find_map(|(key, unit)| {
        Some(format!("{} {}", part[key].as_f64()?, clip(unit)).trim_end().to_owned() + ", ")
    });
    let detail = format!("{}its health is {}", reading.unwrap_or_default(), severity.name());
    health.note(severity, clip(name), detail);
    severity
}

pub async fn parts(client: &Client, system: &Value) -> Result<Health, Cause> {
    let mut health = Health::default();
    let chassis = client.follow(&system["Links"]["Chassis"][0]).await?;
    let thermal = client.follow(&chassis["Thermal"]).await?;
    let power = client.follow(&chassis["Power"]).await?;
    let mut sensors =
        [&thermal["Temperatures"], &thermal["Fans"], &power["Voltages"]].map(list).concat();
    let mut supplies = list(&power["PowerSupplies"]).to_vec();
    // Recent services have these in place of the two above.
    if sensors.is_empty() {
        sensors = client.members(&chassis["Sensors"]).await?;
        let cooling = client.follow(&chassis["ThermalSubsystem"]).await?;
        sensors.extend(client.members(&cooling["Fans"]).await?);
    }
    if supplies.is_empty() {
        let subsystem = client.follow(&chassis["PowerSubsystem"]).await?;
        supplies = client.members(&subsystem["PowerSupplies"]).await?;
    }
    for sensor in sensors.iter().filter(is_fitted) {
        health.sensors += 1;
        judge(&mut health, sensor);
    }
    for supply in supplies.iter().filter(is_fitted) {
        let severity = judge(&mut health, supply);
        health.count_supply(severity);
    }
    let status = &system["Status"];
    let whole = severity(&status["Health"]).max(severity(&status["HealthRollup"]));
    // These take a request for each part, so they are read only to name one that has failed.
    for (kind, summary) in [("Memory", "MemorySummary"), ("Processors", "ProcessorSummary")] {
        let status = &system[summary]["Status"];
        let summary = severity(&status["Health"]).max(severity(&status["HealthRollup"]));
        if whole.max(summary) > Severity::Ok {
            let parts = client.members(&system[kind]).await?;
            let worst = parts.iter().filter(is_fitted).map(|part| judge(&mut health, part)).max();
            if worst < Some(summary) {
                health.note(summary, kind, format!("its health is {}", summary.name()));
            }
        }
    }
    if health.severity() < whole {
        health.note(
            whole,
            "System",
            format!("its health is {}; see the BMC's own page", whole.name()),
        );
    }
    Ok(health)
}

fn seconds(time: &Value) -> Option<i64> {
    time.as_str()?.parse().ok().map(jiff::Timestamp::as_second)
}

/// Those up to the age of `since`, oldest first.
pub async fn recent_events(
    client: &Client,
    system: &Value,
    since: Duration,
) -> Result<Vec<LogEvent>, Cause> {
    let manager = client.follow(&system["Links"]["ManagedBy"][0]).await?;
    let mut logs = client.members(&system["LogServices"]).await?;
    logs.extend(client.members(&manager["LogServices"]).await?);
    let rank = |log: &Value| {
        LOGS.iter().position(|id| log["Id"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(id)))
    };
    // Where there are several, they tell of the same events.
    let Some(log) = logs.iter().filter(|log| rank(log).is_some()).min_by_key(|log| rank(log))
    else {
        return Ok(Vec::new());
    };
    let now = seconds(&log["DateTime"]).or(seconds(&manager["DateTime"]));
    let now = now.unwrap_or_else(|| jiff::Timestamp::now().as_second());
    let (mut events, mut next) = (Vec::new(), log["Entries"].clone());
    for _ in 0..MOST_PAGES {
        let page = client.follow(&next).await?;
        let entries = match list(&page["Members"]) {
            [first, ..] if first["Created"].is_null() => {
                client.follow_all(&page["Members"]).await?
            }
            entries => entries.to_vec(),
        };
        events.extend(entries.iter().filter_map(|entry| {
            let age = Duration::from_secs((now - seconds(&entry["Created"])?).max(0) as u64);
            let message = clip(entry["Message"].as_str().unwrap_or_default()).into();
            let is_over = entry["Resolved"] == true || entry["EntryCode"] == "Deassert";
            let severity = if is_over { Severity::Ok } else { severity(&entry["Severity"]) };
            (age <= since).then_some(LogEvent { severity, age, message })
        }));
        events.sort_by_key(|event| std::cmp::Reverse(event.age));
        events.drain(..events.len().saturating_sub(MOST_EVENTS));
        let Some(path) = page["Members@odata.nextLink"].as_str() else { break };
        next = json!({"@odata.id": path});
    }
    Ok(events)
}
