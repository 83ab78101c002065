//! `machine timeline`.

use std::{
    io::{self, Write},
    time::Duration,
};

use serde_json::json;
use tokio::time::timeout;

use super::{Output, output};
use crate::client::{
    Client,
    v1::{Diagnosis, Event, GetTimelineRequest, Step, WatchTimelineRequest},
};

/// How long a follower hears nothing before it asks for a diagnosis.
const QUIET: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rackboot machine timeline node1 --follow")]
pub struct Timeline {
    #[arg(value_name = "MAC|NAME")]
    name: String,
    /// Keep showing events as they happen, and a diagnosis when the boot stalls
    #[arg(long, short)]
    follow: bool,
    /// How many past events to show
    #[arg(long, short = 'n', default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

impl Timeline {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let Self { name, follow, limit } = self;
        let timeline = async |limit| {
            anyhow::Ok(
                client
                    .machines()
                    .get_timeline(GetTimelineRequest { name: name.clone(), limit })
                    .await?
                    .into_inner(),
            )
        };
        // Opened first, so that no event falls between the two calls.
        let request = WatchTimelineRequest { name: name.clone(), limit: 1, follow };
        let mut live = client.machines().watch_timeline(request).await?.into_inner();
        let past = timeline(limit).await?;
        for (number, boot) in (1..).zip(&past.boots) {
            if !output.json {
                let total = Duration::from_millis(boot.steps.iter().map(|step| step.took_ms).sum());
                let gap = if number > 1 { "\n" } else { "" };
                writeln!(
                    io::stdout(),
                    "{gap}Boot {number} of {} shown, {}",
                    past.boots.len(),
                    span(total)
                )?;
            }
            boot.steps.iter().try_for_each(|step| show_step(step, Some(number), output))?;
        }
        if past.boots.is_empty() && !output.json {
            output::note(format_args!(
                "nothing has been heard from {name}; `rackboot explain {name}` says what it would boot"
            ));
        }
        let mut told = past.diagnosis;
        told.iter().try_for_each(|it| show_diagnosis(&name, it, output))?;

        let shown: Vec<_> =
            past.boots.into_iter().flat_map(|it| it.steps).filter_map(|it| it.event).collect();
        let mut last = shown.last().and_then(time_of);
        if !follow {
            return Ok(());
        }
        loop {
            match timeout(QUIET, live.message()).await {
                Ok(event) => {
                    let Some(event) = event? else { return Ok(()) };
                    if shown.contains(&event) || time_of(&event) < shown.first().and_then(time_of) {
                        continue;
                    }
                    let before = std::mem::replace(&mut last, time_of(&event));
                    let took_ms = last
                        .zip(before)
                        .map_or(0, |(now, before)| now.saturating_sub(before).max(0) as u64);
                    show_step(&Step { event: Some(event), took_ms }, None, output)?;
                }
                Err(_) => {
                    let now = timeline(1).await?.diagnosis.filter(|it| it.overdue);
                    let gist = |it: &Option<Diagnosis>| {
                        it.as_ref().map(|it| (it.cause.clone(), it.overdue))
                    };
                    if gist(&now) != gist(&told) {
                        now.iter().try_for_each(|it| show_diagnosis(&name, it, output))?;
                        told = now;
                    }
                }
            }
        }
    }
}

fn time_of(event: &Event) -> Option<i64> {
    event.time.parse().ok().map(jiff::Timestamp::as_millisecond)
}

fn span(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

fn show_step(step: &Step, boot: Option<usize>, output: &Output) -> anyhow::Result<()> {
    let event = step.event.clone().unwrap_or_default();
    if !output.json {
        return Ok(output::event_line(
            &event,
            &format!("{:>7}", format!("+{}", span(Duration::from_millis(step.took_ms)))),
        )?);
    }
    let mut line = json!(event);
    (line["took_ms"], line["boot"]) = (step.took_ms.into(), boot.into());
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn show_diagnosis(name: &str, it: &Diagnosis, output: &Output) -> anyhow::Result<()> {
    if output.json {
        return Ok(writeln!(io::stdout(), "{}", json!({"machine": name, "diagnosis": it}))?);
    }
    output::line("")?;
    let [cause, next] =
        if it.overdue { ["Diagnosis", "Next"] } else { ["So far", "If that lasts"] };
    output::fields(&[(cause, &it.cause), (next, &it.next)])?;
    Ok(show_console(&it.console)?)
}

pub(super) fn show_console(lines: &[String]) -> io::Result<()> {
    if !lines.is_empty() {
        output::line("Its console last showed:")?;
    }
    lines.iter().try_for_each(|line| output::line(format_args!("  | {line}")))
}
