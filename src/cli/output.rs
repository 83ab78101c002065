//! Tables and JSON. Text from machines and files stays text: no escape reaches the terminal.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use serde::Serialize;

pub use crate::terminal::note;
use crate::{client::v1, model::text::one_line};

/// The command has already said what went wrong, and only the exit status is left.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
pub struct Reported;

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON; streaming commands print one object per line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints `value` under `--json`, and otherwise whatever `for_people` does.
    pub fn either(
        &self,
        value: &impl Serialize,
        for_people: impl FnOnce() -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if self.json {
            let json = serde_json::to_string_pretty(value)?;
            writeln!(io::stdout(), "{json}")?;
        } else {
            for_people()?;
        }
        Ok(())
    }

    /// Says what was done.
    pub fn done(&self, value: &impl Serialize, message: impl Display) -> anyhow::Result<()> {
        self.either(value, || line(message))
    }

    pub fn event(&self, event: &v1::Event) -> anyhow::Result<()> {
        if self.json {
            return Ok(writeln!(io::stdout(), "{}", serde_json::to_string(event)?)?);
        }
        Ok(event_line(event, &event.machine)?)
    }
}

/// `second` is the column after the time.
pub fn event_line(event: &v1::Event, second: &str) -> io::Result<()> {
    let v1::Event { time, stage, outcome, detail, .. } = event;
    let local = time
        .parse::<jiff::Timestamp>()
        .map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    let time = local.map_or(time.clone(), |time| time.strftime("%b %d %H:%M:%S").to_string());
    let mark = if outcome == "done" { String::new() } else { format!("{outcome}: ") };
    graded(outcome, format_args!("{time}  {second}  {stage:<7}  {mark}{detail}"))
}

pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", one_line(&text.to_string()))
}

pub fn wants_colour(is_terminal: bool) -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    is_terminal && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

/// A line in the colour of its outcome or severity.
pub fn graded(grade: &str, text: impl Display) -> io::Result<()> {
    let colour = match grade {
        _ if !wants_colour(io::stdout().is_terminal()) => return line(text),
        "failed" | "error" => 31,
        "warning" => 33,
        _ => return line(text),
    };
    writeln!(io::stdout(), "\x1b[{colour}m{}\x1b[0m", one_line(&text.to_string()))
}

pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    aligned([heading.map(String::from)].into_iter().chain(rows).map(Vec::from))
}

pub fn aligned(rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let cell =
        |text: String| if text.is_empty() { "-".into() } else { one_line(&text).into_owned() };
    let rows =
        Vec::from_iter(rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(cell))));
    let width =
        |at| rows.iter().flat_map(|row| row.get(at)).map(|it: &String| it.chars().count()).max();
    let widths = Vec::from_iter((0..).map_while(width));
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(text, width)| text.clone() + &" ".repeat(width - text.chars().count()))
            .collect();
        line(cells.join("  ").trim_end())
    })
}

/// One field a line. Empty ones are left out.
pub fn fields(fields: &[(&str, &str)]) -> io::Result<()> {
    let width = fields.iter().map(|(name, _)| name.len() + 1).max().unwrap_or(0);
    let mut known = fields.iter().filter(|(_, value)| !value.is_empty());
    known
        .try_for_each(|(name, value)| line(format_args!("{:<width$}  {value}", format!("{name}:"))))
}

pub fn faults(faults: &[v1::Fault]) -> io::Result<()> {
    faults.iter().try_for_each(|fault| {
        graded(&fault.severity, format_args!("{}: {}", fault.severity, fault.message))
    })
}

pub fn pairs(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// Reads a `KEY=VALUE` argument.
pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
